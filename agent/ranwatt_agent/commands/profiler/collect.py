"""The commands ``profile``, ``campaign`` and ``include-dir``, which record a program's counters."""

import logging
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ranwatt_agent.commands.options import DryRunOption, RootOption, connect
from ranwatt_agent.commands.profiler.shared import INTERRUPTED, pid_option, progress_bar
from ranwatt_agent.files import check_writable
from ranwatt_agent.linux.events import DEFAULT_EVENTS
from ranwatt_common.cli import stop_on_signals
from ranwatt_common.errors import InputError, RanwattError

if TYPE_CHECKING:
    from ranwatt_agent.profiles import Profile

log = logging.getLogger(__name__)

OutOption = Annotated[
    Path, typer.Option(metavar="F.csv", help="Where to write the profile. Its metadata goes to F.csv.json.")
]


def profile(
    context: typer.Context,
    out: OutOption,
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND", help="The program.")] = None,
    runs: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many runs, or windows of a --pid, to record.")
    ] = 1,
    events: Annotated[
        str,
        typer.Option(
            metavar="A,B",
            help="What to count: perf's names, llc-requests, llc-misses, or raw codes as in fills=r4844.",
        ),
    ] = ",".join(DEFAULT_EVENTS),
    interval: Annotated[
        float, typer.Option(metavar="SECONDS", help="The time between samples, from 0.001 to 1.")
    ] = 0.01,
    pid: Annotated[int | None, pid_option("--pid", "Sample this running process, not a command.")] = None,
    duration: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="End each run after this long.  [default: 10 with --pid]"),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="A run that takes longer has failed.")
    ] = 600,
    warmup: Annotated[int, typer.Option(min=0, metavar="N", help="Runs to discard first.")] = 0,
    kernel: Annotated[bool, typer.Option("--kernel", help="Count kernel mode as well as user mode.")] = False,
    per_thread: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="Add columns for these threads: names, or numbers from 0 by start time."
        ),
    ] = None,
    per_cpu: Annotated[bool, typer.Option("--per-cpu", help="Add columns for each CPU.")] = False,
    function: Annotated[
        str | None, typer.Option(metavar="NAME", help="A cycle is a call of this function, timed by uprobes.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="NAME", help="End a --function cycle on entering this function.")
    ] = None,
    library: Annotated[
        str | None, typer.Option(metavar="FILE", help="The shared library that holds --function.")
    ] = None,
    spells: Annotated[
        bool, typer.Option("--spells", help="A cycle is a thread's on-CPU interval, from waking to sleeping.")
    ] = False,
    pause: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="With --spells, ignore sleeps shorter than this.")
    ] = None,
    threads: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Time cycles only in threads with such names.")
    ] = None,
    cpus: Annotated[str | None, typer.Option(metavar="LIST", help="Pin to these CPUs, such as 2-3.")] = None,
    cache_ways: Annotated[
        int | None, typer.Option(metavar="N", help="Isolate this many ways of the LLC (CAT).")
    ] = None,
    mba_percent: Annotated[
        int | None,
        typer.Option(metavar="N", help="Throttle memory bandwidth to this percentage (Intel MBA)."),
    ] = None,
    mba_mibps: Annotated[
        int | None,
        typer.Option(metavar="N", help="Limit memory bandwidth, in MiB/s (AMD, or resctrl's mba_MBps)."),
    ] = None,
    memguard_mibps: Annotated[
        int | None, typer.Option(metavar="N", help="MemGuard's budget for each CPU, in MiB/s.")
    ] = None,
    cpu_mhz: Annotated[int | None, typer.Option(metavar="N", help="Cap the clock of --cpus.")] = None,
    dry_run: DryRunOption = False,
    root: RootOption = Path("/"),
) -> None:
    """Sample the counters of a command or a running process.

    All threads and children are counted. Runs that fail are reported and kept out of the profile.
    An allocation lasts only as long as this command does.
    """
    from ranwatt_agent.profiler.allocation.allocator import dry_run_commands
    from ranwatt_agent.profiler.allocation.spec import Allocation
    from ranwatt_agent.profiler.campaign import sweep as sweeps
    from ranwatt_agent.profiler.campaign.labels import spelled_label
    from ranwatt_agent.profiler.campaign.progress import open_progress
    from ranwatt_agent.profiler.counters.cycles import Cycles
    from ranwatt_agent.profiler.counters.sampler import ProcessEndedError

    if bool(command) == (pid is not None):
        raise InputError("give either a command after --, or --pid")
    host = connect(context, root)
    allocation = Allocation.of(
        cpus=cpus,
        cache_ways=cache_ways,
        mba_percent=mba_percent,
        mba_mibps=mba_mibps,
        memguard_mibps=memguard_mibps,
        cpu_mhz=cpu_mhz,
    )
    cycles = Cycles.of(
        function=function, until=until, library=library, spells=spells, pause_s=pause, threads=threads
    )
    if dry_run:
        print("\n".join(dry_run_commands(host.machine, allocation)) or "# nothing to write")
        return
    check_writable(out)
    sampling = sweeps.make_sampling(
        host.machine,
        events.split(","),
        [allocation],
        pid or 0,
        kernel=kernel,
        per_thread=per_thread.split(",") if per_thread else (),
        per_cpu=per_cpu,
        cycles=cycles,
        interval_s=interval,
        timeout_s=timeout,
        duration_s=sweeps.WINDOW_S if pid and duration is None else duration,
    )
    contexts = [sweeps.Context(spelled_label(allocation), allocation, tuple(command or ()))]
    sweep = sweeps.Sweep(contexts, sampling, runs, warmup, pid=pid)
    stop = stop_on_signals()
    with open_progress(None) as progress:
        with progress_bar("Runs") as bar, suppress(ProcessEndedError):
            sweeps.run_sweep(host, sweep, progress, stop, partial(bar, total=runs))
        gathered = sweeps.gather(host, sweep, progress)
    if gathered.runs or not stop.is_set():
        _save(out, gathered)
    if stop.is_set():
        raise typer.Exit(INTERRUPTED)


def campaign(
    context: typer.Context,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="The campaign, in TOML. Its commands run in its folder.")
    ],
    out: OutOption,
    pid: Annotated[int | None, pid_option("--pid", "Profile this running process, not a command.")] = None,
    dry_run: DryRunOption = False,
    root: RootOption = Path("/"),
) -> None:
    """Profile every allocation on every input, in shuffled order.

    With --pid, each run is a window of duration_s of a running process, which is moved between allocations.
    With [search], it chooses allocations until it has found the smallest that meets a deadline.
    Each run is saved to F.csv.progress as it ends. The same command resumes an interrupted campaign,
    retries its failed runs, or extends it if the file now asks for more.
    """
    from ranwatt_agent.profiler.advice.search import requirement_of, run_search
    from ranwatt_agent.profiler.allocation.allocator import dry_run_commands
    from ranwatt_agent.profiler.campaign.file import read_campaign
    from ranwatt_agent.profiler.campaign.progress import open_progress, progress_path
    from ranwatt_agent.profiler.campaign.sweep import gather, run_sweep
    from ranwatt_agent.profiler.counters.sampler import ProcessEndedError

    plan, host = read_campaign(file), connect(context, root)
    search, finding = plan.search, None
    if search:
        requirement_of(search, plan.runs)
    if dry_run:
        print(f"# {len(plan.contexts())} contexts of {plan.runs} runs")
        allocations = plan.all_allocations()
        if search:
            print(f"# and a search of up to {search.max_allocations} of {len(search.candidates)} allocations")
            allocations |= {"its smallest": search.candidates[0], "its largest": search.candidates[-1]}
        for name, allocation in allocations.items():
            print(f"# {name}: {allocation}", *dry_run_commands(host.machine, allocation), sep="\n")
        return
    sweep = plan.sweep(host.machine, file.parent, pid)
    check_writable(out)
    if out.exists() and not progress_path(out).exists():
        raise InputError(f"{out} exists without a progress file: remove it, or give another --out")
    stop = stop_on_signals()
    with open_progress(progress_path(out)) as progress:
        further = (search.max_allocations - 1) * max(1, len(plan.inputs)) * plan.runs if search else 0
        if saved := len(progress.settled()):
            log.info("resuming after %d runs", saved)
        try:
            with progress_bar("Runs") as bar:
                show = partial(bar, total=sweep.total + further)
                if search:
                    finding = run_search(host, plan, search, sweep, progress, stop, show)
                else:
                    run_sweep(host, sweep, progress, stop, show)
        except ProcessEndedError:
            raise RanwattError(
                f"process {pid} has ended, with {len(progress.settled())} runs saved. "
                "Start it again, and give its new --pid to resume"
            ) from None
        if stop.is_set():
            log.info("interrupted with %d runs saved; the same command resumes", len(progress.settled()))
            raise typer.Exit(INTERRUPTED)
        _save(out, gather(host, finding.sweep if finding else sweep, progress))
    if search and finding:
        count = f"after profiling {finding.profiled} of {len(search.candidates)} allocations"
        if not finding.settled:
            log.warning(
                "an allocation that was not profiled may be the answer: raise max_allocations to go on"
            )
        if finding.smallest is None:
            raise RanwattError(f"no allocation is shown to meet {search.deadline_s:g} s, {count}")
        title = "Smallest" if finding.settled else "Smallest so far"
        print(f"{title} to meet {search.deadline_s:g} s, {count}: {finding.smallest}")


def include_dir() -> None:
    """Print the folder of the C header that marks control cycles.

    For example: cc -I"$(ranwatt-agent include-dir)" controller.c
    """
    from ranwatt_agent.profiler.counters.marks import INCLUDE_DIR

    print(INCLUDE_DIR)


def _save(out: Path, gathered: "Profile") -> None:
    import numpy as np

    from ranwatt_agent.profiles import write_profile

    failed = Counter(failure["reason"] for failure in gathered.metadata["failed_runs"])
    reasons = "; ".join(f"{count} with {reason!r}" for reason, count in failed.most_common())
    if not gathered.runs:
        raise RanwattError(f"no run succeeded, so nothing was written ({reasons or 'the process ended'})")
    write_profile(out, gathered)
    ratios = np.concatenate([run.running_ratio for run in gathered.runs if run.running_ratio is not None])
    if scaled := int((ratios < 1).sum()):
        log.warning("%d samples are scaled or missing because the PMU was shared: see running_ratio", scaled)
    if gathered.metadata["cycles"] and not any(len(run.cycles_s) for run in gathered.runs):
        log.warning("no cycle was seen: check the names of the function and the threads")
    if failed:
        log.warning("%d failed runs are left out, and listed in the metadata: %s", failed.total(), reasons)
    cycles = sum(len(run.cycles_s) for run in gathered.runs)
    summary = f"{len(gathered.runs)} runs, {len(ratios)} samples, {cycles} cycles"
    print(f"{out}: {summary}, {failed.total()} failed runs" + " (synthetic)" * gathered.metadata["synthetic"])

"""Runs a program repeatedly under every allocation and input, in shuffled order, and collects a profile."""

import hashlib
import logging
import random
import shlex
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Final

import numpy as np
from pydantic import BeforeValidator, Field

from ranwatt_agent.linux.events import resolve_events
from ranwatt_agent.linux.machine import Machine, parse_cpus
from ranwatt_agent.profiler.allocation.allocator import Allocator, allocating, pin
from ranwatt_agent.profiler.allocation.spec import Allocation, CpuList
from ranwatt_agent.profiler.campaign.host import NOT_SIMULATED, ProfilingHost
from ranwatt_agent.profiler.campaign.progress import FailedRun, ProgressFile
from ranwatt_agent.profiler.counters.breakdown import Breakdown
from ranwatt_agent.profiler.counters.launch import check_command
from ranwatt_agent.profiler.counters.sampler import RunFailedError, RunTimedOutError, Sampling, watch
from ranwatt_agent.profiles import Profile, Run
from ranwatt_common.config_file import SettingsTable
from ranwatt_common.errors import InputError, RanwattError

log = logging.getLogger(__name__)

MAX_RUNS: Final = 1_000_000
WINDOW_S: Final = 10.0  # The default length of a run of a running process.
_GIVE_UP_AFTER: Final = 3
_SCRIPTS: Final = (".py", ".sh", ".pl", ".rb", ".lua", ".js", ".jl", ".m", ".R", ".jar")


@dataclass(frozen=True)
class Context:
    label: str
    allocation: Allocation
    command: tuple[str, ...]


Command = Annotated[
    list[str], BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v), Field(min_length=1)
]


class Corunner(SettingsTable, coerce_numbers_to_str=True):
    """A command that competes with the workload from the first run to the last."""

    command: Command
    cpus: CpuList | None = None  # None: the CPUs that no allocation uses.


@dataclass(frozen=True)
class Sweep:
    contexts: Sequence[Context]
    sampling: Sampling
    runs: int
    warmup: int = 0  # Runs discarded after each change of context, while the cache still holds old lines.
    block: int = 1  # Runs of one context in a row.
    seed: int = 0
    corunners: Sequence[Corunner] = ()
    allocations: Mapping[str, Allocation] = field(default_factory=dict)  # By the names in the labels.
    pid: int | None = None  # The running process whose windows are the runs, if the contexts have no command.

    def __post_init__(self) -> None:
        if not 1 <= self.total <= MAX_RUNS:
            raise InputError(f"{self.total:,} runs were asked for; from 1 to {MAX_RUNS:,} are possible")

    @property
    def total(self) -> int:
        return len(self.contexts) * self.runs

    def blocks(self) -> Iterator[tuple[Context, range]]:
        """Yield each allocation and input with its next run numbers. Each pass is shuffled, against drift."""
        shuffler = random.Random(self.seed)
        for first in range(1, self.runs + 1, self.block):
            for context in shuffler.sample(self.contexts, len(self.contexts)):
                yield context, range(first, min(first + self.block, self.runs + 1))


def make_sampling(
    machine: Machine,
    events: Sequence[str],
    allocations: Collection[Allocation],
    pid: int = 0,
    *,
    kernel: bool,
    per_thread: Sequence[str] = (),
    per_cpu: bool = False,
    **timing: Any,
) -> Sampling:
    """Return sampling settings, with the events encoded for the CPUs that the allocations or ``pid`` use."""
    try:
        cpus = {cpu for allocation in allocations for cpu in allocation.cpu_set or machine.affinity(pid)}
    except ProcessLookupError:
        raise InputError(f"there is no process {pid}") from None
    return Sampling(
        resolve_events(events, machine, cpus, kernel=kernel),
        breakdown=Breakdown(tuple(per_thread), tuple(sorted(cpus)) * per_cpu),
        powercap=machine.root / "sys/class/powercap",
        **timing,
    )


def _conditions(host: ProfilingHost, sweep: Sweep) -> dict[str, Any]:
    """Return the host facts and sampling settings that must be equal for all of a profile's runs."""
    return {
        **host.machine.describe(),
        "synthetic": host.synthetic,
        "interval_s": sweep.sampling.interval_s,
        "duration_s": sweep.sampling.duration_s,
        "events": [asdict(event) for event in sweep.sampling.events],
        "per_thread": sweep.sampling.breakdown.threads or None,
        "per_cpu": sweep.sampling.breakdown.cpus or None,
        "cycles": sweep.sampling.cycles and sweep.sampling.cycles.model_dump(exclude_defaults=True),
        "corunners": [each.model_dump() for each in sweep.corunners],
    }


def _describe(context: Context) -> dict[str, Any]:
    return {"command": context.command, "allocation": context.allocation.model_dump(exclude_none=True)}


def _check_resumable(host: ProfilingHost, sweep: Sweep, progress: ProgressFile) -> None:
    notes = {"conditions": _conditions(host, sweep)}
    notes |= {f"context {context.label}": _describe(context) for context in sweep.contexts}
    begun = {"conditions", *(f"context {label}" for label, _ in progress.settled())}
    for key, now in notes.items():
        if len(begun) > 1 and key in begun and (changed := progress.differences(key, now)):
            raise InputError(
                f"cannot resume: {' and '.join(changed)} changed since the earlier runs ({key}). "
                "Change it back, or give another --out"
            )
    for key, now in notes.items():
        progress.note(key, now)


def _check_builds(sweep: Sweep, progress: ProgressFile) -> None:
    """Refuse to resume a campaign if its program or script has changed since the earlier runs."""
    builds = (progress.noted("builds") or {}) if progress.settled() else {}
    folder, commands = sweep.sampling.folder, {context.command for context in sweep.contexts}
    if sweep.pid:
        files = {"the process's program": Path(f"/proc/{sweep.pid}/exe")}
    else:
        files = {command[0]: check_command(command, folder) for command in commands}
        files |= {word: folder / word for each in commands for word in each[1:] if word.endswith(_SCRIPTS)}
    for name, path in files.items():
        # A program may be executable and not readable, and an argument need not be a file.
        with suppress(OSError), path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            if builds.setdefault(name, digest) != digest:
                raise InputError(
                    f"cannot resume: {name} was rebuilt or edited since the earlier runs. Put that version "
                    "back, give another --out, or lower runs to get a table of what there is"
                )
    progress.note("builds", builds)


def run_sweep(
    host: ProfilingHost,
    sweep: Sweep,
    progress: ProgressFile,
    stop: threading.Event,
    on_progress: Callable[[int], None],
) -> None:
    """Make the runs that ``progress`` lacks, until ``stop`` is set. ``on_progress`` gets the number done."""
    _check_resumable(host, sweep, progress)
    settled = progress.settled()
    blocks = [(c, [n for n in numbers if (c.label, n) not in settled]) for c, numbers in sweep.blocks()]
    done = sweep.total - sum(len(numbers) for _, numbers in blocks)
    on_progress(done)
    if done == sweep.total:
        return
    if sweep.pid and host.synthetic:
        raise InputError(NOT_SIMULATED)
    for command in {context.command for context in sweep.contexts if not sweep.pid}:
        host.runner.check(command, sweep.sampling)
    with ExitStack() as stack:
        process = stack.enter_context(watch(sweep.pid, sweep.sampling)) if sweep.pid else None
        if not host.synthetic:  # A simulated host runs no program.
            _check_builds(sweep, progress)
        allocations = [context.allocation for context in sweep.contexts]
        allocator = stack.enter_context(allocating(host.journal, allocations, adopts=bool(process)))
        check_corunners = _start_corunners(host, sweep, allocator, stack)
        recorder = _Recorder(sweep, allocator, progress, proven=bool(settled))

        def enter(context: Context) -> Callable[[], Run]:
            """Apply a context's allocation, and return a function that makes one run under it."""
            recorder.enter(context)
            if not (process and sweep.pid):
                return partial(host.runner.run, context.command, sweep.sampling, allocator.place, stop)
            if not process.ended(0):
                allocator.adopt(sweep.pid)
            # A cycle that began before now ran in part under another allocation, and is left out.
            return partial(process.window, sweep.sampling, stop, process.restart())

        current = None
        for context, numbers in blocks:
            if numbers and context is not current:
                run = enter(current := context)
                for _ in range(sweep.warmup):
                    if not stop.is_set():
                        with suppress(RunFailedError):
                            run()
            for number in numbers:
                outcome = None if stop.is_set() else _attempt(run)
                # A command cut short is neither data nor a failure. A shorter window of a process is data.
                if outcome is None or (stop.is_set() and not process):
                    return
                check_corunners()
                recorder.record(context, number, outcome)
                on_progress(done := done + 1)


def _attempt(run: Callable[[], Run]) -> Run | RunFailedError:
    try:
        return run()
    except RunFailedError as error:
        return error


def _start_corunners(
    host: ProfilingHost, sweep: Sweep, allocator: Allocator, stack: ExitStack
) -> Callable[[], None]:
    """Start the co-runners, and return a function that raises if one has ended."""
    started = []
    for corunner in sweep.corunners:
        cpus = parse_cpus(corunner.cpus) if corunner.cpus else allocator.spare_cpus
        place = partial(pin, host.machine, cpus=cpus)
        running = stack.enter_context(host.runner.background(corunner.command, sweep.sampling.folder, place))
        started.append((corunner, running))

    def check() -> None:
        for corunner, running in started:
            if not running():
                raise RanwattError(f"the co-runner {corunner.command[0]} ended; it must run until stopped")

    return check


class _Recorder:
    """Saves each run or failure, after checking that the allocation held while the run lasted."""

    def __init__(self, sweep: Sweep, allocator: Allocator, progress: ProgressFile, *, proven: bool) -> None:
        self._allocator, self._progress = allocator, progress
        self._proven = proven  # Whether the command has ever worked.
        self._failed: list[str] = []
        self._labels = {context.label for context in sweep.contexts}
        names = [event.name for event in sweep.sampling.events]
        self._misses = names.index("llc-misses") if "llc-misses" in names else None
        if self._misses is None and any(context.allocation.memguard_mibps for context in sweep.contexts):
            log.warning("without the llc-misses event, nothing checks that MemGuard enforces its budget")

    def enter(self, context: Context) -> None:
        self._progress.note(f"granted {context.label}", self._allocator.apply(context.allocation))

    def record(self, context: Context, number: int, outcome: Run | RunFailedError) -> None:
        self._allocator.check_clock()
        if isinstance(outcome, Run):
            if self._misses is not None:
                misses = float(np.nansum(outcome.counts[:, self._misses]))
                self._allocator.check_traffic(misses, outcome.time_s[-1])
            self._progress.add(context.label, number, outcome)
            self._proven = True
            return
        log.warning("run %d%s failed: %s", number, context.label and f" of {context.label}", outcome)
        self._progress.fail(
            FailedRun(context.label, number, str(outcome), isinstance(outcome, RunTimedOutError))
        )
        self._failed.append(context.label)
        # One bad input must not end a campaign, so wait until every context has had its turn.
        if not self._proven and len(self._failed) >= _GIVE_UP_AFTER and self._labels <= set(self._failed):
            raise RanwattError(f"the first {len(self._failed)} runs all failed; the last: {outcome}")


def gather(host: ProfilingHost, sweep: Sweep, progress: ProgressFile) -> Profile:
    """Return a sweep's successful runs as a profile, whose metadata lists the failed runs."""
    labels = [context.label for context in sweep.contexts]
    metadata = {
        **_conditions(host, sweep),
        "folder": str(sweep.sampling.folder.absolute()),
        "timeout_s": sweep.sampling.timeout_s,
        "allocations": {name: each.model_dump(exclude_none=True) for name, each in sweep.allocations.items()},
        "contexts": {
            context.label: {**_describe(context), "granted": progress.noted(f"granted {context.label}")}
            for context in sweep.contexts
        },
        "failed_runs": [f._asdict() for label in labels for f in progress.failures(label, sweep.runs)],
    }
    runs = [
        run.limited_to(sweep.sampling.duration_s)
        for label in labels
        for run in progress.runs(label, sweep.runs)
    ]
    return Profile(sweep.sampling.breakdown.columns(sweep.sampling.events), runs, metadata)

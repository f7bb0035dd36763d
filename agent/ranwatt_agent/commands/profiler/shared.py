"""The arguments, file readers and progress bar that the profiler's commands share."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ranwatt_common.errors import InputError

if TYPE_CHECKING:
    from ranwatt_agent.models import Model
    from ranwatt_agent.profiler.allocation.allocator import Allocator
    from ranwatt_agent.profiler.allocation.spec import Allocation
    from ranwatt_agent.profiler.campaign.host import ProfilingHost
    from ranwatt_agent.profiles import Profile

log = logging.getLogger(__name__)

INTERRUPTED = 130  # The exit status after Ctrl-C.
_SLOW_TO_READ_BYTES = 16 * 2**20

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `fit` wrote.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ProbabilityOption = Annotated[
    float, typer.Option(metavar="P", help="The required probability of meeting the deadline.")
]
ConfidenceOption = Annotated[
    float, typer.Option(metavar="P", help="The confidence level at which to prove --probability.")
]
OnlyContextOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use only the runs with this label.")
]


def pid_option(name: str, text: str) -> Any:
    return typer.Option(name, metavar="PID", min=1, max=2**22, help=text)


def open_model(path: Path) -> "Model":
    """Load a model, with a warning if it was profiled on the simulated host."""
    from ranwatt_agent.models import load_model

    model = load_model(path)
    warn_if_synthetic([model.metadata])
    return model


def warn_if_synthetic(metadata: Iterable[Mapping[str, Any]]) -> None:
    if any(each.get("synthetic") for each in metadata):
        log.warning("this model was profiled on the simulated host: its figures are synthetic")


def read_runs(paths: list[Path], context: str | None) -> "Profile":
    from ranwatt_agent.profiles import read_profiles
    from ranwatt_agent.profiles.perf_stat import import_perf_stat, is_perf_stat

    if (size := sum(path.stat().st_size for path in paths)) > _SLOW_TO_READ_BYTES:
        log.info("reading %d MiB", size // 2**20)
    from_perf = paths[0].is_file() and is_perf_stat(paths[0])  # A pipe can be read only once.
    return only_context(import_perf_stat(paths) if from_perf else read_profiles(paths), context)


def only_context(profile: "Profile", context: str | None) -> "Profile":
    from ranwatt_agent.models.model import find_context

    return profile.only(find_context(context, profile.by_context())) if context else profile


def parse_number(text: str, option: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise InputError(f"{option} needs a number such as 0.5 or 2e6, not {text!r}")


@contextmanager
def applied(
    host: "ProfilingHost",
    metadata: Iterable[Mapping[str, Any]],
    allocations: Sequence["Allocation"],
    pids: Sequence[int],
    stop: threading.Event,
) -> Iterator["Allocator"]:
    """Give each process its allocation. After the block, hold that until all end or ``stop`` is set."""
    from ranwatt_agent.linux.tasks import threads
    from ranwatt_agent.profiler.allocation.allocator import allocating
    from ranwatt_agent.profiler.counters.sampler import exit_of

    here = host.machine.describe()["cpu"]
    for profiled_on in {each.get("cpu") for each in metadata} - {None, here}:
        raise InputError(f"the model was profiled on {profiled_on!r}, and its advice does not hold on {here}")
    tids = [tid for pid in pids for tid in threads(pid)]
    if len(set(tids)) < len(tids):
        raise InputError("each process may be given only once, and none may be a descendant of another")
    with ExitStack() as stack:
        waits = [stack.enter_context(exit_of(pid)) for pid in pids]
        allocator = stack.enter_context(allocating(host.journal, [tuple(allocations)], adopts=bool(pids)))
        allocator.apply(*allocations)
        for slot, pid in enumerate(pids):
            allocator.adopt(pid, slot)
            log.info("process %d has %s until it ends, or until Ctrl-C", pid, allocations[slot])
        yield allocator
        while not (stop.is_set() or all(ended(0.2) for ended in waits)):
            pass


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[..., None]]:
    """Yield a function of (done, total) that draws a bar on a terminal, and otherwise logs every 30 s."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, shown_s = Console(stderr=True), time.monotonic()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # Without auto_refresh, no thread runs beside the sampler.
    with Progress(*columns, console=console, auto_refresh=False, disable=not console.is_terminal) as bar:

        def show(done: int, total: int) -> None:
            nonlocal shown_s
            task = bar.task_ids[0] if bar.task_ids else bar.add_task(label, total=total, completed=done)
            bar.update(task, completed=done)
            if time.monotonic() - shown_s >= (0.2 if console.is_terminal else 30):
                shown_s = time.monotonic()
                bar.refresh()
                if not console.is_terminal:
                    log.info("%s: %d of %d", label, done, total)

        yield show

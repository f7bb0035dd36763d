"""Runs several programs at the same time under a split, to check that each gets what was predicted."""

import logging
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Final

from ranwatt_agent.profiler.advice.deadline import Verdict, assess
from ranwatt_agent.profiler.advice.sharing import SharingProgram
from ranwatt_agent.profiler.allocation.allocator import Allocator
from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_agent.profiler.campaign.host import NOT_SIMULATED, ProfilingHost
from ranwatt_agent.profiler.campaign.sweep import make_sampling
from ranwatt_agent.profiler.counters.cycles import Cycles
from ranwatt_agent.profiler.counters.sampler import RunFailedError, RunTimedOutError, Sampling, watch
from ranwatt_agent.profiles import Run
from ranwatt_agent.profiles.timing import Timing
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.text import printable

log = logging.getLogger(__name__)

_WINDOW_S: Final = 1.0  # How long each sample of a running process lasts, unless its profile has duration_s.
_Outcome = Run | RunTimedOutError


@dataclass(frozen=True)
class Confirmation:
    """What one program did while all the programs ran together."""

    runs: int
    mean_s: float | None  #: the mean time of a run, or of a cycle if the runs were cut off
    on_time: float | None  #: the share of cycles that met the deadline, if the program has one
    verdict: Verdict | None  #: on that deadline, as `recommend` would give it
    why_unproven: str | None = None


class SplitTrial:
    """Runs a split's programs together and times them. Each is a recorded command, or a running process.

    Building it changes nothing on the host, and raises if a program could not be run or counted.
    """

    def __init__(
        self,
        host: ProfilingHost,
        programs: Sequence[SharingProgram],
        allocations: Sequence[Allocation],
        pids: Sequence[int],
    ) -> None:
        if pids and host.synthetic:
            raise InputError(NOT_SIMULATED)
        self._host, self._programs, self._pids = host, programs, pids
        self._samplings = [
            _sampling(host, program.metadata, allocation, attached=bool(pids))
            for program, allocation in zip(programs, allocations, strict=True)
        ]
        self._commands = [] if pids else [_command(program) for program in programs]
        for command, sampling in zip(self._commands, self._samplings, strict=False):
            host.runner.check(command, sampling)
            log.info("to be run in %s: %s", sampling.folder, shlex.join(command))

    def run(self, allocator: Allocator, runs: int, stop: threading.Event) -> list[Confirmation] | None:
        """Time ``runs`` runs of each program, after one to warm up. Return None if ``stop`` was set.

        A program that has made its runs goes on running until all have, so that none is timed alone.
        """
        outcomes: list[list[_Outcome]] = [[] for _ in self._programs]
        done = threading.Event()

        def repeat(slot: int, run_once: Callable[[], Run]) -> None:
            try:
                while not done.is_set():
                    outcome: _Outcome
                    try:
                        outcome = run_once()
                    except RunTimedOutError as error:
                        outcome = error
                    if len(outcomes[slot]) <= runs and not done.is_set():
                        outcomes[slot].append(outcome)
                    if min(map(len, outcomes)) > runs:
                        return
            except RunFailedError as error:
                raise RanwattError(
                    f"a run of {printable(self._programs[slot].name)} failed: {error}"
                ) from None
            finally:
                done.set()

        with ExitStack() as stack:
            sources = [self._source(slot, allocator, done, stack) for slot in range(len(self._programs))]
            with ThreadPoolExecutor(len(sources)) as pool:
                futures = [pool.submit(repeat, *each) for each in enumerate(sources)]
                while not (stop.is_set() or done.wait(0.2)):
                    pass
                done.set()
        for future in futures:
            future.result()
        if stop.is_set():
            return None
        return [
            _judge(program, sampling, own[1:])
            for program, sampling, own in zip(self._programs, self._samplings, outcomes, strict=True)
        ]

    def _source(
        self, slot: int, allocator: Allocator, stop: threading.Event, stack: ExitStack
    ) -> Callable[[], Run]:
        """Return a function that makes one run of a program."""
        sampling = self._samplings[slot]
        if not self._pids:
            place = partial(allocator.place, slot=slot)
            return partial(self._host.runner.run, self._commands[slot], sampling, place, stop)
        process = stack.enter_context(watch(self._pids[slot], sampling))
        return partial(process.window, sampling, stop, process.restart())


def _sampling(
    host: ProfilingHost, metadata: Mapping[str, Any], allocation: Allocation, *, attached: bool
) -> Sampling:
    """Return the profile's settings for timing runs. Only times matter, so no hardware counter is needed."""
    return make_sampling(
        host.machine,
        ["instructions" if host.synthetic else "task-clock"],
        [allocation],
        kernel=False,
        interval_s=metadata.get("interval_s") or Sampling.interval_s,
        timeout_s=metadata.get("timeout_s") or Sampling.timeout_s,
        duration_s=metadata.get("duration_s") or (_WINDOW_S if attached else None),
        folder=Path(metadata.get("folder", "")),
        cycles=Cycles.of(**metadata.get("cycles") or {}),
    )


def _command(program: SharingProgram) -> list[str]:
    """Return the command that was profiled for the program's slowest input."""
    contexts = program.metadata.get("contexts", {})
    times_s = {
        label: own_s.mean()
        for label, each in program.timings.items()
        if contexts.get(label, {}).get("command") and len(own_s := each.durations_s(cycles=each.marked))
    }
    if not times_s:
        raise InputError(
            f"{printable(program.name)} does not record the command that was profiled: "
            "start the programs yourself, and give their process ids with --apply"
        )
    return list(contexts[max(times_s, key=times_s.__getitem__)]["command"])


def _judge(program: SharingProgram, sampling: Sampling, outcomes: Sequence[_Outcome]) -> Confirmation:
    runs = [each.limited_to(sampling.duration_s) for each in outcomes if isinstance(each, Run)]
    if not runs:
        raise RanwattError(f"every run of {printable(program.name)} timed out")
    timing = Timing.of(runs, whole=True)
    finished_s = timing.durations_s(cycles=program.by_cycle or any(run.stopped for run in runs))
    mean_s = float(finished_s.mean()) if len(finished_s) else None
    if not program.requirement:
        return Confirmation(len(outcomes), mean_s, None, None)
    if mean_s is None:
        raise RanwattError(f"no cycle of {printable(program.name)} ended, so its deadline cannot be judged")
    failures = [
        {"context": "", "run": number, "timed_out": True}
        for number, each in enumerate(outcomes, start=1)
        if not isinstance(each, Run)
    ]
    metadata = {"duration_s": sampling.duration_s, "failed_runs": failures}
    (judged,) = assess({"": timing}, metadata, program.requirement)
    reason = judged.why_unproven() if judged.verdict is Verdict.UNPROVEN else None
    if judged.verdict is Verdict.TOO_FEW_RUNS:
        probability, needed = program.requirement.probability, program.requirement.runs_needed
        reason = f"a probability of {probability:g} takes at least {needed:,} runs."
    return Confirmation(len(outcomes), mean_s, judged.on_time, judged.verdict, reason)

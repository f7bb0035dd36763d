"""Reads a campaign file: the allocations, inputs and number of runs to profile, in TOML."""

from pathlib import Path
from typing import Annotated, Any, Final, Self

from pydantic import BeforeValidator, Field, model_validator

from ranwatt_agent.linux.events import DEFAULT_EVENTS
from ranwatt_agent.linux.machine import Machine, format_cpus
from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_agent.profiler.campaign.labels import BASELINE, campaign_label, spelled_label
from ranwatt_agent.profiler.campaign.ranges import SearchTable
from ranwatt_agent.profiler.campaign.sweep import WINDOW_S, Command, Context, Corunner, Sweep, make_sampling
from ranwatt_agent.profiler.counters.cycles import Cycles
from ranwatt_common.config_file import SettingsTable, load_toml
from ranwatt_common.errors import InputError

PLACEHOLDER: Final = "{input}"
_SAMPLING_KEYS: Final = ("kernel", "interval_s", "timeout_s", "duration_s", "per_thread", "per_cpu", "cycles")


def _named(inputs: object) -> object:
    if not isinstance(inputs, list):
        return inputs
    if len(set(map(str, inputs))) < len(inputs):
        raise ValueError("an input is listed twice")
    return {str(value): value for value in inputs}


Events = Annotated[list[str], BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)]


class Campaign(SettingsTable, coerce_numbers_to_str=True):
    """A campaign file's content. ``docs/reference/profiler.md`` describes each key."""

    command: Command | None = None  # None: the campaign attaches to a running process.
    runs: int = Field(ge=1)
    inputs: Annotated[dict[str, str], BeforeValidator(_named)] = {}
    allocations: dict[str, Allocation] = {}
    baseline: bool = True
    corunners: list[Corunner] = []
    warmup: int = Field(default=1, ge=0)
    block: int = Field(default=1, ge=1)
    seed: int = 0
    events: Events = list(DEFAULT_EVENTS)
    kernel: bool = False
    interval_s: float = 0.01
    timeout_s: float = 600.0
    duration_s: float | None = None
    per_thread: Events = []
    per_cpu: bool = False
    cycles: Cycles | None = None
    search: SearchTable | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.inputs) != any(PLACEHOLDER in word for word in self.command or ()):
            raise ValueError(f"inputs and {PLACEHOLDER} in the command go together: give both, or neither")
        for name in (*self.inputs, *self.allocations):
            if not name or name != name.strip() or not name.isprintable() or {",", "="} & set(name):
                raise ValueError(
                    f"{name!r} cannot name a context: leave out commas, = and outer spaces. "
                    'An input can have a name of its own: inputs = { short = "a,b" }'
                )
        if self.baseline and BASELINE in self.allocations:
            raise ValueError(f"to define {BASELINE} yourself, set baseline = false")
        if not (self.baseline or self.allocations or self.search):
            raise ValueError("there is nothing to run: no allocations, and no baseline")
        return self

    def all_allocations(self) -> dict[str, Allocation]:
        """Return the named allocations, and the baseline: the same CPUs with nothing partitioned."""
        searched = self.search.candidates[:1] if self.search else []
        partitioned = [each for each in (*self.allocations.values(), *searched) if each.limited]
        cpus = format_cpus({cpu for each in partitioned for cpu in each.cpu_set})
        return self.allocations | ({BASELINE: Allocation(cpus=cpus or None)} if self.baseline else {})

    def contexts(self) -> list[Context]:
        """Return each input under the named allocations, and under a search's smallest allocation."""
        named = [
            Context(campaign_label(name, input_name), allocation, command)
            for name, allocation in self.all_allocations().items()
            for input_name, command in self._commands().items()
        ]
        return named + (self.searched(self.search.candidates[0]) if self.search else [])

    def searched(self, allocation: Allocation) -> list[Context]:
        """Pair an allocation that the search chose with each of the campaign's inputs."""
        return [
            Context(spelled_label(allocation, name), allocation, command)
            for name, command in self._commands().items()
        ]

    def _commands(self) -> dict[str, tuple[str, ...]]:
        return {
            name: tuple(word.replace(PLACEHOLDER, value) for word in self.command or ())
            for name, value in (self.inputs or {"": ""}).items()
        }

    def sweep(self, machine: Machine, folder: Path, pid: int | None = None) -> Sweep:
        """Return the runs that the campaign asks for: of its command in ``folder``, or of process ``pid``."""
        if bool(self.command) == bool(pid):
            raise InputError("give either a command in the campaign file, or a running process with --pid")
        contexts, named = self.contexts(), self.all_allocations()
        shared: dict[str, Any] = {key: getattr(self, key) for key in _SAMPLING_KEYS} | {"folder": folder}
        if pid and self.duration_s is None:
            shared["duration_s"] = WINDOW_S
        sampling = make_sampling(machine, self.events, [c.allocation for c in contexts], pid or 0, **shared)
        order = self.warmup, self.block, self.seed
        return Sweep(contexts, sampling, self.runs, *order, self.corunners, named, pid)


def read_campaign(path: Path) -> Campaign:
    return load_toml(path, Campaign)

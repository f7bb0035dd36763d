"""The xApp's settings: for the process, and for each site its goal, how it learns and when its cells sleep.

The settings come in layers: the top level of the TOML file, the flags, the table of the site or of its cells,
and an operator's overrides. Each layer changes only the settings that it names. A limit stays in force, even
if the policy changes, until a layer lists its key under ``unset``.
"""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Final, NamedTuple, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    StrictBool,
    StrictFloat,
    StrictInt,
    field_validator,
    model_validator,
)

from ranwatt_common.config_file import load_toml, validate
from ranwatt_common.errors import InputError
from ranwatt_xapp import defaults
from ranwatt_xapp.hours import Hours
from ranwatt_xapp.policy import Balance, Cap, Goal, Save, Settings
from ranwatt_xapp.policy.constraints import CONSTRAINTS
from ranwatt_xapp.policy.registry import find_policy

GOAL_TYPES: Final[dict[str, type[Goal]]] = {"save": Save, "bp": Balance, "sbp": Cap}
_IMPLIED_POLICY: Final = {"serve_share": "save", "delta": "bp", "cost_curve": "bp", "power_cap_w": "sbp"}
_REQUIRED_KEY: Final = {"bp": "delta", "sbp": "power_cap_w"}
_OF_A_SITE: Final = {
    "goal": "goals",
    "settings": "models or settings of the model",
    "uncontrolled_share": "values of uncontrolled_share",
    "block_periods": "values of block_periods",
}
"""The fields of :class:`CellConfig` that a site's cells must agree on, with the words for a disagreement."""
_OF_A_CELL: Final = ("start_from", "sleep_hours", "sleep_after_s", "time_zone")


@dataclass(frozen=True, slots=True)
class CellConfig:
    """One cell's goal and learning settings, after the file and the flags have been applied."""

    goal: Goal = field(default_factory=Save)
    settings: Settings = field(default_factory=Settings)
    start_from: Path | None = None
    """An exported CSV file of this or a similar cell, learned from before the cell's stored reports."""
    uncontrolled_share: float = 0.0
    """The share of the time that the cell runs at its baseline, in random blocks, to measure the saving."""
    block_periods: int = defaults.BLOCK_PERIODS
    sleep_hours: tuple[str, ...] = ()
    """The spans of local time, such as ``22:00-06:00``, in which a cell sleeps once it has no UE."""
    sleep_after_s: float = defaults.SLEEP_AFTER_S
    time_zone: str | None = None
    stated: frozenset[str] = field(default=frozenset(), compare=False)
    """The fields that the topmost layer sets, even if to the value that they had."""
    named: frozenset[str] = field(default=frozenset(), compare=False)
    """The keys of the goal that the user set explicitly. Unlike defaults, they survive a change of policy."""

    def __post_init__(self) -> None:
        find_policy(self.settings.model)
        if not (self.uncontrolled_share == 0 or 0.001 <= self.uncontrolled_share <= 0.5):
            raise InputError(
                f"uncontrolled_share must be 0, or from 0.001 to 0.5, and is {self.uncontrolled_share}"
            )
        if self.block_periods < 1:
            raise InputError(f"block_periods must be 1 or more, and is {self.block_periods}")
        if not 0 < self.sleep_after_s <= 86_400:
            raise InputError(f"sleep_after_s must be above 0 and at most 86400, and is {self.sleep_after_s}")
        Hours(self.sleep_hours, self.time_zone)


@dataclass(frozen=True, slots=True)
class XAppConfig:
    """Everything that an xApp process is started with. The fields are the options of ``serve``."""

    state: Path = defaults.STATE
    database: str | None = field(default=None, repr=False)
    """A PostgreSQL URL, to be used in place of the SQLite file under ``state``."""
    listen: str = defaults.LISTEN
    metrics: str | None = defaults.METRICS
    tls: Path | None = None
    insecure: bool = False
    expose_metrics: bool = False
    max_cells: int = defaults.MAX_CELLS
    max_unwritten: int = defaults.MAX_UNWRITTEN
    retention_days: float | None = None
    defaults: CellConfig = field(default_factory=CellConfig)
    cells: Mapping[str, CellConfig] = field(default_factory=dict)
    sites: Mapping[str, CellConfig] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for cell in self.tables:
            cell.settings.check(cell.goal)
        if self.retention_days is not None and not 0 < self.retention_days <= 36_500:
            raise InputError(
                f"--retention-days must be above 0 and at most 36500, and is {self.retention_days}"
            )

    @property
    def tables(self) -> tuple[CellConfig, ...]:
        """The default settings, and those of each cell and each site that the configuration names."""
        return (self.defaults, *self.cells.values(), *self.sites.values())

    def cell(self, cell_id: str, site_id: str | None = None) -> CellConfig:
        """Return a cell's settings. Where its own table is silent on sleep, its site's table holds."""
        own = self.cells.get(cell_id)
        if site_id is None or site_id not in self.sites:
            return own or self.defaults
        stated = {name: getattr(own, name) for name in _OF_A_CELL if own and self._states(own, name)}
        return replace(self.sites[site_id], **stated)

    def site(self, site_id: str, cell_ids: Collection[str]) -> CellConfig:
        """Return the goal and the settings of a site, from its own table and the tables of its cells.

        :raises InputError: if two of those tables disagree.
        """
        tables = {f"sites.{site_id}": self.sites[site_id]} if site_id in self.sites else {}
        tables |= {f"cells.{each}": self.cells[each] for each in sorted(cell_ids) if each in self.cells}
        shared: dict[str, Any] = {}
        for name, words in _OF_A_SITE.items():
            stating = {
                getattr(table, name): where for where, table in tables.items() if self._states(table, name)
            }
            if len(stating) > 1:
                first, second, *_ = stating.values()
                raise InputError(
                    f"[{first}] and [{second}] in the xApp's configuration give it different {words};"
                    f" keep one, under [sites.{site_id}]"
                )
            for value, where in stating.items():
                shared |= {name: value, **({"named": tables[where].named} if name == "goal" else {})}
        merged = replace(self.defaults, **shared)
        merged.settings.check(merged.goal)
        return merged

    def _states(self, table: CellConfig, name: str) -> bool:
        return name in table.stated or getattr(table, name) != getattr(self.defaults, name)


class GoalSpec(BaseModel):
    """Changes to a goal from one source: flags, TOML, gRPC or the store. Extra keys are the goal's limits."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Any]

    policy: str | None = None
    unset: list[str] | None = None
    delta: StrictFloat | None = None
    cost_curve: list[tuple[StrictFloat, StrictFloat]] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, limit in self.__pydantic_extra__.items():
            if key not in CONSTRAINTS:
                known = ", ".join([*type(self).model_fields, *CONSTRAINTS])
                raise ValueError(f"{key} is not a setting (these are: {known})")
            if isinstance(limit, bool) or not isinstance(limit, int | float | None):
                raise ValueError(f"{key}: Input should be a valid number")
        for key in self.unset or ():
            if key not in goal_keys():
                raise ValueError(f"unset takes any of {', '.join(goal_keys())}, and has {key!r}")
            if key in self.given:
                raise ValueError(f"{key} cannot be both given and unset")
        if self.policy is not None and self.policy.lower() not in GOAL_TYPES:
            raise ValueError(f"policy must be one of {', '.join(GOAL_TYPES)}, and is {self.policy!r}")
        return self

    @property
    def given(self) -> dict[str, Any]:
        """The goal's parameters and limits to which these changes give a value, by key."""
        return {key: value for key, value in self if key in goal_keys() and value is not None}

    def policy_after(self, goal: Goal) -> str:
        """Return the policy that these changes name or imply, or else the policy of ``goal``."""
        implied = next((policy for key, policy in _IMPLIED_POLICY.items() if key in self.given), goal.name)
        if implied == "sbp" and goal.power_cap_w:  # Resizing an existing cap does not change the policy.
            implied = goal.name
        if implied == "sbp" and "power_cap_w" in (self.unset or ()):
            implied = "save"
        return (self.policy or implied).lower()

    def build(self, under: CellConfig) -> Goal:
        """Return the goal of the configuration ``under``, with these changes applied."""
        policy = self.policy_after(under.goal)
        for key in self.given:
            if not is_valid_under(key, policy):
                raise InputError(
                    f"{key} belongs to policy {_IMPLIED_POLICY[key]}, and the policy is {policy}"
                )
        values = {
            key: value
            for key, value in explicit_settings(under.goal, under.named).items()
            if is_valid_under(key, policy) and key not in (self.unset or ())
        } | self.given
        if (required := _REQUIRED_KEY.get(policy)) and required not in values:
            raise InputError(f"policy {policy} needs {required} (--{required.replace('_', '-')})")
        return GOAL_TYPES[policy](**values)


class _CellSpec(GoalSpec):
    """Changes to a cell's goal and learning settings from one source: a TOML table, or the flags."""

    model: str | None = None
    explore_sigmas: StrictFloat | None = None
    safety_sigmas: StrictFloat | None = None
    growing_beta: StrictBool | None = None
    newcomer_probes: StrictBool | None = None
    seed: StrictInt | None = None
    start_from: Path | None = None
    uncontrolled_share: StrictFloat | None = None
    block_periods: StrictInt | None = None
    sleep_hours: tuple[str, ...] | None = None
    sleep_after_s: StrictFloat | None = None
    time_zone: str | None = None

    @field_validator("sleep_hours", mode="before")
    @classmethod
    def _as_spans(cls, hours: object) -> object:
        return (hours,) if isinstance(hours, str) else hours

    def apply(self, under: CellConfig) -> CellConfig:
        def values_for(record: Any) -> dict[str, Any]:
            return self.model_dump(include={each.name for each in fields(record)}, exclude_none=True)

        named = under.named.union(self.given).difference(self.unset or ())
        goal, settings = self.build(under), replace(under.settings, **values_for(Settings))
        values = values_for(CellConfig)
        groups = {"goal": self.given or self.policy or self.unset, "settings": values_for(Settings)}
        stated = frozenset(values).union(name for name, given in groups.items() if given)
        return replace(under, goal=goal, named=named, stated=stated, settings=settings, **values)


class _ConfigFile(_CellSpec):
    cells: dict[str, _CellSpec] = {}
    sites: dict[str, _CellSpec] = {}


class Tables(NamedTuple):
    """The default settings, and by id those of each cell and each site with a table in the TOML file."""

    defaults: CellConfig
    cells: dict[str, CellConfig]
    sites: dict[str, CellConfig]


def load_cells(path: Path | None, flags: Mapping[str, Any]) -> Tables:
    """Return the settings that a TOML file, if there is one, and the command line's flags give."""
    from_flags = validate(_CellSpec, flags, "")
    if path is None:
        return Tables(from_flags.apply(CellConfig()), {}, {})

    def apply(table: _CellSpec, under: CellConfig, where: str) -> CellConfig:
        table.start_from = table.start_from and path.parent / table.start_from.expanduser()
        try:
            return table.apply(under)
        except InputError as error:
            raise InputError(f"{path}: {where}{error}") from None

    file = load_toml(path, _ConfigFile)
    common = from_flags.apply(apply(file, CellConfig(), ""))
    cells, sites = (
        {name: apply(table, common, f"{kind}.{name}: ") for name, table in tables.items()}
        for kind, tables in (("cells", file.cells), ("sites", file.sites))
    )
    return Tables(common, cells, sites)


def make_goal(values: Mapping[str, Any], under: CellConfig | None = None) -> Goal:
    """Return the goal of ``under``, or else the default goal, with ``values`` (named as in TOML) applied."""
    return validate(GoalSpec, values, "").build(under or CellConfig())


def goal_values(goal: Goal) -> dict[str, Any]:
    """Return a goal's policy, parameters and limits by key. :func:`make_goal` is the inverse."""
    objective: Any = goal.objective
    return {"policy": goal.name, **asdict(objective), "speed_share": goal.speed_share, **goal.limits}


def explicit_settings(goal: Goal, named: Collection[str] = ()) -> dict[str, Any]:
    """Return those of a goal's parameters and limits that differ from their defaults, or are in ``named``."""
    usual = goal_values(Save()) if goal.name == "save" else {"policy": goal.name, "speed_share": 0.0}
    return {key: value for key, value in goal_values(goal).items() if key in named or value != usual.get(key)}


def goal_keys() -> list[str]:
    """Return the keys of all the policies' parameters and of all limits, including those of plug-ins."""
    return list(_IMPLIED_POLICY | CONSTRAINTS)


def is_valid_under(key: str, policy: str) -> bool:
    """Tell whether a goal's setting can be used under a policy. A limit can be used under any policy."""
    return key in CONSTRAINTS or _IMPLIED_POLICY.get(key, policy) == policy


def describe_goal(goal: Goal) -> str:
    """Return the goal as text for users, such as "sbp, cap 12 W"."""
    return ", ".join(map(str, (goal.objective, *sorted(goal.constraints, key=lambda each: each.key))))

"""The xApp's settings, and the TOML file that gives them cell by cell."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Final, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    StrictBool,
    StrictFloat,
    StrictInt,
    model_validator,
)

from ranwatt_common.config_file import load_toml
from ranwatt_common.errors import InputError
from ranwatt_xapp import defaults
from ranwatt_xapp.goal_spec import goal_keys, make_goal, setting_keys
from ranwatt_xapp.policy import Goal, Save, Settings
from ranwatt_xapp.policy.constraints import CONSTRAINTS
from ranwatt_xapp.policy.registry import find_policy

_SETTINGS_KEYS: Final = tuple(setting.name for setting in fields(Settings))


@dataclass(frozen=True, slots=True)
class CellConfig:
    """How one cell is controlled."""

    goal: Goal = field(default_factory=Save)
    settings: Settings = field(default_factory=Settings)
    start_from: Path | None = None
    """An export of this or a similar cell, to learn from before the cell's own reports."""
    uncontrolled_share: float = 0.0
    """The share of blocks that run uncontrolled, so that the saving can be measured."""
    block_periods: int = defaults.BLOCK_PERIODS
    named: frozenset[str] = field(default=frozenset(), compare=False)
    """The goal's settings that the user has given. Unlike defaults, they outlast a change of policy."""

    def __post_init__(self) -> None:
        find_policy(self.settings.model)
        if not (self.uncontrolled_share == 0 or 0.001 <= self.uncontrolled_share <= 0.5):
            raise InputError(
                f"uncontrolled_share must be 0, or from 0.001 to 0.5, and is {self.uncontrolled_share}"
            )
        if self.block_periods < 1:
            raise InputError(f"block_periods must be 1 or more, and is {self.block_periods}")

    def updated(self, values: Mapping[str, Any]) -> "CellConfig":
        """Return a copy with ``values``, named as in the TOML file. ``None`` changes nothing."""
        given = {key: value for key, value in values.items() if value is not None}
        changes = {key: given.pop(key) for key in goal_keys() if key in given}
        goal = make_goal(changes, self.goal, self.named)
        named = self.named.union(changes.keys() & setting_keys()).difference(changes.get("unset", ()))
        settings = replace(self.settings, **{key: given.pop(key) for key in _SETTINGS_KEYS if key in given})
        return replace(self, goal=goal, named=named, settings=settings, **given)


@dataclass(frozen=True, slots=True)
class XAppConfig:
    """Everything that an xApp is started with."""

    state: Path = defaults.STATE
    database: str | None = field(default=None, repr=False)
    """A PostgreSQL URL, in place of the SQLite file under ``state``."""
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

    def __post_init__(self) -> None:
        for cell in (self.defaults, *self.cells.values()):
            cell.settings.check(cell.goal)
        if self.retention_days is not None and not 0 < self.retention_days <= 36_500:
            raise InputError(
                f"--retention-days must be above 0 and at most 36500, and is {self.retention_days}"
            )

    def cell(self, cell_id: str) -> CellConfig:
        """Return the cell's own settings, or else the defaults."""
        return self.cells.get(cell_id, self.defaults)


class _CellTable(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Any]
    """The limits of the goal's constraints."""

    policy: str | None = None
    unset: list[str] | None = None
    delta: StrictFloat | None = None
    cost_curve: list[tuple[StrictFloat, StrictFloat]] | None = None
    model: str | None = None
    explore_sigmas: StrictFloat | None = None
    safety_sigmas: StrictFloat | None = None
    growing_beta: StrictBool | None = None
    newcomer_probes: StrictBool | None = None
    seed: StrictInt | None = None
    start_from: Path | None = None
    uncontrolled_share: StrictFloat | None = None
    block_periods: StrictInt | None = None

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        for key, limit in self.__pydantic_extra__.items():
            if key not in CONSTRAINTS:
                known = ", ".join([*_CellTable.model_fields, *CONSTRAINTS])
                raise ValueError(f"{key} is not a setting (these are: {known})")
            if type(limit) not in (int, float):
                raise ValueError(f"{key}: Input should be a valid number")
        return self


class _ConfigFile(_CellTable):
    cells: dict[str, _CellTable] = {}


def load_cells(path: Path | None, flags: Mapping[str, Any]) -> tuple[CellConfig, dict[str, CellConfig]]:
    """Return the settings of every cell, and those of the cells that the file at ``path`` names.

    A cell's own table comes before the ``flags``, which come before the file's top-level keys.
    """
    if path is None:
        return CellConfig().updated(flags), {}
    file = load_toml(path, _ConfigFile)

    def lay(table: _CellTable, under: CellConfig, where: str) -> CellConfig:
        start_from = table.start_from and path.parent / table.start_from.expanduser()
        try:
            return under.updated(table.model_dump(exclude={"cells"}) | {"start_from": start_from})
        except InputError as error:
            raise InputError(f"{path}: {where}{error}") from None

    common = lay(file, CellConfig(), "").updated(flags)
    return common, {
        cell_id: lay(table, common, f"cells.{cell_id}: ") for cell_id, table in file.cells.items()
    }

"""Reads a node's TOML file as one config for each of its cells, and checks that the cells fit together."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from ranwatt_agent.node.config import Config, GnbConfig, SrsenbConfig, config_from
from ranwatt_common.actions import ActionSpace
from ranwatt_common.config_file import read_toml
from ranwatt_common.errors import InputError
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import Setup
from ranwatt_common.sites import MAX_SITE_CELLS, check_site

_OF_THE_SITE: Final = (
    *("site_id", "xapp", "period_ms", "meter"),
    *(f"host.{key}" for key in ("clocks", "cpus", "root")),
    *(f"knobs.{clock}" for clock in CLOCKS),
)
"""The keys that all cells of a node have in common, so that only the file's top level may give them."""
_OF_THE_STACK: Final = ("kind", "console", "console_log", "launch", "report", "websocket")
"""The keys of ``[station]`` that all cells of one stack have in common."""


def load_cells(path: Path) -> tuple[Config, ...]:
    """Read a node's config file, and return the config of each cell. The first cell has the host's clocks.

    :raises InputError: naming the cell and the key that is unusable.
    """
    return cells_from(read_toml(path), path)


def cells_from(values: Mapping[str, Any], path: Path) -> tuple[Config, ...]:
    """Do what :func:`load_cells` does, for the parsed ``values`` of a file at ``path``."""
    top = dict(values)
    if (tables := top.pop("cells", None)) is None:
        return (config_from(top, path),)
    try:
        _check_layout(top, tables)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    cells = []
    for index, table in enumerate(tables):
        where = f"cell {table.get('cell_id', index + 1)!r}: "
        cells.append(config_from(_inherit(top, table, first=not index), path, where))
    try:
        _check_cells(cells)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return tuple(cells)


def _check_layout(top: Mapping[str, Any], tables: Any) -> None:
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise InputError("cells: begin each cell's table with [[cells]]")
    if len(tables) > MAX_SITE_CELLS:
        raise InputError(f"a site may have at most {MAX_SITE_CELLS} cells")
    if "cell_id" in top or "site_id" not in top:
        raise InputError("with [[cells]], give site_id at the top of the file, and cell_id in each cell")
    if "sleep" in top:  # A [sleep] below a cell's table is at the top level too, and would be every cell's.
        raise InputError("with [[cells]], each cell that may sleep has its own table: write [cells.sleep]")
    for table in tables:
        for key in _OF_THE_SITE:
            outer, _, inner = key.partition(".")
            if outer in table and (not inner or (isinstance(table[outer], dict) and inner in table[outer])):
                raise InputError(f"{key} is the same for all cells, so give it above the first [[cells]]")
        if "host" in table and "host" not in top:
            raise InputError("a cell's host table adds to [host], so give that above the first [[cells]]")


def _inherit(top: Mapping[str, Any], table: Mapping[str, Any], *, first: bool) -> dict[str, Any]:
    """Return a cell's table with the top level's keys. Any cell but the first only times its slots."""
    values = _merged(top, table)
    knobs = values.get("knobs", {})
    if first or not isinstance(knobs, dict) or not ("host" in values or knobs.keys() & CLOCKS):
        return values
    values["knobs"] = {knob: own for knob, own in knobs.items() if knob not in CLOCKS}
    return _merged(values, {"host": {"clocks": []}})


def _merged(general: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    both = (key for key in own if isinstance(own[key], dict) and isinstance(general.get(key), dict))
    return {**general, **own, **{key: _merged(general[key], own[key]) for key in both}}


def _check_cells(cells: Sequence[Config]) -> None:
    names = [cell.cell_id for cell in cells]
    for cell in cells:
        if cell.station is None:
            raise InputError(f"cell {cell.cell_id!r} needs a station table")
        sleep = cell.sleep
        if (
            sleep
            and sleep.covered_by not in (None, *names)
            and len(cells) > 1
            and not sleep.cover_on_other_node
        ):
            raise InputError(
                f"cell {cell.cell_id!r}: sleep.covered_by names {sleep.covered_by!r}, but the cells are "
                f"{', '.join(map(repr, names))}. If another node runs it, add cover_on_other_node = true"
            )
    for one, other in itertools.combinations(cells, 2):
        if conflict := next(_conflicts(one, other), None):
            raise InputError(f"cells {one.cell_id!r} and {other.cell_id!r} {conflict}")
    check_site([Setup(cell.cell_id, ActionSpace.full(), cell.period_ms, site=cell.site) for cell in cells])


def _conflicts(one: Config, other: Config) -> Iterator[str]:
    """Yield each reason why two cells cannot run under one node."""
    if one.cell_id == other.cell_id:
        yield "need different names"
    if one.shares_stack_with(other):
        yield from (f"are of one stack, {reason}" for reason in _conflicts_in_stack(one, other))
    for key in ("report", "output"):
        path = getattr(one.station, key, None)
        if path and path == getattr(other.station, key, None) and not one.shares_stack_with(other):
            yield f"have different consoles, so they cannot both use {path}"
    if one.sleep and other.sleep and one.sleep.off and one.sleep.off == other.sleep.off:
        yield "have the same sleep.off, so the sleep of one would switch off both"
    for knob in one.knobs.keys() & other.knobs.keys():
        ours, theirs = one.table(knob), other.table(knob)
        same = (ours.program, ours.shape, ours.console) == (theirs.program, theirs.shape, theirs.console)
        if ours.bound and same and (not ours.console or one.shares_stack_with(other)):
            yield f"set {knob} in the same way, so each would undo the other's setting: give it to one cell"


def _conflicts_in_stack(one: Config, other: Config) -> Iterator[str]:
    ours, theirs = one.station, other.station
    assert ours and theirs
    if isinstance(ours, GnbConfig) and ours.udp:
        yield "and a node follows only one cell of a gNB that sends its metrics over UDP"
    for key in _OF_THE_STACK:
        if getattr(ours, key, None) != getattr(theirs, key, None):
            yield f"so they need the same station.{key}"
    if None in (ours.pci, theirs.pci) or ours.pci == theirs.pci:
        yield "so each needs a station.pci of its own"
    if any(cell.sleep and cell.sleep.by == "stop" for cell in (one, other)):
        yield f'so sleep.by = "stop" would stop both: use "{"mute" if ours.kind == "srsenb" else "lock"}"'
    if isinstance(ours, SrsenbConfig) and isinstance(theirs, SrsenbConfig):
        if ours.rr_cell_id == theirs.rr_cell_id:
            yield "so each needs a station.rr_cell_id of its own"
    elif isinstance(ours, GnbConfig) and isinstance(theirs, GnbConfig):
        if ours.slice and theirs.slice:
            yield "whose PRB cap acts on its first cell alone: give station.slice to that cell only"
        if None not in (ours.nominal_gain_db, theirs.nominal_gain_db) and {*ours.tx_ports} & {
            *theirs.tx_ports
        }:
            yield "so each needs station.tx_ports of its own"
        if one.sleep and other.sleep and one.sleep.nci is not None and one.sleep.nci == other.sleep.nci:
            yield "so each needs a sleep.nci of its own"

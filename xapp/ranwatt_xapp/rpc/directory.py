"""Finds the cell or the site that an operator names, in this process or in the store."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Final, TypeVar

from ranwatt_common.errors import InputError
from ranwatt_common.messages import Setup
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.control.cell import Cell
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.rpc.access import UnknownCell
from ranwatt_xapp.store.overrides import Overrides
from ranwatt_xapp.store.records import SITE_PREFIX
from ranwatt_xapp.store.setups import latest_setup

_STORE_DEADLINE_S: Final = 5.0
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class NamedSite:
    """A site as operators see it. A cell that names no site is a site of one, with no ``site_id``."""

    site_id: str | None
    cell_ids: list[str]
    config: CellConfig

    @property
    def key(self) -> str:
        """The key of the site's overrides in the store."""
        return SITE_PREFIX + self.site_id if self.site_id else self.cell_ids[0]

    def __str__(self) -> str:
        return f"site {self.site_id!r}" if self.site_id else f"cell {self.cell_ids[0]!r}"


class Directory:
    """Looks cells and sites up. What is attached to this process can be found while the store is down."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._store, self._database = fleet, fleet.store, fleet.store.database
        self._readers = ThreadPoolExecutor(thread_name_prefix="reader")

    def read(self, query: Callable[..., T], *arguments: Any) -> T:
        """Run a query that only reads, and raise Unavailable if the database does not answer in time."""
        reading = self._readers.submit(query, *arguments)
        try:
            return reading.result(_STORE_DEADLINE_S)
        except TimeoutError:
            reading.cancel()
            raise Unavailable(
                f"the store {self._database.name} has not answered within {_STORE_DEADLINE_S:g} s"
            ) from None

    def attached(self) -> dict[str, Cell]:
        """Return the cells that are attached to this process, by id."""
        return {cell.setup.cell_id: cell for cell, attached in self._fleet.cells() if attached}

    def stored_cells(self) -> dict[str, Mapping[Any, Any]]:
        """Return every cell's row in the store, with the changes that have yet to be written."""
        rows = self.read(self._database.cells)
        return {cell_id: {**row, **self._store.writer.changes(cell_id)} for cell_id, row in rows.items()}

    def sites(self, stored: Mapping[str, Mapping[Any, Any]]) -> list[NamedSite]:
        """Return the sites of all the cells that are ``stored``, in memory or configured."""
        config, attached = self._fleet.config, self.attached()
        site_ids: dict[str, str | None] = dict.fromkeys(config.cells)
        site_ids |= {cell.setup.cell_id: cell.setup.site_id for cell, _ in self._fleet.cells()}
        site_ids |= {cell_id: row["site_id"] for cell_id, row in stored.items() if cell_id not in attached}
        members: dict[str, list[str]] = {site_id: [] for site_id in config.sites}
        alone = []
        for cell_id, site_id in sorted(site_ids.items()):
            if site_id:
                members.setdefault(site_id, []).append(cell_id)
            else:
                alone.append(NamedSite(None, [cell_id], config.cell(cell_id)))
        named = [
            NamedSite(name, ids, self._config(name, ids, attached)) for name, ids in sorted(members.items())
        ]
        return [*named, *alone]

    def find(self, name: str) -> NamedSite:
        """Return the site that has a cell with this id, or else the site with this id.

        :raises UnknownCell: if there is neither. A mistyped id must not look like a cap that is in force.
        """
        try:
            if self._is_lone_cell(name):  # This saves reading every cell, once for each cell of `--all`.
                return NamedSite(None, [name], self._fleet.config.cell(name))
            sites = self.sites(self.stored_cells())
        except Unavailable:
            with contextlib.suppress(UnknownCell):
                return site_named(name, self.sites({}))
            raise
        return site_named(name, sites)

    def overrides(self, key: str) -> Overrides:
        """Return a cell's or a site's present overrides. Any replica may have changed a shared database."""
        here = self._store.is_claimed(key)
        if not here or (self._database.shared and not self._store.error):
            unwritten = self._store.writer.changes(key)
            try:
                return Overrides.of_row({**self.read(self._database.row, key), **unwritten})
            except Unavailable:
                if not here:
                    raise
        return self._store.overrides(key)

    def setup(self, cell_id: str) -> Setup | None:
        """Return the Setup with which a cell last attached, if it ever has."""
        cell = self.attached().get(cell_id)
        return cell.setup if cell else self.read(latest_setup, self._database, cell_id)

    def _is_lone_cell(self, name: str) -> bool:
        if cell := self.attached().get(name):
            return cell.setup.site is None
        # An id that no Setup can have might make the query fail.
        rows = self.read(self._database.cells, [name]) if name.isprintable() else {}
        return name in rows and not {**rows[name], **self._store.writer.changes(name)}["site_id"]

    def _config(self, site_id: str, cell_ids: list[str], attached: Collection[str]) -> CellConfig:
        """Return a site's settings. As in the site, an absent cell whose table disagrees is left out."""
        fitting: list[str] = []
        config = self._fleet.config.site(site_id, fitting)
        for cell_id in sorted(cell_ids, key=lambda each: each not in attached):
            with contextlib.suppress(InputError):
                config = self._fleet.config.site(site_id, [*fitting, cell_id])
                fitting.append(cell_id)
        return config


def site_named(name: str, sites: Collection[NamedSite]) -> NamedSite:
    """Return the site that has a cell with this id, or else the site with this id, or raise UnknownCell."""
    by_name = {each.site_id: each for each in sites if each.site_id}
    by_name |= {cell_id: each for each in sites for cell_id in each.cell_ids}
    if name in by_name:
        return by_name[name]
    known = sorted(by_name)
    names = ", ".join(map(repr, known[:10])) + (" and more" if len(known) > 10 else "")
    raise UnknownCell(
        f"no cell {name[:128]!r} has attached, nor such a site; "
        + (f"these have: {names}" if known else "none has")
    )

"""The draft of a node's config: its settings with their reasons, and the steps that are left to the user."""

import socket
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Final

from ranwatt_agent.node.toml_text import toml_value
from ranwatt_common.text import printable

_WIDTH: Final = 110


@dataclass(frozen=True, slots=True)
class DraftSetting:
    key: str
    value: object
    reason: str = ""
    """Where the value comes from, as a comment beside it."""
    active: bool = True
    """Whether the setting is in force. If not, it is printed as a comment, for the user to take up."""


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    settings: Sequence[DraftSetting | str]
    """The table's settings, and between them any comments on a line of their own."""
    comment: str = ""
    active: bool = True


@dataclass(frozen=True, slots=True)
class CellDraft:
    pci: int | None
    station: Sequence[DraftSetting | str]
    """The keys of ``[station]`` that are this cell's own."""
    tables: Sequence[Table] = ()


@dataclass(slots=True)
class Draft:
    subject: str
    """What the config describes, such as "the gNB of gnb.yml"."""
    steps: list[tuple[str, ...]] = field(default_factory=list)
    settings: list[DraftSetting] = field(default_factory=list)
    station: list[DraftSetting | str] = field(default_factory=list)
    """The keys of ``[station]`` that all cells share."""
    tables: list[Table] = field(default_factory=list)
    """The other tables that all cells share."""
    cells: list[CellDraft] = field(default_factory=list)

    def ask(self, prose: str, *lines: str) -> None:
        """Add a step: what the user must do or decide, and any lines to copy."""
        self.steps.append((prose, *lines))

    def instructions(self) -> list[str]:
        """Return the lines of a numbered list of the steps."""
        lines = []
        for number, (prose, *verbatim) in enumerate(self.steps, 1):
            lines += _wrapped(prose, f"{number}. ", "   ", _WIDTH - 2)
            lines += (f"       {printable(line)}" for line in verbatim)
        return lines

    def toml(self) -> str:
        head = [*_comment(f"A node's config for {self.subject}. Before you start the node:"), "#"]
        head += (f"# {line}" for line in self.instructions())
        return "\n\n".join(map("\n".join, (head, *map(_table_lines, self._all_tables())))) + "\n"

    def _all_tables(self) -> Iterator[Table]:
        host = socket.gethostname().partition(".")[0]  # No other host's cell then has the same name.
        names = [
            DraftSetting("cell_id", host if each.pci is None else f"{host}-pci{each.pci}")
            for each in self.cells
        ]
        if len(self.cells) == 1:
            yield Table("", [*names, *self.settings])
            yield Table("station", [*self.station, *self.cells[0].station])
            yield from (*self.cells[0].tables, *self.tables)
            return
        site = "The cells form one site, with one meter and one goal. None sleeps without [cells.sleep]."
        yield Table("", [DraftSetting("site_id", host), *self.settings], site)
        yield from (Table("station", self.station), *self.tables)
        for name, cell in zip(names, self.cells, strict=True):
            yield Table("[cells]", [name])
            for table in (Table("station", cell.station), *cell.tables):
                yield replace(table, name=f"cells.{table.name}")


def _table_lines(table: Table) -> Iterator[str]:
    yield from _comment(table.comment)
    if table.name:
        yield f"[{table.name}]" if table.active else f"# [{table.name}]"
    for setting in table.settings:
        if isinstance(setting, str):
            yield from _comment(setting)
        else:
            yield from _setting_lines(setting if table.active else replace(setting, active=False))


def _setting_lines(setting: DraftSetting) -> list[str]:
    line = f"{'' if setting.active else '# '}{setting.key} = {toml_value(setting.value)}"
    if len(line) > _WIDTH and setting.active and isinstance(setting.value, list | tuple):
        items = (f"    {toml_value(item)}," for item in setting.value)
        return [*_comment(setting.reason), f"{setting.key} = [", *items, "]"]
    beside = f"{line}  # {printable(setting.reason)}"
    return [beside] if setting.reason and len(beside) <= _WIDTH else [*_comment(setting.reason), line]


def _comment(text: str) -> list[str]:
    return _wrapped(text, "# ", "# ", _WIDTH)


def _wrapped(text: str, first: str, later: str, width: int) -> list[str]:
    wrapper = textwrap.TextWrapper(width, first, later, break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(printable(text))

"""Reads srsenb's config: its command line, ``enb.conf``, ``rr.conf`` and ``sib.conf``."""

import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from ranwatt_agent.node.stack_config.files import ConfigFile, check_spelling
from ranwatt_common.errors import InputError

_COMMENT: Final = re.compile(r"//.*|#.*|/\*[\s\S]*?(?:\*/|\Z)")
_TRUE: Final = ("true", "on", "yes", "1")
_PCIS: Final = 504


class EnbCell(NamedTuple):
    """An LTE cell in ``rr.conf``."""

    pci: int
    cell_id: int
    gain_db: float
    """The cell's digital gain. It is not the radio's gain in ``enb.conf``."""


class EnbSettings:
    """srsenb's settings by their dotted names, such as ``enb.n_prb``. Its command line overrules the file."""

    def __init__(self, enb_conf: ConfigFile, arguments: Sequence[str] = ()) -> None:
        self.source = enb_conf.path
        self._values: dict[str, set[str]] = {}
        prefix = ""
        for line in enb_conf.text.splitlines():
            name, equals, value = (part.strip() for part in line.partition("#")[0].partition("="))
            if equals:
                self._values.setdefault(prefix + name, set()).add(value)
            elif name.startswith("[") and name.endswith("]"):
                prefix = f"{name[1:-1].strip()}."
        self._values |= {name: {value} for name, value in split_arguments(arguments)[1].items()}

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def text(self, name: str, default: str) -> str:
        check_spelling(name, self._values, self.source)
        first, *others = self._values.get(name, {default})
        if others:
            raise InputError(f"{self.source} gives {name} twice, which srsenb refuses")
        return first

    def integer(self, name: str, default: int) -> int:
        return int(self._matching(name, r"[-+]?\d{1,9}", default, "a whole number"))

    def number(self, name: str, default: float) -> float:
        return float(self._matching(name, r"[-+]?(\d{1,9}\.?\d*|\.\d+)([eE][-+]?\d)?", default, "a number"))

    def flag(self, name: str) -> bool:
        return self.text(name, "false").lower() in _TRUE

    @property
    def prbs(self) -> int:
        """The width of every LTE cell. srsenb's default is 25 PRBs, although its example file sets 50."""
        return self.integer("enb.n_prb", 25)

    def file_name(self, kind: str) -> str:
        """Return the name under which srsenb first looks for its ``rr``, ``sib`` or ``rb`` file."""
        return self.text(f"enb_files.{kind}_config", f"{kind}.conf")

    def _matching(self, name: str, pattern: str, default: float, expected: str) -> str:
        if not re.fullmatch(pattern, text := self.text(name, str(default)), re.ASCII):
            raise InputError(f"{self.source}: {name} is not {expected}, but {text[:40]!r}")
        return text


def split_arguments(arguments: Sequence[str]) -> tuple[str | None, dict[str, str]]:
    """Return the config file that srsenb's command line names, and its options without their dashes."""
    options, words = {}, iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if word.startswith("--"):
            options[name[2:]] = value if equals else next(words, "")
        else:
            options["config_file"] = word
    return options.pop("config_file", None), options


def standard_places(name: str, home: str) -> list[str]:
    """Return where srsenb looks for a file such as ``rr.conf``, if the file that it was given is missing."""
    return [f"{home}/.config/srsran/{name}", f"/etc/srsran/{name}"]


def lte_cells(rr_conf: ConfigFile) -> list[EnbCell]:
    """Return the LTE cells in ``rr.conf``.

    :raises InputError: if the file has no ``cell_list``, or a cell lacks a number that srsenb requires.
    """
    if (groups := _groups(rr_conf, "cell_list")) is None:
        raise InputError(f"{rr_conf.path} has no cell_list")
    cells = []
    for number, group in enumerate(groups, 1):
        pci, cell_id, gain = (group.get(key, "") for key in ("pci", "cell_id", "tx_gain"))
        where = f"{rr_conf.path}: cell {number} of cell_list"
        check_spelling("tx_gain", group, where)
        for key, text in (("pci", pci), ("cell_id", cell_id)):
            if not re.fullmatch(r"0[xX][0-9a-fA-F]{1,8}|\d{1,9}", text, re.ASCII):
                raise InputError(f"{where} needs a whole number as its {key}, and has {text[:40]!r}")
        if not re.fullmatch(r"([-+]?(\d{1,9}\.?\d*|\.\d+)([eE][-+]?\d)?)?", gain, re.ASCII):
            raise InputError(f"{where} needs a number as its tx_gain, and has {gain[:40]!r}")
        cells.append(EnbCell(_integer(pci) % _PCIS, _integer(cell_id), float(gain or 0)))
    return cells


def has_cell_list(rr_conf: ConfigFile) -> bool:
    return _groups(rr_conf, "cell_list") is not None


def count_nr_cells(rr_conf: ConfigFile) -> int:
    return len(_groups(rr_conf, "nr_cell_list") or ())


def has_uplink_64qam(sib_conf: ConfigFile) -> bool:
    return bool(re.search(r"\benable_64_qam\s*[=:]\s*(?i:true)", _COMMENT.sub("", sib_conf.text)))


def _groups(file: ConfigFile, name: str) -> list[dict[str, str]] | None:
    """Return the plain settings of each group in a libconfig list, without those of the lists within it."""
    _, *rest = re.split(rf"\b{name}\s*[=:]\s*\(", _COMMENT.sub("", file.text), maxsplit=1)
    if not rest:
        return None
    groups: list[dict[str, str]] = []
    depth = 0
    for token in re.split(r"([(){}])", rest[0]):
        depth += (token in ("(", "{")) - (token in (")", "}"))
        if depth < 0:
            return groups
        if depth == 1 and token == "{":
            groups.append({})
        elif depth == 1 and groups:
            groups[-1].update(re.findall(r"\b(\w+)\s*[=:]\s*([^\s;,]+)", token))
    raise InputError(f"{file.path}: the brackets of {name} are not closed")


def _integer(text: str) -> int:
    return int(text, 16 if text.lower().startswith("0x") else 10)

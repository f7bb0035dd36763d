"""Works out how much time a srsRAN Project or OCUDU gNB has for each slot, from the gNB's own YAML files."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Final

import yaml

from ranwatt_common.config_file import MAX_FILE_BYTES
from ranwatt_common.errors import InputError

FRAME_US: Final = 10_000.0
_RADIO_DELAY_US: Final = 1000.0
"""How far an SDR's received samples lag its transmitted ones. A split 7.2 radio's uplink comes sooner."""
_FRONTHAUL_US: Final = 400.0
"""The time that the gNB reserves for packing a slot into Open Fronthaul messages."""
_SYMBOLS_PER_SLOT: Final = 14
_T1A_MIN_DEFAULTS_US: Final = {"t1a_min_cp_dl": 258, "t1a_min_cp_ul": 285, "t1a_min_up": 85}
_TDD_BANDS: Final = {
    34,
    38,
    39,
    40,
    41,
    46,
    48,
    50,
    51,
    53,
    77,
    78,
    79,
    90,
    96,
    101,
    102,
    104,
    *range(257, 263),
}
"""The NR bands that use TDD, from 3GPP TS 38.101-1 and 38.101-2, Table 5.2-1."""
_TDD_ARFCNS: Final = (range(620_000, 875_001), range(2_016_667, 2_415_833))
"""The channel numbers at which every NR band is TDD: 3.3 to 7.1 GHz, and FR2."""
_RADIOS: Final = ("ru_ofh", "ru_dummy", "ru_sdr")
_SECTION_OF: Final = {
    **dict.fromkeys(("band", "dl_arfcn", "common_scs"), "cell_cfg"),
    **dict.fromkeys(("dl_processing_delay", "time_scaling"), "ru_dummy"),
    **dict.fromkeys(_T1A_MIN_DEFAULTS_US, "ru_ofh"),
    "max_proc_delay": "expert_phy",
    "nof_threads": "expert_execution.threads.main_pool",
}
"""The section of the gNB's YAML that holds each setting read here."""


@dataclass(frozen=True, slots=True)
class Deadlines:
    """The time that a gNB has to process one slot in each direction, and the CPUs that it has for that."""

    slot_us: float
    downlink_us: float
    """The time from the start of a slot's scheduling until the radio needs that slot's samples."""
    uplink_us: float
    """The time from the end of a received slot until its buffer is overwritten."""
    cores: float = math.inf
    """How many CPUs can work on slots at once."""


def stated_deadlines(downlink_us: float) -> Deadlines:
    """Return a gNB's full deadlines from only the downlink deadline in ``host.slot_deadline_us``.

    The slot's length is then unknown. It is taken to be short, which errs towards a higher clock: a fifth of
    the deadline, as in a TDD cell's default, and at most 500 µs.
    """
    slot_us = min(downlink_us / 5, 500.0)
    return Deadlines(slot_us, downlink_us, max(_uplink_us(downlink_us, slot_us), downlink_us))


def read_deadlines(files: Sequence[Path], arguments: Sequence[str] = ()) -> Deadlines:
    """Return the slot deadlines of the gNB's cell with the shortest slots, from its YAML config files.

    The gNB starts on a slot N = ``max_proc_delay`` slots ahead. With slots of length T:

        SDR:          downlink = N T
        split 7.2:    downlink = N T − (400 µs + the largest T1a minimum), each in whole symbols
        dummy radio:  downlink = (N − ``dl_processing_delay``) T

    :param files: in the order of the gNB's ``-c`` options. A later file overrules an earlier one.
    :param arguments: the gNB's command line, which overrules the files.
    :raises InputError: naming the file or the setting that is unusable.
    """
    settings = GnbSettings(files, arguments)
    radio = next((name for name in _RADIOS if name in arguments or settings.find(name)), None)
    if radio is None:
        raise InputError(
            f"{settings.names} has no {' or '.join(_RADIOS)} section, so it is not a gNB's whole config"
        )
    cells = settings.items("cells")
    ahead_slots = settings.number("max_proc_delay", 5 if _is_tdd(settings, cells[0]) else 2)
    slot_us = 1000 * 15 / max(_spacing_khz(settings, cell) for cell in cells)
    downlink_us, scale = ahead_slots * slot_us, 1.0
    if radio == "ru_ofh":
        symbol_us = slot_us / _SYMBOLS_PER_SLOT
        t1a_us = max(
            settings.number(key, default_us, cell)
            for cell in settings.items("ru_ofh.cells")
            for key, default_us in _T1A_MIN_DEFAULTS_US.items()
        )
        downlink_us -= symbol_us * (math.floor(_FRONTHAUL_US / symbol_us) + math.ceil(t1a_us / symbol_us))
    elif radio == "ru_dummy":
        downlink_us -= settings.number("dl_processing_delay", 1) * slot_us
        scale = settings.number("time_scaling", 1)
    uplink_us = _uplink_us(ahead_slots * slot_us, slot_us)
    if min(downlink_us, uplink_us, scale) <= 0:
        raise InputError(f"{settings.names}: a max_proc_delay of {ahead_slots:g} leaves no time for a slot")
    threads = settings.number("nof_threads", 0) or math.inf
    return Deadlines(scale * slot_us, scale * downlink_us, scale * uplink_us, threads)


def config_files(arguments: Sequence[str]) -> list[str]:
    """Return the files that a gNB's command line names with ``-c``, of which one may name several."""
    files, listing = [], False
    for argument in arguments:
        if argument.startswith("-c"):
            files += [argument[2:]] if argument[2:] else []
            listing = True
        elif argument.startswith("-") or (files and argument.isidentifier()):  # A section, such as ru_sdr.
            listing = False
        elif listing:
            files.append(argument)
    return files


def _uplink_us(ahead_us: float, slot_us: float) -> float:
    """Return the uplink's deadline. A slot's buffer is taken at scheduling, and again one frame later."""
    return FRAME_US - ahead_us - slot_us - _RADIO_DELAY_US


def _is_tdd(settings: "GnbSettings", cell: yaml.Node | None) -> bool:
    """Return whether a cell uses TDD. If unclear it counts as FDD, whose default deadline is shorter."""
    if band := settings.number("band", 0, cell):
        return band in _TDD_BANDS
    arfcn = round(settings.number("dl_arfcn", 0, cell))
    return any(arfcn in arfcns for arfcns in _TDD_ARFCNS)


def _spacing_khz(settings: "GnbSettings", cell: yaml.Node | None) -> float:
    spacing = settings.number("common_scs", 15, cell)
    for khz in (15, 30, 60, 120, 240):
        if spacing in (khz, 1000 * khz):
            return khz
    raise InputError(f"{settings.names}: a common_scs of {spacing:g} is no subcarrier spacing of NR")


class GnbSettings:
    """Looks up a gNB's settings as the gNB does: the command line first, then its files, last to first."""

    def __init__(self, files: Sequence[Path], arguments: Sequence[str]) -> None:
        self.names = " with ".join(map(str, files))
        self._documents = [_document(path) for path in reversed(files)]
        words = [word for argument in arguments for word in argument.split("=", 1)]
        self._options = dict(pairwise(words))
        if "--cells" in self._options:
            raise InputError("the gNB's cells are given on its command line, and not in a file")

    def find(self, path: str) -> yaml.Node | None:
        """Return the first YAML node at a dotted path, such as ``cell_cfg.band``, or ``None``."""
        return next(nodes_under(self._documents, path), None)

    def items(self, path: str) -> Sequence[yaml.Node | None]:
        """Return the entries of the list of cells at ``path``, or ``[None]`` for one default cell."""
        node = self.find(path)
        return node.value if isinstance(node, yaml.SequenceNode) and node.value else [None]

    def number(self, key: str, default: float, cell: yaml.Node | None = None) -> float:
        """Return a numeric setting: the cell's own, or else the common one. A unit after it is ignored."""
        node = next(nodes_under([cell], key), None)
        text = node.value if node else self._options.get(f"--{key}")
        if text is None and (node := self.find(f"{_SECTION_OF[key]}.{key}")):
            text = node.value
        if text in (None, "", "auto"):
            return default
        if not (match := isinstance(text, str) and re.fullmatch(r"\+?(\d{1,9}(\.\d*)?) ?[a-zA-Z]*", text)):
            raise InputError(f"{self.names}: {key} is not a number")
        return float(match[1])


def nodes_under(nodes: Sequence[yaml.Node | None], path: str) -> Iterator[yaml.Node]:
    found = [node for node in nodes if node]
    for name in path.split("."):
        maps = dict.fromkeys(node for node in found if isinstance(node, yaml.MappingNode))
        found = [value for node in maps for key, value in node.value if key.value == name]
    return iter(found)


def _document(path: Path) -> yaml.Node | None:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, so it is no config file")
    try:
        # The gNB's parser takes a tab after a value, and any bytes in a comment. PyYAML takes neither.
        text = data.decode("utf-8-sig", errors="replace").expandtabs()
        return next(yaml.compose_all(text, yaml.SafeLoader), None)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML in UTF-8: {' '.join(str(error).split())}") from None

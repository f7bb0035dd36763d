"""The settings of a 5G NR carrier that decide its rates, as a node's config and its Setup give them."""

from dataclasses import dataclass
from typing import Final, Literal, TypeAlias, get_args

from ranwatt_common.errors import InputError

SYMBOLS_PER_SLOT: Final = 14
SPACINGS_KHZ: Final = (15, 30, 60, 120)
MAX_NR_PRBS: Final = 275
_MAX_PERIOD_SLOTS: Final = 80  # 10 ms at 120 kHz.

McsTableName: TypeAlias = Literal["qam64", "qam256", "qam64lowse"]


def _check_range(name: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise InputError(f"{name} must lie from {low} to {high}, and is {value}")


@dataclass(frozen=True, slots=True)
class TddPattern:
    """One period of a TDD pattern, which starts with its downlink slots and ends with its uplink slots."""

    period_slots: int
    dl_slots: int
    ul_slots: int
    dl_symbols: int = 0
    """The downlink symbols at the start of the special slot, which follows the downlink slots."""

    def __post_init__(self) -> None:
        _check_range("period_slots", self.period_slots, 1, _MAX_PERIOD_SLOTS)
        _check_range("dl_symbols", self.dl_symbols, 0, SYMBOLS_PER_SLOT - 1)
        _check_range("dl_slots", self.dl_slots, 0, self.period_slots - (self.dl_symbols > 0))
        _check_range("ul_slots", self.ul_slots, 0, self.period_slots - (self.dl_symbols > 0) - self.dl_slots)


@dataclass(frozen=True, slots=True)
class NrLink:
    """The settings of an NR carrier's downlink or uplink. The defaults are those of srsRAN and OCUDU."""

    mcs_table: McsTableName = "qam256"
    layers: int = 1
    """The most MIMO layers that one UE can get."""
    dmrs_additional_position: int = 2
    """How many symbols of a full slot carry demodulation reference signals, besides the first."""

    def __post_init__(self) -> None:
        if self.mcs_table not in get_args(McsTableName):
            raise InputError(f"mcs_table must be one of {', '.join(get_args(McsTableName))}")
        _check_range("layers", self.layers, 1, 4)
        _check_range("dmrs_additional_position", self.dmrs_additional_position, 0, 3)


@dataclass(frozen=True, slots=True)
class NrSetup:
    """An NR carrier's settings besides its width. Without ``scs_khz`` and ``tdd``, its rates are unknown."""

    scs_khz: int | None = None
    """The subcarrier spacing."""
    tdd: tuple[TddPattern, ...] | None = None
    """The TDD pattern, or two patterns that alternate. An FDD carrier has none, which is ``()``."""
    downlink: NrLink = NrLink()
    uplink: NrLink = NrLink()

    def __post_init__(self) -> None:
        if self.scs_khz not in (None, *SPACINGS_KHZ):
            raise InputError(f"scs_khz must be 15, 30, 60 or 120, and is {self.scs_khz}")
        if (self.scs_khz is None) != (self.tdd is None):
            raise InputError("scs_khz and tdd must be given together, with tdd = [] for an FDD carrier")
        if self.tdd and len(self.tdd) > 2:
            raise InputError("tdd may hold at most two patterns")
        if self.tdd and not (any(p.dl_slots for p in self.tdd) and any(p.ul_slots for p in self.tdd)):
            raise InputError("tdd needs at least one downlink slot and one uplink slot")

    def __getitem__(self, link: str) -> NrLink:
        return {"dl": self.downlink, "ul": self.uplink}[link]

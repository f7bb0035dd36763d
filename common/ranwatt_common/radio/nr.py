"""NR's link tables (TS 38.214), as the srsRAN and OCUDU gNBs apply them. Use them through ``Carrier``."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from typing import Final, NamedTuple

from ranwatt_common.nr_setup import SYMBOLS_PER_SLOT, McsTableName, NrLink, TddPattern


class Scheme(NamedTuple):
    """A modulation and a code rate: one row of an MCS table or a CQI table."""

    modulation_order: int
    rate_x1024: float

    @property
    def efficiency(self) -> float:
        """The data bits that one resource element of one layer carries."""
        return self.modulation_order * self.rate_x1024 / 1024

    @property
    def min_snr_db(self) -> float:
        """The SNR that this scheme needs, at which its efficiency is 0.75 · log₂(1 + SNR)."""
        return 10 * math.log10(2 ** (self.efficiency / _SHANNON_SHARE) - 1)


def _table(*rates_by_order: tuple[float, ...]) -> tuple[Scheme, ...]:
    """Return a table's rows, given its code rates for QPSK, 16QAM, 64QAM and 256QAM in turn."""
    return tuple(Scheme(2 * (at + 1), rate) for at, rates in enumerate(rates_by_order) for rate in rates)


MCS_TABLES: Final[dict[McsTableName, tuple[Scheme, ...]]] = {
    "qam64": _table(
        (120, 157, 193, 251, 308, 379, 449, 526, 602, 679),
        (340, 378, 434, 490, 553, 616, 658),
        (438, 466, 517, 567, 616, 666, 719, 772, 822, 873, 910, 948),
    ),
    "qam256": _table(
        (120, 193, 308, 449, 602),
        (378, 434, 490, 553, 616, 658),
        (466, 517, 567, 616, 666, 719, 772, 822, 873),
        (682.5, 711, 754, 797, 841, 885, 916.5, 948),
    ),
    "qam64lowse": _table(
        (30, 40, 50, 64, 78, 99, 120, 157, 193, 251, 308, 379, 449, 526, 602),
        (340, 378, 434, 490, 553, 616),
        (438, 466, 517, 567, 616, 666, 719, 772),
    ),
}
"""Each MCS from 0, in tables 5.1.3.1-1 to -3. Both links use them."""

CQI_TABLES: Final[dict[McsTableName, tuple[Scheme, ...]]] = {
    "qam64": _table((78, 120, 193, 308, 449, 602), (378, 490, 616), (466, 567, 666, 772, 873, 948)),
    "qam256": _table((78, 193, 449), (378, 490, 616), (466, 567, 666, 772, 873), (711, 797, 885, 948)),
    "qam64lowse": _table((30, 50, 78, 120, 193, 308, 449, 602), (378, 490, 616), (466, 567, 666, 772)),
}
"""Each CQI from 1, in tables 5.2.2.1-2 to -4. The gNB pairs each with the MCS table of the same name."""

UL_MCS_BY_CQI: Final[dict[McsTableName, tuple[int, ...]]] = {
    "qam64": (0, 0, 0, 3, 4, 6, 8, 10, 13, 14, 16, 22, 28, 28, 28, 28),
    "qam256": (0, 0, 0, 0, 3, 5, 7, 9, 13, 17, 25, 26, 27, 27, 27, 27),
    "qam64lowse": (0, 0, 0, 0, 0, 3, 4, 6, 8, 10, 13, 14, 16, 22, 28, 28),
}
"""The MCS that the gNB picks at the middle of each CQI's range of SNR, before its outer loop's offset."""

# fmt: off
_SMALL_BLOCK_BITS: Final = (  # Table 5.1.3.2-1.
    *range(24, 192, 8), *range(192, 384, 16), *range(384, 576, 24), *range(576, 768, 32), 768, 808, 848, 888,
    928, 984, 1032, 1064, 1128, 1160, 1192, 1224, 1256, 1288, 1320, 1352, 1416, 1480, 1544, 1608, 1672, 1736,
    1800, 1864, 1928, 2024, 2088, 2152, 2216, 2280, 2408, 2472, 2536, 2600, 2664, 2728, 2792, 2856, 2976,
    3104, 3240, 3368, 3496, 3624, 3752, 3824,
)
# fmt: on
_SUBCARRIERS_PER_PRB: Final = 12
_MAX_ELEMENTS_PER_PRB: Final = 156
_CRC_BITS: Final = 24
_SHANNON_SHARE: Final = 0.75
"""A receiver reaches about this share of Shannon's bound at 10 % block errors (as in TR 36.942, A.1)."""
_FADE_DB: Final = 4.0

IDLE_RADIATED_SHARE: Final = 0.01
"""An empty cell sends little but a synchronisation block every 10 ms, and tracking signals every 20 ms."""

# What the gNB's default settings keep from user data, as OCUDU 26.04 shows with one UE.
_SSB_PRBS_PER_S: Final = 2100  # One synchronisation block every 10 ms, which overlaps 21 PRBs.
_CSI_RS_SLOTS_PER_S: Final = 150  # Three slots in 20 ms, which get one MCS less, and at most this:
_CSI_RS_TOP_MCS: Final = {"qam64": 26, "qam256": 24, "qam64lowse": 28}
_PUCCH_PRBS: Final = 2  # In each uplink slot.
_PUCCH_PRBS_PER_PATTERN: Final = 5  # More in the slot that acknowledges a TDD pattern's downlink slots.
# One random access occasion every 10 ms, with its guard band and the PRBs between it and the carrier's edge.
_TDD_PRACH_PRBS_PER_S: Final = 2200
_FDD_PRACH_PRBS_PER_S: Final = 1100
_GRANT_SLOTS: Final = 4  # From an uplink grant to its data: k2.
_NARROW_KHZ: Final = 50_000  # Up to this width the downlink's control channel takes two symbols, then one.


def block_bits(elements_per_prb: int, prbs: int, scheme: Scheme, layers: int) -> int:
    """Return the size of a transport block (5.1.3.2) that has ``elements_per_prb`` data resource elements."""
    information = min(elements_per_prb, _MAX_ELEMENTS_PER_PRB) * prbs * scheme.efficiency * layers
    if information <= _SMALL_BLOCK_BITS[-1]:
        step = 2 ** max(3, math.floor(math.log2(information)) - 6)
        return _SMALL_BLOCK_BITS[bisect_left(_SMALL_BLOCK_BITS, information // step * step)]
    step = 2 ** (math.floor(math.log2(information - _CRC_BITS)) - 5)
    with_crc = max(3840, step * math.floor((information - _CRC_BITS) / step + 1 / 2)) + _CRC_BITS
    if scheme.rate_x1024 <= 256:
        code_blocks = math.ceil(with_crc / 3816)
    else:
        code_blocks = math.ceil(with_crc / 8424) if with_crc - _CRC_BITS > 8424 else 1
    return 8 * code_blocks * math.ceil(with_crc / (8 * code_blocks)) - _CRC_BITS


def dl_mcs_by_cqi(table: McsTableName) -> tuple[int, ...]:
    """Return for each CQI from 0 the highest MCS that is no more efficient than the CQI, or else MCS 0."""
    by_mcs = [scheme.efficiency for scheme in MCS_TABLES[table]]
    return (0, *(max(bisect_right(by_mcs, scheme.efficiency) - 1, 0) for scheme in CQI_TABLES[table]))


def cqi_min_snr_db(table: McsTableName) -> tuple[float, ...]:
    """Return the SNR that each CQI from 1 needs."""
    return tuple(scheme.min_snr_db for scheme in CQI_TABLES[table])


def failing_cqi(downlink: NrLink) -> int:
    """Return the CQI, on all layers, of a UE that is one fade above the SNR at which MCS 0 fails on one."""
    snr_db = MCS_TABLES[downlink.mcs_table][0].min_snr_db + _FADE_DB - 10 * math.log10(downlink.layers)
    return max(bisect_right(cqi_min_snr_db(downlink.mcs_table), snr_db), 1)


def slots_per_s(scs_khz: int) -> int:
    return 1000 * scs_khz // 15


def link_symbols(link: str, tdd: tuple[TddPattern, ...]) -> tuple[int, ...]:
    """Return the symbols that a link has in each slot of the TDD period. An FDD period is one full slot.

    The gNB grants uplink data only in full uplink slots. Unless those outnumber the downlink's, it grants
    each from four slots before, and so leaves it unused if that slot has no downlink.
    """
    if not tdd:
        return (SYMBOLS_PER_SLOT,)
    downlink, uplink = [], []
    for each in tdd:
        own = [SYMBOLS_PER_SLOT] * each.dl_slots + [each.dl_symbols] + [0] * each.period_slots
        downlink += own[: each.period_slots]
        uplink += [0] * (each.period_slots - each.ul_slots) + [SYMBOLS_PER_SLOT] * each.ul_slots
    if link == "dl":
        return tuple(downlink)
    if sum(map(bool, uplink)) > sum(map(bool, downlink)):
        return tuple(uplink)
    granted = tuple(n if downlink[(at - _GRANT_SLOTS) % len(uplink)] else 0 for at, n in enumerate(uplink))
    return granted if any(granted) else tuple(uplink)  # Such a pattern works only with another delay.


def link_slots_per_s(link: str, scs_khz: int, tdd: tuple[TddPattern, ...]) -> dict[int, float]:
    """Return how many slots a link has in a second, by their number of symbols for that link."""
    period = link_symbols(link, tdd)
    return {
        n: count * slots_per_s(scs_khz) / len(period) for n, count in Counter(filter(None, period)).items()
    }


def grid_rates_bps(
    link: str, settings: NrLink, prbs: int, scs_khz: int, tdd: tuple[TddPattern, ...]
) -> tuple[float, ...]:
    """Return a link's rate at each MCS if one UE had every PRB of every one of the link's slots."""
    control_symbols = 0 if link == "ul" else 2 if prbs * _SUBCARRIERS_PER_PRB * scs_khz <= _NARROW_KHZ else 1
    # Up to two downlink layers, data takes half of each symbol that carries reference signals.
    dmrs_elements = _SUBCARRIERS_PER_PRB // (2 if link == "dl" and settings.layers <= 2 else 1)
    elements_and_slots = [
        (
            _SUBCARRIERS_PER_PRB * (symbols - control_symbols)
            - dmrs_elements * _dmrs_symbols(symbols, settings.dmrs_additional_position),
            per_s,
        )
        for symbols, per_s in link_slots_per_s(link, scs_khz, tdd).items()
        if symbols >= control_symbols + 3  # The shortest allocation (table 5.1.2.1-1).
    ]
    rates_bps = [
        sum(per_s * block_bits(each, prbs, scheme, settings.layers) for each, per_s in elements_and_slots)
        for scheme in MCS_TABLES[settings.mcs_table]
    ]
    if link == "ul":
        return tuple(rates_bps)
    lowered = min(_CSI_RS_SLOTS_PER_S / sum(per_s for _, per_s in elements_and_slots), 1)
    return tuple(
        (1 - lowered) * rate + lowered * rates_bps[min(max(mcs - 1, 0), _CSI_RS_TOP_MCS[settings.mcs_table])]
        for mcs, rate in enumerate(rates_bps)
    )


def data_share(link: str, prbs: int, scs_khz: int, tdd: tuple[TddPattern, ...]) -> float:
    """Return the share of the PRBs in a link's slots that the common channels leave for user data."""
    per_s = sum(link_slots_per_s(link, scs_khz, tdd).values())
    if link == "dl":
        taken_prbs = _SSB_PRBS_PER_S / per_s
    elif tdd:
        patterns_per_slot = sum(each.ul_slots > 0 for each in tdd) / sum(each.ul_slots for each in tdd)
        taken_prbs = _PUCCH_PRBS + _PUCCH_PRBS_PER_PATTERN * patterns_per_slot + _TDD_PRACH_PRBS_PER_S / per_s
    else:
        taken_prbs = _PUCCH_PRBS + _FDD_PRACH_PRBS_PER_S / per_s
    return max(prbs - taken_prbs, 1) / prbs


def _dmrs_symbols(symbols: int, additional_position: int) -> int:
    """Return how many of a slot's first ``symbols`` carry reference signals (TS 38.211, 7.4.1.1.2)."""
    return 1 + min(additional_position, bisect_right((8, 10, 12), symbols))

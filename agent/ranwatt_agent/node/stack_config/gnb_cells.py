"""Reads the cells in a gNB's config: their carriers, antennas and slices."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Final, NamedTuple, get_args

from ranwatt_agent.node.stack_config.gnb_yaml import Section
from ranwatt_common.actions import MAX_MCS
from ranwatt_common.errors import InputError
from ranwatt_common.nr_setup import McsTableName, NrLink, NrSetup, TddPattern

CHANNELS: Final = {"dl": "pdsch", "ul": "pusch"}
"""The section of a cell's config that holds each link's settings."""
SDR_SECTIONS: Final = ("ru_sdr", "rf_driver")
"""The section that describes an SDR, and its name up to release 23.05."""

# fmt: off
_PRBS_BY_KHZ_AND_MHZ: Final = {
    15: {5: 25, 10: 52, 15: 79, 20: 106, 25: 133, 30: 160, 35: 188, 40: 216, 45: 242, 50: 270},
    30: {5: 11, 10: 24, 15: 38, 20: 51, 25: 65, 30: 78, 35: 92, 40: 106, 45: 119, 50: 133, 60: 162, 70: 189,
         80: 217, 90: 245, 100: 273},
    120: {50: 32, 100: 66, 200: 132, 400: 264},
}
"""Table 5.3.2-1 of 3GPP TS 38.101-1 and 38.101-2, for the spacings at which the gNB runs a cell."""
_TDD_BANDS: Final = {
    34, 38, 39, 40, 41, 46, 48, 50, 51, 53, 77, 78, 79, 90, 96, 101, 102, 104, *range(257, 263),
}
"""The NR bands that use TDD, from Table 5.2-1 of the same specifications."""
# fmt: on
_TDD_ARFCNS: Final = (
    range(285_400, 303_401),  # n50 and n51.
    range(376_001, 384_001),  # n39.
    range(402_000, 405_001),  # n34.
    range(460_000, 480_001),  # n40.
    range(496_700, 499_001),  # n53.
    range(499_200, 538_000),  # n38 and n41.
    range(620_000, 2_415_833),  # Every band from 3.3 GHz.
)
_FDD_FIRST_ARFCNS: Final = (range(470_000, 472_001, 20), range(524_000, 538_001, 20))
"""The downlink channels of n30 and n7. Where bands overlap, the gNB takes the one with the lowest number."""
_NO_SD: Final = 0xFFFFFF
_MAX_LAYERS: Final = 4
_MAX_ANTENNAS: Final = 8


class SliceId(NamedTuple):
    sst: int
    sd: int | None


class SliceShares(NamedTuple):
    """A slice's shares of a cell's PRBs, in per cent."""

    least: int
    most: int
    dedicated: int


@dataclass(frozen=True, slots=True)
class GnbCell:
    settings: Section
    """The cell's entry in ``cells``, over ``cell_cfg``."""
    pci: int
    width_mhz: int
    prbs: int
    nr: NrSetup
    top_mcs: dict[str, int]
    """Each link's ``max_ue_mcs``."""
    tx_ports: range
    """The ports of an SDR through which the cell transmits."""


def cell_sections(settings: Section) -> list[Section]:
    """Return each cell's settings. ``cell_cfg`` holds the defaults of ``cells``, or is the only cell."""
    common = settings["cell_cfg"]
    return [entry.over(common) for entry in settings.entries("cells")] or [common]


def read_cells(settings: Section, release: str) -> list[GnbCell]:
    """Return the gNB's cells, with the defaults of ``release`` for what the config leaves out.

    :raises InputError: naming the setting that is unusable.
    """
    cells: list[GnbCell] = []
    last_patterns = settings["cell_cfg.tdd_ul_dl_cfg"]
    for entry, cell in zip_longest(settings.entries("cells"), cell_sections(settings)):
        patterns = cell["tdd_ul_dl_cfg"]
        if entry and "tdd_ul_dl_cfg" in entry:
            # The gNB parses every pattern into one variable, so a cell's own starts from the last one parsed.
            patterns = last_patterns = entry["tdd_ul_dl_cfg"].over(last_patterns)
        khz, mhz = spacing_khz(cell), cell.integer("channel_bandwidth_MHz", 20)
        if (prbs := _PRBS_BY_KHZ_AND_MHZ.get(khz, {}).get(mhz)) is None:
            raise InputError(
                f"{cell.source}: the gNB has no channel_bandwidth_MHz of {mhz} at a common_scs of {khz}"
            )
        tdd = _tdd(patterns, release, khz) if is_tdd(cell) else ()
        links = [_link(cell, link, release) for link in CHANNELS]
        try:
            nr = NrSetup(khz, tuple(TddPattern(*each) for each in tdd), *(NrLink(*each) for each in links))
        except InputError as error:
            raise InputError(f"{cell.source}: a cell's TDD pattern or layers are unusable: {error}") from None
        top_mcs = {link: cell.integer(f"{name}.max_ue_mcs", MAX_MCS) for link, name in CHANNELS.items()}
        first_port = cells[-1].tx_ports.stop if cells else 0
        if (antennas := cell.integer("nof_antennas_dl", 1)) > _MAX_ANTENNAS:
            raise InputError(f"{cell.source}: nof_antennas_dl is {antennas}, which is over {_MAX_ANTENNAS}")
        ports = range(first_port, first_port + antennas)
        cells.append(GnbCell(cell, cell.integer("pci", 1), mhz, prbs, nr, top_mcs, ports))
    return cells


def is_tdd(cell: Section) -> bool:
    """Return whether a cell uses TDD, by its band, or without one by its downlink's channel number."""
    if band := cell.integer("band", 0):
        return band in _TDD_BANDS
    arfcn = cell.integer("dl_arfcn", 536_020)
    return any(arfcn in each for each in _TDD_ARFCNS) and not any(arfcn in each for each in _FDD_FIRST_ARFCNS)


def spacing_khz(cell: Section) -> int:
    spacing = cell.number("common_scs", 15)
    for khz in (15, 30, 60, 120, 240):
        if spacing in (khz, 1000 * khz):
            return khz
    raise InputError(f"{cell.source}: a common_scs of {spacing:g} is no subcarrier spacing of NR")


def has_fallback_dci(cell: Section) -> bool:
    """Return whether a cell grants by DCI 0_0 and 1_0, as srsUE needs. Those have 64QAM and one layer."""
    return not cell.flag("pdcch.dedicated.dci_format_0_1_and_1_1", True)


def cell_slices(settings: Section, cell: Section) -> dict[SliceId, SliceShares]:
    """Return a cell's slices. Each of its own entries starts from the one in that place in ``cell_cfg``."""
    common, slices = settings.entries("cell_cfg.slicing"), {}
    for index, own in enumerate(cell.entries("slicing")):
        entry = own.over(*common[index : index + 1])
        slices[_slice_id(entry)] = SliceShares(
            entry.integer("sched_cfg.min_prb_policy_ratio", 0),
            entry.integer("sched_cfg.max_prb_policy_ratio", 100),
            entry.integer("sched_cfg.ded_prb_policy_ratio", 0),
        )
    return slices


def served_slices(settings: Section) -> list[SliceId]:
    """Return the slices that UEs can be in: those offered to the core. A DU's config names none."""
    if settings.integer("test_mode.test_ue.rnti", 0):
        return [SliceId(0, None)]  # Test traffic travels on a signalling bearer, which has this slice.
    entries = [
        entry
        for area in settings.entries("cu_cp.amf.supported_tracking_areas")
        for plmn in area.entries("plmn_list")
        for entry in plmn.entries("tai_slice_support_list")
    ]
    return list(dict.fromkeys(map(_slice_id, entries)))


def slice_id(sst: int, sd: int | None) -> SliceId:
    return SliceId(sst, None if sd == _NO_SD else sd)


def nominal_gain_db(settings: Section) -> float | None:
    """Return the radio's TX gain, or ``None`` if it cannot be changed, as with ZeroMQ and split 7.2."""
    sdr = next((settings[name] for name in SDR_SECTIONS if name in settings), None)
    return None if sdr is None or sdr.text("device_driver") == "zmq" else sdr.number("tx_gain", 50)


def _slice_id(entry: Section) -> SliceId:
    return slice_id(entry.integer("sst", 0), entry.integer("sd", _NO_SD))


def _tdd(section: Section, release: str, khz: int) -> list[tuple[int, int, int, int]]:
    """Return the fields of each :class:`TddPattern`. The default pattern is DDDDDDSUUU.

    Release 23.05 puts the first pattern under ``pattern1``, gives periods in ms and not in slots, and by
    default has no downlink in the special slot.
    """
    in_ms = "pattern1" in section
    first = section["pattern1"] if in_ms else section
    return [
        (
            round(each.number("dl_ul_tx_period", 5) * khz / 15)
            if in_ms
            else each.integer("dl_ul_tx_period", 10),
            each.integer("nof_dl_slots", 6),
            each.integer("nof_ul_slots", 3),
            each.integer("nof_dl_symbols", 0 if release <= "23.05" else 8),
        )
        for each in ([first, section["pattern2"]] if "pattern2" in section else [first])
    ]


def _link(cell: Section, link: str, release: str) -> tuple[McsTableName, int, int]:
    """Return the fields of a link's :class:`NrLink`."""
    channel, modern = CHANNELS[link], release >= "25.04"
    default: McsTableName = "qam256" if modern else "qam64"
    table: McsTableName = cell.choice(f"{channel}.mcs_table", get_args(McsTableName), default)
    layers = min(cell.integer(f"nof_antennas_{link}", 1), cell.integer(f"{channel}.max_rank", _MAX_LAYERS))
    if link == "ul":
        # The gNB chooses an uplink rank from sounding reference signals, and without them grants one layer.
        sounded = cell.text("srs.srs_period_ms") or cell.text("srs.type_enabled") not in (None, "disabled")
        if not (modern and sounded) or cell.flag("pusch.enable_transform_precoding", False):
            layers = 1
    if has_fallback_dci(cell):
        table, layers = "qam64", 1
    return table, min(layers, _MAX_LAYERS), cell.integer(f"{channel}.dmrs_additional_position", 2)

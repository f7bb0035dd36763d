"""Drafts the tables for one cell of a gNB: its carrier, its peak rates and its slice."""

import re
from collections.abc import Iterator, Sequence

from ranwatt_agent.node.init import shared
from ranwatt_agent.node.init.draft import CellDraft, Draft, DraftSetting, Table
from ranwatt_agent.node.stack_config.gnb_cells import (
    CHANNELS,
    GnbCell,
    SliceId,
    SliceShares,
    cell_slices,
    has_fallback_dci,
    served_slices,
)
from ranwatt_agent.node.stack_config.gnb_peaks import peak
from ranwatt_agent.node.stack_config.gnb_yaml import Section
from ranwatt_common.errors import InputError
from ranwatt_common.radio.carrier import Carrier


def cell_draft(cell: GnbCell, release: str, knobs: Sequence[DraftSetting]) -> CellDraft:
    """Return a cell's tables. ``knobs`` are further keys of its station."""
    carrier, settings = Carrier.nr(cell.prbs, cell.nr), cell.settings
    default = "" if "channel_bandwidth_MHz" in settings else "the gNB's default of "
    station: list[DraftSetting | str] = [
        DraftSetting("pci", cell.pci),
        *knobs,
        DraftSetting("prbs", cell.prbs, f"For {default}{cell.width_mhz} MHz at {cell.nr.scs_khz} kHz."),
        "Computed for one UE with a perfect channel. Delete both rates if you change the next table.",
        *_peaks(cell),
    ]
    spacing = "From common_scs." if "common_scs" in settings else "The default of common_scs."
    pattern = "From tdd_ul_dl_cfg." if "tdd_ul_dl_cfg" in settings else "The gNB's default."
    nr = [
        DraftSetting("scs_khz", cell.nr.scs_khz, spacing),
        DraftSetting("tdd", cell.nr.tdd, pattern if cell.nr.tdd else "The band is FDD."),
        DraftSetting("downlink", cell.nr.downlink, _origin(cell, "dl", release)),
        DraftSetting("uplink", cell.nr.uplink, _origin(cell, "ul", release)),
    ]
    offer = "What the gNB offers. If your UEs lack 256QAM or have fewer antennas, lower mcs_table or layers."
    caps = {link: (cell.top_mcs[link], f"From {name}.max_ue_mcs.") for link, name in CHANNELS.items()}
    return CellDraft(
        cell.pci, station, [Table("station.nr", nr, offer), *shared.mcs_baselines(carrier, caps)]
    )


def choose_slice(draft: Draft, settings: Section, cells: Sequence[GnbCell]) -> list[DraftSetting]:
    """Return the choices for the first cell's ``slice``. One is in force only if no other could be meant.

    The gNB applies the cap of every cell's slice to its first cell, so the others must not have that slice.
    """
    first, *others = (cell_slices(settings, cell.settings) for cell in cells)
    served = served_slices(settings)
    in_use = [name for name in first if name in served] or list(first)
    certain = len(in_use) == 1 and (not served or in_use[0] in served)
    choices = [
        name
        for name in in_use
        if not first[name].dedicated
        and first[name].least < first[name].most
        and not any(name in each for each in others)
    ]
    where = "for the first cell alone" if others else "under cell_cfg"
    if not first:
        sst, sd = served[0] if len(served) == 1 else ("YOUR_SST", "YOUR_SD")
        draft.ask(
            f"If you want a cap on PRBs, which helps to hold a power cap, list the UEs' slice {where} in the "
            "gNB's YAML. Then run `init` again, for station.slice.",
            f"slicing: [{{sst: {sst}{'' if sd is None else f', sd: {sd}'}}}]",
        )
    elif not choices:
        draft.ask(
            f"No slice can be capped. For a cap on PRBs, the gNB must list the UEs' slice {where}, with no "
            "ded_prb_policy_ratio and a minimum below its maximum. Then run `init` again, for station.slice."
        )
    elif not certain:
        draft.ask("For a cap on PRBs, choose station.slice: remove the # before the slice that your UEs use.")
    reason = "Makes a cap on this slice's PRBs a knob. The shares are the slice's own." if certain else ""
    return [
        DraftSetting("slice", _slice(cells[0], name, first[name], bool(others)), reason, active=certain)
        for name in choices
    ]


def _slice(cell: GnbCell, name: SliceId, shares: SliceShares, exclusive: bool) -> dict[str, object]:
    plmn = cell.settings.text("plmn") or "00101"
    if not re.fullmatch(r"[0-9]{5,6}", plmn):
        raise InputError(f"{cell.settings.source}: plmn is not five or six digits, but {plmn[:40]!r}")
    member = {"plmn": plmn, **name._asdict(), "min_percent": shares.least, "max_percent": shares.most}
    member["exclusive"] = exclusive or None
    return {key: value for key, value in member.items() if value is not None}


def _peaks(cell: GnbCell) -> Iterator[DraftSetting]:
    for link in CHANNELS:
        rate_bps, limit = peak(cell, link)
        yield shared.peak_setting(link, rate_bps, f"Over {limit}." if limit else "")


def _origin(cell: GnbCell, link: str, release: str) -> str:
    """Return where a link's MCS table and layers come from."""
    if has_fallback_dci(cell.settings):
        return "With dci_format_0_1_and_1_1 off, the gNB grants 64QAM and one layer."
    key = f"{CHANNELS[link]}.mcs_table"
    table = f"The table is {key}" if cell.settings.text(key) else f"The table is the default of {release}"
    keys = "nof_antennas_dl and max_rank" if link == "dl" else "nof_antennas_ul, max_rank and srs"
    return f"{table}. The layers follow from {keys}."

"""Works out the peak rates of a gNB's cell, under all the limits in its config."""

from dataclasses import replace
from typing import Final, NamedTuple

from ranwatt_agent.node.stack_config.gnb_cells import CHANNELS, GnbCell, has_fallback_dci
from ranwatt_common.errors import InputError
from ranwatt_common.radio.carrier import Carrier

_CORESET0_PRBS: Final = {15: (24,) * 6 + (48,) * 6 + (96,) * 3, 30: (24,) * 10 + (48,) * 6}
"""The width of CORESET 0 by spacing in kHz and by index, from TS 38.213, tables 13-1 and 13-4."""


class Peak(NamedTuple):
    rate_bps: float
    """The link's rate for one UE with a perfect channel, rounded to 10 kbit/s."""
    limit: str | None
    """What keeps that UE to fewer PRBs than the carrier has, if anything does."""


def peak(cell: GnbCell, link: str) -> Peak:
    """Return a link's peak rate.

    :raises InputError: if the config leaves the link no PRB.
    """
    nr, times = cell.nr, 1
    if link == "dl" and has_fallback_dci(cell.settings):
        # DCI 1_0 puts no data in the symbols of the reference signals, and nor does a grant of four layers.
        nr, times = replace(nr, downlink=replace(nr.downlink, layers=4)), 4
    table = Carrier.nr(cell.prbs, nr)[link].limited_to(cell.top_mcs[link])
    prbs, keys = min(_prb_limits(cell, link))
    if prbs <= 0:
        raise InputError(f"{cell.settings.source}: {keys} leaves no PRB")
    share = min(prbs / (cell.prbs * table.data_share), 1)
    limit = f"the {prbs} PRBs that {keys} leaves" if share < 1 else None
    return Peak(round(share * table.peak_bps / times, -4), limit)


def _prb_limits(cell: GnbCell, link: str) -> list[tuple[int, str]]:
    """Return each limit on the PRBs of one grant, with the setting that imposes it."""
    name, channel = CHANNELS[link], cell.settings[CHANNELS[link]]
    span = min(channel.integer("end_rb", cell.prbs), cell.prbs) - channel.integer("start_rb", 0)
    limits = [
        (span, f"{name}.start_rb to end_rb"),
        (channel.integer("max_rb_size", cell.prbs), f"{name}.max_rb_size"),
    ]
    if link == "dl" and cell.settings.text("pdcch.dedicated.ss2_type") == "common":
        # A grant in a common search space is no wider than CORESET 0. Without its index, take the widest.
        widths = _CORESET0_PRBS.get(cell.nr.scs_khz or 0, ())
        index = cell.settings.integer("pdcch.common.coreset0_index", len(widths))
        fitting = [each for each in widths[index : index + 1] or widths if each <= cell.prbs]
        limits.append((max(fitting, default=cell.prbs), "CORESET 0"))
    return limits

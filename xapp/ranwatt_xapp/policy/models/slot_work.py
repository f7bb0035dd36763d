"""What a link gave the host to do in a period."""

import math
from typing import Final

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_common.lte import MAX_MCS
from ranwatt_common.messages import Link
from ranwatt_xapp.policy.models.link import LinkModel, Usage
from ranwatt_xapp.policy.models.rate import TABLE_STD

LOADED: Final = 0.25
"""The share of its capacity at which a link has said something about a full slot."""
FRAME_S: Final = 0.01
"""A link that has sent for so long in a second, and has as much queued, has filled some slots."""


class SlotWork:
    """It goes by the tables, and not by the rate as learned, so that a reading keeps its meaning."""

    def __init__(self, link: LinkModel) -> None:
        self._link, self._mcs_knob, self._peak_bps = link, f"{link.name}_mcs", link.rate.peak_bps
        unfaded = link.rate.coding({self._mcs_knob: np.arange(MAX_MCS + 1.0)}, np.array(math.inf))
        self._shares: list[float] = np.exp(unfaded.log_share).tolist()
        self._names = [f"{link.name} {part}" for part in ("used", "bits", "work", "busy", "room")]

    def read(self, seen: Link, action: Action, usage: Usage) -> dict[str, float]:
        """Return these, each after the link's name.

        - ``used``: the airtime, and ``bits``: that times the rate as a share of the peak.
        - ``work``: the log of a full slot's bits, as a share of the most.
        - ``busy``: the share of the airtime cap that was used.
        - ``room``: the most that the fullest slot can have left empty.
        """
        most_mcs, mcs = action[self._mcs_knob], seen.mcs_used
        if mcs is None and usage.throughput_bps:
            mcs = float(self._link.rate.coding({self._mcs_knob: most_mcs}, np.array(usage.cqi)).mcs)
        most_share = self._shares[round(most_mcs)]
        share = most_share if mcs is None else self._shares[min(max(round(mcs), 0), MAX_MCS)]
        cap, rate_bps = max(action[self._link.airtime_knob], TABLE_STD), share * self._peak_bps
        used = min(usage.throughput_bps / rate_bps, cap) if seen.airtime_used is None else seen.airtime_used
        busy, queued_s = min(used / cap, 1), (seen.backlog_bits or 0) / (cap * rate_bps)
        fill = 1.0 if min(busy, queued_s) > FRAME_S else busy
        # A little traffic may be signalling, whose MCS says nothing of the channel.
        work = math.log(cap * (share if fill >= LOADED else most_share))
        return dict(zip(self._names, (used, used * share, work, busy, 1 - fill), strict=True))

"""The work that srsenb and a gNB give their host: CPU load, and the time that each kind of slot takes.

Loads are in cores and times are in µs, both at the host model's reference clock.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Final, NamedTuple, TypeAlias

import numpy as np

from ranwatt_common.messages import Link
from ranwatt_sim.world.base import Floats, Pair

EMPTY_SLOT_US: Final = 132.0
"""srsenb's median time to process a subframe at 50 PRBs with an idle UE."""
FULL_US: Final = (207.0, 276.0)
"""The processing time that a full downlink and a full uplink add to srsenb's subframe, at ``TOP_MCS``."""
FULL_CORES: Final = (0.43, 0.41)
"""The CPU load, in cores, that a full downlink and a full uplink add to the srsenb process."""
TOP_MCS: Final = (28, 23)
MCS_0_SHARE: Final = 182 / 321
"""A full subframe's work at MCS 0 over that at the top MCS, from vrAIn (Ayala-Romero et al., 2019)."""

Load: TypeAlias = float | Floats


class SlotKind(NamedTuple):
    """A period's slots that hold the same work."""

    slots: int
    median_us: float
    deadline_us: float


Work: TypeAlias = tuple[SlotKind, ...]
"""All of a period's slots, by kind."""


class LinkTraffic(NamedTuple):
    """What one link carried in a period."""

    metrics: Link
    airtime_cap: float
    ues: Sequence[Pair]
    """For each UE, the airtime that it used, and the rate in bit/s that it gets with all of the airtime."""


def _busy_slots(slots: int, airtime: float, airtime_cap: float) -> int:
    """Return how many of a link's ``slots`` make up an airtime, if each of them is filled up to the cap."""
    return min(math.ceil(slots * airtime / airtime_cap), slots) if airtime else 0


@dataclass(frozen=True, slots=True)
class SrsenbTiming:
    """srsenb at 10 MHz. One thread processes both links of a subframe, against one deadline."""

    slots_per_s: ClassVar[int] = 1000

    def cores(self, link: int, airtime: Load, mcs: Load, served_bps: Load) -> Load:
        """Return the CPU load that a link (0 down, 1 up) adds. ``mcs`` is the mean over its airtime."""
        return FULL_CORES[link] * airtime * self._share(link, mcs)

    def work(self, links: Sequence[LinkTraffic], period_s: float, deadline_us: float) -> Work:
        """Return the empty, downlink, uplink and two-way subframes. Each link picks its own at random."""
        slots = max(round(self.slots_per_s * period_s), 1)
        dl, ul = (_busy_slots(slots, seen.airtime_used or 0.0, cap) for seen, cap, _ in links)
        dl_us, ul_us = (
            FULL_US[k] * cap * float(self._share(k, seen.mcs_used or 0.0))
            for k, (seen, cap, _) in enumerate(links)
        )
        both = round(dl * ul / slots)
        kinds = (slots - dl - ul + both, 0.0), (dl - both, dl_us), (ul - both, ul_us), (both, dl_us + ul_us)
        return tuple(SlotKind(count, EMPTY_SLOT_US + us, deadline_us) for count, us in kinds)

    @staticmethod
    def _share(link: int, mcs: Load) -> Load:
        """Return a full subframe's work at an MCS, as a share of that at the top MCS."""
        return MCS_0_SHARE + (1 - MCS_0_SHARE) / TOP_MCS[link] * mcs


@dataclass(frozen=True, slots=True)
class Gnb:
    """An OCUDU gNB at 30 kHz. For a block of b kbit, and a downlink that carries R Gbit/s:

        downlink slot = mac + encode₀ + encode₁ · b / threads
        uplink slot   = decode₀ + decode₁ · b / threads
        downlink load = cores₁ · R^γ

    The uplink's load is its decoding time. ``benchmarks/host_fit.py`` repeats the fit of each coefficient.
    """

    link_slots_per_s: Pair
    """The slots in a second that can carry the downlink, and the uplink."""
    threads: int = 1
    """The number of threads among which the code blocks of one slot are shared."""
    mac_us: float = 59.0
    encode_us: float = 90.0
    encode_us_per_kbit: float = 1.258
    decode_us: float = 58.0
    decode_us_per_kbit: float = 7.97
    cores_at_gbps: float = 3.133
    load_exponent: float = 0.4324
    """γ. It is below 1 because each further bit costs a real gNB less power than the one before."""

    slots_per_s: ClassVar[int] = 2000
    uplink_deadline_us: ClassVar[float] = 6000.0
    """A 10 ms frame, less five slots of working ahead, the slot itself and an SDR's delay of 1 ms."""

    def cores(self, link: int, airtime: Load, mcs: Load, served_bps: Load) -> Load:
        """Return the CPU load that a link (0 down, 1 up) adds."""
        if link == 0:
            return self.cores_at_gbps * np.power(served_bps / 1e9, self.load_exponent)
        blocks_per_s = airtime * self.link_slots_per_s[1]
        return (self.decode_us * blocks_per_s + self.decode_us_per_kbit * served_bps / 1000) / 1e6

    def work(self, links: Sequence[LinkTraffic], period_s: float, deadline_us: float) -> Work:
        """Return the empty downlink slots, and then each UE's downlink slots and each UE's uplink slots."""
        empty_us = self.mac_us + self.encode_us
        downlink = self._ue_slots(0, links[0], period_s, empty_us, self.encode_us_per_kbit, deadline_us)
        uplink = self._ue_slots(
            1, links[1], period_s, self.decode_us, self.decode_us_per_kbit, self.uplink_deadline_us
        )
        empty = max(round(self.link_slots_per_s[0] * period_s), 1) - sum(kind.slots for kind in downlink)
        return SlotKind(max(empty, 0), empty_us, deadline_us), *downlink, *uplink

    def _ue_slots(
        self,
        link: int,
        traffic: LinkTraffic,
        period_s: float,
        us: float,
        us_per_kbit: float,
        deadline_us: float,
    ) -> list[SlotKind]:
        """Return the slots that each UE fills. A faster UE's blocks are larger, and so take longer."""
        per_s, cap = self.link_slots_per_s[link], traffic.airtime_cap
        slots, us_per_bps = max(round(per_s * period_s), 1), us_per_kbit * cap / (1000 * per_s * self.threads)
        return [
            SlotKind(_busy_slots(slots, airtime, cap), us + us_per_bps * rate_bps, deadline_us)
            for airtime, rate_bps in traffic.ues
        ]

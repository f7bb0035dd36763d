"""Tells a UE whose radio link failed from a UE that left normally, as phones do whenever they go idle."""

import math
from collections import deque
from enum import StrEnum
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.knobs import knob_spec
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_common.radio.carrier import Carrier

FLOWING_BPS: Final = 50_000  # More than signalling alone makes.
_STALLED_BPS: Final = 1_000
_REMEMBERED_PERIODS: Final = 100


class Trouble(StrEnum):
    """A reason for which the guard overrides the action that the controller chose."""

    UE_LOST = "ue_lost"
    CQI_LOST = "cqi_lost"
    TRAFFIC_STALLED = "traffic_stalled"
    SILENCE = "silence"
    SLACK_SHORT = "slack_short"


def weakest_cqi(link: Link, ue_count: int | None) -> float | None:
    """Return the weakest UE's CQI: as reported, or else estimated from the mean and the variance.

    Of n values, the least is at most √(n − 1) standard deviations below the mean. With over five UEs, or an
    unknown number, the estimate is two standard deviations below it.
    """
    if link.cqi_worst is not None or link.cqi_mean is None:
        return link.cqi_worst
    others = min(max(ue_count - 1, 1), 4) if ue_count else 4
    return max(link.cqi_mean - math.sqrt((link.cqi_variance or 0) * others), 0)


class Departures:
    """Watches one cell's reports for a lost UE, a lost CQI or stalled traffic.

    A UE that is still listed has lost its link if its CQI stops or falls out of range. For a UE that has
    gone, the stack's own count of lost UEs decides. Without that count, the UE was lost if its link was about
    to fail, or if it went as soon as a knob left the range in which the UE had stayed connected.

    :param patient: while traffic flows, wait for two reports without a CQI, since one may simply lack it.
    """

    def __init__(self, setup: Setup, *, patient: bool = False) -> None:
        self._baseline, self._patient = setup.uncontrolled, patient
        self._carrier = Carrier.of(setup)
        self._links, self._flows = (Link(), Link()), (_Flow(), _Flow())
        self._heard: deque[tuple[Action, int]] = deque(maxlen=_REMEMBERED_PERIODS)
        """The action and the number of UEs in each recent period in which every UE reported its CQI."""
        self._count = 0
        self._cqi = self._mean_cqi = math.inf
        self._gives_worst = False
        self._unheard_periods = 0
        self.left = False
        """Whether a UE left normally in the latest period, and not because its link failed."""
        self.empty = False
        self.margin_db = -math.inf
        """How far a UE that leaves now is above a failing CQI, by its last CQI and the present TX power."""

    @property
    def all_heard(self) -> bool:
        """Whether the latest period has the CQI of every UE."""
        return not self._unheard_periods

    def review(self, report: Report, applied: Action) -> Trouble | None:
        """Check a period under ``applied``, and return whether a UE, a CQI or traffic was lost, and which."""
        if not applied.awake:  # The UEs left because the cell went to sleep, and others will come.
            self.forget_traffic()
            self._heard.clear()
            self.left, self.empty, self._count, self._unheard_periods = self._count > 0, True, 0, 2
            return None
        downlink, count = report.downlink, report.ue_count
        carrying = any(link.throughput_bps for link in report.links)
        # A node that gives the weakest UE's CQI leaves it out when one UE of several falls silent.
        self._gives_worst |= downlink.cqi_worst is not None
        cqi = downlink.cqi_worst if self._gives_worst else weakest_cqi(downlink, count)
        before, self._links = self._links, report.links
        if count is None:  # Then UEs are there for as long as they have traffic or report a CQI.
            count = int(
                carrying or any(link.arrivals_bps or link.cqi_mean is not None for link in report.links)
            )
            count *= max(self._count, 1)
        gone, self._count, self.empty = count < self._count, count, count == 0
        self._unheard_periods = 0 if cqi is not None else self._unheard_periods + 1

        if self._heard:
            moved_db = applied.tx_power_db - self._heard[-1][0].tx_power_db
            # A weak signal takes the weakest UE first. So if all leave at once, its estimate is too rough.
            last_cqi = self._mean_cqi if self.empty and not self._gives_worst else self._cqi
            self.margin_db = (last_cqi - self._carrier.failing_cqi) * self._carrier.db_per_cqi + moved_db
        lost = gone and self._was_failing(applied) if report.ues_lost is None else report.ues_lost > 0
        self.left = gone and not lost
        patience = 2 if self._patient and carrying and downlink.cqi_mean is None else 1
        silent = bool(self._heard) and count > 0 and not gone and self._unheard_periods == patience
        fell = (
            bool(self._heard)
            and count > 0
            and self._out_of_range(downlink)
            and not self._out_of_range(before[0])
        )
        if cqi is not None:
            self._heard.append((applied, count))
            self._cqi, self._mean_cqi = cqi, downlink.cqi_mean or cqi
        elif gone:
            # UEs that attach next have yet to report a CQI, and have not fallen silent.
            self._unheard_periods = 2
        stalls = [flow.stalled(link) for flow, link in zip(self._flows, report.links, strict=True)]
        if lost or silent or fell:
            return Trouble.UE_LOST if lost else Trouble.CQI_LOST
        return Trouble.TRAFFIC_STALLED if any(stalls) and not gone else None

    def forget_traffic(self) -> None:
        """Forget the latest period's traffic and CQI, so that the next period is not compared with them."""
        self._links, self._flows = (Link(), Link()), (_Flow(), _Flow())

    def _out_of_range(self, downlink: Link) -> bool:
        """Return whether a reported mean CQI is under CQI 1 on one layer, and so includes reports of CQI 0.

        An estimate of the weakest UE's CQI is too rough to count.
        """
        least = 1 / self._carrier.downlink.layers
        return any(cqi is not None and cqi < least for cqi in (downlink.cqi_worst, downlink.cqi_mean))

    def _was_failing(self, applied: Action) -> bool:
        if not self._heard:
            return False
        *earlier, (before, _) = self._heard
        if self._unheard_periods > 1 or self.margin_db < 0:
            return True
        known_good = [action for action, count in earlier if count > self._count] or [before]
        for knob, level in applied.items():
            levels = [action[knob] for action in (self._baseline, *known_good)]
            if not (min(levels) <= level <= max(levels) or knob_spec(knob).is_harmless(level)):
                return True
        return False


class _Flow:
    """Watches the throughput of one link for a stall."""

    def __init__(self) -> None:
        self._flowing = self._suspect = False
        self._since_pause = math.inf

    def stalled(self, link: Link) -> bool:
        """Record a period, and return whether traffic that was flowing has stopped although more is waiting.

        If the link often pauses, a burst may have come just as the period ended, so the next period decides.
        """
        still = link.throughput_bps is not None and link.throughput_bps < _STALLED_BPS
        waiting = max(link.arrivals_bps or 0, link.backlog_bits or 0) > FLOWING_BPS
        stopped, confirmed = still and waiting and self._flowing, still and self._suspect
        self._since_pause = 0 if still and not (waiting or confirmed) else self._since_pause + 1
        self._suspect = stopped and self._since_pause < _REMEMBERED_PERIODS
        self._flowing = (link.throughput_bps or 0) > FLOWING_BPS
        return confirmed or (stopped and not self._suspect)

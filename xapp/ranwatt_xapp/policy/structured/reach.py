"""Keeps the UEs attached. A cell without them looks ideal to a learner, so this is a rule and not a model."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Final

from ranwatt_common.actions import KNOBS, Action
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_xapp.policy.structured.forecast import snr_from_cqi

MAX_STEP_DOWN_DB: Final = 3.0
LINK_LOST_SNR_DB: Final = -4.0
"""Where srsRAN's lowest downlink MCS starts to fail."""

_SUSPECT_PERIODS: Final = 12  # srsenb lists a UE for nine seconds after it has lost the signal.
_STRONG_CQI: Final = 8.0
_TIGHT_AIRTIME: Final = 0.25
_WAITING_BPS: Final = 50e3
_STALLED_BPS: Final = 1e3
_HOLD_PERIODS: Final = 3
_FLOOR_PERIODS: Final = 100
_MAX_DOUBLINGS: Final = 5


class Reach:
    """The lowest level of each knob that is safe to try next.

    A UE or its CQI that vanishes soon after TX power or a tight airtime cap was lowered is a failure. The
    cell then runs uncontrolled for a few periods, and the knob stays above that level for longer. Both spans
    double with each failure, and halve after a quiet spell. A link that carries nothing bars the level too.
    """

    def __init__(self, setup: Setup) -> None:
        self._space, self._uncontrolled = setup.actions, setup.uncontrolled
        self._recent: deque[Action] = deque([setup.uncontrolled], maxlen=_SUSPECT_PERIODS)
        self._ue_counts: deque[int] = deque(maxlen=2)
        self._weakest_cqi: float | None = None
        self._losing_power_db = -math.inf
        self._silent_periods = self._collapsed_periods = self._failures = self._hold = self._floors_last = 0
        self._floors: dict[str, float] = {}
        self._empty = self._gives_worst = False

    @property
    def alarm(self) -> str | None:
        """Why the cell should now run uncontrolled, if it should."""
        if self._hold:
            return "a UE or its CQI vanished after a change"
        return "the cell has no UEs, and stays reachable for new ones" if self._empty else None

    def floors(self, margin_db: float) -> dict[str, float]:
        """Return the lowest acceptable level of every knob. The weakest UE stays ``margin_db`` from loss."""
        floors = dict.fromkeys(KNOBS, -math.inf) | self._floors
        power_db = self._recent[-1].tx_power_db
        if self._empty or self._hold:
            least_db = self._uncontrolled.tx_power_db
        elif self._silent_periods or self._weakest_cqi is None:
            least_db = power_db
        else:
            next_lower_db = max((level for level in self._space.tx_power_db if level < power_db), default=0)
            least_db = max(min(power_db - MAX_STEP_DOWN_DB, next_lower_db), self._losing_power_db + margin_db)
        floors["tx_power_db"] = min(max(floors["tx_power_db"], least_db), self._uncontrolled.tx_power_db)
        return floors

    def observe(self, report: Report, applied: Action, *, collapsed: bool) -> None:
        """Take note of a period. ``collapsed`` says that a link with traffic carried next to nothing."""
        self._recent.append(applied)
        self._hold = max(self._hold - 1, 0)
        self._floors_last -= 1
        if self._floors_last == 0 and self._failures:
            self._floors, self._failures, self._floors_last = {}, self._failures - 1, _FLOOR_PERIODS

        downlink, ue_count = report.downlink, report.ue_count
        carrying = any(link.throughput_bps for link in report.links)
        if ue_count == 0 and carrying:
            ue_count = None
        fewer = ue_count is not None and ue_count < min(self._ue_counts, default=0)
        if ue_count is not None:
            self._ue_counts.append(ue_count)
        heard = any(link.cqi_mean is not None for link in report.links)
        self._empty = not carrying and (ue_count == 0 or (ue_count is None and not heard))

        was_strong = (self._weakest_cqi or 0) >= _STRONG_CQI and self._gives_worst
        # A node that gives the weakest UE's CQI leaves it out when one UE of several falls silent.
        self._gives_worst |= downlink.cqi_worst is not None
        self._silent_periods += 1
        if downlink.cqi_mean is not None and (downlink.cqi_worst is not None or not self._gives_worst):
            self._silent_periods = 0
            spread = 2 * math.sqrt(downlink.cqi_variance or 0)
            weakest = downlink.cqi_mean - spread if downlink.cqi_worst is None else downlink.cqi_worst
            self._weakest_cqi = weakest
            self._losing_power_db = applied.tx_power_db - snr_from_cqi(weakest) + LINK_LOST_SNR_DB

        # One report may simply lack a value, so it takes two, or two signs at once.
        self._collapsed_periods = self._collapsed_periods + 1 if collapsed else 0
        silent = self._weakest_cqi is not None and self._silent_periods == (2 if carrying else 1)
        tight = tuple(
            knob for knob in ("dl_airtime", "ul_airtime") if getattr(applied, knob) < _TIGHT_AIRTIME
        )
        if fewer or silent:
            suspects = tight if was_strong and not silent else ("tx_power_db", *tight)
            self._fail(suspects, self._recent, _HOLD_PERIODS)
        elif self._collapsed_periods == 2 or any(map(_stalled, report.links)):
            self._fail(("tx_power_db", *tight), [self._uncontrolled], hold=0)

    def _fail(self, suspects: tuple[str, ...], earlier: Iterable[Action], hold: int) -> None:
        """Blame those of the suspect knobs that are lower than in some earlier action, if any are."""
        floors = {}
        for knob, levels in zip(KNOBS, self._space.levels(), strict=True):
            now = getattr(self._recent[-1], knob)
            if knob in suspects and now < max(getattr(action, knob) for action in earlier):
                above = now + (MAX_STEP_DOWN_DB if knob == "tx_power_db" else 1e-9)
                floors[knob] = min((level for level in levels if level >= above), default=levels[-1])
        if floors and not self._hold:
            self._floors |= floors
            self._hold, self._floors_last = hold << self._failures, _FLOOR_PERIODS << self._failures
            self._failures = min(self._failures + 1, _MAX_DOUBLINGS)


def _stalled(link: Link) -> bool:
    """Return whether a link carried nothing of plenty, for which the node's guard would step in too."""
    carried_nothing = link.throughput_bps is not None and link.throughput_bps < _STALLED_BPS
    return carried_nothing and (link.arrivals_bps or 0) > _WAITING_BPS

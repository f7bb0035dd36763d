"""Keeps the UEs attached. A cell without them looks ideal to a learner, so this is a rule and not a model."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Final

from ranwatt_common.actions import KNOBS, Action
from ranwatt_common.guard.departures import TIGHT_AIRTIME, Departures, weakest_cqi
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_xapp.policy.structured.forecast import snr_from_cqi

MAX_STEP_DOWN_DB: Final = 3.0
LINK_LOST_SNR_DB: Final = -4.0
"""Where srsRAN's lowest downlink MCS starts to fail."""

_SUSPECT_PERIODS: Final = 12  # srsenb lists a UE for nine seconds after it has lost the signal.
_CAMPED_S: Final = 54 * 60  # An idle UE that is still there shows itself within timer T3412.
_RETURN_S: Final = 60  # The longest that a newcomer beyond the reach of an empty cell waits for it.
_WAITING_BPS: Final = 50e3
_STALLED_BPS: Final = 1e3
_HOLD_PERIODS: Final = 3
_FLOOR_PERIODS: Final = 100
_MAX_DOUBLINGS: Final = 5


class Reach:
    """The lowest level of each knob that is safe to try next.

    A UE that is lost soon after TX power or a tight airtime cap was lowered is a failure. The
    cell then runs uncontrolled for a few periods, and the knob stays above that level for longer. Both spans
    double with each failure, and halve after a quiet spell. A link that carries nothing bars the level too.
    """

    def __init__(self, setup: Setup) -> None:
        self._space, self._uncontrolled = setup.actions, setup.uncontrolled
        self._period_s = setup.period_ms / 1000
        self._recent: deque[Action] = deque([setup.uncontrolled], maxlen=_SUSPECT_PERIODS)
        self._departures = Departures(patient=True)
        self._weakest_cqi: float | None = None
        self._losing_power_db = self._idle_losing_power_db = -math.inf
        self._idle_s = self._empty_s = math.inf
        self._collapsed_periods = self._failures = self._hold = self._floors_last = 0
        self._floors: dict[str, float] = {}

    @property
    def alarm(self) -> tuple[Action, str] | None:
        """The action that the cell needs now and why, if it needs one."""
        if self._hold:
            return self._uncontrolled, "a UE or its CQI was lost after a change"
        if not self._departures.empty:
            return None
        if self._empty_s > _RETURN_S:
            return self._uncontrolled, "the cell has no UEs, and stays reachable for new ones"
        action = replace(self._uncontrolled, tx_power_db=self._recent[-1].tx_power_db)
        action = self._uncontrolled if action == self._uncontrolled else self._space.nearest(action)
        return action, "the UEs have gone idle, and TX power stays where it reached them"

    def floors(self, margin_db: float) -> dict[str, float]:
        """Return the lowest acceptable level of every knob. The weakest UE stays ``margin_db`` from loss."""
        floors = dict.fromkeys(KNOBS, -math.inf) | self._floors
        power_db = self._recent[-1].tx_power_db
        if alarm := self.alarm:
            least_db = alarm[0].tx_power_db
        elif not self._departures.all_heard or self._weakest_cqi is None:
            least_db = power_db
        else:
            next_lower_db = max((level for level in self._space.tx_power_db if level < power_db), default=0)
            losing_db = max(self._losing_power_db, self._idle_losing_power_db)
            least_db = max(min(power_db - MAX_STEP_DOWN_DB, next_lower_db), losing_db + margin_db)
        floors["tx_power_db"] = min(max(floors["tx_power_db"], least_db), self._uncontrolled.tx_power_db)
        return floors

    def observe(self, report: Report, applied: Action, *, collapsed: bool) -> None:
        """Take note of a period. ``collapsed`` says that a link with traffic carried next to nothing."""
        self._recent.append(applied)
        self._hold = max(self._hold - 1, 0)
        self._floors_last -= 1
        if self._floors_last == 0 and self._failures:
            self._floors, self._failures, self._floors_last = {}, self._failures - 1, _FLOOR_PERIODS

        trouble = self._departures.review(report, applied)
        self._remember_idle_ues(lost=trouble is not None)
        if self._departures.all_heard and (cqi := weakest_cqi(report.downlink)) is not None:
            self._weakest_cqi = cqi
            self._losing_power_db = applied.tx_power_db - snr_from_cqi(cqi) + LINK_LOST_SNR_DB

        # One report may simply lack a value, so a collapse takes two.
        self._collapsed_periods = self._collapsed_periods + 1 if collapsed else 0
        tight = (knob for knob in ("dl_airtime", "ul_airtime") if getattr(applied, knob) < TIGHT_AIRTIME)
        if trouble:
            self._fail(("tx_power_db", *tight), self._recent, _HOLD_PERIODS)
        elif not self._departures.left and (self._collapsed_periods == 2 or any(map(_stalled, report.links))):
            self._fail(("tx_power_db", *tight), [self._uncontrolled], hold=0)

    def _remember_idle_ues(self, *, lost: bool) -> None:
        """An idle UE reports nothing, and must still find the cell when it wakes."""
        self._idle_s += self._period_s
        self._empty_s = math.inf if lost else 0.0 if self._departures.left else self._empty_s + self._period_s
        if self._idle_s > _CAMPED_S:
            self._idle_losing_power_db = -math.inf
        if self._departures.left and self._losing_power_db >= self._idle_losing_power_db:
            self._idle_losing_power_db, self._idle_s = self._losing_power_db, 0.0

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

"""A plain feedback rule, with no model. Where it wins, the learner is at fault."""

from ranwatt_xapp.policy import Decision, Mode

TOP_RATE_CQI = 13
"""srsRAN reaches its top MCS at this CQI."""
NR_TOP_RATE_CQI = 14.5
"""A gNB needs CQI 15 for its top MCS."""
WEAK_CQI = 5


class Feedback:
    """Steps a knob down while all is well, and back up when it is not."""

    def __init__(self, setup, goal):
        self.goal, self._space = goal, setup.actions
        self._top_cqi = NR_TOP_RATE_CQI if setup.nr else TOP_RATE_CQI
        self._action = setup.safe_actions[0] if goal.power_cap_w else setup.uncontrolled

    def observe(self, report):
        link, cap_w, peak = report.downlink, self.goal.power_cap_w, report.processing.peak_share
        cqi = link.cqi_mean and (link.cqi_worst or link.cqi_mean - link.cqi_variance**0.5)
        queued = any(k.backlog_bits or k.throughput_bps < 0.95 * k.arrivals_bps for k in report.links)
        if peak is not None:
            self._step(self._space.more, 99 if peak > 0.9 else 2 if peak > 0.7 else -(peak < 0.5))
        elif cqi is None:
            self._step(["tx_power_db"], 0 if report.ue_count == 0 or cap_w else 1)
        elif cap_w is None:
            self._step(
                ["tx_power_db"], 3 if queued else 1 if cqi < self._top_cqi - 1 else -(cqi > self._top_cqi)
            )
        elif report.power_w > 0.99 * cap_w:
            stepped = cqi > 2 * WEAK_CQI and self._step(["tx_power_db"], -1)
            if not (stepped or self._step(["dl_airtime", "ul_airtime"], -1)):
                self._step(["tx_power_db"], -(cqi > 2))
        elif report.power_w < 0.97 * cap_w and not (cqi < WEAK_CQI and self._step(["tx_power_db"], 1)):
            opened = self._step(["dl_mcs", "ul_mcs"], 99) or self._step(["dl_airtime", "ul_airtime"], 1)
            self._step(["tx_power_db"], not opened and cqi < self._top_cqi)

    def recall(self, reports):
        self._action = reports[-1].applied

    def decide(self):
        return Decision(self._action, self._action, Mode.EXPLOIT, "feedback")

    def _step(self, knobs, steps):
        """Move some knobs by some levels, and return whether any moved."""
        before = self._action
        for knob in knobs:
            levels = self._space[knob]
            level = levels[min(max(levels.index(before[knob]) + steps, 0), len(levels) - 1)]
            self._action = self._action.with_levels({knob: level})
        return self._action != before

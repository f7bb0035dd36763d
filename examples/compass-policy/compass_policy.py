"""Compass search, as surveyed by Kolda, Lewis and Torczon (SIAM Review 45(3), 2003)."""

from collections.abc import Generator, Iterable

from ranwatt_common.actions import Action
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.policy import Balance, Decision, Goal, Mode, Settings, reward
from ranwatt_xapp.policy.screening import screen


class CompassSearch:
    """Tries a step up and down each knob in turn, keeps any that raises u = r − δ·B(P), and halves the step
    after a round without one.

    A cell's load moves, so the best action is measured again before each trial, and the search never ends.
    """

    def __init__(self, setup: Setup, goal: Goal, settings: Settings) -> None:
        self.goal, self._setup = goal, setup
        self._search = self._steps()
        self._decision = next(self._search)

    @property
    def goal(self) -> Balance:
        return self._goal

    @goal.setter
    def goal(self, goal: Goal) -> None:
        if not isinstance(goal, Balance):
            raise InputError("compass search keeps no constraint, so it has only the goal bp: give --delta")
        self._goal = goal

    def decide(self) -> Decision:
        return self._decision

    def observe(self, report: Report) -> tuple[str, ...]:
        report, rejected = screen(report)
        earned = reward(report)
        if report.applied is not None and report.power_w is not None and earned is not None:
            self._decision = self._search.send(earned - float(self.goal.penalty(report.power_w)))
        return rejected

    def recall(self, reports: Iterable[Report], *, similar: bool = False) -> None:
        """It keeps no model, so earlier periods teach it nothing."""

    def _steps(self) -> Generator[Decision, float, None]:
        """Yield each decision, and receive the utility that it earned."""
        space, baseline = self._setup.actions, self._setup.uncontrolled
        knobs = {knob: levels for knob, levels in space.free.items() if len(levels) > 1}
        if self._setup.power_excludes_radio:  # The meter cannot see what TX power costs.
            knobs.pop("tx_power_db", None)
        best, share = space.nearest(baseline), 0.5

        def moved(action: Action, knob: str, sign: int) -> Action:
            levels = knobs[knob]
            index = levels.index(action[knob]) + sign * max(round(share * len(levels)), 1)
            return space.complete(dict(action.items()) | {knob: levels[min(max(index, 0), len(levels) - 1)]})

        yield Decision(baseline, baseline, Mode.FALLBACK, "nothing has been measured yet")
        while True:
            start = best
            for knob, sign in ((knob, sign) for knob in knobs for sign in (-1, 1)):
                if (trial := moved(best, knob, sign)) != best:
                    utility = yield Decision(best, baseline, Mode.EXPLOIT, "the best so far")
                    if (yield Decision(trial, baseline, Mode.EXPLORE, f"a step along {knob}")) > utility:
                        best = trial
            if best == start:
                share /= 2
                yield Decision(best, baseline, Mode.EXPLOIT, "no step was better")

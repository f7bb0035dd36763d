"""Separates the knobs that a site sets, the host's clocks and ``awake``, from those that each cell sets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ranwatt_common.actions import Action
from ranwatt_common.knobs import AWAKE, CLOCKS
from ranwatt_common.messages import Report, Setup


class SiteKnobs:
    """Converts between the actions that a site's nodes know and the actions that the cells' planners choose.

    Any cell may declare the host's clocks, but one planner must choose them: the first cell's. No planner has
    the knob ``awake``, because sleep is decided for the site as a whole.
    """

    def __init__(self, declared: Sequence[Setup]) -> None:
        self._declared = declared
        self._owners = {
            clock: owners
            for clock in CLOCKS
            if (owners := [index for index, each in enumerate(declared) if clock in each.actions.more])
        }
        excludes_radio = any(each.power_excludes_radio for each in declared)  # A site has one meter.
        self.planned = [
            replace(self._planned_setup(index), power_excludes_radio=excludes_radio)
            for index in range(len(declared))
        ]
        """Each cell's Setup, with the knobs that its planner chooses."""

    def to_planned(self, reports: Sequence[Report | None]) -> list[Report | None]:
        """Return the cells' reports, with the knobs that their planners choose in ``applied``."""
        applied = [report.applied if report else None for report in reports]
        clocks = {
            clock: max(levels)
            for clock, owners in self._owners.items()
            if (levels := [action[clock] for index in owners if (action := applied[index])])
        }
        return [
            replace(report, applied=_with_knobs(action, planned.uncontrolled, clocks))
            if report and action and (len(reports) > 1 or action.knobs != planned.actions.knobs)
            else report
            for report, action, planned in zip(reports, applied, self.planned, strict=True)
        ]

    def to_declared(self, actions: Sequence[Action], awake: Sequence[bool]) -> list[Action]:
        """Return the planners' actions, with the knobs that each cell's node declared."""
        clocks = {clock: actions[0][clock] for clock in self._owners}
        return [
            _with_knobs(action, declared.uncontrolled, clocks | {AWAKE: int(is_awake)})
            for action, declared, is_awake in zip(actions, self._declared, awake, strict=True)
        ]

    def _planned_setup(self, index: int) -> Setup:
        setup = self._declared[index]
        sources = {knob: setup for knob in setup.actions.more if knob not in (AWAKE, *CLOCKS)}
        if index == 0:
            sources |= {clock: self._declared[owners[0]] for clock, owners in self._owners.items()}
        actions = replace(setup.actions, more={knob: each.actions[knob] for knob, each in sources.items()})
        baseline = replace(setup.uncontrolled, more={k: each.uncontrolled[k] for k, each in sources.items()})
        safe = tuple(actions.nearest(_with_knobs(each, baseline, {})) for each in setup.initial_safe)
        return replace(setup, actions=actions, baseline=baseline, initial_safe=safe)


def _with_knobs(action: Action, baseline: Action, levels: Mapping[str, float]) -> Action:
    """Return ``action`` with the extra knobs of ``baseline``: at ``levels``, or else as in either action."""
    more = {k: levels.get(k, action.more.get(k, usual)) for k, usual in baseline.more.items()}
    return action if more == action.more else replace(action, more=more)

"""Finds the knobs whose settings the stack acknowledges and ignores."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Final

from ranwatt_common.knobs import knob_spec
from ranwatt_common.messages import Report, Setup

log = logging.getLogger(__name__)

_FLAG_AT: Final = 3
"""How many more periods must speak against a knob than for it."""
_MAX_DOUBT: Final = 5


class EffectCheck:
    """Weighs each period as evidence for or against each knob. Most periods, being quiet, are neither."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._baseline = setup.uncontrolled
        self._doubt = dict.fromkeys(setup.actions.knobs, 0)
        specs = map(knob_spec, setup.actions.knobs)
        self._verifiers = {spec.name: spec.verifier(setup, spec) for spec in specs if spec.verifier}
        self.ineffective: frozenset[str] = frozenset()

    def review(self, report: Report, seen_at_work: Collection[str] = ()) -> Report:
        """Return the report with the baseline's level in ``applied`` for each knob that is without effect."""
        report = report.for_knobs(self._setup.actions)
        applied = report.applied
        if applied is None:
            return report
        evidence = {knob: each.took_effect(report, applied) for knob, each in self._verifiers.items()}
        evidence |= dict.fromkeys(seen_at_work, True)
        for knob, holds in evidence.items():
            if holds is not None:
                self._weigh(knob, holds)

        ignored = {knob for knob in self.ineffective if not evidence.get(knob)}
        for pair in self._setup.actions.tied.items():
            if ignored.intersection(pair):
                ignored.update(pair)
        if not ignored:
            return report
        return replace(report, applied=applied.with_levels({knob: self._baseline[knob] for knob in ignored}))

    def _weigh(self, knob: str, holds: bool) -> None:
        doubt = self._doubt[knob] = min(max(self._doubt[knob] + (-1 if holds else 1), 0), _MAX_DOUBT)
        if doubt >= _FLAG_AT and knob not in self.ineffective:
            self.ineffective |= {knob}
            log.warning("%s: %s is acknowledged but has no effect", self._setup.cell_id, knob)
        elif doubt == 0 and knob in self.ineffective:
            self.ineffective -= {knob}
            log.info("%s: %s takes effect again", self._setup.cell_id, knob)

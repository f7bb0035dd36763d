"""The energy that control saved, from sums that `report` and the live figures share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Literal, Self

import numpy as np

from ranwatt_xapp.accounting.estimated import PeriodSums, PowerFit
from ranwatt_xapp.accounting.intervals import ConfidenceInterval, ratio
from ranwatt_xapp.accounting.measured import GroupSums
from ranwatt_xapp.accounting.meter_windows import Mask
from ranwatt_xapp.accounting.regressors import PowerRegressors
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.records import Regime

_WIDEST_MARGIN: Final = 0.25


def is_determined(saved: ConfidenceInterval, used: float) -> bool:
    """Tell whether a saving is precise enough to be shown, given the energy or power ``used`` in its unit.

    It is not if its interval includes zero, and its half-width is more than a quarter of what was used.
    """
    return not (saved.low < 0 < saved.high and saved.margin > _WIDEST_MARGIN * used)


@dataclass(frozen=True, slots=True)
class Saving:
    """The energy that controlled periods saved."""

    basis: Literal["measured", "estimate", "modelled"]
    """``measured``, ``estimate`` or ``modelled``. Any saving in modelled watts counts as ``modelled``."""
    against: Literal["random uncontrolled blocks", "a fit of the power"]
    periods: int
    energy_j: ConfidenceInterval
    percent: ConfidenceInterval | None
    """The saving as a percentage of what those periods would have used without control."""
    determined: bool
    """Whether the interval is narrow enough for the saving to be shown."""


@dataclass(frozen=True, slots=True)
class SavingSums:
    """The sums from which a saving is computed, in metered or in modelled watts. Later sums can be added."""

    fit: PowerFit
    groups: GroupSums
    in_trial: PeriodSums
    others: PeriodSums

    @classmethod
    def of(cls, model: PowerRegressors, power_w: Array, fitted: Mask, counted: Mask) -> Self:
        """Return the sums for a regression on the periods ``fitted``, and the saving of those ``counted``."""
        site = model.site
        controlled, uncontrolled = (
            counted & site.under(regime) for regime in (Regime.CONTROLLED, Regime.UNCONTROLLED)
        )
        one_sided_w = np.where(site.windows.unchanged(site["regime"]), power_w, np.nan)
        groups = GroupSums.of(site, one_sided_w, controlled, uncontrolled)
        # A group that ended without a reading on each side is estimated. The first and the last may go on.
        failed = groups.groups[1:-1][~groups.complete[1:-1]]
        in_trial = ~np.isnan(site["trial_group"]) & ~np.isin(site["trial_group"], failed)
        return cls(
            PowerFit.of(model, power_w, fitted),
            groups.without(failed),
            PeriodSums.of(model, power_w, controlled & in_trial),
            PeriodSums.of(model, power_w, controlled & ~in_trial),
        )

    def __add__(self, later: Self) -> Self:
        return type(self)(
            self.fit + later.fit,
            self.groups + later.groups,
            self.in_trial + later.in_trial,
            self.others + later.others,
        )

    def savings(self, *, modelled: bool) -> list[Saving]:
        """Return the measured saving of the periods in a trial, and the estimated saving of the others."""
        measured = self._measured(modelled)
        estimated = self._estimated(self.others if measured else self.others + self.in_trial, modelled)
        return [saving for saving in (measured, estimated) if saving]

    def is_covered_by(self, savings: Sequence[Saving]) -> bool:
        """Tell whether these :meth:`savings` leave no period out, but for a trial's unfinished group."""
        estimated = any(saving.against == "a fit of the power" for saving in savings)
        return estimated or (bool(savings) and not self.others.periods)

    def _measured(self, modelled: bool) -> Saving | None:
        energy = self.groups.compare(at_equal_load=True)
        if energy is None:
            return None
        saved_j = energy.uncontrolled - energy.controlled
        saved_w, share = ratio(saved_j, energy.duration_s), ratio(saved_j, energy.uncontrolled)
        assert saved_w is not None
        return Saving(
            "modelled" if modelled else "measured",
            "random uncontrolled blocks",
            energy.periods,
            saved_w.scaled(float(energy.duration_s.sum())),
            share and share.scaled(100),
            is_determined(saved_w, energy.controlled.sum() / energy.duration_s.sum()),
        )

    def _estimated(self, change: PeriodSums, modelled: bool) -> Saving | None:
        saved_w = self.fit.saving_w(change)
        if saved_w is None:
            return None
        uncontrolled_w = change.mean_w + saved_w.value
        return Saving(
            "modelled" if modelled else "estimate",
            "a fit of the power",
            change.periods,
            saved_w.scaled(change.duration_s),
            saved_w.scaled(100 / uncontrolled_w) if uncontrolled_w > 0 else None,
            is_determined(saved_w, change.mean_w),
        )

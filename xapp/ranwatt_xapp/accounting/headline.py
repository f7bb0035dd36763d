"""The figures that a report opens with: the energy that its sites saved, and the speed that users kept."""

import math
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Final

from ranwatt_common.page import Headline
from ranwatt_xapp.accounting.intervals import ConfidenceInterval
from ranwatt_xapp.accounting.savings import is_determined
from ranwatt_xapp.accounting.summary import Energy, Summary
from ranwatt_xapp.accounting.total import Total
from ranwatt_xapp.accounting.wording import describe_duration, describe_extent

_METHODS: Final = {
    "random uncontrolled blocks": "measured against random uncontrolled blocks",
    "a fit of the power": "estimated from a fit of the power",
}


def headline_of(summaries: Sequence[Summary], total: Total) -> Headline:
    """Return the saving in one kind of watts, which is metered if there are any, and the slower link's speed.

    The share saved is of the whole time, controlled or not, at the sites whose saving is known.
    """
    kinds = [
        (
            name,
            [
                (each, energy)
                for each in summaries
                if each.origin.simulated == simulated and (energy := part(each))
            ],
        )
        for name, simulated, part in (
            ("metered", False, attrgetter("metered")),
            ("modelled", False, attrgetter("modelled")),
            ("simulated", True, attrgetter("metered")),
            ("simulated modelled", True, attrgetter("modelled")),
        )
    ]
    (kind, energies), *others = [each for each in kinds if each[1]] or kinds[:1]
    known = [(summary, energy) for summary, energy in energies if energy.saving_is_complete]
    savings = [saving for _, energy in known for saving in energy.savings]
    saved_j = ConfidenceInterval.sum(saving.energy_j for saving in savings)
    used_j = math.fsum(_whole_energy_j(*each) for each in known)
    speed_share = min(total.speed_share.values(), default=None)

    durations_s: defaultdict[tuple[str | None, str], float] = defaultdict(float)
    for summary in summaries:
        durations_s[summary.site_id, summary.name] += summary.duration_s
    longest_s = max(durations_s.values())
    notes = [f"{describe_extent(total)}, over {describe_duration(longest_s, 'days')}."]
    if not (savings and is_determined(saved_j, used_j) and used_j + saved_j.value > 0):
        return Headline(None, None, speed_share, kind != "metered", notes[0])
    share = saved_j.scaled(1 / (used_j + saved_j.value))
    methods = " and ".join(words for key, words in _METHODS.items() if any(s.against == key for s in savings))
    notes.append(
        f"The saving is in {kind} watts, {methods}, and its 95 % interval is"
        f" {100 * share.low:z.1f} to {100 * share.high:z.1f} %. The speed is an estimate, on the slower link."
    )
    if sum(saving.periods for saving in savings) < sum(summary.periods for summary, _ in known):
        notes.append("The share counts all periods, and each saving below only its controlled ones.")
    if others:
        notes.append(f"The {' and the '.join(name for name, _ in others)} watts are given apart, below.")
    if total.sites_with_unknown_saving:
        notes.append("Some of the saving is unknown, and is left out.")
    return Headline(share.value, saved_j.value, speed_share, kind != "metered", " ".join(notes))


def _whole_energy_j(summary: Summary, energy: Energy) -> float:
    """Return the energy that a site used, with the periods that have no reading taken at the mean power."""
    return energy.used_j * summary.periods / (summary.periods - summary.periods_without_power)

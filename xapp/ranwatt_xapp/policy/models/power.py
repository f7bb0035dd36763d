"""The power of a base station, by the work that its two links do."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np
from scipy.special import expit

from ranwatt_common.actions import MAX_MCS, Action
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import MAX_CQI
from ranwatt_xapp.policy.base import RECALL_PERIODS
from ranwatt_xapp.policy.gp import Curve, Inputs, OnlineGP, Records, Term
from ranwatt_xapp.policy.gp.posterior import Prediction
from ranwatt_xapp.policy.models.further_knobs import FurtherKnobs
from ranwatt_xapp.policy.models.link import LinkModel, Usage
from ranwatt_xapp.policy.models.rate import KNOTS, MAX_MARGIN, Coding
from ranwatt_xapp.policy.numerics import Array

# All in units of the mean reading, so that they suit 10 W and 300 W alike.
WORK: Final = 0.065
"""What a link's full airtime, or its peak rate, adds: the mean and the doubt. srsLTE on a NUC is near it."""
AMPLIFIER: Final = 0.35
"""Likewise for full output. An empty cell's reference signals take a quarter of it."""
CLOCK: Final = 0.15
"""Likewise for a clock's whole range. Or a level that has left the window would seem as cheap as any."""
DETAIL: Final = 0.02
"""The doubt in whatever the linear terms leave out, and a meter's scatter."""
DRIFT: Final = 0.015
"""Over the readings held, as a host warms and cools."""


class Work(NamedTuple):
    """What one link does in a period. The arrays broadcast together."""

    airtime: Array
    throughput_bps: Array
    coding: Coding


def _terms(further: FurtherKnobs) -> tuple[Term, ...]:
    per_link = (
        term
        for link in ("dl", "ul")
        for term in (
            Term(f"{link}_used", WORK, mean=WORK),
            Term(f"{link}_bits", WORK, mean=WORK),
            Term(f"{link}_dense", WORK, mean=DETAIL),
            Term(f"{link}_used", DETAIL, curve=Curve(f"{link}_used", 0, 1, 2)),
            Term(f"{link}_used", DETAIL, curve=Curve(f"{link}_mcs_used", 0, MAX_MCS, KNOTS)),
        )
    )
    return (
        Term("one", 1 / 2, mean=1 - AMPLIFIER),
        *per_link,
        Term("both_used", WORK),
        # The turbo decoder takes more passes as the margin runs out, by how much depends on the CQI.
        Term("ul_strained", WORK, mean=WORK, curve=Curve("ul_cqi", 0, MAX_CQI, MAX_CQI + 1)),
        Term("ul_used", DETAIL, curve=Curve("ul_margin", -MAX_MARGIN, MAX_MARGIN, 2 * KNOTS)),
        # An amplifier draws in proportion to its output or, in class AB, to the square root of that.
        Term("gain", AMPLIFIER / 4, mean=AMPLIFIER / 4),
        Term("radiated", AMPLIFIER, mean=AMPLIFIER),
        Term("amplitude", DETAIL),
        Term("amplitude_used", WORK),
        *further.slopes(CLOCKS, CLOCK, CLOCK),
        *further.terms("one", WORK),
        *further.terms("either_used", DETAIL),
    )


class PowerModel:
    """A GP on power, after the measurements of Ayala-Romero et al. (ICC 2021).

    ::

        P = θ₀ + Σ over links of [a·(θ_a + θ_q·[16QAM or more] + f(a) + g(m)) + θ_b·b] + θ_c·a_dl·a_ul
               + a_ul·[h(margin) + strain(margin)·s(CQI)] + amplifier
               + Σ over further knobs of [u(knob) + (a_dl + a_ul)·v(knob)]

    Here a is a link's airtime used, b its throughput as a share of the peak, and m its MCS in use.
    """

    def __init__(self, links: Sequence[LinkModel], further: FurtherKnobs, baseline: Action) -> None:
        self._links, self._further, self._nominal_db = links, further, baseline.tx_power_db
        self._peaks_bps = [link.rate.peak_bps for link in links]
        self._usage_names = [f"{link.name} {field}" for link in links for field in Usage._fields]
        self.gp = OnlineGP(
            _terms(further), self._describe, capacity=RECALL_PERIODS, noise=DETAIL, drift=DRIFT, relative=True
        )

    def predict(self, levels: Inputs, works: Sequence[Work]) -> Prediction:
        """Return the power in watts."""
        return self.gp.predict(self._inputs(levels, works))

    def observe(self, levels: Mapping[str, float], usages: Sequence[Usage], power_w: float) -> None:
        record = dict(levels)
        record.update(zip(self._usage_names, itertools.chain(*usages), strict=True))
        self.gp.add(record, power_w)

    def redescribe(self) -> None:
        """Describe the readings by what the rate models now know."""
        self._peaks_bps = [link.rate.peak_bps for link in self._links]
        self.gp.redescribe()

    def _works(self, records: Records) -> list[Work]:
        """Return what each link did. An airtime that was not reported is worked out from the rate."""
        works = []
        for link in self._links:
            *cqis, share, throughput_bps, airtime = (
                records[f"{link.name} {field}"] for field in Usage._fields
            )
            coding = link.rate.coding(records, np.array(cqis), share)
            if np.isnan(airtime).any():
                needed = throughput_bps / np.exp(link.rate.predict(records, coding).mean)
                airtime = np.where(np.isnan(airtime), np.minimum(needed, records[link.airtime_knob]), airtime)
            works.append(Work(airtime, throughput_bps, coding))
        return works

    def _describe(self, records: Mapping[str, Array]) -> Inputs:
        return self._inputs(records, self._works(records))

    def _inputs(self, levels: Inputs, works: Sequence[Work]) -> Inputs:
        inputs: dict[str, Array | float] = {"one": 1.0, **self._further.inputs(levels)}
        for link, work, peak_bps in zip(self._links, works, self._peaks_bps, strict=True):
            # A cap admits 16QAM or does not. The channel admits it by degrees, as UEs differ and fade.
            above = levels[f"{link.name}_mcs"] + (1 - link.carrier[link.name].modulation_orders.index(4))
            dense = (above > 0) * expit(above + work.coding.margin)
            inputs[f"{link.name}_used"] = work.airtime
            inputs[f"{link.name}_bits"] = work.throughput_bps / peak_bps
            inputs[f"{link.name}_dense"] = work.airtime * dense
            inputs[f"{link.name}_mcs_used"] = work.coding.mcs
        down, up = works
        amplitude = 10 ** ((levels["tx_power_db"] - self._nominal_db) / 20)
        return inputs | {
            "both_used": down.airtime * up.airtime,
            "either_used": down.airtime + up.airtime,
            "ul_strained": up.airtime * expit(-up.coding.margin / 2),
            "ul_cqi": up.coding.cqi,
            "ul_margin": up.coding.margin,
            "gain": amplitude**2,
            "radiated": amplitude**2 * down.airtime,
            "amplitude": amplitude,
            "amplitude_used": amplitude * down.airtime,
        }

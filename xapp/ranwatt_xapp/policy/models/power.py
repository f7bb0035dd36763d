"""Learns a cell's power as a function of its links' airtime and throughput, its TX power and its clocks."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np
from scipy.special import expit

from ranwatt_common.actions import MAX_MCS, Action
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import MAX_CQI
from ranwatt_xapp.policy.gp import Curve, Inputs, OnlineGP, Records, Term
from ranwatt_xapp.policy.gp.posterior import GPPrediction
from ranwatt_xapp.policy.models.extra_knobs import ExtraKnobs
from ranwatt_xapp.policy.models.link import LinkModel, LinkUsage
from ranwatt_xapp.policy.models.rate import KNOTS, MAX_MARGIN, Coding
from ranwatt_xapp.policy.numerics import RECALL_PERIODS, Array

# Each prior is a share of the mean power reading, so that it suits 10 W and 300 W alike.
WORK: Final = 0.065
"""The prior mean, and also the std, of the share of a cell's power that using all of a link's airtime adds.

Carrying the link's peak rate adds a second share with the same prior. srsLTE's costs are near this value.
"""
AMPLIFIER: Final = 0.35
"""Prior mean and std of the amplifier's power at full output. Reference signals take a quarter of it."""
CLOCK: Final = 0.15
"""Prior mean and std of the power added from a clock's lowest level to its highest.

The mean is positive, so that a high clock with no recent readings is still predicted to cost more.
"""
DETAIL: Final = 0.02
"""Prior std of each effect on power that the linear terms leave out, and of the meter's noise."""
DRIFT: Final = 0.015
"""Prior std of the drift in idle power over the window of readings, as a host warms and cools."""


class LinkWork(NamedTuple):
    """One link's share of the airtime, throughput and coding in a period, for many actions at once."""

    airtime: Array
    throughput_bps: Array
    coding: Coding


def _terms(extras: ExtraKnobs) -> tuple[Term, ...]:
    per_link = (
        term
        for link in ("dl", "ul")
        for term in (
            Term(f"{link}_used", WORK, mean=WORK),
            Term(f"{link}_bits", WORK, mean=WORK),
            Term(f"{link}_qam", WORK, mean=DETAIL),
            Term(f"{link}_used", DETAIL, curve=Curve(f"{link}_used", 0, 1, 2)),
            Term(f"{link}_used", DETAIL, curve=Curve(f"{link}_mcs_used", 0, MAX_MCS, KNOTS)),
        )
    )
    return (
        Term("one", 1 / 2, mean=1 - AMPLIFIER),
        *per_link,
        Term("both_used", WORK),
        # The turbo decoder iterates more as the MCS margin runs out, by an amount that depends on the CQI.
        Term("ul_low_margin", WORK, mean=WORK, curve=Curve("ul_cqi", 0, MAX_CQI, MAX_CQI + 1)),
        Term("ul_used", DETAIL, curve=Curve("ul_margin", -MAX_MARGIN, MAX_MARGIN, 2 * KNOTS)),
        # An amplifier draws in proportion to its output or, in class AB, to the square root of that.
        Term("gain", AMPLIFIER / 4, mean=AMPLIFIER / 4),
        Term("radiated", AMPLIFIER, mean=AMPLIFIER),
        Term("amplitude", DETAIL),
        Term("amplitude_used", WORK),
        *extras.slopes(CLOCKS, CLOCK, CLOCK),
        *extras.curves("one", WORK),
        *extras.curves("either_used", DETAIL),
    )


class PowerModel:
    """A GP on power, after the measurements of Ayala-Romero et al. (ICC 2021).

    ::

        P = θ₀ + Σ over links of [a·(θ_a + θ_q·[16QAM or more] + f(a) + g(m)) + θ_b·b] + θ_c·a_dl·a_ul
               + a_ul·[h(margin) + σ(−margin/2)·s(CQI)] + amplifier
               + Σ over extra knobs of [u(knob) + (a_dl + a_ul)·v(knob)]

    Here a is a link's airtime used, b its throughput as a share of the peak, and m its MCS in use.
    f, g, h, s, u and v are smooth curves, and σ is the logistic function.
    """

    def __init__(self, links: Sequence[LinkModel], extras: ExtraKnobs, baseline: Action) -> None:
        self._links, self._extras, self._nominal_db = links, extras, baseline.tx_power_db
        self._peaks_bps = [link.rate.peak_bps for link in links]
        self._usage_names = [f"{link.name} {field}" for link in links for field in LinkUsage._fields]
        self.gp = OnlineGP(
            _terms(extras),
            self._inputs_of_records,
            capacity=RECALL_PERIODS,
            noise=DETAIL,
            drift=DRIFT,
            relative=True,
        )

    def predict(self, levels: Inputs, works: Sequence[LinkWork]) -> GPPrediction:
        """Return the cell's power in watts, at the knobs' ``levels`` and each link's airtime and traffic."""
        return self.gp.predict(self._inputs(levels, works))

    def observe(self, levels: Mapping[str, float], usages: Sequence[LinkUsage], power_w: float) -> None:
        record = dict(levels)
        record.update(zip(self._usage_names, itertools.chain(*usages), strict=True))
        self.gp.add(record, power_w)

    def recompute_features(self) -> None:
        """Recompute the stored readings' features, since they depend on rates that are being learned."""
        self._peaks_bps = [link.rate.peak_bps for link in self._links]
        self.gp.recompute_features()

    def _works(self, records: Records) -> list[LinkWork]:
        """Return each link's work in stored periods. An unreported airtime is inferred from the rate."""
        works = []
        for link in self._links:
            *cqis, share, throughput_bps, airtime = (
                records[f"{link.name} {field}"] for field in LinkUsage._fields
            )
            coding = link.rate.coding(records, np.array(cqis), share)
            if np.isnan(airtime).any():
                needed = throughput_bps / np.exp(link.rate.predict(records, coding).mean)
                airtime = np.where(np.isnan(airtime), np.minimum(needed, records[link.airtime_knob]), airtime)
            works.append(LinkWork(airtime, throughput_bps, coding))
        return works

    def _inputs_of_records(self, records: Mapping[str, Array]) -> Inputs:
        return self._inputs(records, self._works(records))

    def _inputs(self, levels: Inputs, works: Sequence[LinkWork]) -> Inputs:
        inputs: dict[str, Array | float] = {"one": 1.0, **self._extras.inputs(levels)}
        for link, work, peak_bps in zip(self._links, works, self._peaks_bps, strict=True):
            # An MCS cap allows 16QAM or does not. The channel allows it by degrees, as UEs differ and fade.
            above = levels[f"{link.name}_mcs"] + (1 - link.carrier[link.name].modulation_orders.index(4))
            qam = (above > 0) * expit(above + work.coding.margin)
            inputs[f"{link.name}_used"] = work.airtime
            inputs[f"{link.name}_bits"] = work.throughput_bps / peak_bps
            inputs[f"{link.name}_qam"] = work.airtime * qam
            inputs[f"{link.name}_mcs_used"] = work.coding.mcs
        down, up = works
        amplitude = 10 ** ((levels["tx_power_db"] - self._nominal_db) / 20)
        return inputs | {
            "both_used": down.airtime * up.airtime,
            "either_used": down.airtime + up.airtime,
            "ul_low_margin": up.airtime * expit(-up.coding.margin / 2),
            "ul_cqi": up.coding.cqi,
            "ul_margin": up.coding.margin,
            "gain": amplitude**2,
            "radiated": amplitude**2 * down.airtime,
            "amplitude": amplitude,
            "amplitude_used": amplitude * down.airtime,
        }

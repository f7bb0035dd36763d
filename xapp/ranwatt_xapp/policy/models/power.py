"""Learns a site's power from its cells' airtime, throughput and TX power, and from its host's clocks."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np
from scipy.special import expit

from ranwatt_common.actions import MAX_MCS
from ranwatt_common.knobs import AWAKE
from ranwatt_common.messages import MAX_CQI
from ranwatt_xapp.policy.gp import Curve, Inputs, OnlineGP, Records, Term
from ranwatt_xapp.policy.gp.posterior import GPPrediction
from ranwatt_xapp.policy.models.cell import CellModel
from ranwatt_xapp.policy.models.extra_knobs import ExtraKnobs
from ranwatt_xapp.policy.models.link import LinkUsage
from ranwatt_xapp.policy.models.rate import KNOTS, MAX_MARGIN, Coding
from ranwatt_xapp.policy.numerics import RECALL_PERIODS, Array

# Each prior is a share of the mean power reading, so that it suits 10 W and 300 W alike. The cells of a site
# have equal parts of it.
WORK: Final = 0.065
"""The prior mean, and also the std, of the share of a cell's power that using all of a link's airtime adds.

Carrying the link's peak rate adds a second share with the same prior. srsLTE's costs are near this value.
"""
AMPLIFIER: Final = 0.35
"""Prior mean and std of the amplifier's power for the traffic of a full downlink, at nominal TX power."""
PILOTS: Final = 1 / 4
"""The reference signals add this share of that power, whatever the traffic."""
CLOCK: Final = 0.15
"""Prior mean and std of the power added from a clock's lowest level to its highest.

The mean is positive, so that a high clock with no recent readings is still predicted to cost more.
"""
FIXED: Final = 0.3
"""Prior mean and std of the share of a cell's power that stops while it sleeps, besides its amplifier's."""
DETAIL: Final = 0.02
"""Prior std of each effect on power that the linear terms leave out, and of the meter's noise."""
DRIFT: Final = 0.015
"""Prior std of the drift in idle power over the window of readings, as a host warms and cools."""


class LinkWork(NamedTuple):
    """One link's share of the airtime, throughput and coding in a period, for many actions at once."""

    airtime: Array
    throughput_bps: Array
    coding: Coding


def _cell_terms() -> tuple[Term, ...]:
    per_link = (
        term
        for link in ("dl", "ul")
        for term in (
            Term(f"{link}_used", WORK, mean=WORK),
            Term(f"{link}_bits", WORK, mean=WORK),
            Term(f"{link}_qam", WORK, mean=DETAIL),
            Term(f"{link}_used", DETAIL, curve=Curve(f"{link}_airtime", 0, 1, 2)),
            Term(f"{link}_used", DETAIL, curve=Curve(f"{link}_mcs_used", 0, MAX_MCS, KNOTS)),
        )
    )
    return (
        *per_link,
        Term("both_used", WORK),
        # The turbo decoder iterates more as the MCS margin runs out, by an amount that depends on the CQI.
        Term("ul_low_margin", WORK, mean=WORK, curve=Curve("ul_cqi", 0, MAX_CQI, MAX_CQI + 1)),
        Term("ul_used", DETAIL, curve=Curve("ul_margin", -MAX_MARGIN, MAX_MARGIN, 2 * KNOTS)),
        # An amplifier draws in proportion to its output or, in class AB, to the square root of that.
        Term("gain", PILOTS * AMPLIFIER, mean=PILOTS * AMPLIFIER),
        Term("radiated", AMPLIFIER, mean=AMPLIFIER),
        Term("amplitude", DETAIL),
        Term("amplitude_used", WORK),
    )


_CELL_TERMS: Final = _cell_terms()
_HOST_TERM: Final = Term("one", 1 / 2, mean=1 - AMPLIFIER)
_OWN_TERMS: Final = tuple(term for term in _CELL_TERMS if term.mean and not term.curve)
"""The large linear terms. In a site of several cells, each cell adds a coefficient of its own to these."""


class PowerModel:
    """A GP on a site's power, after the measurements of Ayala-Romero et al. (ICC 2021).

    ::

        P = θ₀ + Σ over clocks of [u(clock) + (Σ a)·v(clock)] + Σ over awake cells of (fixed + work)

        work = Σ over links of [a·(θ_a + θ_q·[16QAM or more] + f(a) + g(m)) + θ_b·b] + θ_c·a_dl·a_ul
               + a_ul·[h(margin) + σ(−margin/2)·s(CQI)] + amplifier
               + Σ over the user's own knobs of [u(knob) + (a_dl + a_ul)·v(knob)]

    Here a is a link's airtime used, b its throughput as a share of the peak, and m its MCS in use.
    f, g, h, s, u and v are smooth curves, and σ is the logistic function. The cells share the curves.
    Each has its own deviation from the shared slopes, as in a multi-task GP (Bonilla et al., NeurIPS 2007).

    The features φ are the host's plus each cell's. So one cell's candidate actions can be scored while the
    other cells' features stay fixed.

    :param clocks: the levels of each of the host's clocks.
    """

    def __init__(self, cells: Sequence[CellModel], clocks: Mapping[str, tuple[float, ...]]) -> None:
        self._clocks = ExtraKnobs(clocks)
        self._parts = {cell: _CellPower(cell, index, len(cells)) for index, cell in enumerate(cells)}
        self._first = self._parts[cells[0]]
        host = (
            *self._clocks.slopes(CLOCK, CLOCK),
            *self._clocks.curves("one", WORK),
            *self._clocks.curves("site_used", DETAIL),
        )
        own = (term for part in self._parts.values() for term in part.terms)
        self.gp = OnlineGP(
            (_HOST_TERM, *_CELL_TERMS, *host, *own),
            self._inputs_of_records,
            capacity=RECALL_PERIODS,
            noise=DETAIL,
            drift=DRIFT,
            relative=True,
        )
        terms, sizes = self.gp.basis.terms, self.gp.basis.sizes
        self._of_cells = np.repeat([term not in (_HOST_TERM, *host) for term in terms], sizes)
        self._airtime_rows = np.repeat(
            [k in _OWN_TERMS and k.regressor.endswith("l_used") for k in terms], sizes
        )

    @property
    def cell_unit_w(self) -> float:
        """The mean power reading for each cell of the site."""
        return self.gp.unit / len(self._parts)

    def fixed_w(self, cell: CellModel) -> float:
        """Return the watts that a cell draws for being awake, as far as the site's meter shows them."""
        idle = [LinkWork(np.zeros(()), np.zeros(()), Coding(*np.zeros(4)))] * 2
        power_w = self.gp.predict(self._parts[cell].inputs(cell.levels, idle, np.array([1.0, 0.0]))).mean
        return max(float(power_w[0] - power_w[1]), self.gp.noise)

    def predict(
        self, cell: CellModel, levels: Inputs, works: Sequence[LinkWork], others: Array | None, *, awake: bool
    ) -> GPPrediction:
        """Return the site's power in watts, at one cell's knob ``levels`` and its links' airtime and traffic.

        :param others: the sum of the other cells' :meth:`cell_features`, shaped to be added to this cell's.
        """
        inputs = self._parts[cell].inputs(levels, works, float(awake))
        used = inputs["dl_used"] + inputs["ul_used"]
        if others is not None:
            used = used + others[self._airtime_rows].sum(axis=0)
        features = self.gp.basis.features(inputs | self._host_inputs({**cell.levels, **levels}, used))
        if others is not None:
            features += others
        return GPPrediction(self.gp.posterior, features)

    def cell_features(self, features: Array) -> Array:
        """Return some ``size x n`` features without the host's, which must be counted only once in a site."""
        return np.asarray(features * self._of_cells[:, None])

    def observe(
        self,
        cells: Sequence[tuple[Mapping[str, float], Sequence[LinkUsage]]],
        power_w: float,
        *,
        at_least: bool,
    ) -> None:
        """Learn from a reading, given each cell's mean levels and what its links did on average meanwhile.

        :param at_least: whether the reading is only a lower bound on the power at those levels and usages.
        """
        record: dict[str, float] = {}
        for part, (levels, usages) in zip(self._parts.values(), cells, strict=True):
            record.update(part.record(levels, usages))
        # The window keeps readings of every number of sleeping cells, so a night does not push out the day.
        self.gp.add(record, power_w, at_least=at_least, stratum=sum(cell.awake for cell in self._parts))

    def recompute_features(self) -> None:
        """Recompute the stored readings' features, since they depend on rates that are being learned."""
        for part in self._parts.values():
            part.update_peaks()
        self.gp.recompute_features()

    def _inputs_of_records(self, records: Records) -> list[Inputs]:
        first, *others = inputs = [part.inputs_of_records(records) for part in self._parts.values()]
        used = sum(each["dl_used"] + each["ul_used"] for each in inputs)
        return [first | self._host_inputs(self._first.own_records(records), used), *others]

    def _host_inputs(self, levels: Inputs, used: Array | float) -> dict[str, Array | float]:
        return {"one": 1.0, "site_used": used, **self._clocks.inputs(levels)}


class _CellPower:
    """One cell's own terms in the GP on power, and the inputs that the cell gives to all the terms."""

    def __init__(self, cell: CellModel, index: int, cells: int) -> None:
        self._cell, self._links, self._share, owner = cell, cell.links, 1 / cells, f" of cell {index}"
        self._owner, self._extras = owner, ExtraKnobs(cell.own_knobs, owner)
        self._usage_names = [f"{link.name} {field}" for link in cell.links for field in LinkUsage._fields]
        self._names: dict[str, str] = {}
        self._own = [term.regressor for term in _OWN_TERMS] if cells > 1 else []
        # One cell may draw most of a site's power. These stds add up to the std of a lone cell's term.
        spread = math.sqrt(cells)
        self.terms = (
            *(Term(term.regressor + owner, spread * term.std) for term in _OWN_TERMS if cells > 1),
            *([Term("asleep" + owner, spread * FIXED, mean=-FIXED)] if cells > 1 else ()),
            *self._extras.curves("awake" + owner, spread * WORK),
            *self._extras.curves("either_used" + owner, spread * DETAIL),
        )
        self.update_peaks()

    def update_peaks(self) -> None:
        self._peaks_bps = [link.rate.peak_bps for link in self._links]

    def record(self, levels: Mapping[str, float], usages: Sequence[LinkUsage]) -> dict[str, float]:
        """Return the cell's ``levels`` and ``usages``, by names that no other cell has."""
        values = dict(levels)
        values.update(zip(self._usage_names, itertools.chain(*usages), strict=True))
        self._names = self._names or {name: name + self._owner for name in values}
        return {own_name: values[name] for name, own_name in self._names.items()}

    def own_records(self, records: Records) -> Records:
        return {name: records[own_name] for name, own_name in self._names.items()}

    def inputs_of_records(self, records: Records) -> dict[str, Array | float]:
        """Return the cell's inputs in stored periods. An unreported airtime is inferred from the rate."""
        records, works = self.own_records(records), []
        for link in self._links:
            *cqis, share, throughput_bps, airtime = (
                records[f"{link.name} {field}"] for field in LinkUsage._fields
            )
            coding = link.rate.coding(records, np.array(cqis), share)
            if np.isnan(airtime).any():
                needed = throughput_bps / np.exp(link.rate.predict(records, coding).mean)
                airtime = np.where(np.isnan(airtime), np.minimum(needed, link.airtime_cap(records)), airtime)
            works.append(LinkWork(airtime, throughput_bps, coding))
        return self.inputs(records, works, records[AWAKE])

    def inputs(
        self, levels: Inputs, works: Sequence[LinkWork], awake: Array | float
    ) -> dict[str, Array | float]:
        """Return the inputs of the GP's terms. Each regressor is weighted by the cell's share of the site."""
        weight = self._share * awake
        inputs: dict[str, Array | float] = self._extras.inputs(levels)
        for link, work, peak_bps in zip(self._links, works, self._peaks_bps, strict=True):
            # An MCS cap allows 16QAM or does not. The channel allows it by degrees, as UEs differ and fade.
            above = levels[f"{link.name}_mcs"] + (1 - link.carrier[link.name].modulation_orders.index(4))
            inputs[f"{link.name}_used"] = used = weight * work.airtime
            inputs[f"{link.name}_bits"] = work.throughput_bps * (weight / peak_bps)
            inputs[f"{link.name}_qam"] = used * (above > 0) * expit(above + work.coding.margin)
            inputs[f"{link.name}_airtime"] = work.airtime
            inputs[f"{link.name}_mcs_used"] = work.coding.mcs
        _, up = works
        amplitude = 10 ** ((levels["tx_power_db"] - self._cell.setup.uncontrolled.tx_power_db) / 20)
        inputs |= {
            "both_used": inputs["dl_used"] * up.airtime,
            "ul_low_margin": inputs["ul_used"] * expit(-up.coding.margin / 2),
            "ul_cqi": up.coding.cqi,
            "ul_margin": up.coding.margin,
            "gain": weight * amplitude**2,
            "radiated": amplitude**2 * inputs["dl_used"],
            "amplitude": weight * amplitude,
            "amplitude_used": amplitude * inputs["dl_used"],
        }
        own = {name: inputs[name] for name in self._own} | {"awake": weight, "asleep": self._share - weight}
        if self._extras.names:
            own["either_used"] = inputs["dl_used"] + inputs["ul_used"]
        return inputs | {name + self._owner: value for name, value in own.items()}

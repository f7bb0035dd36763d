import numpy as np
import pytest

from ranwatt_xapp.policy.fitters import INLINE
from ranwatt_xapp.policy.gp import OnlineGP, StratifiedGP, Term

LINE = (Term("one", 0.5, mean=0.8), Term("load", 0.5))


class Meter:
    """Readings of P = 10 + 4·load, with a scatter of 0.1."""

    def __init__(self, capacity=200):
        self.gp = OnlineGP(
            LINE,
            lambda records: {"one": 1.0, **records},
            capacity=capacity,
            drift=0.004,
            noise=0.02,
            relative=True,
        )
        self.rng = np.random.default_rng(0)

    def give(self, load, power_w):
        self.gp.add({"load": load}, power_w)
        return self.gp.learn()

    def read(self, count, scale=1.0):
        for load in self.rng.random(count):
            self.give(load, scale * (10 + 4 * load) + self.rng.normal(0, 0.1))

    def expects(self, load):
        return self.gp.predict({"one": 1.0, "load": load}).mean


def test_it_learns_the_line_and_the_noise():
    meter = Meter()
    meter.read(150)
    assert [meter.expects(0), meter.expects(1)] == pytest.approx([10, 14], abs=0.08)
    assert meter.gp.noise == pytest.approx(0.1, rel=0.25)


@pytest.mark.parametrize("absurd_w", [0.012, 1200.0])
@pytest.mark.parametrize("before", [0, 1, 40])
def test_an_absurd_reading_leaves_no_trace_even_as_the_first(absurd_w, before):
    meter = Meter()
    meter.read(before)
    assert meter.give(0.5, absurd_w) == (before == 0)
    meter.read(40)
    assert [meter.expects(0), meter.expects(1)] == pytest.approx([10, 14], abs=0.3)


@pytest.mark.parametrize("scale", [0.5, 1.15, 4.0])
def test_a_lasting_shift_is_followed(scale):
    meter = Meter()
    meter.read(100)
    meter.read(40, scale)
    assert meter.expects(0.5) == pytest.approx(12 * scale, rel=0.03)


def test_a_shift_is_not_diluted_by_the_scatter_that_came_just_before_it():
    meter = Meter()
    meter.read(100)
    for error_w in (0.25, 0.03, 0.03, 2, 2, 2):
        meter.give(0.5 + error_w / 1000, 12 + error_w)
    assert meter.expects(0.5) == pytest.approx(14, abs=0.1)


def test_a_surprise_widens_the_prior_and_a_fit_narrows_it_again():
    steep, flat = Meter(), Meter()
    for load in (0.01, 0.01, 0.02, 0.04, 0.08):
        steep.give(load, 10 + 150 * load)
    assert steep.expects(0.16) == pytest.approx(34, rel=0.05)
    for load in flat.rng.random(100):
        flat.give(load, flat.rng.normal(10, 0.1))
    flat.gp.fit(INLINE)
    flat.gp.learn()
    assert flat.gp.scales[1] < 0.7


def test_a_long_history_in_one_batch_teaches_what_it_would_one_by_one():
    singly, batch = Meter(), Meter()
    rng = np.random.default_rng(1)
    for at, load in enumerate(rng.random(300)):
        power_w = 900.0 if at % 37 == 5 else (1.2 if at > 220 else 1) * (10 + 4 * load) + rng.normal(0, 0.1)
        singly.give(load, power_w)
        batch.gp.add({"load": load}, power_w)
    batch.gp.learn()
    for meter in (singly, batch):
        assert [meter.expects(0), meter.expects(1)] == pytest.approx([12, 16.8], abs=0.12)


def test_exact_copies_of_a_reading_count_once():
    meter = Meter()
    meter.read(20)
    for _ in range(30):
        meter.give(0.5, 12.0)
    assert meter.gp.window.count == 21


def test_only_the_latest_readings_are_held():
    meter = Meter(capacity=50)
    meter.read(400)
    assert sorted(meter.gp.window["number"]) == list(range(350, 400))


def test_a_lower_bound_counts_only_if_the_estimate_breaks_it():
    gp = OnlineGP((Term("one", 1.0),), lambda records: records, capacity=50, drift=0.01, noise=0.05)
    for bound in (1.0, *np.linspace(-3, 0.9, 20)):
        gp.add({"one": 1.0}, bound, at_least=True)
        gp.learn()
    assert gp.window.count == 1
    assert gp.posterior.coefficients[0] == pytest.approx(1.0, abs=0.01)


@pytest.mark.parametrize(("per_stratum", "held"), [(None, 45), (12, 12)])
def test_a_long_time_under_one_condition_does_not_push_out_the_readings_of_another(per_stratum, held):
    gp = OnlineGP(
        LINE, lambda r: {"one": 1.0, **r}, capacity=50, drift=0.01, noise=0.05, per_stratum=per_stratum
    )
    rng = np.random.default_rng(0)
    for load in [1.0] * 5 + [0.0] * 500:
        gp.add({"load": load}, 1 + load + rng.normal(0, 0.05), stratum=load)
        gp.learn()
    assert sorted(gp.window["number"]) == [*range(5), *range(505 - held, 505)]
    assert gp.predict({"one": 1.0, "load": 1.0}).mean == pytest.approx(2, abs=0.06)


class Conditions:
    """Readings under condition 0 or 1, for a GP whose prior says that the two hardly differ."""

    def __init__(self):
        terms = Term("one", 1.0), Term("second", 0.02)
        self.gp = StratifiedGP(
            terms,
            lambda records: {"one": 1.0, **records},
            capacity=100,
            noise=0.03,
            drift=0.01,
            per_stratum=12,
        )
        self.rng, self.change_points = np.random.default_rng(0), 0

    def read(self, count, condition, value):
        for _ in range(count):
            inliers = self.gp.inliers
            self.gp.add({"second": condition}, value + self.rng.normal(0, 0.005), stratum=condition)
            self.gp.learn()
            self.change_points += self.gp.inliers <= inliers

    def expects(self, condition):
        return self.gp.predict({"one": 1.0, "second": condition}).mean


def test_other_values_under_a_new_condition_are_no_change_point():
    readings = Conditions()
    readings.read(30, 0, 1.0)
    readings.read(40, 1, 0.88)
    assert readings.change_points == 0
    assert readings.expects(0) - readings.expects(1) > 0.06


def test_a_shift_under_a_known_condition_moves_the_others_too_and_so_does_its_end():
    readings = Conditions()
    readings.read(20, 0, 1.0)
    for value in (1.0, 0.8, 1.0):
        readings.read(30, 1, value)
        assert readings.expects(0) == pytest.approx(value, abs=0.03)


def test_errors_that_come_in_runs_make_few_change_points():
    readings = Conditions()
    for value in 20 * [1.0, 0.85]:
        readings.read(15, 0, value)
    assert readings.change_points <= 12  # Of the 39 steps.

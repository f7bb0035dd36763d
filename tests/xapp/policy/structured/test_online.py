import numpy as np
import pytest

from ranwatt_xapp.policy.structured.kernels import Term
from ranwatt_xapp.policy.structured.online import OnlineGP
from ranwatt_xapp.policy.structured.posterior import Basis

LINE = Basis((Term("one", 0.5, mean=0.8), Term("load", 0.5)))


class Meter:
    """Readings of P = 10 + 4·load, with a scatter of 0.1."""

    def __init__(self, capacity=200):
        self.gp = OnlineGP(LINE, capacity, drift=0.004, noise=0.02, relative=True, notes=1)
        self.rng = np.random.default_rng(0)

    def give(self, load, power_w):
        loads = np.array([load])
        return self.gp.add(
            LINE.features({"one": 1.0, "load": loads}, (1,)), np.array([power_w]), [False], loads[None]
        )

    def read(self, count, scale=1.0):
        for load in self.rng.random(count):
            self.give(load, scale * (10 + 4 * load) + self.rng.normal(0, 0.1))

    def expects(self, load):
        return self.gp.posterior.predict(LINE.features({"one": 1.0, "load": np.array([load])}, (1,)))[0][0]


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


def test_a_copied_outlier_counts_once_but_a_reading_that_persists_is_believed():
    meter = Meter()
    meter.read(30)
    for _ in range(30):
        meter.give(0.5, 14.0)
        meter.read(1)
    assert meter.gp.count == 61
    for _ in range(10):
        meter.give(0.5, 14.0)
    assert meter.expects(0.5) == pytest.approx(14, abs=0.2)


def test_only_the_latest_readings_are_held():
    meter = Meter(capacity=50)
    meter.read(400)
    assert meter.gp.readings()[0].shape == (meter.gp.basis.size, 50)


def test_a_lower_bound_raises_the_estimate_and_a_slack_one_does_not_lower_it():
    level = Basis((Term("one", 1.0),))
    gp, one = OnlineGP(level, 50, drift=0.01, noise=0.05, relative=False, notes=1), np.ones((1, 1))
    gp.add(one, np.array([1.0]), [True], one)
    raised = gp.posterior.weights[0]
    assert raised == pytest.approx(1.52, abs=0.02)  # E[X | X > 1] = 1.525 for a standard normal X.
    for bound in np.linspace(-3, -1, 20):
        gp.add(one, np.array([bound]), [True], one)
    assert gp.posterior.weights[0] == raised

"""The NumPy posterior on the hot path against GPyTorch's exact GP."""

import gpytorch
import numpy as np
import pytest
import torch
from scipy import stats

from ranwatt_xapp.policy.gp import Curve, Term, basis_of
from ranwatt_xapp.policy.gp.changepoint import Cusum
from ranwatt_xapp.policy.gp.kernel import LENGTHSCALE, TermGP, fit_scales
from ranwatt_xapp.policy.gp.posterior import GPPrediction, LinearPosterior

TERMS = (Term("one", 1.0, mean=2.0), Term("w", 0.5), Term("w", 0.3, curve=Curve("x", -1, 1, 5)))
BASIS = basis_of(TERMS)


def features(w, x):
    return BASIS.features({"one": 1.0, "w": np.asarray(w), "x": np.asarray(x)})


def posterior(held, targets, noise, precision=BASIS.precision):
    return LinearPosterior(BASIS.mean, precision, held, targets, np.full(len(targets), noise**-2))


def test_a_curve_is_a_matern_on_its_knots_and_a_line_between_them():
    at = features([2.0, 3.0, 3.0, 3.0, 3.0], [-1.0, 0.0, 0.5, 0.25, 7.0])
    covariance = at.T @ np.linalg.inv(BASIS.precision) @ at
    distance = np.sqrt(3) * 0.5 / LENGTHSCALE
    assert covariance[0, 1] == pytest.approx(1 + 6 * (0.25 + 0.09 * (1 + distance) * np.exp(-distance)))
    assert at[:, 3] == pytest.approx((at[:, 1] + at[:, 2]) / 2)
    assert at[:, 4] == pytest.approx(features([3.0], [1.0])[:, 0])


def test_it_equals_gpytorchs():
    rng = np.random.default_rng(0)
    held, queries, targets = (
        features(*rng.normal(size=(2, 40))),
        features(*rng.normal(size=(2, 9))),
        rng.random(40),
    )
    ours = GPPrediction(posterior(held, targets, 0.1), queries)
    with torch.no_grad():
        theirs = TermGP(TERMS, held.T / 0.1, targets / 0.1).eval()(torch.from_numpy(queries.T.copy()))
        assert ours.mean == pytest.approx(theirs.mean.numpy(), rel=1e-6)
        assert ours.std == pytest.approx(theirs.stddev.numpy(), rel=1e-6)


def test_its_evidence_differs_between_priors_as_gpytorchs_does():
    rng = np.random.default_rng(1)
    held, targets = features(*rng.normal(size=(2, 25))), rng.normal(2, 0.5, 25)
    model = TermGP(TERMS, held.T / 0.1, targets / 0.1)
    differences = []
    for scale in (1.0, 3.0):
        model.covar_module.initialize(log_scales=torch.full((3,), np.log(scale)).double())
        with gpytorch.settings.fast_computations(False, False, False):
            theirs = model.likelihood(model(*model.train_inputs)).log_prob(model.train_targets).item()
        differences.append(theirs - posterior(held, targets, 0.1, BASIS.precision / scale**2).log_evidence)
    assert differences[0] == pytest.approx(differences[1])


def test_the_fit_widens_the_term_that_the_readings_need():
    rng = np.random.default_rng(2)
    w, x = rng.uniform(-1, 1, (2, 300))
    targets = 2 + 3 * w * np.cos(2 * np.pi * x) + rng.normal(0, 0.1, 300)
    constant, line, curve = fit_scales(TERMS, features(w, x).T / 0.1, targets / 0.1, np.ones(3))
    assert curve > 5 and constant < 1 and line < 1.5


def test_a_shift_takes_three_gross_errors_and_noise_seldom_makes_one():
    cusum = Cusum()
    assert [cusum.observe(error) for error in (0.1, -50, -50, -50)] == [0, 0, 0, 3]
    cusum = Cusum()
    assert not any(map(cusum.observe, stats.norm.rvs(size=2000, random_state=0)))

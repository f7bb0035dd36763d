"""The NumPy posterior on the hot path against GPyTorch's exact GP."""

import numpy as np
import pytest
from scipy import stats

from ranwatt_xapp.policy.structured.bounds import stand_in
from ranwatt_xapp.policy.structured.kernels import Span, StructuredGP, Term
from ranwatt_xapp.policy.structured.options import expected_share
from ranwatt_xapp.policy.structured.posterior import WARINESS, Basis, Posterior, Spread, log_evidence
from ranwatt_xapp.policy.structured.power import power_basis
from ranwatt_xapp.policy.structured.rate import rate_basis

SMALL = Basis((Term("one", 1.0, mean=2.0), Term("x", 0.5), Term("one", 0.3, over={"x": Span(0, 1, 4)})))


def draw(basis, rng, count):
    spans = {term.weight: Span(0, 1, 0) for term in basis.terms}
    for term in basis.terms:
        spans |= term.over
    return {name: rng.uniform(span.low, span.high, count) for name, span in spans.items()}


@pytest.mark.parametrize(("basis", "unit"), [(power_basis(1.2), 300.0), (rate_basis(0.25), 1.0)])
def test_it_equals_gpytorchs(basis, unit):
    rng = np.random.default_rng(0)
    inputs, queries = draw(basis, rng, 60), draw(basis, rng, 9)
    targets, variances = unit * rng.random(60), (unit * rng.uniform(0.01, 0.1, 60)) ** 2
    ours = Posterior(basis, basis.features(inputs, (60,)), targets, 1 / variances, unit)
    mean, std = ours.predict(basis.features(queries, (9,)))
    their_mean, their_std = StructuredGP(basis.terms, inputs, targets, variances, unit).predict(queries)
    assert mean == pytest.approx(their_mean, rel=1e-6)
    assert std == pytest.approx(their_std, rel=1e-6)


def test_evidence_ranks_bases_and_features_as_the_marginal_likelihood_does():
    rng = np.random.default_rng(1)
    inputs, targets = draw(power_basis(1.0), rng, 25), rng.normal(1, 0.1, 25)
    bases, unit = [power_basis(0.4), power_basis(3.2)], 1.5
    offers = np.array([bases[0].features(each, (25,)) for each in (inputs, draw(bases[0], rng, 25))])

    def exact(basis, features):
        covariance = unit**2 * features.T @ np.linalg.inv(basis.precision) @ features + np.eye(25) / 400
        return stats.multivariate_normal(unit * basis.mean @ features, covariance).logpdf(targets)

    by_basis = log_evidence(bases, offers[0], targets, np.full(25, 400.0), unit)
    by_features = log_evidence(bases[:1], offers, targets, np.full(25, 400.0), unit)
    first = exact(bases[0], offers[0])
    assert by_basis[1] - by_basis[0] == pytest.approx(exact(bases[1], offers[0]) - first)
    assert by_features[1] - by_features[0] == pytest.approx(exact(bases[0], offers[1]) - first)


def test_a_basis_that_rounding_defeats_has_the_least_evidence():
    basis = power_basis(1.0)
    features = basis.features(draw(basis, np.random.default_rng(2), 3), (3,))
    assert log_evidence([basis], features, np.full(3, 1e4), np.full(3, 1e24), 1.0) == -np.inf


def test_the_wary_spread_is_the_error_on_cells_far_from_the_prior():
    rng = np.random.default_rng(2)
    features = SMALL.features({"one": 1.0, "x": np.linspace(0, 0.3, 8)}, (8,))
    queries = SMALL.features({"one": 1.0, "x": np.array([0.1, 1.0])}, (2,))
    errors = []
    for truth in rng.multivariate_normal(SMALL.mean, WARINESS**2 * np.linalg.inv(SMALL.precision), 3000):
        posterior = Posterior(
            SMALL, features, truth @ features + rng.normal(0, 0.1, 8), np.full(8, 100.0), 1.0
        )
        errors.append(posterior.predict(queries)[0] - truth @ queries)
    assert posterior.predict(queries, Spread.WARY)[1] == pytest.approx(np.std(errors, axis=0), rel=0.05)


def test_a_bounds_stand_in_gives_the_truncated_moments():
    rng = np.random.default_rng(3)
    values = rng.normal(1.0, 2.0, 400_000)
    kept = values[values + rng.normal(0, 0.5, len(values)) > 2.5]
    target, precision = stand_in(2.5, 1.0, 4.0, 0.5)
    variance = 1 / (1 / 4 + precision)
    assert variance == pytest.approx(kept.var(), rel=0.02)
    assert variance * (1 / 4 + precision * target) == pytest.approx(kept.mean(), rel=0.01)


@pytest.mark.parametrize("log_ratio", [-2.0, 0.0, 0.3])
def test_the_expected_share_is_the_integral(log_ratio):
    exact = stats.lognorm(0.4, scale=np.exp(log_ratio)).expect(lambda ratio: min(ratio, 1))
    assert expected_share(np.array(log_ratio), 0.4) == pytest.approx(exact, rel=1e-4)

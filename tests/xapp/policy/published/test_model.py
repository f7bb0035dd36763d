import numpy as np
import pytest
import torch

from ranwatt_xapp.policy.published.model import ExactPosterior, Hyperparameters, MaternGP


def test_the_posterior_is_the_talks_closed_form_and_gpytorchs():
    rng = np.random.default_rng(0)
    inputs, queries = rng.random((30, 4)), rng.random((7, 4))
    targets = np.sin(4 * inputs[:, 0]) + inputs[:, 1] + 0.05 * rng.standard_normal(30)
    model = MaternGP(inputs, targets).fit()
    prior = Hyperparameters.read(model)
    mean, std = ExactPosterior(prior, inputs, targets).predict(queries)

    def kernel(left, right):
        distance = np.sqrt((((left[:, None] - right) / prior.lengthscales) ** 2).sum(-1))
        return prior.signal_variance * (1 + np.sqrt(3) * distance) * np.exp(-np.sqrt(3) * distance)

    cross = kernel(queries, inputs)
    inverse = np.linalg.inv(kernel(inputs, inputs) + prior.noise_variance * np.eye(30))
    assert mean == pytest.approx(prior.mean + cross @ inverse @ (targets - prior.mean))
    assert std**2 == pytest.approx(prior.signal_variance - np.diag(cross @ inverse @ cross.T))

    with torch.no_grad():
        theirs = model.eval()(torch.from_numpy(queries))
    assert mean == pytest.approx(theirs.mean.numpy())
    assert std == pytest.approx(theirs.stddev.numpy())


def test_one_observation_by_hand():
    prior = Hyperparameters(mean=1.0, lengthscales=np.array([2.0]), signal_variance=4.0, noise_variance=1.0)
    mean, std = ExactPosterior(prior, np.array([[0.0]]), np.array([6.0])).predict(np.array([[0.0], [2.0]]))
    cross = 4 * 0.483358  # (1 + √3)·exp(−√3)
    assert mean == pytest.approx([5, 1 + cross], rel=1e-5)
    assert std**2 == pytest.approx([0.8, 4 - cross**2 / 5], rel=1e-5)


def test_the_fit_finds_the_input_that_matters_and_the_noise_in_the_targets_units():
    rng = np.random.default_rng(1)
    inputs = rng.random((150, 3))
    targets_w = 300 + 20 * np.sin(6 * inputs[:, 1]) + 2 * rng.standard_normal(150)
    fitted = Hyperparameters.fit(inputs, targets_w)
    assert fitted.lengthscales[1] < fitted.lengthscales[[0, 2]].min() / 5
    assert np.sqrt(fitted.noise_variance) == pytest.approx(2, rel=0.25)

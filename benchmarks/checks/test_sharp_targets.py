"""Targets, predictions, competing models and experiments under way, with 10 to 40 nats in all."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import lindley as ly
from tests.models import assert_estimate
from tests.sharp import NOISE, entropy_added, information, regressors, sharp_model

ANY = {"d": ly.Real(0, 1)}


def assert_plans_well(study, exact):
    """The EIG is right at two designs, and the design chosen is within 0.1 nats of the best."""
    assert_estimate(study.eig([{"d": 0.5}, {"d": 1}]), [exact(0.5), exact(1)], 0.05)
    assert exact(study.ask()["d"]) > max(map(exact, np.linspace(0, 1, 101))) - 0.1


@pytest.mark.parametrize(
    ("outputs", "target", "rows"),
    [
        (3, "a", [1, 0, 0]),
        (2, "a", [1, 0, 0]),
        (2, lambda a, b, c: a * b**0.3 / c, [1, 0.3, -1]),
    ],
)
def test_a_linear_model(outputs, target, rows):
    study = ly.Study(sharp_model(outputs), target=target)
    assert_plans_well(study, lambda d: information(rows, outputs, d))


def test_a_prediction():
    study = ly.Study(sharp_model(2), target=ly.Prediction({"d": 0.4}))
    assert_plans_well(study, lambda d: information(regressors(0.4, 2), 2, d, noise=NOISE))


def test_beside_an_experiment_under_way():
    study = ly.Study(sharp_model(2))
    study.start({"d": 0.7})
    assert_plans_well(study, lambda d: information(np.eye(3), 2, d, [0.7]))


def test_competing_models():
    def member(shift):
        def likelihood(a, b, d):
            return dist.Normal(jnp.array([a + shift * d * (1 - d), b]), NOISE)

        return ly.Model({"a": dist.Normal(), "b": dist.Normal()}, ANY, likelihood=likelihood)

    study = ly.Study(ly.Competing({"plain": member(0), "shifted": member(8)}))
    assert_plans_well(study, lambda d: entropy_added([0, 8 * d * (1 - d)], [0.5, 0.5], 1))


def test_a_posterior_that_is_a_curved_ridge():
    model = ly.Model(
        {"a": dist.LogNormal(0, 0.5), "k": dist.LogNormal(0, 0.5)},
        ANY,
        likelihood=lambda a, k, d: dist.Normal(a * jnp.exp(-k * d), 1e-5),
    )
    rates = np.exp(0.5 * stats.norm.ppf((np.arange(2000) + 0.5) / 2000))
    exact = entropy_added(-rates, np.full(2000, 1 / 2000), 0.5)
    assert_estimate(ly.eig(model, {"d": 1}, target="k"), exact, 0.05)


def test_a_belief_that_is_a_curved_ridge():
    def likelihood(a, b, c, d):
        return dist.Normal((1 - d) * (b + a * a / 2) + d * (c + a), NOISE)

    model = ly.Model({name: dist.Normal() for name in "abc"}, ANY, likelihood=likelihood)
    study, grid = ly.Study(model, target="a"), np.linspace(-4, 4, 801)
    study.tell({"d": 0}, 0.5)
    weights = special.softmax(-(grid**2 + (0.5 - grid**2 / 2) ** 2) / 2)
    assert_estimate(study.eig({"d": 1}), entropy_added(grid, weights, 1), 0.05)

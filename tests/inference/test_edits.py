"""An open study follows a change of the values that its untraced functions read."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

import lindley as ly
from lindley.surrogates import Synthetic

PRIOR, DESIGN = {"theta": dist.Normal()}, {"d": ly.Real(0, 2)}


def test_runs_from_before_and_after_a_change_are_never_mixed():
    settings, calls = {"shift": 0.0, "unused": 0}, []

    def simulator(theta, d, rng):
        calls.append(len(theta))
        return rng.normal(theta * d + settings["shift"])

    def told(study):
        study.tell({"d": 2}, 2.0)
        return study.posterior.weights

    model = ly.Model(PRIOR, DESIGN, simulator=simulator, vectorized=True)
    study = ly.Study(model, surrogate=Synthetic(256, 40))
    weights, count = told(study), len(calls)
    assert np.array_equal(study.posterior.weights, weights)
    assert len(calls) == count  # a count of calls is no edit
    settings["unused"] = 1
    assert np.array_equal(study.posterior.weights, weights)
    assert 0 < sum(calls[count:]) < 100

    settings["shift"] = 1.0
    with pytest.warns(ly.LindleyWarning, match="model-changed"):
        found = told(study)
    told(fresh := ly.Study(model, surrogate=Synthetic(256, 40)))
    assert np.array_equal(found, told(fresh))
    assert "model-changed" in {each.code for each in study.check()}


def test_a_callback_that_reads_a_changed_value_gives_the_new_posterior():
    settings = {"slope": 0.5}

    def likelihood(theta, d):
        def mean(x):
            return settings["slope"] * x

        shape = jax.ShapeDtypeStruct((), theta.dtype)
        return dist.Normal(jax.pure_callback(mean, shape, theta * d, vmap_method="expand_dims"))

    study = ly.Study(ly.Model(PRIOR, DESIGN, likelihood=likelihood))
    study.tell({"d": 1}, 1.0)
    settings["slope"] = 1.0
    with pytest.warns(ly.LindleyWarning, match="model-changed"):
        study.tell({"d": 2}, 1.0)
    # The posterior's precision is 6, and some 4,000 effective particles give its mean to 0.007.
    assert study.posterior.mean()["theta"] == pytest.approx(3 / 6, abs=0.03)
    assert study.posterior.std()["theta"] == pytest.approx(6**-0.5, abs=0.02)


@pytest.mark.parametrize("given", ["simulator", "likelihood"])
def test_an_edit_of_a_file_that_the_model_opens_is_noticed_at_the_next_tell(tmp_path, given):
    def mean(x):
        return x + float((tmp_path / "offset.txt").read_text())

    def likelihood(theta, d):
        shape = jax.ShapeDtypeStruct((), theta.dtype)
        return dist.Normal(jax.pure_callback(mean, shape, theta * d, vmap_method="expand_dims"))

    def opened():
        if given == "likelihood":
            return ly.Study(ly.Model(PRIOR, DESIGN, likelihood=likelihood))
        model = ly.Model(
            PRIOR,
            DESIGN,
            simulator=lambda theta, d, rng: rng.normal(mean(theta * d)),
            vectorized=True,
        )
        return ly.Study(model, surrogate=Synthetic(256, 40))

    (tmp_path / "offset.txt").write_text("0")
    study = opened()
    study.tell({"d": 1}, 1.0)
    study.tell({"d": 2}, 1.0)
    (tmp_path / "offset.txt").write_text("1")
    with pytest.warns(ly.LindleyWarning, match="model-changed"):
        study.tell({"d": 2}, 2.0)
    fresh = opened()
    for d, y in (1, 1.0), (2, 1.0), (2, 2.0):
        fresh.tell({"d": d}, y)
    assert np.array_equal(study.posterior.weights, fresh.posterior.weights)

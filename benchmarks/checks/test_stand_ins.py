"""Fitted priors and integrated latents, in cases that are too slow for the tests."""

import numpy as np
import pytest

import lindley as ly

ANY = {"d": ly.Real(0, 1)}


@pytest.mark.filterwarnings("ignore::lindley.errors.LindleyWarning")
def test_an_inferred_bound_is_named_for_a_simulator_too():
    prior = ly.Draws({"a": np.random.default_rng(0).normal(0.6, 0.1, 4000)})
    model = ly.Model(prior, ANY, simulator=lambda a, rng: rng.normal(a, 0.03), vectorized=True)
    with pytest.raises(ly.ModelError, match="'a' presses against the upper bound"):
        ly.Study(model).tell({"d": 0}, 1.1)

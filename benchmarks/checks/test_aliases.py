"""Sinusoids that are sampled far too sparsely, against their exact posteriors."""

import numpy as np
import pytest

import lindley as ly
from tests.aliased import sampled
from tests.test_modes import assert_matches


@pytest.mark.filterwarnings("ignore:surprising-outcome")
@pytest.mark.parametrize("seed", range(24))
def test_the_aliases_of_a_frequency_have_their_masses(seed):
    """Whole times leave thousands of aliases, and a few other times rule out most of them."""
    rng = np.random.default_rng(seed)
    times = [*rng.choice(np.arange(1, 9), 5, replace=False), *rng.uniform(0, 2, rng.integers(6))]
    model, told, grid, log_density = sampled(rng, seed % 2 == 1, times, rng.lognormal(3, 0.8))
    one_by_one, at_once = ly.Study(model, seed=seed), ly.Study(model, seed=seed)
    for design, outcome in told:
        one_by_one.tell(design, outcome)
    at_once.tell_all(told)
    assert_matches(one_by_one.posterior, "f", grid, log_density)
    assert_matches(at_once.posterior, "f", grid, log_density)

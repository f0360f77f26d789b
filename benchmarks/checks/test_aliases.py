"""Sinusoids that are sampled far too sparsely, against their exact posteriors."""

import numpy as np
import pytest
from scipy import special, stats

import lindley as ly
from tests.aliased import sampled, signal_eig, sinusoid
from tests.belief.test_modes import assert_matches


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


@pytest.mark.filterwarnings("ignore:surprising-outcome")
@pytest.mark.parametrize("seed", range(4))
def test_a_competing_model_gets_the_evidence_of_an_alias_that_it_had_lost(seed):
    """The other model explains the outcomes, so nothing prompts a search as they are told."""
    times, medians = [1, 2, 3, 5, 8, 10, 0.137, 0.731], {"low": 20, "high": 60}
    _, told, grid, log_density = sampled(np.random.default_rng(seed), False, times, 107.31)
    scores = log_density - stats.lognorm.logpdf(grid, 0.8, scale=20)
    exact = special.softmax(
        [
            special.logsumexp(scores + stats.lognorm.logpdf(grid, 0.8, scale=median))
            for median in medians.values()
        ]
    )
    models = {name: sinusoid(False, 0.03, median) for name, median in medians.items()}
    study = ly.Study(ly.Competing(models), seed=seed)
    for design, outcome in told:
        study.tell(design, outcome)
    assert study.posterior.probabilities()["low"] == pytest.approx(exact[0], abs=0.02)


@pytest.mark.filterwarnings("ignore:surprising-outcome")
@pytest.mark.parametrize("effort", ["realtime", "standard"])
def test_the_eig_rests_on_the_posterior_that_is_reported(effort):
    """The planning particles hold few of these modes. The reported ones are checked first."""
    times = [1, 2, 3, 5, 8, 0.77, 0.413]
    model, told, grid, log_density = sampled(np.random.default_rng(0), True, times, 31.4)
    study = ly.Study(model, effort=effort)
    for design, outcome in told:
        study.tell(design, outcome)
    assert_matches(study.posterior, "f", grid, log_density)
    found = study.posterior.particles
    angles = 2 * np.pi * found["f"] * 0.9
    signals = found["a"] * np.cos(angles) + found["b"] * np.sin(angles)
    gain = signal_eig(signals, study.posterior.weights)
    assert study.eig({"t": 0.9}).value == pytest.approx(gain, abs=0.03)


@pytest.mark.filterwarnings("ignore:surprising-outcome")
@pytest.mark.parametrize("seed", range(19, 23))
def test_each_heavy_alias_has_its_mass_whichever_phases_the_particles_hold(seed):
    """The one time that is not whole gives each alias an amplitude and a phase of its own."""
    times = [4, 6, 3, 7, 5, 1.436]
    model, told, grid, log_density = sampled(np.random.default_rng(0), True, times, 22.3)
    study = ly.Study(model, seed=seed)
    for design, outcome in told:
        study.tell(design, outcome)
    edges, posterior = np.arange(0, 100, 0.5), study.posterior
    exact = np.histogram(grid, edges, weights=special.softmax(log_density))[0]
    found = np.histogram(posterior.particles["f"], edges, weights=posterior.weights)[0]
    assert found == pytest.approx(exact, abs=0.02)

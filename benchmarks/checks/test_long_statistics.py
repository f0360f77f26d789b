"""Comparisons with exact values that take too long for `make test`."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import lindley as ly
from lindley.estimators import MLMC, NMC
from tests import exact, test_black_box, test_modes
from tests.exact import moments
from tests.models import assert_estimate, assert_moments, death, gaussian_eig, linear_gaussian
from tests.reference import make_exact
from tests.test_pointwise import BLACK_BOX
from tests.test_real_experiments import ANY, either


def test_a_latent_in_the_shape_of_a_censored_gamma():
    model = ly.Model(
        {"a": dist.Normal()},
        ANY,
        latent={"u": dist.Normal(0, 0.5)},
        likelihood=lambda a, u: dist.Gamma(jnp.exp(a + u)),
    )
    study, nodes = ly.Study(model, effort="realtime"), stats.norm.ppf((np.arange(500) + 0.5) / 500)
    study.tell({"d": 0}, ly.Above(2))
    weights = stats.gamma.sf(2, np.exp(nodes + nodes[:, None] / 2)).mean(axis=0)
    assert_moments(study.posterior, "a", *moments(nodes, weights / weights.sum()), 256**-0.5)


def test_model_probabilities_follow_the_evidence_and_can_recover():
    model = ly.Competing(
        {"none": either(False, {}, ANY, lambda d: 0.0), "line": linear_gaussian(high=1)}, [0.3, 0.7]
    )
    study, seen = ly.Study(model), []
    for outcome in [4.0] * 3 + [-4.0] * 3:
        study.tell({"d": 1}, outcome)
        seen.append(outcome)
        odds = np.log(7 / 3) + sum(seen) ** 2 / (2 + 2 * len(seen)) - np.log1p(len(seen)) / 2
        chances = study.posterior.probabilities()
        assert np.log(chances["line"] / chances["none"]) == pytest.approx(odds, abs=0.25)
    assert_moments(study.posterior, "line.theta", 0, 7**-0.5, 2048**-0.5)
    drawn = study.posterior.sample(50)
    assert (np.isnan(drawn["line.theta"]) == (drawn["model"] == "none")).all()
    assert "P(line)" in str(study.posterior)
    assert ly.eig(model, {"d": 1}, target="all").value > ly.eig(model, {"d": 1}).value + 0.15
    assert isinstance(ly.simulate(model, {"model": "none"}, {"d": 1}), float)


def test_intervals_cover_simulated_truths():
    model, studies, covered = death(), 200, 0
    truths = stats.truncnorm(-1, np.inf, 1, 1).rvs(studies, random_state=0)
    for seed, rate in enumerate(truths):
        study = ly.Study(model, seed=seed)
        for round_ in range(2):
            design = study.ask()
            study.tell(design, ly.simulate(model, {"rate": rate}, design, seed=2 * seed + round_))
        low, high = study.posterior.interval(0.95)["rate"]
        covered += low < rate < high
    assert abs(covered / studies - 0.95) < 3 * np.sqrt(0.95 * 0.05 / studies)


@pytest.mark.parametrize(("name", "rounds", "least"), [("location", 30, 17), ("ces", 10, 12)])
def test_a_posterior_that_shrinks_by_orders_of_magnitude_keeps_the_truth(name, rounds, least):
    found = ly.evaluate(getattr(ly.problems, name)(), "adaptive", rounds, 3, contrasts=10**9)
    assert (found.lost, found.importance.notes) == (0, ())
    assert found.importance.value > least
    assert found.information[-1] == pytest.approx(found.importance.value, abs=0.4)


def test_bayesian_search_needs_twenty_evaluations():
    plans = [ly.optimize(death(), search="bayesian", seed=seed) for seed in range(10)]
    assert sum(exact.efficiency("death", plan.design) >= 0.99 for plan in plans) >= 9
    assert max(plan.evaluations for plan in plans) <= 20


def test_a_spatial_design():
    sites = np.array([each["site"] for each in ly.Study(ly.problems.lake()).ask_batch(3)])
    best = np.log(13 * 7 * 7) / 2
    assert np.square(sites).sum(axis=1).max() <= 1
    assert exact.gaussian_information(2 * np.column_stack([np.ones(3), sites])) > 0.99 * best


def test_series_of_counts_in_one_population():
    model, known = ly.problems.death_series(), exact.EXACT["death_series"]
    estimate = ly.eig(model, [{"times": each["times"]} for each in known])
    assert_estimate(estimate, [each["eig"] for each in known])
    assert make_exact.death_series(ly.optimize(model).design["times"]) > 1.59


def test_the_bias_of_nmc_falls_as_one_over_the_inner_draws_and_mlmc_has_none():
    """To first order it is d^2 / 2M on this model."""

    def bias(estimator, seeds):
        model = linear_gaussian()
        values = [ly.eig(model, {"d": 1}, estimator=estimator, seed=s).value for s in range(seeds)]
        return np.mean(values) - gaussian_eig(1), np.std(values) / np.sqrt(seeds)

    for inner in (16, 64):
        found, error = bias(NMC(outer=2048, inner=inner), 150)
        assert abs(found - 1 / (2 * inner)) < 4 * error + 0.1 / inner
        assert found > 2 * error
    found, error = bias(MLMC(outer=1024, inner=16), 16)
    assert abs(found) < 4 * error < 1 / 32


def test_lfire_follows_the_death_curve():
    designs, values = exact.curve("death")
    estimate = ly.eig(BLACK_BOX, designs[::7], surrogate="lfire")
    assert np.abs(estimate.value - values[::7]).max() < 0.1
    assert estimate.simulations == 6 * 1_005_000
    assert "leaves out" in str(estimate)
    assert estimate[1].details["selected"].keys() == {"y", "y*y", "y*y*y"}


def test_the_curve_of_sir_matches_the_exact_one():
    test_black_box.test_curve_matches_the_exact_one("sir")


@pytest.mark.parametrize("effort", ["realtime", "standard"])
@pytest.mark.parametrize(("centre", "count"), [(-25, 14), (40, 32)])
def test_a_mode_dozens_of_sds_out_in_the_priors_tail(effort, centre, count):
    test_modes.test_a_mode_that_rises_far_out_in_the_priors_tail(
        effort, test_modes.heavy_tailed, test_modes.student_density, centre, count
    )

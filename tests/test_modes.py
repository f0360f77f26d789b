"""Posteriors with several modes keep the mass of each, however light."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import lindley as ly
from tests.aliased import oscillator, played

MIRRORED = ly.Model(
    {"a": dist.Normal()},
    {"d": ly.Real(0, 1)},
    likelihood=lambda a: {"square": dist.Normal(a * a, 0.002), "line": dist.Normal(a, 1.0)},
)


@pytest.mark.parametrize(("effort", "studies"), [("realtime", 10), ("standard", 2)])
def test_an_aliased_frequency_matches_a_fine_grid(effort, studies):
    for seed in range(studies):
        errors = played(1, effort, seed)
        assert errors.sd_ratio == pytest.approx(1, abs=0.15)
        assert errors.misplaced < 0.02


@pytest.mark.parametrize("effort", ["realtime", "standard"])
@pytest.mark.parametrize("line", [3.0, 5.0])
def test_a_mode_lighter_than_a_particle_sets_the_sd(effort, line):
    """The modes are at 1 and -1, and the second has exp(-2 line) of the first's mass."""
    study = ly.Study(MIRRORED, effort=effort)
    for _ in range(5):
        study.tell({"d": 0}, {"square": 1, "line": line / 5})
    light = stats.logistic.cdf(-2 * line)
    posterior = study.posterior
    found = posterior.weights @ (posterior.particles["a"] < 0)
    assert found == pytest.approx(light, rel=0.2)
    sd = np.sqrt(4 * light * (1 - light) + 0.002**2 / 4 / 5)
    assert posterior.std()["a"] == pytest.approx(sd, rel=0.1)


def test_looking_at_several_modes_changes_no_later_design():
    def designs(look):
        study = ly.Study(oscillator(1), effort="realtime")
        for outcome in [0, 1, 1, 0, 1, 0]:
            study.tell(study.ask(), outcome)
            if look:
                study.posterior.std()
        return study.observations["t"].tolist()

    assert designs(True) == designs(False)

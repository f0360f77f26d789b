"""Two thousand generated models against brute force, and a check of the generator itself."""

import jax
import numpy as np
import pytest
from scipy import stats

from tests.generated.cases import case
from tests.generated.grammar import IMPORTS
from tests.generated.running import complaints, results

MODELS, CHUNK = 2000, 80
DRAWS = 4000
FALSE_ALARM = 1e-7  # for each of about a thousand comparisons


@pytest.mark.parametrize("first", range(0, MODELS, CHUNK))
def test_no_generated_model_is_misread_and_few_are_refused(first):
    found = list(results(range(first, first + CHUNK)))
    assert len(found) == CHUNK
    if text := complaints(found):
        pytest.fail(text, pytrace=False)


def assert_alike(values, units, right):
    # Rounding joins atoms that the change of units has moved in their last digits.
    standard = np.round((np.asarray(values, float) - units.offset) / units.scale, 5)
    assert stats.ks_2samp(standard, np.round(right, 5), method="asymp").pvalue > FALSE_ALARM


@pytest.mark.filterwarnings("ignore")  # NumPyro warns of values outside one component's support
@pytest.mark.parametrize("number", range(300))
def test_the_program_and_the_brute_force_describe_the_same_model(number):
    """By the program's own `sample` and `log_prob`, so that a failure above is Lindley's."""
    found, names = case(number), {}
    draft, brute = found.draft, found.brute
    rng, key = np.random.default_rng(number), jax.random.key(number)
    with jax.enable_x64(True):
        exec(IMPORTS + draft.definitions, names)
        nodes = np.array([prior.draw(rng, DRAWS)[:, 0] for prior in brute.priors], float)
        for name, right in brute.parameters(*nodes).items():
            prior = names["prior"][name]
            is_scipy = hasattr(prior, "rvs")
            values = (
                prior.rvs(size=DRAWS, random_state=rng) if is_scipy else prior.sample(key, (DRAWS,))
            )
            for column, wanted in zip(np.atleast_2d(values.T), np.atleast_2d(right), strict=True):
                assert_alike(column, draft.parameter_units[name], wanted)

        truth = brute.parameters(*found.truth[:, 0])
        given = {name: draft.parameter_units[name].value(truth[name]) for name in truth}
        returned = names["likelihood"](**given, d=found.design)
        laws = iter(brute.laws_at(found.truth, found.design))
        for outcome in draft.outcomes:
            law = returned[outcome.name] if isinstance(returned, dict) else returned
            units, right = outcome.written.units, [next(laws) for _ in range(outcome.size or 1)]
            drawn = law.sample(key, (DRAWS,))
            total = 0
            for column, entry in zip(np.reshape(drawn, (DRAWS, -1)).T, right, strict=True):
                if entry is None:
                    continue
                assert_alike(column, units, entry.draw(rng, DRAWS)[:, 0])
                atoms = {units.value(atom): atom for atom in entry.atoms}
                value = float(column[0])
                standard = atoms.get(value, (value - units.offset) / units.scale)
                scale = 1 if value in atoms else units.scale
                total += np.log(np.ravel(entry.likelihood(standard))[0] / scale)
            assert float(law.log_prob(drawn[0]).sum()) == pytest.approx(total, abs=1e-3)

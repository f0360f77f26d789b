"""Any two features of real experiments work together, or are refused with the reason.

Each feature changes one Gaussian model in a known way, so each pair has a closed form.
"""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import lindley as ly

FEATURES = [
    "target", "prediction", "latent", "competing", "cost", "process", "pending", "censored",
    "partial", "draws", "correction", "outliers", "stopping", "repeat",
]  # fmt: skip
REFUSED = {
    ("latent", "process"): "cannot be combined",
    ("process", "partial"): "cannot be partial",
}


def built(features):
    """Two readings of a + b, each with unit variance whether or not some of that is latent."""
    latent = "latent" in features

    def likelihood(a, b, **given):
        law = dist.Normal(
            a + b + given.get("z", 0) * jnp.array([1.0, 0.0]), jnp.array([0.8 if latent else 1, 1])
        )
        return ly.Censored(law, -30.0, 30.0) if "censored" in features else law

    prior = {"a": dist.Normal(), "b": dist.Normal()}
    if "draws" in features:
        prior = ly.Draws(
            dict(zip("ab", np.random.default_rng(0).standard_normal((2, 30_000)), strict=True))
        )
    model = ly.Model(
        prior,
        {"t": ly.Real(0, 9)},
        likelihood=(lambda a, b, past: likelihood(a, b)) if "process" in features else likelihood,
        latent={"z": dist.Normal(0.0, 0.6)} if latent else None,
        cost=(lambda t: 1 + t) if "cost" in features else None,
        process="t" if "process" in features else None,
    )
    if "competing" in features:
        model = ly.Competing({"one": model, "two": model})
    return model.repeat(1) if "repeat" in features else model


def exercise(features):
    competing, wrapped = (
        "competing" in features,
        (lambda x: [x]) if "repeat" in features else (lambda x: x),
    )
    target = "all" if competing else None
    if "prediction" in features:
        target = ly.Prediction({"t": 8.5})
    elif "target" in features:
        target = ["model", "one.a", "two.a"] if competing else ["a"]
    outliers = 1e-4 * ("outliers" in features)
    study = ly.Study(built(features), target=target, outliers=outliers, effort="realtime")

    outcome = [1.0, None if "partial" in features else 1.0]
    id = study.tell({"t": wrapped(1)}, wrapped([3.0, 3.0] if "correction" in features else outcome))
    study.amend(id, wrapped(outcome))
    told = 1 if "partial" in features else 2
    mean = study.posterior.mean()["one.a" if competing else "a"]
    assert mean == pytest.approx(told / (1 + 2 * told), abs=0.15)

    if "pending" in features:
        study.start({"t": wrapped(2)})
        told += 2

    def information(readings):
        whole = np.log1p(2 * readings) / 2
        if "prediction" in features:
            return whole - np.log1p(2 * (readings + 2)) / 2
        return whole - np.log1p(readings) / 2 * ("target" in features)

    found = study.eig({"t": wrapped(3)})
    assert found.value == pytest.approx(
        information(told + 2) - information(told), abs=0.01 + 4 * found.stderr
    )
    assert found.stderr < 0.04
    # Every time tells as much, so only a cost singles one out: the earliest.
    time = np.ravel(study.ask()["t"])[0]
    earliest = 1 + ("pending" in features) if "process" in features else 0
    assert earliest < time <= 9 if "process" in features else 0 <= time <= 9
    assert "cost" not in features or (1 + earliest) / (1 + time) > 0.95
    if "stopping" in features:
        assert study.should_stop(gain=5)
        assert "prediction" in features or not study.should_stop(sd=0.01)


@pytest.mark.parametrize(
    "pair",
    [pair for pair in itertools.combinations(FEATURES, 2) if pair != ("target", "prediction")],
    ids="+".join,
)
def test_a_pair(pair):
    if pair in REFUSED:
        with pytest.raises(ly.LindleyError, match=REFUSED[pair]):
            exercise(pair)
    else:
        exercise(pair)

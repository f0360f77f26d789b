"""`effort="realtime"`, beside questplus and beside the variance heuristic of optbayesexpt."""

import tempfile
from pathlib import Path

import numpy as np

import lindley as ly
from benchmarks.records import SEED, round_times, truths
from benchmarks.tools import from_peer, heading, row, run_parts

STUDIES = 200


def played(model, worlds, rounds, folder=None, **options):
    """Each round's seconds (studies, rounds), and each study's last posterior."""
    rng, seconds, posteriors = np.random.default_rng(SEED), [], []
    for seed, truth in enumerate(worlds):
        path = folder and Path(folder) / f"{seed}.db"
        study = ly.Study(model, path, effort="realtime", seed=SEED + seed, **options)
        study.warm_up()
        seconds.append(round_times(study, truth, rounds, rng))
        posteriors.append(study.posterior)
    return np.array(seconds), posteriors


def covered(worlds, posteriors):
    inside = [
        [low <= truth[name] <= high for name, (low, high) in each.interval().items()]
        for truth, each in zip(worlds, posteriors, strict=True)
    ]
    return ", ".join(f"{share:.1%}" for share in np.mean(inside, axis=0))


def heuristic(truth, rng, count=10_000):
    """The setting at which 30 draws disagree most, with Liu and West's kernel for the particles."""
    settings = np.linspace(1.5, 4.5, 200)

    def mean(x0, a, b, x):
        return b + a / (1 + ((x - x0) / 0.1) ** 2)

    points = np.array(
        [rng.uniform(2, 4, count), rng.uniform(-2000, -400, count), rng.normal(5e4, 1e3, count)]
    )
    weights = np.full(count, 1 / count)
    for _ in range(200):
        x = settings[
            mean(*points[:, rng.choice(count, 30, p=weights), None], settings).var(0).argmax()
        ]
        weights *= np.exp(
            -(((rng.normal(mean(**truth, x=x), 500) - mean(*points, x)) / 500) ** 2) / 2
        )
        weights /= weights.sum()
        if weights @ weights > 2 / count:
            noise = rng.multivariate_normal(
                points @ weights / 50, 0.0396 * np.cov(points, aweights=weights), count
            )
            points, weights[:] = (
                0.98 * points[:, rng.choice(count, count, p=weights)] + noise.T,
                1 / count,
            )
    return np.cov(points[0], aweights=weights) ** 0.5


def lorentzian():
    model, rng = ly.problems.lorentzian(), np.random.default_rng(SEED)
    worlds = truths(model, rng, STUDIES)
    heading(
        "lorentzian, 200 rounds",
        "A round: mean",
        "Median final sd of x₀",
        "95% intervals that cover",
    )
    for target in None, ["x0"]:
        seconds, posteriors = played(model, worlds, 200, target=target)
        spread = np.median([each.std()["x0"] for each in posteriors])
        row(
            f"`target={target}`",
            f"{seconds.mean() * 1e3:.2f} ms",
            f"{spread:.4f}",
            covered(worlds, posteriors),
        )
    row(
        "The variance heuristic",
        "",
        f"{np.median([heuristic(each, rng) for each in worlds]):.4f}",
        "",
    )


def psychometric(count=100):
    model = ly.problems.psychometric()
    worlds = truths(model, np.random.default_rng(SEED), count)
    seconds, posteriors = played(model, worlds, 100)
    theirs, means = from_peer(
        "small_peers.py", "questplus", [[*map(float, each.values())] for each in worlds], 100
    )
    heading(
        "psychometric, 100 rounds",
        "A round: mean",
        "Mean error of the threshold",
        "95% intervals that cover",
    )
    for name, each, found, covers in (
        (
            "Lindley",
            seconds.mean(),
            [each.mean()["threshold"] for each in posteriors],
            covered(worlds, posteriors),
        ),
        ("questplus", theirs, means, ""),
    ):
        misses = np.abs(np.subtract(found, [truth["threshold"] for truth in worlds]))
        row(
            name,
            f"{each * 1e3:.2f} ms",
            f"{misses.mean():.2f} ± {misses.std() / count**0.5:.2f} dB",
            covers,
        )


def delays():
    heading(
        "500 rounds, ten studies",
        "File",
        "Mean",
        "99th percentile",
        "Within 10 ms, in the worst study",
    )
    for name in "lorentzian", "psychometric":
        model = getattr(ly.problems, name)()
        with tempfile.TemporaryDirectory() as folder:
            for place in None, folder:
                seconds = (
                    1e3
                    * played(model, truths(model, np.random.default_rng(SEED), 10), 500, place)[0]
                )
                row(
                    name,
                    "Yes" if place else "No",
                    f"{seconds.mean():.2f} ms",
                    f"{np.quantile(seconds, 0.99):.1f} ms",
                    f"{(seconds <= 10).mean(axis=1).min():.1%}",
                )


if __name__ == "__main__":
    run_parts(lorentzian=lorentzian, psychometric=psychometric, delays=delays)

"""How each method's error and time grow with the parameters and with the design variables.

python -m benchmarks.scaling
"""

import warnings

import numpy as np
import numpyro.distributions as dist

import lindley as ly
from benchmarks.tools import timed
from lindley.search import Bayesian, Grid, Random
from lindley.surrogates import LFIRE

SIZES = (1, 2, 4, 8)


def parameters(count):
    """Each parameter is seen once through unit noise."""
    return ly.Model(
        {"w": dist.Normal(np.zeros(count))},
        {"x": ly.Real(0, 1)},
        likelihood=lambda w, x: dist.Normal(w * x),
        simulator=lambda w, x, rng: rng.normal(w * x[:, None]),
        vectorized=True,
    )


def gain(x):
    """One hill, off centre, whose relative width is the same in any dimension."""
    xp = x.__array_namespace__()
    return 5 * xp.exp(-xp.mean((x - np.linspace(0.3, 0.8, len(x))) ** 2) / 0.05)


def variables(count):
    design = {"x": ly.Real(0, 1, shape=count)}
    return ly.Model({"a": dist.Normal()}, design, likelihood=lambda a, x: dist.Normal(a * gain(x)))


def main():
    warnings.simplefilter("ignore", ly.LindleyWarning)
    print(f"Error of the EIG and seconds, compiling included, for {SIZES} parameters")
    for surrogate in ("auto", "neural", LFIRE(256, 128), "synthetic", "abc"):
        cells = []
        for count in SIZES:
            estimate, seconds = timed(ly.eig, parameters(count), {"x": 1}, surrogate=surrogate)
            cells.append(f"{estimate.value - count * np.log(2) / 2:+.3f}, {seconds:.1f} s")
        print(getattr(surrogate, "name", surrogate), *cells, sep=" | ", flush=True)

    print(f"Share of the best EIG and seconds (medians of 3 seeds) for {SIZES} design variables")
    models = [variables(count) for count in SIZES]
    for search in ("auto", Bayesian(40), Random(40), Grid(5)):
        cells = []
        for model in models[: 3 if isinstance(search, Grid) else 4]:
            runs = [timed(ly.Study(model, search=search, seed=seed).ask) for seed in range(3)]
            shares = [np.log1p(gain(design["x"]) ** 2) / np.log(26) for design, _ in runs]
            cells.append(f"{np.median(shares):.1%}, {np.median([each for _, each in runs]):.2f} s")
        print(search, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()

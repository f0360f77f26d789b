"""A whole curve of designs, beside the grid sums of bayesdesign in the same run."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import ndimage, stats

import lindley as ly
from benchmarks.tools import from_peer, heading, row, timed

TIMES, NOISE = np.linspace(0, 5, 51), 0.1
SIZES = [(6, 28), (8, 28), (11, 28), (11, 40), (14, 28), (16, 28), (16, 40), (20, 28), (24, 40)]


def exact_curve():
    """The outcome's entropy, from a fine histogram of the means with the noise spread over it."""
    unit, step, curve = stats.qmc.Sobol(3, seed=0).random(2**20).T, 0.002, []
    for time in TIMES:
        means = (0.5 + unit[0]) * np.sin((0.2 + 1.8 * unit[1]) * (time - unit[2] + 0.5))
        shares = ndimage.gaussian_filter1d(
            np.histogram(means, 2500, (-2.5, 2.5))[0] / 1.0, NOISE / step, truncate=6
        )
        curve.append(stats.entropy(shares) + np.log(step) - stats.norm(0, NOISE).entropy())
    return np.array(curve)


def main():
    truth, designs = exact_curve(), [{"time": time} for time in TIMES]
    model = ly.Model(
        {
            "amplitude": dist.Uniform(0.5, 1.5),
            "frequency": dist.Uniform(0.2, 2.0),
            "offset": dist.Uniform(-0.5, 0.5),
        },
        {"time": ly.Real(0, 5)},
        likelihood=lambda amplitude, frequency, offset, time: dist.Normal(
            amplitude * jnp.sin(frequency * (time - offset)), NOISE
        ),
    )

    def error(curves):
        return np.sqrt(np.mean(np.square(np.array(curves) - truth)))

    peers = [
        (warm, cold, error(curve), size)
        for size, (cold, warm, curve) in zip(
            SIZES, from_peer("small_peers.py", "bayesdesign", TIMES.tolist(), SIZES), strict=True
        )
    ]
    heading(
        "`effort=`",
        "Rms error",
        "Warm (first call)",
        "bayesdesign's quickest grid as good",
        "Warm (first call)",
        "Ratio",
    )
    for effort in "realtime", "standard", "thorough":
        runs = [timed(ly.eig, model, designs, effort=effort, seed=seed) for seed in range(6)]
        ours, warm = (
            error([each.value for each, _ in runs]),
            np.median([each for _, each in runs[1:]]),
        )
        theirs, cold, missed, (cells, outcomes) = min(
            (each for each in peers if each[2] <= ours), default=max(peers)
        )
        row(
            effort,
            f"{ours:.4f}",
            f"{warm * 1e3:.0f} ms ({runs[0][1]:.1f} s)",
            f"{cells}³ by {outcomes}: {missed:.4f}",
            f"{theirs * 1e3:.0f} ms ({cold:.1f} s)",
            f"{theirs / warm:.1f}",
        )


if __name__ == "__main__":
    main()

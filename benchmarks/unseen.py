"""More models with exact answers. Never tune on these: they show what a new model would get."""

import numpy as np
from scipy import special, stats

from tests.zoo import Case, black_box, cells, quadrature


def scalar(prior, low, high, law, edges, designs, **variable):
    """One parameter `a` and one outcome, whose SciPy distribution is `law(a, x)`."""
    model = black_box(
        {"a": prior}, low, high, lambda a, x, rng: law(a, x).rvs(random_state=rng), **variable
    )
    return Case(
        model, designs, lambda x: quadrature(prior, lambda a: cells(law(a, x).cdf, edges), 600)
    )


def student_noise():
    edges = 1 + np.sinh(np.linspace(-7, 7, 2500)) / 4
    return scalar(
        stats.lognorm(0.8), 0, 5, lambda a, x: stats.t(2, 4 * x / (a + x), 0.2), edges, [0.2, 1, 5]
    )


def two_humps():
    edges = np.linspace(-12, 12, 1500)
    return scalar(stats.norm(), 0, 3, lambda a, x: stats.dgamma(6, a * x, 0.3), edges, [0.3, 1, 2])


def mirrored_posterior():
    edges = np.linspace(-2, 3, 600)
    return scalar(
        stats.norm(),
        -3,
        3,
        lambda a, x: stats.norm(np.exp(-((a - x) ** 2)), 0.1),
        edges,
        [-2, 0, 1],
    )


def pinned_constant():
    edges = np.linspace(-1.3, 1.3, 3000)
    return scalar(
        stats.norm(9.81, 1e-4),
        0,
        3,
        lambda a, x: stats.norm(np.sin(1e4 * (a - 9.81) * x / 3), 0.05),
        edges,
        [0.3, 1, 3],
    )


def growing_colony():
    edges = np.unique(np.round(np.geomspace(0.5, 1e8, 2500)))
    edges = np.r_[0, edges]
    return scalar(
        stats.uniform(0.2, 1.3),
        0,
        10,
        lambda a, x: stats.nbinom(30, 30 / (30 + np.exp(a * x))),
        edges,
        [1, 5, 10],
    )


def waiting_time():
    edges = np.geomspace(1e-6, 1e5, 2500)
    return scalar(
        stats.gamma(2), 0.5, 6, lambda a, x: stats.weibull_min(x, 0, 1 / a), edges, [0.5, 2, 6]
    )


def ten_coins():
    prior, doses = stats.norm(), np.linspace(-1, 1, 10)

    def chances(a, x):
        return special.expit(3 * (x * doses - a))

    def table(a, x):
        heads = (np.arange(1024)[:, None] >> np.arange(10)) & 1
        return np.exp(np.log(chances(a, x)) @ heads.T + np.log(chances(-a, -x)) @ (1 - heads).T)

    model = black_box(
        {"a": prior},
        0,
        6,
        lambda a, x, rng: rng.random((len(a), 10)) < chances(a[:, None], x[:, None]),
    )
    return Case(model, [0, 1.5, 6], lambda x: quadrature(prior, lambda a: table(a, x), 400))


CASES = {
    case.__name__: case
    for case in (
        student_noise,
        two_humps,
        mirrored_posterior,
        pinned_constant,
        growing_colony,
        waiting_time,
        ten_coins,
    )
}

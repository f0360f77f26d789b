"""Pyro's side of `benchmarks.estimators`. It runs in the peers' environment.

It reads one task as JSON, and prints the seconds and the estimates of each repeat. The guides are
written for these models and start near the right scale, which no user would get for free.
"""

import json
import math
import resource
import sys
import time

import pyro
import pyro.distributions as dist
import torch
from pyro.contrib.oed import eig
from torch.distributions import constraints

NORMAL = dist.Normal(0.0, 1.0)


class PositiveNormal(dist.TorchDistribution):
    """N(1, 1) cut at 0, which Pyro lacks."""

    support, arg_constraints = constraints.positive, {}

    def expand(self, shape, _instance=None):
        return PositiveNormal(torch.Size(shape))

    def sample(self, shape=()):
        cut = NORMAL.cdf(torch.tensor(-1.0))
        shares = cut + (1 - cut) * torch.rand(self._extended_shape(shape))
        return (1 + NORMAL.icdf(shares.clamp(max=1 - 1e-7))).clamp(min=1e-6)

    def log_prob(self, value):
        return NORMAL.log_prob(value - 1) - math.log(0.8413447)


def linear(design):
    with pyro.plate_stack("designs", design.shape[:-1]):
        theta = pyro.sample("theta", dist.Normal(torch.zeros(2), 5.0).to_event(1))
        pyro.sample("y", dist.Normal(theta[..., 0] + theta[..., 1] * design[..., 0], 1.0))


def death(design):
    with pyro.plate_stack("designs", design.shape[:-1]):
        rate = pyro.sample("theta", PositiveNormal())
        pyro.sample("y", dist.Binomial(50, -torch.expm1(-rate * design[..., 0])))


def pk(design):
    with pyro.plate_stack("designs", design.shape[:-1]):
        prior = dist.LogNormal(torch.tensor([1, 0.1, 20]).log(), 0.05**0.5).to_event(1)
        fast, slow, volume = pyro.sample("theta", prior).split(1, -1)
        mean = (
            400 / volume * fast / (fast - slow) * ((-slow * design).exp() - (-fast * design).exp())
        )
        pyro.sample("y", dist.Normal(mean, (0.01 * mean**2 + 0.1).sqrt()).to_event(1))


def parameter(name, design, *values):
    """One set for each design."""
    return pyro.param(name, lambda: torch.tensor(values).repeat(design.shape[-2], 1)).unbind(-1)


def linear_marginal(design, *labels):
    mean, log_scale = parameter("q", design, 0.0, 3.0)
    pyro.sample("y", dist.Normal(mean, log_scale.exp()))


def death_marginal(design, *labels):
    logits = torch.stack(parameter("q", design, *[0.0] * 51), -1)
    pyro.sample("y", dist.Categorical(logits=logits))


def linear_posterior(seen, design, *labels):
    """A Gaussian whose mean is linear in the outcome: the exact family."""
    level, slope, first, second, shear = parameter("q", design, 0.0, 1.0, 1.0, 0.0, 0.0)
    size = 1 + design[..., 0]
    mean = torch.stack([level, slope], -1) * (seen["y"] / size)[..., None]
    rows = [first.exp(), 0 * size, shear * first.exp() / size, second.exp() / size]
    factor = torch.stack(torch.broadcast_tensors(*rows), -1).unflatten(-1, (2, 2))
    pyro.sample("theta", dist.MultivariateNormal(mean, scale_tril=factor))


def death_posterior(seen, design, *labels):
    """A gamma distribution for each count."""
    table = torch.stack(parameter("q", design, *[0.0] * 102), -1).unflatten(-1, (51, 2))
    shift, log_shape = table[torch.arange(len(table)), seen["y"].long()].unbind(-1)
    mean = -torch.log1p(-(seen["y"] + 0.5) / 51) / (design[..., 0] + 0.01) * shift.exp()
    shape = (1 + seen["y"] / 2) * log_shape.exp()
    pyro.sample("theta", dist.Gamma(shape, shape / mean))


ENTROPY = {"linear": math.log(2 * math.pi * math.e * 25), "death": 1.10239}


def estimate(problem, method, design, sizes):
    model = globals()[problem]
    if method == "nmc":
        outer, inner, lots = sizes  # lots keep the table within memory
        return (
            sum(eig.nmc_eig(model, design, "y", "theta", outer, inner) for _ in range(lots)) / lots
        )

    steps, batch, final = sizes
    pyro.clear_param_store()
    settings = {
        "optimizer": torch.optim.Adam,
        "optim_args": {"lr": 0.2, "betas": (0.8, 0.9)},
        "gamma": 0.02 ** (1 / steps),
    }
    given = {
        "num_steps": steps,
        "guide": globals()[f"{problem}_{'marginal' if method == 'marginal' else 'posterior'}"],
        "optim": pyro.optim.ExponentialLR(settings),
        "num_samples": (batch, 1) if method == "vnmc" else batch,
        "final_num_samples": (final, 16) if method == "vnmc" else final,
    }
    if method == "posterior":
        return ENTROPY[problem] - eig.posterior_eig(model, design, "y", "theta", eig=False, **given)
    return getattr(eig, f"{method}_eig")(model, design, "y", "theta", **given)


def main(problem, designs, tasks, repeats):
    pyro.enable_validation(False)
    for method, sizes in tasks:
        seconds, values = [], []
        for seed in range(repeats):
            pyro.set_rng_seed(seed)
            began = time.perf_counter()
            values.append(estimate(problem, method, torch.tensor(designs), sizes).tolist())
            seconds.append(time.perf_counter() - began)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps([seconds, values, memory]), flush=True)


if __name__ == "__main__":
    main(*json.load(sys.stdin))

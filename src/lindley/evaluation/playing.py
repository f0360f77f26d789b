"""Play a strategy against truths drawn from the prior."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np

from lindley.arrays import Array
from lindley.belief.posterior import moments
from lindley.diagnostics.finding import Finding
from lindley.errors import LindleyWarning, OptionError
from lindley.model.layout import Layout
from lindley.model.model import Model
from lindley.seeds import stream
from lindley.simulation.truth import World
from lindley.study import planning
from lindley.study.goal import Goal, TimeIsUp
from lindley.study.keeper import Keeper
from lindley.study.options import Options, counted
from lindley.study.store import Store
from lindley.surrogates import Pointwise

logger = logging.getLogger("lindley")

_PLAYING = "Playing study %d of %d"


@final
@dataclass(frozen=True)
class Evaluation:
    """Arrays have an entry for each round. Dicts are by the name of each target.

    Attributes:
        information: Nats gained in all about the parameters, on average.
        stderr: Its standard error.
        error: The root mean square distance of the posterior mean from the truth.
        ranks: The posterior probability below the truth at the end of each repeat. Where the whole
            pipeline is right, these are uniform.
    """

    information: Array
    stderr: Array
    error: dict[str, Array]
    ranks: dict[str, Array]

    def rounds_saved(self, other: "Evaluation") -> float:
        """How many rounds sooner this gains what `other` gains in all; negative if it is later."""
        if self.information[-1] < other.information[-1]:
            return -other.rounds_saved(self)
        reached = np.maximum.accumulate(np.append(0, self.information))
        return float(
            len(other.information)
            - np.interp(other.information[-1], reached, np.arange(len(reached)))
        )

    def coverage(self, probability: float = 0.95) -> dict[str, Any]:
        """The share of repeats whose central interval held the truth."""
        return {
            name: (np.abs(each - 0.5) <= probability / 2).mean(axis=0)
            for name, each in self.ranks.items()
        }

    def check(self) -> list[Finding]:
        """Simulation-based calibration. A right pipeline gives a finding once in a hundred."""
        from scipy import stats  # slow to import, and needed only here

        layout = Layout({name: each.shape[1:] for name, each in self.ranks.items()})
        ranks, findings = layout.pack(self.ranks, (len(next(iter(self.ranks.values()))),)), []
        for name, column in zip(layout.columns, ranks.T, strict=True):
            views = {"shifted": column, "too narrow or too wide": 2 * np.abs(column - 0.5)}
            chances = {fault: stats.kstest(view, "uniform").pvalue for fault, view in views.items()}
            if min(chances.values()) < 0.005 / layout.size:
                message = (
                    f"Over {len(column)} simulated studies the posterior of {name} is "
                    f"{min(chances, key=chances.__getitem__)}. Raise budget= or effort=, and "
                    "check that the model's simulator and likelihood agree."
                )
                findings.append(Finding("miscalibrated", message))
        return findings

    def __str__(self) -> str:
        lines = []
        for index, (nats, stderr) in enumerate(zip(self.information, self.stderr, strict=True)):
            errors = ", ".join(
                f"{n} {np.sqrt(np.mean(e[index] ** 2)):.3g}" for n, e in self.error.items()
            )
            lines.append(f"round {index + 1}: {nats:.2f} ± {stderr:.2f} nats; error of {errors}")
        return "\n".join(lines)


def evaluate(
    model: Model,
    strategy: str | Sequence[Mapping[str, Any]] = "adaptive",
    rounds: int | None = None,
    repeats: int = 50,
    **options: Any,
) -> Evaluation:
    """What a whole study can be expected to teach, before any real experiment.

    Args:
        model: It also plays the real world, through its simulator if it has one.
        strategy: "adaptive", "random", or your own list of designs, which is gone through in turn.
        rounds: Experiments in each study. By default, as many as the list holds.
        repeats: Studies. For one seed, every strategy meets the same truths.
        options: Those of `Study`.
    """
    resolved = Options.resolve(model, **options)
    if isinstance(resolved.surrogate, Pointwise):
        raise OptionError(
            f"The {resolved.surrogate.name} surrogate keeps no likelihood to measure information "
            "by. Leave surrogate= out."
        )
    if isinstance(strategy, str) and strategy not in ("adaptive", "random"):
        raise OptionError(
            f"strategy={strategy!r} is not known. Use 'adaptive', 'random' or a list of designs."
        )
    plan = strategy if isinstance(strategy, str) else model.design_rows(strategy)
    rounds = counted(
        "rounds", len(plan) if rounds is None and not isinstance(plan, str) else rounds, 1, 10_000
    )
    truths = model.prior.draw(
        stream(resolved.seed, "truths"), counted("repeats", repeats, 2, 100_000)
    ).values

    played = []
    for repeat, truth in enumerate(truths):
        logger.info(
            _PLAYING,
            repeat + 1,
            len(truths),
            extra={"progress": (repeat, len(truths))},
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", LindleyWarning)
            played.append(_played(model, resolved, plan, rounds, truth, repeat))
    logger.info(_PLAYING, len(truths), len(truths), extra={"progress": (len(truths),) * 2})
    information, misses, ranks = map(np.array, zip(*played, strict=True))
    layout = (resolved.target or model.prior).layout
    return Evaluation(
        information.mean(axis=0),
        information.std(axis=0, ddof=1) / np.sqrt(len(truths)),
        layout.split(np.sqrt(np.square(misses).mean(axis=0))),
        layout.split(ranks),
    )


def _played(
    model: Model, options: Options, plan: str | Array, rounds: int, truth: Array, repeat: int
) -> tuple[Array, Array, Array]:
    """The information and the posterior mean's miss after each round, and the truth's last rank."""
    rng = stream(options.seed, "world", repeat)
    options = replace(options, seed=int(rng.integers(2**62)))
    keeper, world = Keeper(model, options, Store(None)), World(model, truth, rng)
    view = options.target.values if options.target else np.asarray
    true, information, misses = view(truth[None])[0], [], []
    for index in range(rounds):
        try:
            rows = _chosen(rng, keeper.goal(), plan, index).reshape(-1, model.space.size)
        except TimeIsUp:
            pass  # the study has ended early, and keeps what it knew
        else:
            rows = world.nearest(rows)
            keeper.tell([(model.decode_design(rows), world.observe(rows), None)])
        belief = keeper.inference().belief()
        kept = belief.weights > 0
        values, weights = view(belief.points.values[kept]), belief.weights[kept]
        information.append(weights @ belief.log_likelihood[kept] - belief.log_evidence)
        misses.append(moments(values, weights)[0] - true)
    return (
        np.array(information),
        np.array(misses),
        weights @ (values < true) + rng.random() * weights @ (values == true),
    )


def _chosen(rng: np.random.Generator, goal: Goal, plan: str | Array, index: int) -> Array:
    model, horizon = goal.inference.model, goal.inference.options.horizon
    if not isinstance(plan, str):
        return np.asarray(plan[index % len(plan)])
    if plan == "adaptive":
        return np.asarray(planning.look_ahead(goal, max((horizon or 0) - index, 1)).designs[0])
    feasible, points = goal.feasible(), rng.random((256 * model.copy_count, model.space.size))
    first = np.argsort(~feasible.allows(points), kind="stable")[: model.copy_count]
    rows = model.space.from_unit(feasible.repaired(points[first]))
    return rows[rows[:, model.time_column].argsort()] if model.process else rows

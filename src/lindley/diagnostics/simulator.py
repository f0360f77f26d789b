"""Findings about a simulator's runs, and about the surrogate fitted to them."""

import numpy as np

from lindley.arrays import Array
from lindley.diagnostics.finding import Finding
from lindley.model.model import Model
from lindley.simulation.runner import describe_inputs
from lindley.simulation.runs import Runs
from lindley.surrogates.assessment import Assessment


def crash_findings(model: Model, runs: Runs) -> list[Finding]:
    """Leaving crashed runs out is harmless unless the parameters make a crash more likely."""
    # Twins share their inputs, and would count the same evidence twice.
    distinct = np.append(True, (runs.parameters[1:] != runs.parameters[:-1]).any(axis=1))
    crashed = runs.crashed[distinct]
    if not crashed.any():
        return []
    columns = zip(model.prior.layout.columns, runs.parameters[distinct].T, strict=True)
    involved = [name for name, values in columns if _differ(values[crashed], values[~crashed])]
    if not involved:
        return []
    first = int(runs.crashed.argmax())
    return [
        Finding(
            "crashes-depend-on-parameters",
            f"{runs.crashed.sum():,} of {len(runs):,} runs raised an error, more often at some "
            f"values of {', '.join(involved)} than at others, so results there rest on few runs or "
            f"none. The first was {runs.errors[first]}, at {describe_inputs(model, runs, first)}. "
            "Correct the simulator or narrow the prior; if a real experiment would fail there too, "
            "return NaN.",
        )
    ]


def fit_findings(assessment: Assessment) -> list[Finding]:
    if not assessment.is_poor:
        return []
    faults = []
    if assessment.missed:
        faults.append(f"it takes about {assessment.missed:.2f} nats of signal for noise")
    if assessment.invented > 0.05:
        faults.append(f"it takes about {assessment.invented:.2f} nats of noise for signal")
    if assessment.miscalibration:
        faults.append(f"its probabilities are off by up to {assessment.miscalibration:.0%}")
    return [
        Finding(
            "surrogate-misfit",
            f"The surrogate fits held-out runs badly: {' and '.join(faults)}. The EIG and the "
            "posterior may be wrong. Raise budget=, narrow the prior or the design space, give a "
            "summary= with fewer and smoother features, or enlarge the networks with "
            "surrogate=ly.surrogates.Neural(components=8, width=128, training=4).",
        )
    ]


def _differ(first: Array, second: Array) -> bool:
    from scipy import stats  # slow to import, and needed only after a crash

    return len(second) > 0 and bool(stats.ks_2samp(first, second, method="asymp").pvalue < 1e-4)

"""At which three times should the next patient's blood be sampled?

    python examples/theophylline.py theophylline.csv

The file has a row for each sample, with the columns `Subject`, `Dose` (mg/kg), `Time` (h) and
`conc` (mg/L). It is R's `Theoph`, from a study by Robert Upton (Boeckmann, Sheiner and Beal 1994).

A population model is fitted to two thirds of the subjects. Lindley then picks three times, an hour
or more apart, that tell most about a new subject's own curve. Each subject left out is told only
the samples nearest to those times, and the rest of their samples are predicted.
"""

import csv
import sys
import warnings

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import lindley as ly

TYPICAL = np.log([1.5, 0.08, 0.5])  # absorption and elimination (per hour), volume (L/kg)
COLUMNS = ["subject", "dose", "time", "conc"]


def curve(logs, dose, times):
    absorption, elimination, volume = jnp.exp(logs[0]), jnp.exp(logs[1]), jnp.exp(logs[2])
    decay = jnp.exp(-elimination * times) - jnp.exp(-absorption * times)
    return dose / volume * absorption / (absorption - elimination) * decay


def fit_population(subjects):
    """Draws of a new subject's own parameters, and of the noise."""
    longest = max(map(len, subjects))
    model = ly.Model(
        prior={
            "typical": dist.Normal(TYPICAL, 0.5),
            "spread": dist.LogNormal(np.log([0.5, 0.2, 0.2]), 0.4),
            "noise": dist.LogNormal(np.log(0.7), 0.4),
        },
        latent={"effect": dist.Normal(np.zeros(3), 1.0)},
        design={"dose": ly.Real(0, 10), "times": ly.Schedule(longest, 0, 25)},
        likelihood=lambda typical, spread, noise, effect, dose, times: dist.Normal(
            curve(typical + spread * effect, dose, times), noise
        ),
    )
    study, told = ly.Study(model), []
    for each in subjects:
        lacking = longest - len(each)
        design = {"dose": each["dose"].iloc[0], "times": np.pad(each["time"], (0, lacking), "edge")}
        told.append((design, [*each["conc"], *[None] * lacking]))
    study.tell_all(told)
    print(study.posterior, flush=True)
    drawn = study.posterior.sample(2000)
    effects = np.random.default_rng(0).standard_normal((2000, 3))
    return ly.Draws({"own": drawn["typical"] + drawn["spread"] * effects, "noise": drawn["noise"]})


def one_subject(prior, dose):
    return ly.Model(
        prior=prior,
        design={"dose": ly.Real(dose, dose), "times": ly.Schedule(3, 0.25, 24, gap=1, step=0.25)},
        likelihood=lambda own, noise, dose, times: dist.Normal(curve(own, dose, times), noise),
    )


def prediction_error(model, subjects, times):
    """The root mean square error at the samples that were not told."""
    misses = []
    for each in subjects:
        nearest = np.sort(np.abs(each["time"].to_numpy() - np.array(times)[:, None]).argmin(axis=1))
        seen, rest, dose = each.iloc[nearest], each.drop(each.index[nearest]), each["dose"].iloc[0]
        study = ly.Study(model)
        study.tell({"dose": dose, "times": seen["time"].to_numpy()}, seen["conc"].to_numpy())
        own = study.posterior.sample(2000)["own"].T[:, :, None]
        misses += list(
            np.mean(curve(own, dose, rest["time"].to_numpy()), axis=0) - rest["conc"].to_numpy()
        )
    return float(np.sqrt(np.mean(np.square(misses))))


def read_subjects(path):
    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", dtype=str)
    table = table.rename(columns=lambda name: name.strip().lower()).dropna(how="all")
    if not set(COLUMNS) <= set(table):
        raise ValueError(f"its first row must name the columns {COLUMNS}, not {list(table)}")
    numbers = table[COLUMNS[1:]].apply(pd.to_numeric, errors="coerce")
    if (bad := ~(numbers >= 0).all(axis=1) | table["subject"].isna()).any():
        raise ValueError(
            f"the row {table[bad].iloc[0].tolist()} needs a subject, and numbers written as 1.5"
        )
    subjects = [
        each.sort_values("time")
        for _, each in numbers.groupby(table["subject"].str.strip(), sort=False)
    ]
    if len(subjects) < 3 or min(map(len, subjects)) < 4:
        raise ValueError("it needs at least three subjects, each with four samples or more")
    return subjects


def main(path):
    # The subjects' real doses and times differ a little from those that the plan may choose.
    warnings.filterwarnings("ignore", "design-out-of-range", ly.LindleyWarning)
    try:
        subjects = read_subjects(path)
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"Cannot use {path}: {error}.")
    fitted, left_out = subjects[: 2 * len(subjects) // 3], subjects[2 * len(subjects) // 3 :]
    dose = float(np.median([each["dose"].iloc[0] for each in fitted]))
    model = one_subject(fit_population(fitted), dose)
    plans = {
        "chosen": ly.optimize(model, target=["own"]).design["times"],
        "even": [8, 16, 24],
        "early": [1, 2, 3],
    }
    for name, times in plans.items():
        gain = ly.eig(model, {"dose": dose, "times": times}, target=["own"])
        error = prediction_error(model, left_out, times)
        print(
            f"{name} times {np.array(times).tolist()}: {gain.value:.2f} nats expected, error "
            f"{error:.2f} mg/L"
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])

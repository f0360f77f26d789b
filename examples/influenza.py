"""Which five days of an outbreak are worth counting?

    python examples/influenza.py influenza_1978_school.csv

The file has a row for each day, with the columns `date` (as 1978-01-22) and `in_bed`. It records
an outbreak among 763 pupils of a boarding school (BMJ 1978, 1:578; numbers from De Vries et al.
2006, as packaged in the R package `outbreaks`).

Lindley picks five days, always later than the last, and each day's real count is looked up. The
epidemic is stochastic, so each count is conditioned on the earlier ones. The posterior is set
beside those from five evenly spaced days and from all days.
"""

import csv
import sys

import numpy as np
import numpyro.distributions as dist
import pandas as pd

import lindley as ly

PUPILS, STEPS_PER_DAY, DISPERSION, CHOSEN_DAYS = 763, 10, 20, 5
PRIOR = {
    "beta": dist.LogNormal(np.log(1.5), 0.4),  # infections per case per day
    "gamma": dist.LogNormal(np.log(0.4), 0.4),  # recoveries per case per day
}
FIRST_CASES = 3


def in_bed(beta, gamma, day, rng):
    """A chain-binomial SIR epidemic from day 0, counted with noise. `day` is (runs, looks)."""
    susceptible, ill = np.full(len(beta), PUPILS - FIRST_CASES), np.full(len(beta), FIRST_CASES)
    path = [ill]
    for _ in range(int(day.max())):
        for _ in range(STEPS_PER_DAY):
            cases = rng.binomial(susceptible, -np.expm1(-beta * ill / PUPILS / STEPS_PER_DAY))
            ill = ill + cases - rng.binomial(ill, -np.expm1(-gamma / STEPS_PER_DAY))
            susceptible = susceptible - cases
        path.append(ill)
    true = np.take_along_axis(np.column_stack(path), np.round(day).astype(int), axis=1)
    return rng.negative_binomial(DISPERSION, DISPERSION / (DISPERSION + true + 0.5))


def read_counts(path):
    """The count by day, with the first date as day 0."""
    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", dtype=str)
    table = table.rename(columns=lambda name: name.strip().lower()).dropna(how="all")
    if not {"date", "in_bed"} <= set(table):
        raise ValueError(f"its first row must name the columns date and in_bed, not {list(table)}")
    dates = pd.to_datetime(table["date"].str.strip(), format="ISO8601", errors="coerce")
    counts = pd.to_numeric(table["in_bed"], errors="coerce")
    if (bad := dates.isna() | dates.duplicated() | ~(counts >= 0) | (counts % 1 != 0)).any():
        raise ValueError(
            f"the row {table[bad].iloc[0].tolist()} needs a date of its own, written as "
            "1978-01-22, and a whole count"
        )
    if len(table) < CHOSEN_DAYS:
        raise ValueError(f"it needs at least {CHOSEN_DAYS} days")
    return dict(sorted(zip((dates - dates.min()).dt.days, counts.astype(int), strict=True)))


def designed_study(counts):
    days = ly.Choice(list(counts))
    model = ly.Model(PRIOR, {"day": days}, simulator=in_bed, vectorized=True, process="day")
    # With a horizon it keeps days in hand for later, where a greedy study would skip ahead.
    study, day = ly.Study(model, horizon=CHOSEN_DAYS), -1
    while len(study.observations) < CHOSEN_DAYS and day < max(counts):
        day = study.ask()["day"]
        study.tell({"day": day}, counts[day])
        print(f"Day {day}: {counts[day]} in bed", flush=True)
    return study


def fixed_study(counts, days):
    """Days that are fixed beforehand are one experiment with a vector outcome."""

    def on_those_days(beta, gamma, rng):
        return in_bed(beta, gamma, np.tile(days, (len(beta), 1)), rng)

    model = ly.Model(
        PRIOR, {"plan": ly.Choice(["fixed"])}, simulator=on_those_days, vectorized=True
    )
    study = ly.Study(model)
    study.tell({"plan": "fixed"}, [counts[day] for day in days])
    return study


def summary(study):
    draws = study.posterior.sample(8000)
    draws["R0"] = draws["beta"] / draws["gamma"]
    return {name: f"{each.mean():.2f} ± {each.std():.2f}" for name, each in draws.items()}


def main(path):
    try:
        counts = read_counts(path)
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"Cannot use {path}: {error}.")
    days = list(counts)
    even = [days[round(index)] for index in np.linspace(0, len(days) - 1, CHOSEN_DAYS)]
    studies = {
        f"{CHOSEN_DAYS} chosen days": designed_study(counts),
        f"{CHOSEN_DAYS} even days": fixed_study(counts, even),
        f"all {len(days)} days": fixed_study(counts, days),
    }
    print(pd.DataFrame({name: summary(study) for name, study in studies.items()}).T)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])

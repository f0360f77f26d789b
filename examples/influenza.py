"""Which five days of an outbreak are worth counting?

    python examples/influenza.py influenza_1978_school.csv

The file has a row for each day, with the columns `date` (as 1978-01-22) and `in_bed`. It records
an outbreak among 763 pupils of a boarding school (BMJ 1978, 1:578; numbers from De Vries et al.
2006, as packaged in the R package `outbreaks`).

Lindley picks five days one after another, and each day's real count is looked up. The posterior
is set beside those from five evenly spaced days and from all days. The epidemic here is
deterministic and only the counting is noisy, so days are independent given the parameters and
can be looked up in any order.
"""

import csv
import sys

import numpy as np
import numpyro.distributions as dist
import pandas as pd

import lindley as ly

PUPILS, STEPS_PER_DAY, DISPERSION, CHOSEN_DAYS = 763, 10, 10, 5


def in_bed(beta, gamma, first_cases, day, rng):
    """An SIR epidemic from day 0, counted with negative binomial noise."""

    def change(state):
        infections = beta * state[0] * state[1] / PUPILS
        return np.array([-infections, infections - gamma * state[1]])

    state, step = np.array([PUPILS - first_cases, first_cases]), 1 / STEPS_PER_DAY
    for index in range(day.max() * STEPS_PER_DAY):
        state += step * change(state + step / 2 * change(state)) * (index < day * STEPS_PER_DAY)
        state = state.clip(0, PUPILS)
    return rng.negative_binomial(DISPERSION, DISPERSION / (DISPERSION + state[1]))


def outbreak_model(days):
    return ly.Model(
        prior={
            "beta": dist.LogNormal(np.log(1.5), 0.4),  # infections per case per day
            "gamma": dist.LogNormal(np.log(0.4), 0.4),  # recoveries per case per day
            "first_cases": dist.LogNormal(np.log(2.0), 0.5),
        },
        design={"day": ly.Choice(days)},
        simulator=in_bed,
        vectorized=True,
    )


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
    study, left = ly.Study(outbreak_model(list(counts))), list(counts)
    for _ in range(CHOSEN_DAYS):
        day = study.ask()["day"]
        if day not in left:  # a day has one count, so take the best of the others
            day = left[study.eig([{"day": each} for each in left]).value.argmax()]
        left.remove(day)
        study.tell({"day": day}, counts[day])
        print(f"Day {day}: {counts[day]} in bed", flush=True)
    return study


def fixed_study(counts, days):
    study = ly.Study(outbreak_model(list(counts)).repeat(len(days)))
    study.tell({"day": days}, [counts[day] for day in days])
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

"""A short pass through each feature that leans on a dependency. Run it in an empty folder."""

import subprocess
import sys
from pathlib import Path

import gymnasium.utils.env_checker
import numpy as np
import numpyro.distributions as dist
from dask.distributed import Client
from scipy import stats

import lindley as ly

DESIGN = {"d": ly.Real(0, 1)}
BEST = np.log(2) / 2  # the EIG at d = 1, for a standard normal prior and unit noise


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "lindley", *arguments], stdout=subprocess.PIPE, text=True, check=True
    )
    return done.stdout


def likelihoods():
    model = ly.Model(
        {"theta": dist.Normal(), "idle": stats.gamma(2)},
        DESIGN,
        likelihood=lambda theta, d: dist.Normal(theta * d, 1),
    )
    for search in "auto", "bayesian", "gradient":
        assert ly.optimize(model, search=search).design["d"] > 0.8, search
    assert abs(ly.eig(model, {"d": 1}, target="theta").value - BEST) < 0.05
    study = ly.Study(model, "study.db")
    study.tell({"d": 1}, 1.0)
    assert abs(ly.Study(model, "study.db").posterior.mean()["theta"] - 0.5) < 0.05
    assert study.observations["y"].tolist() == [1.0]
    assert study.posterior.to_arviz(400).posterior["theta"].shape == (4, 100)
    assert ly.evaluate(model, "random", 2, 4, effort="realtime").information.shape == (2,)
    gymnasium.utils.env_checker.check_env(ly.environment(model, 2), skip_render_check=True)


def simulators():
    model = ly.Model(
        {"theta": dist.Normal()}, DESIGN, simulator=lambda theta, d, rng: rng.normal(theta * d)
    )
    alone = ly.eig(model, {"d": 1}, budget=4000).value
    assert abs(alone - BEST) < 0.08
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        for executor in 1, client:
            assert ly.eig(model, {"d": 1}, budget=4000, executor=executor).value == alone


def policies():
    ly.train_policy(ly.problems.pk(), 2, steps=25).save("policy.npz")
    assert ly.Policy.load("policy.npz").begin().ask()


def commands():
    assert "demo" in command("--help")
    command("new", "trial")
    command("ask", "trial", "--sheet", "plan.xlsx")
    Path("results.csv").write_text("id;time;y\nµ1;1,5;40\n", encoding="cp1252")
    command("tell", "trial", "--sheet", "results.csv")
    command("export", "trial", "--format", "xlsx")
    again = command("tell", "trial", "--sheet", "trial/export/observations.xlsx", "--json")
    assert '"added": 0' in again, again
    command("report", "trial", "-o", "report.html")
    assert "<svg" in Path("report.html").read_text(encoding="utf-8")


if __name__ == "__main__":
    for feature in likelihoods, simulators, policies, commands:
        feature()
        print(f"The {feature.__name__} work.", flush=True)

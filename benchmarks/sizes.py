"""Every feature at a usual size and at ten times that, on models that no default was tuned on.

python -m benchmarks.sizes [python] [command] [FEATURE ...]
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import lindley as ly
from benchmarks.tools import heading, row, timed

LIMIT = 50


def waves(parameters=3, outputs=1, variables=1, box=False, **options):
    """Sensors read a saturating sum of waves, at a phase that the design variables set together."""
    orders, places = np.arange(parameters) + 1.0, np.arange(outputs)[:, None] / outputs

    def mean(xp, w, x):
        phase = (x * np.cos(np.arange(variables))).sum(axis=-1)[..., None, None]
        return 3 * xp.tanh(
            (xp.sin(orders * (phase + places)) * w[..., None, :] / orders).sum(axis=-1)
        )

    def likelihood(w, x, shift=0.0):
        return dist.Normal(mean(jnp, w, x) + shift, outputs**0.5)

    def simulator(w, x, rng):
        return rng.normal(mean(np, w, x), outputs**0.5)

    source = {"simulator": simulator, "vectorized": True} if box else {"likelihood": likelihood}
    return ly.Model(
        {"w": dist.Normal(np.zeros(parameters))},
        {"x": ly.Real(0, 3, shape=variables)},
        **source,
        **options,
    )


def walk():
    def likelihood(drift, time, past):
        gap = jnp.maximum(time - past.times[past.count - 1], 1e-6)
        return dist.Normal(past.outcomes[past.count - 1] + drift * jnp.sin(time) * gap, gap**0.5)

    return ly.Model(
        {"drift": dist.Normal()}, {"time": ly.Real(0, 40)}, likelihood=likelihood, process="time"
    )


def observed(model, count, seed=0):
    rng = np.random.default_rng(seed)
    truth = model.prior.layout.unpack(model.prior.draw(np.random.default_rng(1), 1).values[0])
    designs = [
        model.space.decode(each)
        for each in model.space.from_unit(rng.random((count, model.space.size)))
    ]
    return [
        (each, ly.simulate(model, truth, each, seed=int(rng.integers(2**62)))) for each in designs
    ]


def rounds(model, earlier=0, batch=0, **options):
    """Gives a function that plays one round."""
    study, told = (
        ly.Study(model, **options),
        observed(model, earlier + 4) if not model.members else None,
    )
    if earlier:
        study.tell_all(told[4:])

    def play(index):
        design = study.ask_batch(batch)[0] if batch else study.ask()
        study.tell(
            *(
                told[index]
                if told and not model.process
                else (design, np.zeros(model.outcomes.shapes["y"]))
            )
        )

    return play


def importing(count):
    told = observed(model := waves(), count)
    return lambda index: ly.Study(model, seed=index).tell_all(told)


def reporting(count):
    (study := ly.Study(model := waves())).tell_all(observed(model, count))
    return lambda index: study.report(Path(tempfile.gettempdir()) / "lindley-sizes.html")


def estimating(count):
    model = waves()
    return lambda index: ly.eig(model, [{"x": [x]} for x in np.linspace(0, 3, count)], seed=index)


def training(horizon):
    model = waves()
    return lambda index: ly.train_policy(model, horizon, steps=200, seed=index)


FEATURES = {
    "parameters": (3, lambda n: rounds(waves(parameters=n))),
    "outputs": (3, lambda n: rounds(waves(outputs=n))),
    "design variables": (2, lambda n: rounds(waves(variables=n))),
    "earlier observations": (100, lambda n: rounds(waves(), earlier=n)),
    "parameters, with a target": (3, lambda n: rounds(waves(parameters=n), target=lambda w: w[0])),
    "outputs, with a latent": (
        2,
        lambda n: rounds(waves(outputs=n, latent={"shift": dist.Normal()})),
    ),
    "parameters, with competing models": (
        2,
        lambda n: rounds(ly.Competing({"a": waves(n), "b": waves(n + 1)})),
    ),
    "designs in a batch": (2, lambda n: rounds(waves(), batch=n)),
    "looks ahead at a process": (1, lambda n: rounds(walk(), horizon=n + 3)),
    "parameters of a simulator": (2, lambda n: rounds(waves(parameters=n, box=True))),
    "outputs of a simulator": (2, lambda n: rounds(waves(outputs=n, box=True))),
    "runs a round": (10_000, lambda n: rounds(waves(box=True), budget=n)),
    "rows of `tell_all`": (1000, importing),
    "observations in a report": (50, reporting),
    "designs for `eig`": (40, estimating),
    "rounds of a policy, 200 steps": (5, training),
}


def child(feature, size):
    warnings.simplefilter("ignore", ly.LindleyWarning)
    compiled, play = [], FEATURES[feature][1](size)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event.endswith("backend_compile_duration"))
    )
    first, second = timed(play, 0)[1], timed(play, 1)[1]
    compiled.clear()
    print(json.dumps([first, second, timed(play, 2)[1], sum(compiled)]))


def through_python(features):
    heading(
        "Size in",
        "Usual",
        "First, later",
        "Ten times",
        "First, later",
        "Programs compiled in the third",
    )
    for feature in features:
        cells, compilations = [], []
        for size in FEATURES[feature][0], 10 * FEATURES[feature][0]:
            command = [sys.executable, "-m", "benchmarks.sizes", "--child", feature, str(size)]
            try:
                done = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=LIMIT)
            except subprocess.TimeoutExpired:
                cells += [f"{size:,}", f"Over {LIMIT} s for the three"]
                continue
            first, *later, count = json.loads(done.stdout)
            cells += [f"{size:,}", f"{first:.1f} s, {np.mean(later):.2f} s"]
            compilations.append(str(count))
        row(feature, *cells, ", ".join(compilations))


def through_the_command():
    commands = ["check", "ask", "tell", "ask", "status", "report", "export"]
    heading("Parameters, outputs, rows", *(f"`{each}`" for each in commands))
    for size in 2, 20:
        with tempfile.TemporaryDirectory() as folder:
            told, sheet = observed(waves(size, size), 25 * size), Path(folder) / "rows.csv"
            source = "from benchmarks.sizes import waves\n"
            (Path(folder) / "model.py").write_text(f"{source}model = waves({size}, {size})")
            names = ",".join(["x[0]", *(f"y[{index}]" for index in range(size))])
            np.savetxt(
                sheet, [[*x["x"], *y] for x, y in told], "%.6f", ",", header=names, comments=""
            )
            seconds = [
                timed(
                    subprocess.run,
                    [
                        sys.executable,
                        "-m",
                        "lindley",
                        each,
                        folder,
                        *["--sheet", sheet] * (each == "tell"),
                    ],
                    check=True,
                    capture_output=True,
                )[1]
                for each in commands
            ]
            row(f"{size}, {size}, {25 * size}", *(f"{each:.1f} s" for each in seconds))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        child(sys.argv[2], int(sys.argv[3]))
    elif sys.argv[1:] == ["command"]:
        through_the_command()
    else:
        through_python(FEATURES if sys.argv[1:] in ([], ["python"]) else sys.argv[1:])

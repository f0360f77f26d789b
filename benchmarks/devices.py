"""The same work on whatever device JAX finds. Run it again with JAX_PLATFORMS=cpu to compare.

python -m benchmarks.devices
"""

import time
import warnings

import jax
import numpy as np

import lindley as ly

LINEAR, DEATH, PK = ly.problems.linear(), ly.problems.death(), ly.problems.pk(15)
HEIGHTS = [{"height": each} for each in np.linspace(0, 12, 40)]
WORK = {
    "nmc, linear": lambda: ly.eig(LINEAR, HEIGHTS, estimator=ly.estimators.NMC(2000, 1000))[-1],
    "auto, death": lambda: ly.eig(DEATH, {"time": 1.28}),
    "optimize, pk": lambda: ly.optimize(PK).eig,
    "black box, death": lambda: ly.eig(ly.problems.death(black_box=True), {"time": 1.28}),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", ly.LindleyWarning)
    print(jax.devices()[0].device_kind, "JAX", jax.__version__)
    for name, work in WORK.items():
        seconds = []
        for _ in range(2):
            began = time.perf_counter()
            value = work().value
            seconds.append(time.perf_counter() - began)
        print(f"{name}: {value:.3f} nats, {seconds[1]:.3f} s ({seconds[0]:.1f} cold)", flush=True)

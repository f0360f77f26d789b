"""How many processors this process may use, and how JAX is to use them."""

import os
import sys
from functools import cache

_MOST_THREADS = 8


def core_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


@cache
def concurrent_programs() -> int:
    """How many compiled programs may run at once. The first call makes room for them if it can.

    JAX's batched linear algebra blocks a thread of XLA's pool while it waits for others of the same
    pool, so as many programs as the pool has threads can wait for ever. The pool has one for each
    core, unless PJRT_NPROC or NPROC says otherwise when JAX first computes anything.
    """
    wanted, bridge = min(core_count(), _MOST_THREADS), sys.modules.get("jax._src.xla_bridge")
    stated = os.environ.get("PJRT_NPROC") or os.environ.get("NPROC") or ""
    pool = int(stated) if stated.isdecimal() else core_count()
    if not (stated or (bridge and bridge.backends_are_initialized())):
        os.environ["PJRT_NPROC"] = str(pool := max(pool, wanted + 2))
    return max(min(wanted, pool - 1), 1)


def dispatch_inline() -> None:
    """Have JAX run each program in the calling thread, if it is imported and has not yet started.

    Lindley waits for every result, and the hand-over to another thread doubles a short call's time.
    """
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_cpu_enable_async_dispatch", False)

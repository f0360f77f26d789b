import os
import tempfile
from pathlib import Path

import jax
import pytest
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("repeatable")


def pytest_configure(config):
    # JAX 0.10 still has XLA's older code generator, which compiles in about 60% of the time. JAX
    # 0.12 aborts on its flag. `make checks` and `make installs` use the one that users get.
    older = ["--xla_cpu_use_fusion_emitters=false"] if jax.__version_info__ < (0, 11) else []
    shorten_compiling(config, *older)


def shorten_compiling(config, *flags):
    """Most tests spend longer in compiling than in computing, and many compile the same programs.

    So the workers of one run share their programs, and XLA optimises them less than usual.
    """
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        stated = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = " ".join(["--xla_backend_optimization_level=1", *flags, stated])


@pytest.fixture(autouse=True, scope="module")
def _programs_released():
    """Each compiled program takes memory mappings, and Linux allows a process only 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()


@pytest.fixture
def compilations():
    """A list that gains an entry whenever JAX compiles a program."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)

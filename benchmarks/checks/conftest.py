import jax
import pytest

from tests.conftest import compilations, shorten_compiling

__all__ = ["compilations"]


def pytest_configure(config):
    shorten_compiling(config)


@pytest.fixture(autouse=True)
def _programs_released():
    """Each compiled program takes memory mappings, and Linux allows a process only 65,530."""
    yield
    jax.clear_caches()

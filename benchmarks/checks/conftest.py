import jax
import pytest

from tests.conftest import compilations, pytest_configure

__all__ = ["compilations", "pytest_configure"]


@pytest.fixture(autouse=True)
def _programs_released():
    """Each compiled program takes memory mappings, and Linux allows a process only 65,530."""
    yield
    jax.clear_caches()

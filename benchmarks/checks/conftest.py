from tests.conftest import compilations, pytest_configure

__all__ = ["compilations", "pytest_configure"]

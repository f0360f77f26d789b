from tests.conftest import compilations

__all__ = ["compilations"]

"""What Lindley raises. Each message names the thing, the cause and the remedy."""


class LindleyError(Exception):
    """The base of every error that a user's mistake can cause."""


class ModelError(LindleyError):
    """The prior, the design space or one of the model's functions is wrong."""


class DesignError(LindleyError):
    """A design does not fit the model's design space."""


class OutcomeError(LindleyError):
    """An outcome does not fit the model, or is impossible under it."""


class OptionError(LindleyError):
    """An option has a value that cannot be used."""


class SimulatorError(LindleyError):
    """The simulator gave no usable runs."""


class StoreError(LindleyError):
    """A study file cannot be opened or written."""


class LindleyWarning(UserWarning):
    """A finding that should not wait for `Study.check()`."""

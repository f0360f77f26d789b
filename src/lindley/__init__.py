"""Lindley: which experiment should I run next?"""

import lazy_loader as _lazy_loader

from lindley import cores as _cores

# These must run before the user's own code starts JAX.
_cores.concurrent_programs()
_cores.dispatch_inline()

# The names in `__init__.pyi` load on first use, so that `lindley --help` does not import JAX.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

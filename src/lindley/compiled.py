"""The border between NumPy on the host and compiled JAX programs."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np

from lindley.arrays import Array
from lindley.cores import concurrent_programs, dispatch_inline

dispatch_inline()  # in case JAX had not been imported when Lindley was

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD = "lindley-core"

# A program that does little work spends nearly all its time in being compiled. These options leave
# out LLVM's optimisations and the splitting into modules. XLA's older code generator is also the
# quicker to compile with, but later releases of JAX reject its option.
_QUICK_TO_COMPILE = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
} | ({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {})


def compiled(function: Callable[..., Any], *, optimised: bool = True) -> Callable[..., Any]:
    """Compile `function` to run in float64 and return NumPy arrays, in whichever thread calls.

    A program that does little work is ready several times sooner if it is not `optimised`.
    """
    jitted = jax.jit(function, compiler_options=None if optimised else _QUICK_TO_COMPILE)

    def call(*arguments: Any) -> Any:
        # An accelerator would otherwise keep ten bits of a single-precision product.
        precision = jax.default_matmul_precision("highest") if is_accelerated() else nullcontext()
        with jax.enable_x64(True), precision:
            return jax.tree.map(np.asarray, jitted(*arguments))

    return call


@cache
def is_accelerated() -> bool:
    return jax.default_backend() != "cpu"


def device_chunk_size(chunk: int) -> int:
    """Enlarge a chunk on an accelerator, which one that fits a processor's cache leaves idle."""
    return chunk * (16 if is_accelerated() else 1)


def as_key(data: jax.Array) -> jax.Array:
    """Make a key of the words from `seeds.key_data`, whatever the user's default generator is."""
    key: jax.Array = jax.random.wrap_key_data(data, impl="threefry2x32")
    return key


def fixed_key() -> jax.Array:
    """Return a constant key, for draws whose randomness does not matter."""
    return as_key(jax.numpy.zeros(2, np.uint32))


def padded(rows: Array, size: int) -> Array:
    """Repeat the last row up to `size` rows, so that a program sees one shape and valid values."""
    if len(rows) == size:
        return rows
    return np.concatenate([rows, np.repeat(rows[-1:], size - len(rows), axis=0)])


def in_chunks(function: Callable[..., Any], size: int, *arrays: Array) -> Any:
    """Apply a compiled row-wise function to any number of rows without compiling again."""
    count = len(arrays[0])
    results = [
        function(*(padded(array[start : start + size], size) for array in arrays))
        for start in range(0, count, size)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map in threads: small programs use one core each, and release the interpreter's lock.

    A call from within one of those threads runs there, as the pool must not wait on itself.
    """
    items = list(items)
    if len(items) < 2 or threading.current_thread().name.startswith(_THREAD):
        return list(map(function, items))
    return list(_threads().map(function, items))


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(concurrent_programs(), thread_name_prefix=_THREAD)

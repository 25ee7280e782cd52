"""How kernels are compiled and cached, and how they run without that."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, cached_property, update_wrapper
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from scheduler.model.cancellation import checkpoint

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Function = TypeVar("Function", bound=Callable[..., Any])


_interpreted = ContextVar("interpreted", default=False)


@contextmanager
def interpreting() -> Iterator[None]:
    """Kernels run as plain Python, which answers a small question long before Numba could compile them."""
    before = _interpreted.set(True)
    try:
        yield
    finally:
        _interpreted.reset(before)


@cache
def _numba() -> Any:
    import numba

    if baked := os.environ.get("BERTH_KERNEL_CACHE"):
        # Numba ignores a cache that it cannot write to, so one baked into an image is used through a copy.
        with suppress(OSError):
            copy = tempfile.mkdtemp(prefix="berth-kernels-")
            atexit.register(shutil.rmtree, copy, ignore_errors=True)
            numba.config.CACHE_DIR = shutil.copytree(baked, copy, dirs_exist_ok=True)  # type: ignore[attr-defined]
    return numba


class Kernel:
    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        update_wrapper(self, function)
        self.py_func, self._options = function, {"nogil": True, **options}

    @cached_property
    def compiled(self) -> Any:
        try:
            return _numba().njit(cache=True, **self._options)(self.py_func)
        except RuntimeError:  # Nowhere to write a cache.
            return _numba().njit(**self._options)(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        """By this, Numba compiles a call from another kernel."""
        return self.compiled._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        if not _interpreted.get():
            return self.compiled(*arguments)
        checkpoint()
        return self.py_func(*arguments)


KERNELS: list[Kernel] = []


def kernel(function: Function, **options: Any) -> Function:
    KERNELS.append(Kernel(function, **options))
    return cast(Function, KERNELS[-1])


def inner_kernel(function: Function) -> Function:
    """One that is called for each node or card. It cannot make arrays, so it need not count references to any."""
    return kernel(function, _nrt=False)

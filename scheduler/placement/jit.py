"""How kernels are compiled and cached."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: list[Any] = []

if _baked := os.environ.get("BERTH_KERNEL_CACHE"):
    # Numba ignores a cache that it cannot write to, so one baked into an image is used through a copy.
    with suppress(OSError):
        _copy = tempfile.mkdtemp(prefix="berth-kernels-")
        atexit.register(shutil.rmtree, _copy, ignore_errors=True)
        numba.config.CACHE_DIR = shutil.copytree(_baked, _copy, dirs_exist_ok=True)  # type: ignore[attr-defined]


def kernel(function: Function, **options: Any) -> Function:
    try:
        compiled = numba.njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:  # Nowhere to write a cache.
        compiled = numba.njit(nogil=True, **options)(function)
    KERNELS.append(compiled)
    return cast(Function, compiled)


def inner_kernel(function: Function) -> Function:
    """One that is called for each node or card. It cannot make arrays, so it need not count references to any."""
    return kernel(function, _nrt=False)

"""How kernels are compiled and cached."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: list[Any] = []


def _use_baked_cache(baked: Path) -> None:
    """Numba ignores a cache that it cannot write to, so one baked into an image is used through a copy."""
    copy = Path(tempfile.mkdtemp(prefix="berth-kernels-"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    for file in baked.glob("*/*"):
        (copy / file.parent.name).mkdir(exist_ok=True)
        shutil.copyfile(file, copy / file.parent.name / file.name)
    numba.config.CACHE_DIR = str(copy)  # type: ignore[attr-defined]


if "BERTH_KERNEL_CACHE" in os.environ:
    with suppress(OSError):  # The kernels are then compiled afresh.
        _use_baked_cache(Path(os.environ["BERTH_KERNEL_CACHE"]))


def kernel(function: Function) -> Function:
    try:
        compiled = numba.njit(cache=True, nogil=True)(function)
    except RuntimeError:  # Nowhere to write a cache.
        compiled = numba.njit(nogil=True)(function)
    KERNELS.append(compiled)
    return cast(Function, compiled)

"""The dtypes that every backend has: booleans, and numbers of at most 32 bits."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

DType: TypeAlias = np.dtype[Any]

# What a NumPy env's values usually are. Looking a type up here is the quickest test for that.
NUMPY_TYPES = {np.ndarray, *np.sctypeDict.values(), dict, tuple, int, str, bool, type(None)}


def narrowed(dtype: DTypeLike) -> DType:
    """Return the dtype that JAX uses by default for `dtype`: at most 32 bits wide."""
    dtype = np.dtype(dtype)
    return np.dtype(f"{dtype.kind}4") if dtype.itemsize > 4 and dtype.kind in "iuf" else dtype


def range_of(dtype: DType) -> tuple[float, float]:
    """Return the least and the greatest value of `dtype`, as the bounds of a space."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)

"""Read the whole numbers that callers pass as actions, refusing whatever a cast would change."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gridscope.arrays.backend import backend_of
from gridscope.arrays.tree import Array
from gridscope.errors import StepError

INT32 = np.dtype(np.int32)
_FEW = 64


def read_array(values: Any, what: str) -> Array:
    """Return a NumPy or JAX array of a caller's array, tensor, number, or lists of these."""
    if isinstance(getattr(values, "dtype", None), np.dtype):
        return values if hasattr(values, "astype") else np.asarray(values)
    if isinstance(values, Mapping):
        raise StepError(
            f"The {what} are a dict, but must be an array with one for each agent. For dicts, use "
            "gs.parallel_env."
        )
    # A tensor on a GPU cannot be read where it is.
    values = values.cpu() if hasattr(values, "cpu") else values
    items = values if isinstance(values, list | tuple) else [values]
    try:
        return backend_of(*items).xp.asarray(values)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise StepError(f"The {what} cannot be read as one array of numbers: {error}") from error


def read_integers(values: object, what: str = "actions") -> Array:
    """Return int32 values of any shape. Those that do not fit become the nearest that does."""
    array = read_array(values, what)
    if isinstance(values, list | tuple) and _has_bool(values):
        raise StepError(f"The {what} must be integers, but {values!r:.80} has a bool.")
    if array.dtype == INT32:
        return array
    # A few of NumPy's default integers are what most callers pass, so they take the short way.
    if type(array) is np.ndarray and array.dtype.kind == "i" and array.size <= _FEW:
        narrow = array.astype(INT32)
        if narrow.tolist() == array.tolist():
            return narrow
    backend = backend_of(array)
    if array.dtype.kind not in "iu":
        shown = f", {np.asarray(array).tolist()!r:.80}" if backend.is_concrete(array) else ""
        raise StepError(f"The {what} must be integers, but have dtype {array.dtype}{shown}.")
    if np.can_cast(array.dtype, INT32):
        return array.astype(INT32)
    # Saturate, since a cast would wrap 2**32 round to a valid 0.
    low = 0 if array.dtype.kind == "u" else -(2**31)
    return backend.xp.minimum(backend.xp.maximum(array, low), 2**31 - 1).astype(INT32)


def _has_bool(values: object) -> bool:
    if isinstance(values, list | tuple):
        return any(map(_has_bool, values))
    return type(values) is bool or getattr(values, "dtype", None) == np.bool_

"""The dtypes that every backend has: booleans, and numbers of at most 32 bits.

A number that a narrower integer dtype would wrap round is refused.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from gridscope.arrays.rules import Checker, fact_about

DType: TypeAlias = np.dtype[Any]

# What a NumPy env's values usually are. Looking a type up here is the quickest test for that.
NUMPY_TYPES = {np.ndarray, *np.sctypeDict.values(), dict, tuple, int, str, bool, type(None)}

_INTEGERS = {int, bool, np.bool_, np.int8, np.uint8, np.int16, np.int32, np.int64}
_MOST_LISTED = 32


class Rows(NamedTuple):
    """A fact about a traced array: it was taken from this known table."""

    table: Any


def is_within(value: Any, low: float, high: float) -> bool:
    """Tell whether all entries are sure to be in a range, even if they are traced."""
    if is_tracer(value):
        if (rows := fact_about(value, Rows)) is None:
            return False
        value = rows.table
    value = np.asarray(value)
    return bool(((value >= low) & (value <= high)).all())


def narrowed(dtype: DTypeLike) -> DType:
    """Return the dtype that JAX uses by default for `dtype`: at most 32 bits wide."""
    dtype = np.dtype(dtype)
    return np.dtype(f"{dtype.kind}4") if dtype.itemsize > 4 and dtype.kind in "iuf" else dtype


def range_of(dtype: DType) -> tuple[float, float]:
    """Return the least and the greatest value of `dtype`, as the bounds of a space."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)


def fitted(
    check: Checker,
    result: Any,
    value: Any,
    dtype: DType,
    describe: Callable[[object], str],
    counts: Callable[[Any], Any] | None = None,
) -> Any:
    """Return `result`, tied to a check that `dtype` holds all of `value`.

    Nothing is added to a traced program if the dtypes or the known values settle it.

    Args:
        describe: words the error for one value.
        counts: narrows a mask of the entries that do not fit down to those that are stored.
    """
    if (failed := _misfits(value, dtype)) is None:
        return result
    stored = counts(failed) if counts else failed
    if is_tracer(value):
        return check(result, stored, lambda found: describe(found["value"]), value=value)
    # A known value goes into the text, since JAX would cut it to 32 bits.
    if not is_tracer(stored):
        if not np.any(stored):
            return result
        failed = np.asarray(stored)
    first = np.broadcast_to(value, failed.shape)[failed].tolist()[0]
    return check(result, stored, lambda _: describe(first))


def surely_fits(value: Any, dtype: DType) -> bool:
    """A quick test that spares NumPy's usual writes the rest. It may give a false no."""
    if (kind := type(value)) is np.ndarray:
        if value.dtype.kind == "f" or value.size > _MOST_LISTED:
            return False
        return value.astype(dtype).tolist() == value.tolist()
    if kind in _INTEGERS:
        ends = _ends(dtype, dtype)
        return ends is None or ends[0] <= int(value) <= ends[1]
    return False


def cannot_hold(name: str, dtype: DType, value: object) -> str:
    low, high = range_of(dtype)
    return (
        f"{name} is {dtype}, which cannot hold {value}. Give it values from {low} to {high}, or a "
        "wider dtype."
    )


def as_compiled(value: Any, dtype: DType) -> Any:
    """Return `value` as compiled code would have it, if it goes into 32 bits.

    Rules may rely on 32-bit arithmetic that wraps, and NumPy does some of that in 64 bits.
    """
    given = getattr(value, "dtype", dtype)
    if dtype.itemsize < 4 or given.itemsize < 8 or given.kind == "f":
        return value
    return value.astype(dtype if given.kind == "i" else np.uint32)


def _misfits(value: Any, dtype: DType) -> Any:
    """Return a mask of the entries that `dtype` cannot hold, or None if there surely are none."""
    if type(value) is int:
        low, high = _ends(dtype, dtype) or (value, value)
        return None if low <= value <= high else np.True_
    if not (is_traced := is_tracer(value)):
        value = np.asarray(value)
    if (given := value.dtype) == dtype or (ends := _ends(given, dtype)) is None:
        return None
    if given.kind == "f":
        value = value.astype(np.promote_types(given, np.float32))
        failed = ~((value > float(ends[0] - 1)) & (value < float(ends[1] + 1)))
    elif is_traced:
        if is_within(value, *ends):
            return None
        failed = (value < given.type(ends[0])) | (value > given.type(ends[1]))
    else:
        failed = value.astype(dtype) != value
    return failed if is_traced or 1 in failed.tobytes() else None


@functools.cache
def _ends(given: DType, wanted: DType) -> tuple[int, int] | None:
    """Return the least and greatest `given` that `wanted` holds, or None if no check is due."""
    if wanted.kind not in "iu" or given.kind not in "iuf":
        return None
    if given != wanted and np.can_cast(given, wanted):
        return None
    (least, most), (low, high) = range_of(given), range_of(narrowed(wanted))
    return int(max(least, low)), int(min(most, high))


def is_tracer(value: object) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.core.Tracer)

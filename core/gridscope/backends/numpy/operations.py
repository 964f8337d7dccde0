"""The operations on NumPy, where control flow is Python's own.

Each call tries NumPy's own way first, which is right for ordinary input.
"""

import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gridscope.arrays import checks
from gridscope.arrays.backend import (
    Backend,
    Word,
    check_padding,
    check_taken,
    flat_indices,
    index_parts,
    table_of,
)
from gridscope.arrays.checks import Message
from gridscope.arrays.dtypes import NUMPY_TYPES, narrowed
from gridscope.arrays.rules import AGREED, running_rules
from gridscope.arrays.tree import Array, ArrayLike, conform, is_traced, tree_map
from gridscope.backends.guards import Guarded, locked, read_only, refusing_unstable_ties, watching
from gridscope.backends.xp import XP
from gridscope.errors import StepError

T = TypeVar("T")

# A step uses these so often that looking them up in NumPy would show.
_ARRAY = np.ndarray
_BOOL, _INT32, _UINT32 = map(np.dtype, (bool, np.int32, np.uint32))
# For one index, brackets are several times quicker than `take`. For an array they are slower.
ONE_INDEX = {int, np.int16, np.int32, np.int64}
_ONE_COUNT = {bool, np.bool_, *ONE_INDEX}

_BOOLS: tuple[Any, Any] = (np.False_, np.True_)
_contents_of = operator.methodcaller("tobytes")
_concatenate = inspect.unwrap(np.concatenate)


class NumpyBackend(Backend):
    name, xp = "numpy", XP

    def raw_take(self, table: Array, index: Any) -> Array:
        return table[index] if type(index) in ONE_INDEX else table.take(index, 0)

    # A step makes dozens of these calls, so the simplest are C functions.
    flat_index: Any = staticmethod(np.ndarray.dot)
    owned: Any = staticmethod(operator.methodcaller("copy"))
    read_only: Any = staticmethod(read_only)
    locked: Any = staticmethod(locked)

    def tally(
        self, size: int, keys: Array, values: Array, asked: Array, *, add: bool = False
    ) -> Array:
        table = np.zeros(size, values.dtype)
        (np.add if add else np.maximum).at(table, keys, values)
        return table.take(asked)

    def raw_shortcut(self, needed: Callable[[], Any], fn: Callable[[], T], usual: T) -> T:
        counts = needed()
        if type(counts) is _ARRAY:
            counts = counts.tobytes().lstrip(b"\0")
        elif type(counts) not in _ONE_COUNT:
            counts = has_true(counts)
        return fn() if counts else usual

    def raise_if(self, value: T, failed: Any, message: Message, details: Mapping[str, Any]) -> T:
        if has_true(failed):
            if flag := checks.current_flag():
                flag.failed = True
            else:
                checks.fail(checks.describe_failure(failed, message, details))
        return value

    def probe(self, fn: Callable[..., T], *arguments: object) -> T:
        # Branches, which take no arguments, are tried in the middle of steps.
        with checks.flagging():
            return watching(refusing_unstable_ties()(fn))(*arguments) if arguments else fn()

    def remembering(self, fn: Callable[..., Array]) -> Callable[..., Array]:
        last: Any = None, None

        def run(*arrays: Any) -> Array:
            nonlocal last
            key, result = last
            if (contents := [*map(_contents_of, arrays)]) != key:
                last = contents, (result := read_only(fn(*arrays)))
            return result

        return run

    def admit(self, state: T) -> T:
        if type(fields := vars(state)) is Guarded or NUMPY_TYPES.issuperset(
            map(type, fields.values())
        ):
            return state
        if is_traced(state):
            raise StepError("JAX cannot trace this on this backend. Use backend='jax'.")
        return tree_map(np.asarray, state)

    # Words are Python integers: faster than NumPy's scalars, and silent about overflow.

    def key_words(self, key: Array) -> tuple[Word, Word]:
        first, second = np.asarray(key).tolist()
        return first, second

    def word(self, value: Any) -> Word:
        return int(value) & 0xFFFFFFFF

    def key(self, first: Word, second: Word) -> Array:
        return np.array((first, second), _UINT32)

    def constant(self, values: object, dtype: DTypeLike | None = None) -> Array:
        table = np.asarray(table_of(values, dtype))
        table.flags.writeable = False
        return table

    def take(self, table: Array, index: Any) -> Array:
        try:
            if type(index) in ONE_INDEX and table.ndim == 1:
                return table[index]
            return table.take(index, 0)
        except (IndexError, TypeError):
            check_taken(table, index)
        index = np.asarray(index, np.int64)
        return table.take(np.where(index < 0, index + len(table), index), 0, mode="clip")

    def set(self, array: Array, index: Any, value: ArrayLike) -> Array:
        if getattr(value, "dtype", None) is not array.dtype:
            value = self._written(array, index, value)
        result: Any = array.copy()
        try:
            result[index] = value
        except (IndexError, OverflowError):
            if type(index) in ONE_INDEX and array.ndim and not -len(array) <= index < len(array):
                return result
            return _set_within_range(np.asarray(array), index, value)
        return result

    def scatter(self, array: Array, index: Any, values: Any) -> Array:
        is_number = type(values) is int
        if not (0 <= values < 128 if is_number else getattr(values, "dtype", None) is array.dtype):
            values = self._written(array, index, values, is_flat=True)
        result: Any = array.copy()
        try:
            # `put` is the quicker, but it neither broadcasts nor takes a mask.
            is_plain = type(index) is _ARRAY and index.dtype is _INT32
            if is_plain and (is_number or getattr(values, "shape", 0) == index.shape):
                result.put(index, values)
            else:
                result.ravel()[index] = values
        except (IndexError, OverflowError):
            index = flat_indices(np, index)
            inside = (index < array.size) & (index >= -array.size)
            values = np.broadcast_to(values, index.shape)[inside]
            result.ravel()[index[inside]] = values
        return result

    def any(self, array: Array, axis: int | None = None) -> Array:
        return _BOOLS[has_true(array)] if axis is None else np.logical_or.reduce(array, axis, bool)

    def all(self, array: Array, axis: int | None = None) -> Array:
        if axis is None:
            is_mask = getattr(array, "dtype", None) is _BOOL
            return _BOOLS[0 not in (array if is_mask else np.asarray(array, bool)).tobytes()]
        return np.logical_and.reduce(array, axis, bool)

    def sum(self, array: Array, axis: int | None = None) -> Array:
        return np.add.reduce(array, axis, np.float32 if array.dtype.kind == "f" else np.int32)

    def pad(self, array: Array, shape: Sequence[int]) -> Array:
        check_padding(array, shape)
        padded = np.zeros(shape, array.dtype)
        padded[tuple(map(slice, array.shape))] = array
        return padded

    def join(self, pieces: Sequence[Array], dtype: DTypeLike, count: int) -> Array:
        rows = []
        for row in pieces:
            if row.ndim != 2:
                row = row.reshape(len(row), -1 if len(row) else math.prod(row.shape[1:]))
            rows.append(row if len(row) == count else row.repeat(count, 0))
        return _concatenate(rows, 1, dtype=narrowed(dtype), casting="unsafe")

    def select(self, condition: ArrayLike, chosen: T, otherwise: T) -> T:
        def pick(old: Array, new: Array) -> Array:
            if new is old:
                return old
            picked = np.where(condition, conform(new, old), old)
            return picked.astype(narrowed(picked.dtype), copy=False)

        return tree_map(pick, otherwise, self._selected(condition, chosen, otherwise))

    # Where the branches are known to agree, as they nearly always are, nothing is left to check.

    def either(
        self, condition: ArrayLike, if_true: Callable[[], T], if_false: Callable[[], T]
    ) -> T:
        place = getattr(if_false, "__code__", None), getattr(if_true, "__code__", None)
        if running_rules().places.get(place) is AGREED:
            return if_true() if condition else if_false()
        return super().either(condition, if_true, if_false)

    def when(
        self, condition: ArrayLike, fn: Callable[[T], T], value: T, *, rare: bool = False
    ) -> T:
        if running_rules().places.get(getattr(fn, "__code__", None)) is AGREED:
            return fn(value) if condition else value
        return super().when(condition, fn, value)

    def shortcut(self, needed: Callable[[], ArrayLike], fn: Callable[[], T], usual: T) -> T:
        if running_rules().places.get(getattr(fn, "__code__", None)) is AGREED:
            return self.raw_shortcut(needed, fn, usual)
        return super().shortcut(needed, fn, usual)


class NativeBackend(NumpyBackend):
    """A native env's arrays are NumPy's, so code outside its compiled step works as on NumPy."""

    name = "native"


def has_true(array: Any) -> bool:
    # On the small arrays of a step, this is several times quicker than NumPy's own `any`.
    if getattr(array, "dtype", None) is not _BOOL:
        array = np.asarray(array, bool)
    return 1 in array.tobytes()


def _set_within_range(array: NDArray[Any], index: object, value: ArrayLike) -> Array:
    """Send each index that is out of range to a spare place at the end of its axis."""
    parts, widths = [], [(0, 0)] * array.ndim
    for part, axis in index_parts(np, index, array.shape):
        if axis is not None:
            size, widths[axis] = array.shape[axis], (0, 1)
            part = part.astype(np.int64)
            part = np.where((part < -size) | (part >= size), size, part + size * (part < 0))
        parts.append(part)
    padded = np.pad(array, widths) if widths else array.copy()
    padded[tuple(parts)] = np.asarray(value).astype(array.dtype)
    return np.array(padded[tuple(map(slice, array.shape))])

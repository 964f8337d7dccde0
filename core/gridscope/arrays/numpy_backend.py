"""The NumPy backend, where control flow is Python's own."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from gridscope.arrays.backend import Backend, backend_of, narrowed
from gridscope.arrays.checks import Message, describe_failure, raise_now
from gridscope.arrays.tree import Array, conform, named_leaves, tree_map
from gridscope.errors import StepError

T = TypeVar("T")

_BOOLS = (np.False_, np.True_)
_OWN_TYPES = {np.ndarray, *np.sctypeDict.values(), dict, tuple, int, str, bool, type(None)}


class NumpyBackend(Backend):
    name = "numpy"
    xp = np

    def constant(self, values: Any, dtype: Any = None) -> Array:
        table = np.array(values, dtype or narrowed(np.asarray(values).dtype))
        table.flags.writeable = False
        return table

    def take(self, table: Array, index: Array) -> Array:
        return table.take(index, 0)

    def set(self, array: Array, index: Any, value: Any) -> Array:
        array = array.copy()
        array[index] = value
        return array

    def scatter(self, array: Array, index: Array, values: Any) -> Array:
        result = array.copy()
        try:
            result.ravel()[index] = values
        except IndexError:
            inside = index < array.size
            result.ravel()[index[inside]] = np.broadcast_to(values, index.shape)[inside]
        return result

    def any(self, array: Array, axis: int | None = None) -> Array:
        return _BOOLS[_has_true(array)] if axis is None else array.any(axis)

    def all(self, array: Array, axis: int | None = None) -> Array:
        if axis is None:
            return _BOOLS[0 not in np.asarray(array, bool).tobytes()]
        return array.all(axis)

    def sum(self, array: Array, axis: int | None = None) -> Array:
        return np.add.reduce(array, axis, np.float32 if array.dtype.kind == "f" else np.int32)

    def pad(self, array: Array, shape: Sequence[int]) -> Array:
        padded = np.zeros(shape, array.dtype)
        padded[tuple(map(slice, array.shape))] = array
        return padded

    def join(self, pieces: Sequence[Array], dtype: Any, count: int) -> Array:
        rows = [piece if piece.ndim == 2 else piece.reshape(len(piece), -1) for piece in pieces]
        rows = [row if len(row) == count else row.repeat(count, axis=0) for row in rows]
        return np.concatenate(rows, axis=1, dtype=dtype, casting="unsafe")

    def switch(self, index: Array, branches: Sequence[Callable[[T], T]], value: T) -> T:
        return branches[index](value)

    def either(self, condition: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
        return if_true() if condition else if_false()

    def when(self, condition: Array, fn: Callable[[T], T], value: T, *, rare: bool = False) -> T:
        return fn(value) if condition else value

    def shortcut(self, needed: Callable[[], Array], fn: Callable[[], T], usual: T) -> T:
        return fn() if _has_true(needed()) else usual

    def fori_loop(self, count: int, body: Callable[[Any, T], T], value: T) -> T:
        for index in range(count):
            value = body(index, value)
        return value

    def while_loop(self, going: Callable[[T], Array], body: Callable[[T], T], value: T) -> T:
        while going(value):
            value = body(value)
        return value

    def select(self, condition: Array, chosen: T, otherwise: T) -> T:
        def pick(old: Array, new: Array) -> Array:
            return old if new is old else np.where(condition, conform(new, old), old)

        return tree_map(pick, otherwise, chosen)

    def materialize(self, value: T) -> T:
        return value

    def is_concrete(self, value: Any) -> bool:
        return True

    def _raise_if(self, value: T, failed: Array, message: Message, details: Mapping[str, Any]) -> T:
        if _has_true(failed):
            raise_now(StepError(describe_failure(failed, message, details)))
        return value

    def _traced_once(self, fn: Callable[[Any], Array]) -> Callable[[Any], Array]:
        return fn

    def _flat_index(self, pairs: Array, strides: Array) -> Array:
        return pairs.dot(strides)

    def _tie(self, array: Array, zero: Array) -> Array:
        return array

    def _admit(self, state: Any) -> Any:
        if _OWN_TYPES.issuperset(map(type, vars(state).values())):
            return state
        if not all(backend_of(leaf).is_concrete(leaf) for _, leaf in named_leaves(state)):
            raise StepError("The NumPy backend cannot be traced by JAX. Use backend='jax'.")
        return tree_map(np.asarray, state)

    def _adopt(self, tree: T) -> T:
        return tree

    def _owned(self, array: Array) -> Array:
        return array.copy()

    def _probe(self, fn: Callable[..., Any], *arguments: Any) -> Any:
        return fn(*arguments)

    def _building(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    # Words are Python integers: faster than NumPy's scalars, and silent about overflow.

    def _key_words(self, key: Array) -> tuple[Any, Any]:
        first, second = np.asarray(key).tolist()
        return first, second

    def _word(self, value: Any) -> Any:
        return int(value)

    def _key(self, first: Any, second: Any) -> Array:
        return np.array((first, second), np.uint32)


def _has_true(array: Array) -> bool:
    # On the small arrays of a step, this is several times quicker than NumPy's own `any`.
    return 1 in np.asarray(array, bool).tobytes()

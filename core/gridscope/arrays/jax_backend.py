"""The JAX backend, in the forms that XLA compiles best."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import DTypeLike

from gridscope.arrays import jax_fusion
from gridscope.arrays.backend import Backend, check_padding, check_taken, table_of
from gridscope.arrays.dtypes import narrowed
from gridscope.arrays.indices import flat_indices, index_parts, is_mask
from gridscope.arrays.jax_batching import select
from gridscope.arrays.jax_runtime import JaxRuntime
from gridscope.arrays.running import Scatter, noted
from gridscope.arrays.tree import Array, ArrayLike, is_traced

T = TypeVar("T")

_NO_PART: tuple[Any, None] = None, None
_LONGEST_UNROLLED_REDUCTION = 4
# Up to this many entries times indices, a chain of masked copies fuses and beats a scatter.
_LARGEST_MASKED_SCATTER = 256


class JaxBackend(Backend):
    name = "jax"

    def __init__(self, runtime: JaxRuntime | None = None) -> None:
        super().__init__(runtime or JaxRuntime())

    def constant(self, values: object, dtype: DTypeLike | None = None) -> Array:
        with self._runtime.building():
            return jnp.asarray(table_of(values, dtype))

    def take(self, table: Array, index: ArrayLike) -> Array:
        index = index if hasattr(index, "dtype") else _array(index)
        check_taken(table, index)
        if not len(table):
            return jnp.zeros((*np.shape(index), *table.shape[1:]), table.dtype)
        if is_traced(index) and index.dtype.kind == "u":
            return self._runtime.take(table, jnp.asarray(index, np.uint32))
        index = _from_start(index, len(table))
        if not is_traced(index) and not index.ndim:
            index = min(max(int(index), 0), len(table) - 1)
        return self._runtime.take(table, index)

    def set(self, array: Array, index: object, value: ArrayLike) -> Array:
        value = self._written(array, index, value)
        array, value = jnp.asarray(array), _array(value).astype(array.dtype)
        parts = list(index_parts(jnp, index, array.shape))
        first, axis = parts[0] if len(parts) == 1 else _NO_PART
        if not array.size:
            return array
        if axis == 0 and not first.ndim and array.size <= self._largest_masked_copy():
            rows = lax.broadcasted_iota(jnp.int32, array.shape, 0)
            return jnp.where(rows == _from_start(first, len(array)), value, array)
        if is_mask(first) and value.ndim <= array.ndim - first.ndim:
            return jnp.where(first[(..., *[None] * (array.ndim - first.ndim))], value, array)
        places = tuple(p for part, axis in parts for p in _as_places(part, axis, array, value))
        return array.at[places].set(value, mode="drop")

    def scatter(self, array: Array, index: ArrayLike, values: ArrayLike) -> Array:
        values = self._written(array, index, values, is_flat=True)
        index, values = flat_indices(jnp, index), _array(values).astype(array.dtype)
        if is_mask(index) or not array.size:
            return self.set(array.ravel(), index, values).reshape(array.shape)
        return noted(Scatter(array, index, values, self._scattered(array, index, values)))

    def _scattered(self, array: Array, index: Array, values: Array) -> Array:
        index = _from_start(index, array.size)
        if index.size * array.size <= _LARGEST_MASKED_SCATTER:
            places = np.arange(array.size, dtype=np.int32).reshape(array.shape)
            values, index = jnp.broadcast_to(values, index.shape).ravel(), index.ravel()
            for i in range(index.size):
                array = jnp.where(index[i] == places, values[i], array)
            return jnp.asarray(array)
        flat = jnp.ravel(array).at[index].set(values, mode="drop", wrap_negative_indices=False)
        return flat.reshape(array.shape)

    def _largest_masked_copy(self) -> int:
        """Return the size up to which a masked copy, which fuses, beats writing one entry."""
        # A GPU pays more for each kernel.
        return 16 if jax_fusion.compiles_for_cpu() else 64

    def any(self, array: Array, axis: int | None = None) -> Array:
        return _reduce(jnp.logical_or, jax_fusion.has_true, jnp.asarray(array, bool), axis)

    def all(self, array: Array, axis: int | None = None) -> Array:
        return _reduce(jnp.logical_and, jnp.all, jnp.asarray(array, bool), axis)

    def sum(self, array: Array, axis: int | None = None) -> Array:
        dtype = jnp.float32 if array.dtype.kind == "f" else jnp.int32
        total = functools.partial(jnp.sum, dtype=dtype)
        return _reduce(jnp.add, total, jnp.asarray(array, dtype), axis)

    def pad(self, array: Array, shape: Sequence[int]) -> Array:
        check_padding(array, shape)
        return jax_fusion.pad(array, shape)

    def join(self, pieces: Sequence[Array], dtype: DTypeLike, count: int) -> Array:
        return jax_fusion.join(pieces, narrowed(dtype), count)

    def select(self, condition: ArrayLike, chosen: T, otherwise: T) -> T:
        return select(condition, self._selected(condition, chosen, otherwise), otherwise)

    def materialize(self, value: T) -> T:
        return jax_fusion.materialize(value)


def _array(value: object) -> Array:
    """Keep a known value in NumPy, where working on it adds nothing to the program."""
    return jnp.asarray(value) if is_traced(value) else np.asarray(value)


def _from_start(index: Any, length: int) -> Array:
    """Return int32 indices that count from the start. Those out of range stay so."""
    if not is_traced(index):
        wide = np.asarray(index, np.int64)
        return np.clip(wide + length * (wide < 0), -1, length).astype(np.int32)
    if index.dtype.kind in "bu":
        return index.astype(np.int32)
    index = lax.convert_element_type(index, np.int32)
    return lax.select(lax.lt(index, np.int32(0)), lax.add(index, np.int32(length)), index)


def _as_places(part: Any, axis: int | None, array: Array, value: Array) -> Sequence[object]:
    """Turn a part of an index into parts that JAX can trace."""
    if axis is not None:
        places = _from_start(part, array.shape[axis])
        return [jnp.where(places < 0, array.shape[axis], places)]
    if not (is_mask(part) and is_traced(part)):
        return [part]
    # The count of true entries is unknown, unless there is one value for each.
    is_one_each = value.ndim > array.ndim - part.ndim and len(value) != 1
    return jnp.nonzero(part, size=len(value) if is_one_each else part.size, fill_value=part.shape)


def _reduce(
    combine: Callable[..., jax.Array], reduce: Callable[..., Array], array: Array, axis: int | None
) -> Array:
    # A reduction ends a fusion, where a few slices would not.
    if axis is None:
        array, axis = array.ravel(), 0
    if not 0 < array.shape[axis] <= _LONGEST_UNROLLED_REDUCTION or not is_traced(array):
        return reduce(array, axis=axis)
    slices = (lax.index_in_dim(array, i, axis, keepdims=False) for i in range(array.shape[axis]))
    return functools.reduce(combine, slices)

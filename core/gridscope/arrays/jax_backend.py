"""The JAX backend. On concrete values it branches in Python, so eager steps compile little."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gridscope.arrays import jax_batching, jax_checks, jax_fusion
from gridscope.arrays.backend import Backend, narrowed
from gridscope.arrays.checks import Message, describe_failure, raise_now
from gridscope.arrays.jax_batching import batch_max, branch, is_traced, varying
from gridscope.arrays.tree import Array, conform, register_records, tree_map
from gridscope.errors import StepError

T = TypeVar("T")

_LONGEST_UNROLLED_REDUCTION = 4
# Up to this size a masked copy, which fuses and vectorises, beats a scatter.
_LARGEST_MASKED_UPDATE = 64
_LARGEST_MASKED_SCATTER = 256


class JaxBackend(Backend):
    name = "jax"
    xp = jnp

    def __init__(self) -> None:
        register_records()

    def constant(self, values: Any, dtype: Any = None) -> Array:
        with self._building():
            return jnp.asarray(np.asarray(values, dtype or narrowed(np.asarray(values).dtype)))

    def take(self, table: Array, index: Array) -> Array:
        if not is_traced((table, index)) and jax_batching.is_tracing() and table.size:
            values = np.take(np.asarray(table), np.asarray(index), 0, mode="clip")
            return self.constant(values, values.dtype)
        table = jnp.asarray(table)
        if isinstance(index, int):
            return lax.index_in_dim(table, index, keepdims=False)
        # This traces several times sooner than indexing. XLA clamps every gather by itself.
        index = jnp.asarray(index)
        axes = tuple(range(index.ndim, index.ndim + table.ndim - 1))
        rows = lax.GatherDimensionNumbers(axes, collapsed_slice_dims=(0,), start_index_map=(0,))
        starts = lax.expand_dims(index, (index.ndim,))
        return lax.gather(table, starts, rows, (1, *table.shape[1:]), mode="promise_in_bounds")

    def set(self, array: Array, index: Any, value: Any) -> Array:
        array = jnp.asarray(array)
        value = jnp.asarray(value).astype(array.dtype)
        if array.size > _LARGEST_MASKED_UPDATE or not _is_one_integer(index):
            return array.at[index].set(value)
        rows = lax.broadcasted_iota(jnp.int32, array.shape, 0)
        return jnp.where(rows == jnp.where(index < 0, index + len(array), index), value, array)

    def scatter(self, array: Array, index: Array, values: Any) -> Array:
        values = jnp.asarray(values).astype(array.dtype)
        if index.size * array.size <= _LARGEST_MASKED_SCATTER:
            places = np.arange(array.size, dtype=np.int32).reshape(array.shape)
            index = index if is_traced(index) else np.asarray(index)
            values, index = jnp.broadcast_to(values, index.shape).ravel(), index.ravel()
            for i in range(index.size):
                array = jnp.where(index[i] == places, values[i], array)
            return jnp.asarray(array)
        flat = jnp.ravel(array).at[index].set(values, mode="drop", wrap_negative_indices=False)
        return flat.reshape(array.shape)

    def any(self, array: Array, axis: int | None = None) -> Array:
        return _reduce(jnp.logical_or, jnp.any, jnp.asarray(array, bool), axis)

    def all(self, array: Array, axis: int | None = None) -> Array:
        return _reduce(jnp.logical_and, jnp.all, jnp.asarray(array, bool), axis)

    def sum(self, array: Array, axis: int | None = None) -> Array:
        dtype = jnp.float32 if array.dtype.kind == "f" else jnp.int32
        total = functools.partial(jnp.sum, dtype=dtype)
        return _reduce(jnp.add, total, jnp.asarray(array, dtype), axis)

    def pad(self, array: Array, shape: Sequence[int]) -> Array:
        return jax_fusion.pad(array, shape)

    def join(self, pieces: Sequence[Array], dtype: Any, count: int) -> Array:
        return jax_fusion.join(pieces, dtype, count)

    def switch(self, index: Array, branches: Sequence[Callable[[T], T]], value: T) -> T:
        if is_traced(index):
            return jax_batching.switch(index, branches, value, self.select)
        return branches[int(index)](value)

    def either(self, condition: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
        if not is_traced(condition):
            return if_true() if condition else if_false()
        condition = jnp.asarray(condition, bool)
        with branch(lambda: condition):
            chosen = if_true()
        with branch(lambda: jnp.logical_not(condition)):
            return self.select(condition, chosen, if_false())

    def when(self, condition: Array, fn: Callable[[T], T], value: T, *, rare: bool = False) -> T:
        if not is_traced(condition):
            return fn(value) if condition else value
        condition = jnp.asarray(condition, bool)

        def apply_where_needed() -> T:
            with branch(lambda: condition):
                return self.select(condition, fn(value), value)

        if not rare:
            return apply_where_needed()
        return lax.cond(
            batch_max(condition), lambda: varying(apply_where_needed()), lambda: varying(value)
        )

    def shortcut(self, needed: Callable[[], Array], fn: Callable[[], T], usual: T) -> T:
        return fn()

    def fori_loop(self, count: int, body: Callable[[Any, T], T], value: T) -> T:
        # On a CPU even two turns compile sooner as a loop. On a GPU each turn launches kernels.
        longest_unrolled = 1 if jax.default_backend() == "cpu" else 2
        if count > longest_unrolled and jax_batching.is_tracing():
            bounds = jnp.int32(0), jnp.int32(count)
            with jax_batching.looping_over(value):
                return lax.fori_loop(*bounds, lambda i, v: varying(body(i, v)), varying(value))
        for index in range(count):
            value = body(index, value)
        return value

    def while_loop(self, going: Callable[[T], Array], body: Callable[[T], T], value: T) -> T:
        while not is_traced(condition := going(value)):
            if not condition:
                return value
            value = body(value)

        def advance(current: T) -> T:
            with branch(lambda: going(current)):
                return varying(body(current))

        return lax.while_loop(going, advance, varying(value))

    def select(self, condition: Array, chosen: T, otherwise: T) -> T:
        def simplified(leaf: Array) -> Array:
            # XLA would spend a kernel on filling a constant array that has one value.
            if is_traced(leaf) or np.size(leaf) < 2:
                return leaf
            values = np.asarray(leaf)
            return values.flat[0] if (values == values.flat[0]).all() else leaf

        def pick(old: Array, new: Array) -> Array:
            if new is old:
                return old
            if is_traced(condition) and np.shape(new) == np.shape(old):
                new = simplified(new)
            return jnp.where(condition, conform(new, old), old)

        return tree_map(pick, otherwise, chosen)

    def materialize(self, value: T) -> T:
        return jax_fusion.materialize(value)

    def is_concrete(self, value: Any) -> bool:
        return not is_traced(value)

    def _raise_if(self, value: T, failed: Array, message: Message, details: Mapping[str, Any]) -> T:
        failed = jax_batching.if_taken(failed)
        if is_traced((failed, dict(details))):
            return jax_checks.raise_if(value, failed, message, details)
        if np.any(np.asarray(failed)):
            raise_now(StepError(describe_failure(failed, message, details)))
        return value

    def _traced_once(self, fn: Callable[[Any], Array]) -> Callable[[Any], Array]:
        cached = jax.jit(lambda value: fn(value), inline=True)
        return lambda value: cached(value) if jax_batching.is_tracing() else fn(value)

    def _flat_index(self, pairs: Array, strides: Array) -> Array:
        return pairs[..., 0] * strides[0] + pairs[..., 1] * strides[1]

    def _tie(self, array: Array, zero: Array) -> Array:
        return array + zero.astype(array.dtype) if is_traced(zero) else array

    def _admit(self, state: Any) -> Any:
        return self._adopt(state)

    def _owned(self, array: Array) -> Array:
        return array

    def _adopt(self, tree: T) -> T:
        def adopt(leaf: Array) -> Array:
            leaf = leaf if isinstance(leaf, jax.Array) else jnp.asarray(leaf)
            # A weakly typed result, passed back in, would be compiled for anew.
            leaf = lax.convert_element_type(leaf, leaf.dtype) if leaf.weak_type else leaf
            return lax.stop_gradient(leaf) if leaf.dtype.kind == "f" else leaf

        return varying(jax.tree.map(adopt, tree))

    def _probe(self, fn: Callable[..., Any], *arguments: Any) -> Any:
        return jax.eval_shape(lambda *inputs: fn(*inputs), *arguments)

    def _building(self) -> contextlib.AbstractContextManager[Any]:
        return jax.core.eval_context()

    def _key_words(self, key: Array) -> tuple[Any, Any]:
        return key[0], key[1]

    def _word(self, value: Any) -> Any:
        return np.uint32(value) if isinstance(value, int) else value.astype(jnp.uint32)

    def _key(self, first: Any, second: Any) -> Array:
        return jnp.where(np.array([True, False]), first, second)


def _reduce(
    combine: Callable[..., Array], reduce: Callable[..., Array], array: Array, axis: int | None
) -> Array:
    # A reduction ends a fusion, where a few slices would not.
    if axis is None:
        array, axis = array.ravel(), 0
    if not 0 < array.shape[axis] <= _LONGEST_UNROLLED_REDUCTION or not is_traced(array):
        return reduce(array, axis=axis)
    slices = (lax.index_in_dim(array, i, axis, keepdims=False) for i in range(array.shape[axis]))
    return functools.reduce(combine, slices)


def _is_one_integer(index: Any) -> bool:
    if isinstance(index, int):
        return not isinstance(index, bool)
    return getattr(index, "shape", None) == () and index.dtype.kind in "iu"

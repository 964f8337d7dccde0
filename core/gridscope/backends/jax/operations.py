"""The operations on JAX, in the forms that XLA compiles best.

They branch on known values in Python, to compile less.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import DTypeLike

from gridscope.arrays import checks
from gridscope.arrays.backend import (
    Backend,
    Scatter,
    Word,
    check_padding,
    check_taken,
    flat_indices,
    get_backend,
    index_parts,
    is_mask,
    table_of,
)
from gridscope.arrays.checks import Message
from gridscope.arrays.dtypes import Rows, is_tracer, narrowed
from gridscope.arrays.rules import noted
from gridscope.arrays.tree import Array, ArrayLike, conform, is_traced, tree_map
from gridscope.backends.guards import watching
from gridscope.backends.jax import failures, tuning
from gridscope.backends.jax.failures import (
    batch_max,
    branch,
    carrying_flag,
    if_taken,
    lowered_flag,
    merged,
    select,
)
from gridscope.backends.jax.internals import (
    call_with_auto_axes,
    current_trace,
    is_tracing,
    manual_axes,
    outside_any_trace,
    varying,
)
from gridscope.backends.jax.tuning import apply_rarely
from gridscope.backends.xp import Adjusted, adjust_jax_s

T = TypeVar("T")
P = ParamSpec("P")

XP: ModuleType = Adjusted(jnp, adjust_jax_s, f"{__name__}:XP")

_NO_PART: tuple[Any, None] = None, None
_LONGEST_UNROLLED_REDUCTION = 4
# Up to this many entries times indices, a chain of masked copies fuses and beats a scatter.
_LARGEST_MASKED_SCATTER = 256
# What an entry of a table costs to write and to read, in comparisons of a pair.
_WRITE_COST, _READ_COST = 32, 4


class JaxBackend(Backend):
    name, xp = "jax", XP

    def raw_take(self, table: Array, index: Any) -> Array:
        if not is_traced((table, index)) and is_tracing() and table.size:
            values = np.take(np.asarray(table), np.asarray(index), 0, mode="clip")
            with self.building():
                return jnp.asarray(values)
        given, table = table, jnp.asarray(table)
        if isinstance(index, int):
            # Eagerly, a static slice would be compiled anew for every index.
            pick = lax.index_in_dim if is_tracing() else lax.dynamic_index_in_dim
            return pick(table, index, keepdims=False)
        # This traces several times sooner than indexing. XLA clamps every gather by itself.
        index = jnp.asarray(index)
        axes = tuple(range(index.ndim, index.ndim + table.ndim - 1))
        rows = lax.GatherDimensionNumbers(axes, collapsed_slice_dims=(0,), start_index_map=(0,))
        starts = lax.expand_dims(index, (index.ndim,))
        taken = lax.gather(table, starts, rows, (1, *table.shape[1:]), mode="promise_in_bounds")
        return noted(taken, Rows(given)) if is_tracer(taken) and not is_tracer(given) else taken

    def non_negative(self, index: Array) -> Array:
        return lax.convert_element_type(index, np.uint32) if is_traced(index) else index

    def flat_index(self, pairs: Array, strides: Array) -> Array:
        return pairs[..., 0] * strides[0] + pairs[..., 1] * strides[1]

    def argmax(self, values: Array) -> Array:
        # XLA vectorises these two reductions, but not its own argmax.
        places = lax.iota(np.int32, len(values))
        return jnp.where(values == jnp.max(values), places, np.int32(len(values))).min()

    def tally(
        self, size: int, keys: Array, values: Array, asked: Array, *, add: bool = False
    ) -> Array:
        if not is_traced((keys, values, asked)):
            return get_backend("numpy").tally(
                size, *map(np.asarray, (keys, values, asked)), add=add
            )
        if len(keys) * asked.size > size + _WRITE_COST * len(keys) + _READ_COST * asked.size:
            places = jnp.zeros(size, values.dtype).at[self.non_negative(keys)]
            return self.raw_take((places.add if add else places.max)(values, mode="drop"), asked)
        zero = np.zeros((), values.dtype)
        if len(keys) <= _LONGEST_UNROLLED_REDUCTION:
            found = (jnp.where(asked == keys[i], values[i], zero) for i in range(len(keys)))
            return functools.reduce(jnp.add if add else jnp.maximum, found, jnp.asarray(zero))
        pairs = jnp.where(asked[..., None] == keys, values, zero)
        return pairs.sum(-1, values.dtype) if add else pairs.max(-1)

    def raw_windows(self, array: Array, corners: Array, shape: tuple[int, int]) -> Array:
        axes = lax.GatherDimensionNumbers((1, 2), (), (0, 1))
        return lax.gather(array, corners, axes, shape, mode="clip")

    def raw_switch(self, index: Any, branches: Sequence[Callable[[T], T]], value: T) -> T:
        if not is_traced(index):
            return branches[int(index)](value)
        # Under vmap `lax.switch` runs every branch too, but first copies its tables to each env.
        outcomes = []
        for number, fn in enumerate(branches):
            with branch(functools.partial(jnp.equal, index, number)):
                outcomes.append(fn(value))
        first = result = outcomes[0]
        for number, outcome in enumerate(outcomes[1:], 1):
            # What a branch shares with the first one is in the result already.
            kept = tree_map(
                lambda old, new, now: now if new is old else new, first, outcome, result
            )
            result = select(index == number, kept, result)
        return result

    def raw_either(self, condition: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
        if not is_traced(condition):
            return if_true() if condition else if_false()
        truth = jnp.asarray(condition, bool)
        with branch(lambda: truth):
            chosen = if_true()
        with branch(lambda: ~truth):
            return select(truth, chosen, if_false())

    def raw_when(self, condition: Any, fn: Callable[[T], T], value: T, *, rare: bool = False) -> T:
        if not is_traced(condition):
            return fn(value) if condition else value
        truth = jnp.asarray(condition, bool)

        def applied(value: T) -> T:
            with branch(lambda: truth):
                return fn(value)

        if not rare:
            return select(truth, applied(value), value)
        apply = carrying_flag(lambda old: tree_map(_like, old, applied(old)))
        value, failed = apply_rarely(truth, lambda old: apply(old[0]), (value, lowered_flag()))
        failures.report(failed)
        return value

    def raw_fori_loop(self, count: int, body: Callable[[Any, T], T], value: T) -> T:
        # On a CPU even two turns compile sooner as a loop. On a GPU each turn launches kernels.
        longest_unrolled = 1 if jax.default_backend() == "cpu" else 2
        if not is_traced(count) and (count <= longest_unrolled or not is_tracing()):
            return super().raw_fori_loop(count, body, value)
        turn = carrying_flag(body)

        def advance(index: Array, carry: tuple[T, ArrayLike | None]) -> object:
            value, failed = turn(index, carry[0])
            return varying((value, merged(carry[1], failed)))

        value, failed = lax.fori_loop(0, count, advance, varying((value, lowered_flag())))
        failures.report(failed)
        return value

    def raw_while_loop(self, going: Callable[[T], Any], body: Callable[[T], T], value: T) -> T:
        while not is_traced(condition := if_taken(going(value))):
            if not condition:
                return value
            value = body(value)

        # The condition is carried, so that a check inside it can set the flag.
        @carrying_flag
        def turn(current: T, is_going: Array) -> tuple[T, Array]:
            with branch(lambda: is_going):
                following = body(current)
                return following, jnp.asarray(if_taken(going(following)), bool).reshape(())

        def advance(carry: tuple[tuple[T, Array], ArrayLike | None]) -> Any:
            following, failed = turn(*carry[0])
            return varying((following, merged(carry[1], failed)))

        start = (value, jnp.asarray(condition, bool).reshape(())), lowered_flag()
        (value, _), failed = lax.while_loop(lambda carry: carry[0][1], advance, varying(start))
        failures.report(failed)
        return value

    def raise_if(self, value: T, failed: Any, message: Message, details: Mapping[str, Any]) -> T:
        if checks.is_trial() or not (is_traced(failed) or np.any(np.asarray(failed))):
            return value
        failed = if_taken(failed)
        if failures.reachable_flag():
            failures.report(jnp.any(failed))
        elif is_traced((failed, dict(details))):
            return failures.raise_if(value, failed, message, details)
        elif np.any(np.asarray(failed)):
            checks.fail(checks.describe_failure(failed, message, details))
        return value

    def check_if(self, is_doubtful: ArrayLike, check: Callable[[Any], Any], zero: Array) -> Array:
        # To ask the whole batch, a GPU would wait for the host, and devices for each other.
        is_split = jax.device_count() > 1 and not manual_axes()
        if jax.default_backend() != "cpu" or is_split or not is_traced(is_doubtful):
            return check(zero)
        if not is_traced(anywhere := batch_max(is_doubtful)):
            return check(zero) if anywhere else zero
        checked, passed = carrying_flag(check), (zero, lowered_flag())
        result, failed = lax.cond(anywhere, lambda: varying(checked(zero)), lambda: varying(passed))
        failures.report(failed)
        # Only raising needs its result to be used.
        return result if failed is None else zero

    def tie(self, array: Array, zero: Any) -> Array:
        return array + zero.astype(array.dtype) if is_traced(zero) else array

    def _trace(self) -> object:
        return current_trace()

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        with outside_any_trace(), _numpy_s_promotion():
            yield

    def probe(self, fn: Callable[..., T], *arguments: object) -> T:
        with checks.flagging():
            return jax.eval_shape(watching(fn), *arguments)

    def traced_once(self, fn: Callable[[T], Array]) -> Callable[[T], Array]:
        @functools.partial(jax.jit, static_argnums=1, inline=True)
        def cached(value: T, is_flagged: bool) -> tuple[Array, ArrayLike | None]:
            return self.flagged(fn)(value) if is_flagged else (fn(value), None)

        def run(value: T) -> Array:
            if not is_tracing() or checks.is_trial() or failures.is_in_branch():
                return fn(value)
            result, failed = cached(value, bool(failures.reachable_flag()))
            failures.report(failed)
            return result

        return run

    def entry(self, fn: Callable[P, T]) -> Callable[P, T]:
        def admitted(arguments: Any, keywords: Any) -> T:
            return jax.tree.map(self.admit, fn(*arguments, **keywords))

        def run(*arguments: P.args, **keywords: P.kwargs) -> T:
            with _numpy_s_promotion():
                return _unshared(call_with_auto_axes(admitted, arguments, keywords))

        return run

    def admit(self, state: T) -> T:
        def adopt(given: Array) -> Array:
            leaf = given if isinstance(given, jax.Array) else jnp.asarray(given)
            # A weakly typed result, passed back in, would be compiled for anew.
            leaf = lax.convert_element_type(leaf, leaf.dtype) if leaf.weak_type else leaf
            return lax.stop_gradient(leaf) if leaf.dtype.kind == "f" else leaf

        return varying(tree_map(adopt, state))

    def key_words(self, key: Array) -> tuple[Word, Word]:
        key = jnp.asarray(key)  # NumPy's scalars would warn of each overflow.
        return key[0], key[1]

    def word(self, value: Any) -> Word:
        if isinstance(value, int):
            return np.uint32(value & 0xFFFFFFFF)
        return value.astype(jnp.uint32)

    def key(self, first: Word, second: Word) -> Array:
        return jnp.where(np.array([True, False]), first, second)

    def constant(self, values: object, dtype: DTypeLike | None = None) -> Array:
        with self.building():
            return jnp.asarray(table_of(values, dtype))

    def take(self, table: Array, index: ArrayLike) -> Array:
        index = index if hasattr(index, "dtype") else _array(index)
        check_taken(table, index)
        if not len(table):
            return jnp.zeros((*np.shape(index), *table.shape[1:]), table.dtype)
        if is_traced(index) and index.dtype.kind == "u":
            return self.raw_take(table, jnp.asarray(index, np.uint32))
        index = _from_start(index, len(table))
        if not is_traced(index) and not index.ndim:
            index = min(max(int(index), 0), len(table) - 1)
        return self.raw_take(table, index)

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
        places = [p for part, axis in parts for p in _as_places(part, axis, array, value)]
        axes = {n: axis for n, (_, axis) in enumerate(parts) if axis is not None}
        if axes and value.size > 1 and not any(is_mask(part) for part, _ in parts):
            lengths = [array.shape[axis] for axis in axes.values()]
            places[min(axes)] = self._unless_overwritten([places[n] for n in axes], lengths)
        return array.at[tuple(places)].set(value, mode="drop")

    def scatter(self, array: Array, index: ArrayLike, values: ArrayLike) -> Array:
        values = self._written(array, index, values, is_flat=True)
        index, values = flat_indices(jnp, index), _array(values).astype(array.dtype)
        if is_mask(index) or not array.size:
            return self.set(array.ravel(), index, values).reshape(array.shape)
        result = self._scattered(array, index, values)
        is_new = is_tracer(result) and result is not array
        return noted(result, Scatter(array, index, values)) if is_new else result

    def _scattered(self, array: Array, index: Array, values: Array) -> Array:
        index = _from_start(index, array.size)
        if index.size * array.size <= _LARGEST_MASKED_SCATTER:
            places = np.arange(array.size, dtype=np.int32).reshape(array.shape)
            values, index = jnp.broadcast_to(values, index.shape).ravel(), index.ravel()
            for i in range(index.size):
                array = jnp.where(index[i] == places, values[i], array)
            return jnp.asarray(array)
        index = self._unless_overwritten([index], [array.size]) if values.size > 1 else index
        flat = jnp.ravel(array).at[index].set(values, mode="drop", wrap_negative_indices=False)
        return flat.reshape(array.shape)

    def _unless_overwritten(self, places: Sequence[Any], lengths: Sequence[int]) -> Array:
        """Return the first axis's places, but out of range for a write that a later one repeats."""
        if self._writes_in_order() or all(place.size == 1 for place in places):
            return places[0]
        size, keys, fits = math.prod(lengths), jnp.int32(0), jnp.bool(True)
        for place, length in zip(places, lengths, strict=True):
            keys, fits = keys * length + place, fits & (place >= 0) & (place < length)
        keys = jnp.where(fits, keys, size).ravel()
        turns = np.arange(1, keys.size + 1, dtype=np.int32)
        is_last = self.tally(size + 1, keys, turns, keys) == turns
        return jnp.where(is_last.reshape(fits.shape), places[0], lengths[0])

    def _writes_in_order(self) -> bool:
        """Tell whether, as in NumPy, the last of several writes to one place wins."""
        return jax.default_backend() == "cpu"

    def _largest_masked_copy(self) -> int:
        """Return the size up to which a masked copy, which fuses, beats writing one entry."""
        # A GPU pays more for each kernel.
        return 16 if tuning.compiles_for_cpu() else 64

    def any(self, array: Array, axis: int | None = None) -> Array:
        return _reduce(jnp.logical_or, tuning.has_true, jnp.asarray(array, bool), axis)

    def all(self, array: Array, axis: int | None = None) -> Array:
        return _reduce(jnp.logical_and, jnp.all, jnp.asarray(array, bool), axis)

    def sum(self, array: Array, axis: int | None = None) -> Array:
        dtype = jnp.float32 if array.dtype.kind == "f" else jnp.int32
        total = functools.partial(jnp.sum, dtype=dtype)
        return _reduce(jnp.add, total, jnp.asarray(array, dtype), axis)

    def pad(self, array: Array, shape: Sequence[int]) -> Array:
        check_padding(array, shape)
        return tuning.pad(array, shape)

    def join(self, pieces: Sequence[Array], dtype: DTypeLike, count: int) -> Array:
        return tuning.join(pieces, narrowed(dtype), count)

    def select(self, condition: ArrayLike, chosen: T, otherwise: T) -> T:
        return select(condition, self._selected(condition, chosen, otherwise), otherwise)

    def materialize(self, value: T) -> T:
        return tuning.materialize(value)


def _like(old: Array, new: Array) -> Array:
    new = conform(new, old)
    return new if new.shape == old.shape else jnp.broadcast_to(new, old.shape)


@contextlib.contextmanager
def _numpy_s_promotion() -> Iterator[None]:
    """Rules are written for NumPy too, so a caller's stricter settings do not apply to them."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def _unshared(tree: T) -> T:
    """Give each leaf a buffer of its own, so that donating it deletes nothing else."""
    seen: set[int] = set()
    is_eager = not is_tracing()

    def own(leaf: Array) -> Array:
        is_shared = is_eager or (id(leaf) in seen and is_traced(leaf))
        seen.add(id(leaf))
        return jnp.copy(leaf) if is_shared else leaf

    return jax.tree.map(own, tree)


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

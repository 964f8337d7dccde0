"""Forms of a computation that XLA runs faster on a CPU. None changes a value."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from gridscope.arrays.dtypes import DType
from gridscope.arrays.tree import Array, ArrayLike, is_traced
from gridscope.backends.jax.failures import batch_max, placed_at, select
from gridscope.backends.jax.internals import (
    BARRIER_STOPS_FUSION,
    closure_converted,
    is_tracing,
    manual_axes,
    varying,
)

T = TypeVar("T")

_LARGEST_COPIED = 64
_NARROWEST_BASE = 128

_GROUPS = 64
# Gathering is slow to compile, so a function that does little more than copy runs for all envs.
_LEAST_WORK_FOR_EACH_VALUE = 8
# A constant result up to this size is selected for every env, which costs less than scattering it.
_LARGEST_SELECTED = 32


# Steer XLA's CPU compiler, whose code for a fused expression can be ten times too slow.
#
# It copies a cheap producer into every consumer, and vectorises a loop only when the last axis is
# long and indexed plainly. These functions change no values, and other devices need none of it.


def compiles_for_cpu() -> bool:
    return jax.default_backend() == "cpu" and is_tracing()


def materialize(value: T) -> T:
    if not compiles_for_cpu():
        return value
    if BARRIER_STOPS_FUSION:
        return lax.optimization_barrier(value)
    # Older compilers fuse across a barrier, but not across control flow. A conditional compiles
    # sooner but copies its values, and a loop that never runs does not.
    never, value = varying((lax.optimization_barrier(jnp.asarray(False)), value))
    if sum(leaf.size for leaf in jax.tree.leaves(value)) <= _LARGEST_COPIED:
        return lax.cond(never, lax.optimization_barrier, lambda same: same, value)
    return lax.while_loop(lambda carry: carry[0], lax.optimization_barrier, (never, value))[1]


def has_true(array: Array, axis: int) -> Array:
    # XLA vectorises a sum of narrow integers, but not an `or` of booleans.
    if compiles_for_cpu() and array.shape[axis] < 2**16:
        return jnp.sum(array, axis, np.uint16) > 0
    return jnp.any(array, axis)


def pad(array: Array, shape: Sequence[int]) -> Array:
    if not compiles_for_cpu() or not array.size or array.dtype.kind == "f":
        return jnp.pad(
            array, [(0, full - own) for full, own in zip(shape, array.shape, strict=True)]
        )
    # On zeros that it can see, XLA would test every index against the edges. Tying them to the
    # array gives them its batch axis while they are still one long row.
    array = materialize(array)
    zero = array[(0,) * array.ndim] * lax.optimization_barrier(jnp.zeros((), array.dtype))
    zeros = materialize(jnp.broadcast_to(zero, math.prod(shape))).reshape(shape)
    return materialize(lax.dynamic_update_slice(zeros, array, (0,) * array.ndim))


def join(pieces: Sequence[Array], dtype: DType, count: int) -> Array:
    rows = [piece.reshape(len(piece), math.prod(piece.shape[1:])) for piece in pieces]
    widths = [row.shape[1] for row in rows]
    widest = widths.index(max(widths))

    def widened(row: Array) -> Array:
        return jnp.broadcast_to(row.astype(dtype), (count, row.shape[1]))

    if not compiles_for_cpu() or widths[widest] < _NARROWEST_BASE:
        return jnp.concatenate(materialize(list(map(widened, rows))), axis=1)
    # Widen the largest piece straight into the result, then write the others over their places.
    base = rows[widest]
    gaps = sum(widths[:widest]), sum(widths[widest + 1 :])
    before, after = materialize([jnp.zeros((len(base), gap), base.dtype) for gap in gaps])
    joined = materialize(widened(materialize(jnp.concatenate([before, base, after], axis=1))))
    for number, start in enumerate(itertools.accumulate([0, *widths[:-1]])):
        if number != widest:
            joined = lax.dynamic_update_slice(
                joined, materialize(widened(rows[number])), (0, start)
            )
    return joined


# Apply a function to the few envs of a batch that need it, as an episode's restart does.
#
# Under `vmap` a branch runs for every env, so one env that restarts would make all of them pay. On
# a CPU the envs that need it are gathered into small groups instead, and only those are computed.


def apply_rarely(needed: Array, fn: Callable[[T], T], value: T) -> T:
    """Return `fn(value)` where `needed`, else `value`. `fn` must keep shapes and dtypes."""
    # A GPU computes a whole batch as soon as a part of it. And where jit may have split the batch
    # over devices, gathering would send the states between them.
    if jax.default_backend() != "cpu" or (jax.device_count() > 1 and not manual_axes()):
        return _apply_to_all(needed, fn, value)

    constants: dict[int, Array] = {}

    def placed(value: T, place: Array) -> T:
        with placed_at(place):
            result = fn(value)
        for number, leaf in enumerate(jax.tree.leaves(result)):
            if not is_traced(leaf) and jnp.size(leaf) <= _LARGEST_SELECTED:
                constants[number] = leaf
        return varying(result)

    needed, value = varying((needed, jax.tree.map(jnp.asarray, value)))
    pure, captured, work = closure_converted(placed, value, _nowhere())
    if work < _LEAST_WORK_FOR_EACH_VALUE * sum(leaf.size for leaf in jax.tree.leaves(value)):
        return _apply_to_all(needed, lambda given: pure(captured, given, _nowhere()), value)

    leaves, structure = jax.tree.flatten(_apply_to_few(needed, pure, captured, value))
    if constants:
        # The branch also keeps XLA from repeating the selection in each kernel that reads it.
        olds = {number: jax.tree.leaves(value)[number] for number in constants}
        for number, leaf in _apply_to_all(needed, lambda _: constants, olds).items():
            leaves[number] = leaf
    return jax.tree.unflatten(structure, leaves)


def _apply_to_all(needed: Array, fn: Callable[[T], T], value: T) -> T:
    def applied() -> T:
        return varying(select(needed, fn(value), value))

    return lax.cond(batch_max(needed), applied, lambda: varying(value))


def _apply_to_few(needed: Array, pure: Callable[..., T], captured: list[Array], value: T) -> T:
    @custom_vmap
    def apply(needed: Array, value: T, captured: list[Array]) -> T:
        return lax.cond(needed, lambda: pure(captured, value, _nowhere()), lambda: value)

    @apply.def_vmap
    def _(
        size: int, batched: list[Any], needed: Array, value: T, captured: list[Array]
    ) -> tuple[T, T]:
        def with_batch_axis(leaf: Array, has_it: bool) -> Array:
            return leaf if has_it else jnp.broadcast_to(leaf, (size, *leaf.shape))

        needed, value = jax.tree.map(with_batch_axis, [needed, value], batched[:2])
        group, axes = -(-size // _GROUPS), [0 if has_it else None for has_it in batched[2]]

        def apply_to_group(carry: tuple[Array, T]) -> tuple[Array, T]:
            waiting, value = carry
            # XLA has one quick kernel for this on float32, where a running count takes several.
            are_waiting, envs = lax.top_k(waiting.astype(jnp.float32), group)
            envs = jnp.where(are_waiting > 0, envs, size)

            def gather(leaf: Any) -> Array:
                return leaf.at[envs].get(mode="clip", wrap_negative_indices=False)

            def put_back(leaf: Any, new: ArrayLike) -> Array:
                return leaf.at[envs].set(new, mode="drop", wrap_negative_indices=False)

            own = [
                leaf if axis is None else gather(leaf)
                for leaf, axis in zip(captured, axes, strict=True)
            ]
            places = jnp.stack([jnp.minimum(envs, size - 1), jnp.full_like(envs, size)], 1)
            results = jax.vmap(pure, (axes, 0, 0))(own, jax.tree.map(gather, value), places)
            return put_back(waiting, False), jax.tree.map(put_back, value, results)

        _, value = lax.while_loop(
            lambda left: batch_max(left[0].any()), apply_to_group, (needed, value)
        )
        return value, jax.tree.map(lambda _: True, value)

    return apply(needed, value, captured)


def _nowhere() -> Array:
    return varying(jnp.zeros(2, jnp.int32))

"""Steer XLA's CPU compiler, whose code for a fused expression can be ten times too slow.

It copies a cheap producer into every consumer, and vectorises a loop only when the last axis is
long and indexed plainly. These functions change no values, and other devices need none of it.
"""

import itertools
import math
from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gridscope.arrays.dtypes import DType
from gridscope.arrays.jax_internals import BARRIER_STOPS_FUSION, is_tracing, varying
from gridscope.arrays.tree import Array

T = TypeVar("T")

_LARGEST_COPIED = 64
_NARROWEST_BASE = 128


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

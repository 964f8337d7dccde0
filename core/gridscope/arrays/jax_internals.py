"""All that depends on JAX's version, or on more than its stable interface."""

from typing import TypeVar

import jax
import jax.extend.core
import jax.numpy as jnp
from jax import lax

from gridscope.arrays.tree import Array

T = TypeVar("T")

# Older compilers fuse across `optimization_barrier`.
BARRIER_STOPS_FUSION = jax.__version_info__ >= (0, 12)

outside_any_trace = jax.core.eval_context


def current_trace() -> object:
    """Return a value that is equal only within one jit, vmap, loop body or branch."""
    return jax.extend.core.get_opaque_trace_state()


def is_tracing() -> bool:
    """Tell whether this code runs inside jit, vmap or another transformation."""
    current = current_trace()
    with outside_any_trace():
        return current != current_trace()


def manual_axes() -> tuple[str, ...]:
    """Return the axes of the enclosing shard_map."""
    return tuple(jax.sharding.get_abstract_mesh().manual_axes)


def varying(tree: T) -> T:
    """Inside shard_map, mark constants as per-device values, as loop carries must be."""
    axes = manual_axes()

    def mark(leaf: Array) -> Array:
        missing = tuple(a for a in axes if a not in jax.typeof(leaf).manual_axis_type.varying)
        return lax.pcast(jnp.asarray(leaf), missing, to="varying") if missing else leaf

    return jax.tree.map(mark, tree) if axes else tree

"""What stands in for a branch under vmap: asking the whole batch, and selecting for each env."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from gridscope.arrays.tree import Array, ArrayLike, conform, is_traced, tree_map

T = TypeVar("T")


@custom_vmap
def batch_max(values: Array) -> Array:
    """Return the maximum of non-negative values, over every enclosing vmap too, unbatched."""
    if jax.default_backend() != "cpu" or not values.ndim:
        return jnp.max(values)
    # XLA unrolls a plain reduction into a tree that is slow to compile, but leaves a pair alone.
    least = jnp.zeros((), values.dtype)
    pair = lax.reduce(
        (values, values), (least, least), lambda a, b: tuple(map(lax.max, a, b)), range(values.ndim)
    )
    return lax.max(*pair)


@batch_max.def_vmap
def _batch_max_over_envs(size: int, batched: object, values: Array) -> tuple[Array, bool]:
    return batch_max(values), False


def select(condition: ArrayLike, chosen: T, otherwise: T) -> T:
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

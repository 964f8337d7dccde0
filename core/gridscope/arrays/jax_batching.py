"""Questions about a whole batch, asked from inside one env's rules."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from gridscope.arrays.tree import Array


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

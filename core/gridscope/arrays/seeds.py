"""Turn what users call a seed into a key."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from gridscope.arrays.backend import Backend
from gridscope.arrays.tree import Array, ArrayLike, is_traced
from gridscope.errors import ConfigError

Seed: TypeAlias = ArrayLike | Sequence[int]

SEED_FORMS = "A seed is an integer in [0, 2**32), a pair of uint32, or a threefry JAX key."


def as_key(seed: object, backend: Backend) -> Array:
    """Return the two uint32 of a seed, refusing anything that would be silently changed."""
    words = _untyped(seed)
    if not is_traced(words):
        words = _checked_values(words, seed)
    elif backend.name != "jax":
        raise ConfigError("Only the JAX backend can be traced by JAX. Use backend='jax'.")
    if words.dtype.kind not in "iu" or words.shape not in ((), (2,)):
        raise ConfigError(
            f"The seed has dtype {words.dtype} and shape {words.shape}. {SEED_FORMS} "
            "For a batch of seeds, use jax.vmap(env.reset)."
        )
    words = backend.xp.asarray(words.astype(np.uint32))
    return words if words.shape else words * np.array([0, 1], np.uint32)


def _untyped(seed: object) -> Any:
    jax = sys.modules.get("jax")
    if jax is None or not isinstance(seed, jax.Array):
        return seed
    if not jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
        return seed
    if "threefry" not in str(jax.random.key_impl(seed)):
        raise ConfigError(f"The seed is a {jax.random.key_impl(seed)} key. {SEED_FORMS}")
    return jax.random.key_data(seed)


def _checked_values(words: object, seed: object) -> Array:
    try:
        values = np.asarray(words)
    except (ValueError, TypeError):
        values = np.asarray(None)
    has_bool = isinstance(words, list | tuple) and any(type(word) is bool for word in words)
    if values.dtype.kind not in "iu" or has_bool or np.any(values < 0) or np.any(values >= 2**32):
        # Python refuses to print a very long integer.
        is_vast = isinstance(seed, int) and seed.bit_length() > 256
        shown = "So large a number" if is_vast else f"{seed!r:.80}"
        raise ConfigError(f"{shown} is not a seed. {SEED_FORMS}")
    return values

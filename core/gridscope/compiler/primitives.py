"""Two operations that traced functions may use besides JAX's own."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching

_FAIL_IF = Primitive("fail_if")
_FAIL_IF.multiple_results = True
_FAIL_IF.def_abstract_eval(lambda failed: [])
batching.primitive_batchers[_FAIL_IF] = lambda values, _: (_FAIL_IF.bind(jnp.any(*values)), [])

_UNSPECIFIED = Primitive("unspecified")
_UNSPECIFIED.def_abstract_eval(lambda shape, dtype: jax.core.ShapedArray(shape, dtype))


def fail_if(failed: Any) -> None:
    """Make the compiled function give up if any entry of `failed` is true."""
    _FAIL_IF.bind(jnp.any(failed))


def unspecified(shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Return an array that nobody will read, so that nothing need be written for it."""
    return _UNSPECIFIED.bind(shape=shape, dtype=dtype)

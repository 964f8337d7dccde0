"""Primitives that are simplest to say in terms of others. Keys are their two raw words here."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.random import threefry_prng_impl as threefry


def _for_each_key(fn: Callable[[jax.Array], Any], keys: jax.Array) -> Any:
    return functools.reduce(lambda f, _: jax.vmap(f), keys.shape[:-1], fn)(keys)


def _threefry(first: Any, second: Any, left: Any, right: Any, **_: Any) -> tuple[Any, Any]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), which is JAX's generator."""
    keys = first, second, first ^ second ^ jnp.uint32(0x1BD11BDA)
    left, right = left + first, right + second
    for group in range(5):
        for turn in (17, 29, 16, 24) if group % 2 else (13, 15, 26, 6):
            left = left + right
            right = ((right << turn) | (right >> (32 - turn))) ^ left
        left, right = left + keys[(group + 1) % 3], right + keys[(group + 2) % 3] + (group + 1)
    return left, right


def _erf_inv(y: jax.Array, **_: Any) -> jax.Array:
    """Start from Winitzki's approximation, and improve it by Halley's method."""
    size = jnp.abs(y).astype(jnp.float32)
    log = jnp.log1p(-size) + jnp.log1p(size)
    middle = 2 / (math.pi * 0.147) + log / 2
    x = jnp.sqrt(jnp.maximum(jnp.sqrt(middle * middle - log / 0.147) - middle, 0))
    for _turn in range(2):
        error = jnp.where(size < 0.5, lax.erf(x) - size, (1 - size) - lax.erfc(x))
        x -= error / (2 / math.sqrt(math.pi) * jnp.exp(-x * x) + x * error)
    return (jnp.sign(y) * jnp.where(size == 1, jnp.inf, x)).astype(y.dtype)


def _cumlogsumexp(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
    def add(total: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (total := jnp.logaddexp(total, row)), total

    rows = jnp.moveaxis(x, axis, 0)
    totals = lax.scan(add, jnp.full(rows.shape[1:], -jnp.inf, x.dtype), rows, reverse=reverse)[1]
    return jnp.moveaxis(totals, 0, axis)


def _random_bits(
    keys: jax.Array, bit_width: int, shape: Any, num_streams: int = 1, **_: Any
) -> Any:
    if num_streams == 1:
        return _for_each_key(lambda key: threefry.random_bits(key, bit_width, shape), keys)

    def streams(key: jax.Array) -> list[jax.Array]:
        counts = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
        words = _threefry(key[0], key[1], jnp.zeros_like(counts), counts)
        return [word.astype(f"uint{bit_width}") for word in words]

    return _for_each_key(streams, keys)


def _polynomial(x: jax.Array, *coefficients: jax.Array, **_: Any) -> jax.Array:
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def _bessel_i0e(x: jax.Array, **_: Any) -> jax.Array:
    """Integrate exp(|x| (cos t - 1)) by midpoints, up to where it has all but vanished."""
    size = jnp.abs(x).astype(jnp.float32)
    share = jnp.minimum(1, 3 * lax.rsqrt(size))
    halves = share[..., None] * (jnp.arange(16) + 0.5) * (math.pi / 32)
    return (share * jnp.exp(-2 * size[..., None] * jnp.sin(halves) ** 2).mean(-1)).astype(x.dtype)


def _platform_index(platforms: Any, **_: Any) -> jax.Array:
    """Choose the branch for a CPU, or else the default one, which is marked by None."""
    own = [place for place, names in enumerate(platforms) if names and "cpu" in names]
    return jnp.int32(own[0] if own else platforms.index(None))


REWRITES: dict[str, Callable[..., Any]] = {
    "bessel_i0e": _bessel_i0e,
    "cospi": lambda x, **_: jnp.cos(x % 2 * math.pi),
    "cumlogsumexp": _cumlogsumexp,
    "erf_inv": _erf_inv,
    "fma": lambda a, b, c, **_: a * b + c,
    "fmuladd": lambda a, b, c, **_: a * b + c,
    "iota_2x32_shape": lambda shape, **_: (
        jnp.zeros(shape, jnp.uint32),
        lax.iota(jnp.uint32, math.prod(shape)).reshape(shape),
    ),
    "one_minus_square": lambda x, **_: (1 - x) * (1 + x),
    "platform_index": _platform_index,
    "polynomial": _polynomial,
    "random_bits": _random_bits,
    "random_fold_in": lambda keys, numbers, **_: jnp.vectorize(
        threefry.fold_in, signature="(2),()->(2)"
    )(keys, numbers),
    "random_seed": lambda seeds, **_: jnp.vectorize(threefry.seed, signature="()->(2)")(seeds),
    "random_split": lambda keys, shape, **_: _for_each_key(
        lambda k: threefry.split(k, shape), keys
    ),
    "sinpi": lambda x, **_: jnp.sin(x % 2 * math.pi),
    "threefry2x32": _threefry,
}

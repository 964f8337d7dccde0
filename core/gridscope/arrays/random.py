"""One splittable, counter-based generator, and the keys that users' seeds stand for.

A key is two uint32. Each block is three rounds of MurmurHash3's 32-bit finaliser (Austin
Appleby, public domain) over the key and a counter, which for one counter permutes the keys.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from gridscope.arrays.backend import Backend, Word, backend_of
from gridscope.arrays.tree import Array, ArrayLike, is_traced
from gridscope.errors import ConfigError

F = TypeVar("F", bound=Callable[..., Any])

_GOLDEN_RATIO = 0x9E3779B9
# Draws, splits and folds count from far apart, so that one key can never give two the same.
_SPLIT_COUNTERS = 0x4000_0000
_FOLD_COUNTERS = 0x8000_0000
_KNOWN = (int, np.integer, np.ndarray)

Shape = int | tuple[int, ...]

Seed: TypeAlias = ArrayLike | Sequence[int]

SEED_FORMS = "A seed is an integer in [0, 2**32), a pair of uint32, or a threefry JAX key."


def _traceable(draw: F) -> F:
    """Let a NumPy world draw inside a caller's JAX program. Only such a call pays for it."""

    @functools.wraps(draw)
    def call(self: "Random", *arguments: Any, **keywords: Any) -> Any:
        try:
            return draw(self, *arguments, **keywords)
        except TypeError:
            if not is_traced((arguments, keywords)):
                raise
        return draw(Random(backend_of(*arguments, *keywords.values())), *arguments, **keywords)

    return cast(F, call)


class Random:
    """Random draws on one backend. Give every draw a fresh key, from `split`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._xp = backend.xp
        self._mix = self._backend.traced_once(self._mixed)
        constants = (0xFFFFFFFF, _GOLDEN_RATIO, 0x85EBCA6B, 0xC2B2AE35)
        self._mask, self._stride, self._first, self._second = map(self._backend.word, constants)
        self._pair = self._split_offsets(2)

    def _mixed(self, word: Word) -> Word:
        word = ((word ^ (word >> 16)) * self._first) & self._mask
        word = ((word ^ (word >> 13)) * self._second) & self._mask
        return word ^ (word >> 16)

    def _block(self, key: Array, offset: Word) -> tuple[Word, Word]:
        return self._scrambled(*self._backend.key_words(key), offset)

    def _scrambled(self, high: Word, low: Word, offset: Word) -> tuple[Word, Word]:
        mix, mask = self._mix, self._mask
        high = mix((high + offset) & mask)
        low = mix(low ^ high)
        return mix((high + low) & mask), low

    def _offset(self, counter: int) -> Word:
        return self._backend.word((counter + 1) * _GOLDEN_RATIO % 2**32)

    @_traceable
    def split(self, key: Array, count: int = 2) -> tuple[Array, ...]:
        """Return `count` new keys. For many, or inside a loop, use `fold_in`."""
        offsets = self._pair[:count] if count in (1, 2) else self._split_offsets(count)
        (high, low), as_key = self._backend.key_words(key), self._backend.key
        return tuple([as_key(*self._scrambled(high, low, offset)) for offset in offsets])

    def _split_offsets(self, count: int) -> list[Word]:
        return [self._offset(_SPLIT_COUNTERS + number) for number in range(count)]

    @_traceable
    def fold_in(self, key: Array, number: ArrayLike) -> Array:
        """Return a new key for each 32-bit `number`, which may be traced."""
        if isinstance(number, _KNOWN) and not getattr(number, "ndim", 0):
            # Python's integers, unlike NumPy's, give no warning of the overflow that is meant.
            offset = self._offset(_FOLD_COUNTERS + int(number))
        else:
            word = self._backend.word(number)
            offset = (word * self._stride + self._offset(_FOLD_COUNTERS)) & self._mask
        return self._backend.key(*self._block(key, offset))

    @_traceable
    def bits(self, key: Array, shape: Shape = ()) -> Array:
        """Return uniform uint32 values."""
        if shape == ():
            return self._xp.asarray(self._block(key, self._offset(0))[0], dtype=np.uint32)
        size = shape if isinstance(shape, int) else math.prod(shape)
        offsets = self._xp.arange(1, size + 1, dtype=np.uint32) * self._stride
        return self._block(key, offsets)[0].reshape(shape)

    @_traceable
    def randint(self, key: Array, low: ArrayLike, high: ArrayLike, shape: Shape = ()) -> Array:
        """Return int32 values from `low` up to, not including, `high`.

        Their chances differ by at most `(high - low) / 2**32` of each other. An empty range
        gives `low`.
        """
        xp = self._xp if is_traced((low, high)) else np
        low, high = xp.asarray(low), xp.asarray(high)
        start = low.astype(np.uint32)
        span = xp.where(high > low, xp.subtract(high.astype(np.uint32), start), np.uint32(1))
        return self._xp.add(self.bits(key, shape) % span, start).astype(np.int32)

    @_traceable
    def uniform(self, key: Array, shape: Shape = ()) -> Array:
        """Return float32 values in [0, 1). They are exact, so rules may branch on them."""
        return (self.bits(key, shape) >> 8).astype(np.float32) * np.float32(2**-24)

    @_traceable
    def bernoulli(self, key: Array, probability: ArrayLike, shape: Shape = ()) -> Array:
        """Return true with the given probability."""
        return self.uniform(key, shape) < self._xp.asarray(probability, dtype=np.float32)

    @_traceable
    def permutation(self, key: Array, count: int) -> Array:
        """Return 0 to `count - 1` in a uniformly random order."""
        return self._xp.argsort(self.bits(key, count)).astype(np.int32)

    @_traceable
    def choice(self, key: Array, allowed: Array) -> Array:
        """Return the flat index of a uniformly drawn true entry, or 0 if there is none."""
        if not allowed.size:
            return self._xp.zeros((), np.int32)
        scores = (self.bits(key, allowed.size) >> 1).astype(np.int32)
        return self._backend.argmax(self._xp.where(allowed.ravel(), scores, -1))


def as_key(seed: object, backend: Backend) -> Array:
    """Return the two uint32 of a seed, refusing anything that would be silently changed."""
    words = _untyped(seed)
    if not is_traced(words):
        words = _checked_values(words, seed)
    elif backend.name != "jax":
        raise ConfigError("JAX cannot trace this on this backend. Use backend='jax'.")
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

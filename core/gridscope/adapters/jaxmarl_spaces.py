"""Spaces that are sampled with a JAX key, as JaxMARL's are."""

import sys
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from gridscope.arrays.tree import Array
from gridscope.errors import ConfigError

Space: TypeAlias = spaces.Space[Any]


class KeyedSpace:
    """A Gymnasium space's `shape`, `dtype`, `n`, `low` and `high`, with traceable methods."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self.shape, self.dtype = space.shape, space.dtype
        if isinstance(space, spaces.Discrete):
            self.n, self.dtype = int(space.n), np.dtype(np.int32)
        if isinstance(space, spaces.Box):
            self.low, self.high = space.low, space.high

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for JaxMARL's own class, on which some of its wrappers insist.

        A program that asks has imported that class by then, and no other needs the package.
        """
        theirs = sys.modules.get("jaxmarl.environments.spaces")
        for kind in (spaces.Discrete, spaces.Box):
            if theirs and isinstance(self._space, kind) and not getattr(self._space, "start", 0):
                return getattr(theirs, kind.__name__)
        return KeyedSpace

    def __reduce__(self) -> tuple[object, ...]:
        return KeyedSpace, (self._space,)

    def __repr__(self) -> str:
        return repr(self._space)

    def sample(self, key: Array) -> Any:
        return _sample(self._space, key)

    def contains(self, value: Any) -> Array:
        return _contains(self._space, value)


def _parts(space: spaces.Tuple | spaces.Dict) -> dict[str | int, Space]:
    return dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))


def _bounds(space: Space) -> tuple[Array, Array]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.array(0, np.int32), np.array(1, np.int32)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        raise ConfigError(f"The space {space} cannot be used in compiled code.")
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.array(space.start, np.int32), np.array(space.start + count - 1, np.int32)


def _sample(space: Space, key: Array) -> Any:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        pairs = zip(_parts(space).items(), jax.random.split(key, len(space)), strict=True)
        drawn = {name: _sample(part, own) for (name, part), own in pairs}
        return drawn if isinstance(space, spaces.Dict) else tuple(drawn.values())
    low, high = _bounds(space)
    if low.dtype.kind == "f":
        low, high = (np.nan_to_num(bound) / 2 for bound in (low, high))
        return 2 * jax.random.uniform(key, space.shape or (), low.dtype, low, high)
    # One past the top may not fit 32 bits.
    first, stop = (
        np.minimum(b, 2**31 - 1).astype(np.int32)
        for b in (low.astype(float), high.astype(float) + 1)
    )
    return jax.random.randint(key, space.shape or (), first, stop).astype(low.dtype)


def _contains(space: Space, value: Any) -> Array:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return jnp.array([_contains(part, value[i]) for i, part in _parts(space).items()]).all()
    low, high = _bounds(space)
    if jnp.shape(value) != space.shape:
        return jnp.array(False)
    return jnp.all((value >= low) & (value <= high))

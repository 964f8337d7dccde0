"""Join the chosen features into one observation, and derive its space."""

import functools
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.dtypes import DType, narrowed, range_of
from gridscope.arrays.tree import Array
from gridscope.engine.limits import MAX_OBSERVATION_VALUES
from gridscope.engine.offers import Offer
from gridscope.engine.parts import FeatureExtractor
from gridscope.engine.probe import blaming, returning_array
from gridscope.engine.state import State
from gridscope.engine.world import World
from gridscope.errors import ConfigError, PluginError, PluginWarning

if TYPE_CHECKING:
    from gymnasium.spaces import Box


@dataclass(frozen=True)
class Feature:
    world: World
    extractor: FeatureExtractor[State]
    shape: tuple[int, ...]
    dtype: DType
    low: Array
    high: Array

    def compute(self, state: State) -> Array:
        """Return the feature with an agent axis, which has length 1 if it is shared."""
        value = (
            self.extractor.fn(state)[None] if self.extractor.shared else self.extractor.fn(state)
        )
        if value.dtype is self.dtype:
            return value
        if self.extractor.dtype is None and narrowed(value.dtype) != self.dtype:
            raise PluginError(
                f"Feature {self.extractor.name!r} gave dtype {self.dtype} when the env was built, "
                f"and now gives {value.dtype}. Keep to one dtype, or declare it with `dtype=`."
            )
        return self._checked(value).astype(self.dtype)

    def _checked(self, value: Array) -> Array:
        """Refuse numbers that the conversion to an integer dtype would wrap round."""
        if (ends := _values_that_fit(value.dtype, self.dtype)) is None:
            return value
        is_known = self.world.backend.name != "jax"
        if is_known and value.dtype.kind == "f" and np.modf(value)[0].any():
            warnings.warn(
                f"Feature {self.extractor.name!r} gave fractions, which its dtype, {self.dtype}, "
                "cuts off. Round them, or declare `dtype=np.float32`.",
                PluginWarning,
                stacklevel=2,
            )
        return self.world.check(
            value,
            (value < ends[0]) | (value > ends[1]),
            f"Feature {self.extractor.name!r} gave {{value}}, which its dtype, {self.dtype}, "
            "cannot hold. Declare a wider `dtype=`, or clip the values.",
            value=value,
        )


@functools.cache
def _values_that_fit(given: DType, wanted: DType) -> "Array | None":
    """Return the least and greatest value of `given` that `wanted` holds, or None if all fit."""
    given = narrowed(given)
    if wanted.kind not in "iu" or np.can_cast(given, wanted):
        return None
    (least, most), (low, high) = range_of(given), range_of(wanted)
    return np.array([max(least, low), min(most, high)]).astype(given)


class Observation:
    def __init__(self, world: World, chosen: Mapping[str, Offer], example: State) -> None:
        self._world, self._owned = world, runtime_of(world.backend).owned
        self._features = []
        self.slices: dict[str, slice] = {}
        size = 0
        for name, (plugin, extractor) in chosen.items():
            with blaming(f"Feature {name!r} of {plugin.package!r}"):
                feature = measure(world, extractor, example)
            self._features.append(feature)
            self.slices[name] = slice(size, size := size + math.prod(feature.shape))
        if len(self._features) == 1:
            self._dtype = self._features[0].dtype
        else:
            has_floats = any(feature.dtype.kind == "f" for feature in self._features)
            self._dtype = np.dtype(np.float32 if has_floats else np.int32)

    def __call__(self, state: State) -> Array:
        world, values = self._world, [feature.compute(state) for feature in self._features]
        if len(values) > 1:
            return world.backend.join(values, self._dtype, world.n_agents)
        if self._features[0].extractor.shared:
            return world.for_each_agent(values[0].ravel()).reshape(-1, *values[0].shape[1:])
        return self._owned(values[0])

    def space(self) -> "Box":
        from gymnasium.spaces import Box

        if len(self._features) == 1:
            low, high = self._features[0].low, self._features[0].high
        else:
            low = np.concatenate([feature.low.ravel() for feature in self._features])
            high = np.concatenate([feature.high.ravel() for feature in self._features])
        low, high = (np.clip(bound, *range_of(self._dtype)) for bound in (low, high))
        return Box(np.array(low, self._dtype), np.array(high, self._dtype), dtype=self._dtype.type)


def measure(world: World, extractor: FeatureExtractor[State], example: State) -> Feature:
    value = runtime_of(world.backend).probe(returning_array(extractor.fn), example)
    if not extractor.shared and value.shape[:1] != (world.n_agents,):
        raise PluginError(
            f"it returned shape {tuple(value.shape)}, but the first axis must be the agent, as in "
            f"({world.n_agents}, ...). If all agents see the same, pass `shared=True`."
        )
    shape = tuple(value.shape if extractor.shared else value.shape[1:])
    if world.n_agents * math.prod(shape) > MAX_OBSERVATION_VALUES:
        raise ConfigError(
            f"Feature {extractor.name!r} has shape {(world.n_agents, *shape)}, past the limit of "
            f"{MAX_OBSERVATION_VALUES:,} values. Use fewer agents, or a smaller map or view."
        )
    dtype = narrowed(value.dtype if extractor.dtype is None else extractor.dtype)
    least, most = range_of(dtype)
    try:
        low = np.broadcast_to(np.asarray(_or(extractor.low, least), float), shape)
        high = np.broadcast_to(np.asarray(_or(extractor.high, most), float), shape)
    except ValueError as error:
        raise PluginError(f"`low` and `high` must broadcast to its shape, {shape}.") from error
    if not np.all(low <= high):
        raise PluginError("`low` must not be above `high`.")
    return Feature(world, extractor, shape, dtype, low, high)


def _or(value: object, default: float) -> object:
    return default if value is None else value

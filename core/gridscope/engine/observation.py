"""Join features into each agent's observation, and into the global state for a critic."""

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gridscope.arrays.dtypes import DType, as_compiled, fitted, narrowed, range_of
from gridscope.arrays.tree import Array, named_leaves
from gridscope.engine.actions import ActionsInParts
from gridscope.engine.limits import MAX_OBSERVATION_VALUES
from gridscope.engine.parts import FeatureExtractor
from gridscope.engine.plugins.catalog import Offer
from gridscope.engine.roles import Cast
from gridscope.engine.state import State
from gridscope.engine.strategy import Strategy
from gridscope.engine.validation import blaming, returning_array
from gridscope.engine.world import World, is_checking
from gridscope.errors import ConfigError, PluginError, PluginWarning, suggest

if TYPE_CHECKING:
    from gymnasium.spaces import Box, Dict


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
        if value.dtype.kind == "b" and self.extractor.dtype is not None:
            return value.astype(self.dtype)
        if self.extractor.dtype is None and narrowed(value.dtype) != self.dtype:
            raise PluginError(
                f"Feature {self.extractor.name!r} gave dtype {self.dtype} when the env was built, "
                f"and now gives {value.dtype}. Keep to one dtype, or declare it with `dtype=`."
            )
        if value.dtype.kind == "f" and self.dtype.kind in "iu" and isinstance(value, np.ndarray):
            self._warn_of_fractions(value)
        return self.converted(value, self.dtype)

    def converted(self, value: Array, dtype: DType) -> Array:
        """Return `value` as `dtype`, refusing numbers that would wrap round."""

        def describe(misfit: object) -> str:
            return (
                f"Feature {self.extractor.name!r} gave {misfit}, which {dtype} cannot hold. "
                "Declare a wider `dtype=`, or clip the values."
            )

        if is_checking(self.world):
            value = fitted(self.world.check, value, as_compiled(value, dtype), dtype, describe)
        return value.astype(dtype)

    def _warn_of_fractions(self, value: Array) -> None:
        if np.modf(value)[0].any():
            warnings.warn(
                f"Feature {self.extractor.name!r} gave fractions, which its dtype, {self.dtype}, "
                "cuts off. Round them, or declare `dtype=np.float32`.",
                PluginWarning,
                stacklevel=2,
            )


class Observation:
    def __init__(self, world: World, chosen: Mapping[str, Offer], example: State) -> None:
        self._world, self._owned = world, world.backend.owned
        self.features: list[Feature] = []
        self.slices: dict[str, slice] = {}
        size = 0
        for name, (plugin, extractor) in chosen.items():
            with blaming(f"Feature {name!r} of {plugin.package!r}"):
                feature = measure(world, extractor, example)
                if world.roles:
                    feature = measure(world, world.cached(Cast).veiled(extractor), example)
            self.features.append(feature)
            self.slices[name] = slice(size, size := size + math.prod(feature.shape))
        if len(self.features) == 1:
            self._dtype = self.features[0].dtype
        else:
            has_floats = any(feature.dtype.kind == "f" for feature in self.features)
            self._dtype = np.dtype(np.float32 if has_floats else np.int32)
        self._unsigned = [n for n, each in enumerate(self.features) if each.dtype == np.uint32]
        shape = self.features[0].shape if len(self.features) == 1 else (size,)
        # Only its shape and dtype count, so it takes no memory.
        self.example = np.broadcast_to(np.zeros((), self._dtype), (world.n_agents, *shape))

    def __call__(self, state: State) -> Array:
        world, features = self._world, self.features
        if len(features) > 1:
            values = [feature.compute(state) for feature in features]
            for number in self._unsigned:
                values[number] = features[number].converted(values[number], self._dtype)
            return world.backend.join(values, self._dtype, world.n_agents)
        value = features[0].compute(state)
        if features[0].extractor.shared:
            return world.for_each_agent(value.ravel()).reshape(-1, *value.shape[1:])
        return self._owned(value)

    def space(self) -> "Box":
        from gymnasium.spaces import Box

        if len(self.features) == 1:
            low, high = self.features[0].low, self.features[0].high
        else:
            low = np.concatenate([feature.low.ravel() for feature in self.features])
            high = np.concatenate([feature.high.ravel() for feature in self.features])
        low, high = (np.clip(bound, *range_of(self._dtype)) for bound in (low, high))
        return Box(np.array(low, self._dtype), np.array(high, self._dtype), dtype=self._dtype.type)


class ObservationInParts:
    """A dict, of which each part is joined as a whole observation is."""

    def __init__(self, parts: Mapping[str, Observation]) -> None:
        self.parts = parts
        self.features = [feature for part in parts.values() for feature in part.features]
        self.example = {name: part.example for name, part in parts.items()}
        self.slices: dict[str, slice] = {}
        for part in parts.values():
            self.slices |= {name: at for name, at in part.slices.items() if name not in self.slices}

    def __call__(self, state: State) -> Any:
        return {name: part(state) for name, part in self.parts.items()}

    def space(self) -> "Dict":
        from gymnasium.spaces import Dict

        return Dict({name: part.space() for name, part in self.parts.items()})


def observation_of(
    world: World, chosen: Mapping[str, Offer], example: State
) -> Observation | ObservationInParts:
    def joined(names: tuple[str, ...]) -> Observation:
        return Observation(world, {name: chosen[name] for name in names}, example)

    features = world.config.features
    if isinstance(features, Mapping):
        return ObservationInParts({part: joined(names) for part, names in features.items()})
    return joined(features)


def measure(world: World, extractor: FeatureExtractor[State], example: State) -> Feature:
    value = world.backend.probe(returning_array(extractor.fn), example)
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


class GlobalState:
    def __init__(self, strategy: Strategy, world: World, example: State) -> None:
        scope = strategy.scope
        with blaming(f"The global state of scope {scope.name!r}"):
            own = scope.global_state
            extractor = own(world) if own else _all_fields(strategy, world, example)
            if not (isinstance(extractor, FeatureExtractor) and extractor.shared):
                raise PluginError("it must be a gs.FeatureExtractor with `shared=True`.")
            self._feature = measure(world, extractor, example)
        sizes = {name: leaf.size for name, leaf in _lasting_fields(strategy, world, example)}
        if own:
            sizes = {extractor.name: self._feature.low.size}
        spans = itertools.pairwise([0, *itertools.accumulate(sizes.values())])
        self.slices = {name: slice(*span) for name, span in zip(sizes, spans, strict=True)}

    def __call__(self, state: State) -> Array:
        return self._feature.compute(state).astype(np.float32).ravel()

    def space(self) -> "Box":
        from gymnasium.spaces import Box

        low, high = (
            np.ravel(b).astype(np.float32) for b in (self._feature.low, self._feature.high)
        )
        return Box(low, high, dtype=np.float32)


def _lasting_fields(strategy: Strategy, world: World, state: State) -> Iterator[tuple[str, Array]]:
    for name, leaf in named_leaves(state):
        if name != "rng_key" and not name.startswith("events."):
            yield name, leaf
    yield from strategy.derived_fields(world, state).items()


def _all_fields(strategy: Strategy, world: World, example: State) -> FeatureExtractor[State]:
    fields, declared = dict(_lasting_fields(strategy, world, example)), strategy.scope.state_bounds
    own = declared(world) if declared else {}
    for name in own.keys() - fields.keys():
        raise PluginError(f"`state_bounds` names no field, {name!r}. {suggest(name, fields)}")
    parts = world.actions.action_set.parts if isinstance(world.actions, ActionsInParts) else {}
    said = {f"memory.{name}": (0, np.subtract(sizes, 1)) for name, sizes in parts.items()}
    bounds = {**strategy.state_bounds(world), **said, **own}

    def side(which: int) -> Array:
        ends: list[Any] = [bounds.get(n, range_of(leaf.dtype))[which] for n, leaf in fields.items()]
        pairs = zip(ends, fields.values(), strict=True)
        return np.concatenate([np.broadcast_to(end, leaf.shape).ravel() for end, leaf in pairs])

    def flattened(state: State) -> Array:
        pieces = [leaf for _, leaf in _lasting_fields(strategy, world, state)]
        return world.xp.concatenate(pieces, axis=None, dtype=np.float32)

    return FeatureExtractor("global_state", flattened, low=side(0), high=side(1), shared=True)

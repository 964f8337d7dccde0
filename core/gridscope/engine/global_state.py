"""The whole world as one float32 vector, for a centralised critic."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gridscope.arrays.dtypes import range_of
from gridscope.arrays.tree import Array, named_leaves
from gridscope.engine.observation import measure
from gridscope.engine.parts import FeatureExtractor
from gridscope.engine.probe import blaming
from gridscope.engine.state import State
from gridscope.engine.strategy import Strategy
from gridscope.engine.world import World
from gridscope.errors import PluginError, suggest

if TYPE_CHECKING:
    from gymnasium.spaces import Box


class GlobalState:
    def __init__(self, strategy: Strategy, world: World, example: State) -> None:
        scope = strategy.scope
        with blaming(f"The global state of scope {scope.name!r}"):
            own = scope.global_state
            extractor = own(world) if own else _all_fields(strategy, world, example)
            if not (isinstance(extractor, FeatureExtractor) and extractor.shared):
                raise PluginError("it must be a gs.FeatureExtractor with `shared=True`.")
            self._feature = measure(world, extractor, example)
        sizes = {name: leaf.size for name, leaf in _lasting_fields(example)}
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


def _lasting_fields(state: State) -> Iterator[tuple[str, Array]]:
    for name, leaf in named_leaves(state):
        if name != "rng_key" and not name.startswith("events."):
            yield name, leaf


def _all_fields(strategy: Strategy, world: World, example: State) -> FeatureExtractor[State]:
    fields, declared = dict(_lasting_fields(example)), strategy.scope.state_bounds
    own = declared(world) if declared else {}
    for name in own.keys() - fields.keys():
        raise PluginError(f"`state_bounds` names no field, {name!r}. {suggest(name, fields)}")
    bounds = {**strategy.state_bounds(world), **own}

    def side(which: int) -> Array:
        ends: list[Any] = [bounds.get(n, range_of(leaf.dtype))[which] for n, leaf in fields.items()]
        pairs = zip(ends, fields.values(), strict=True)
        return np.concatenate([np.broadcast_to(end, leaf.shape).ravel() for end, leaf in pairs])

    def flattened(state: State) -> Array:
        pieces = [leaf for _, leaf in _lasting_fields(state)]
        return world.xp.concatenate(pieces, axis=None, dtype=np.float32)

    return FeatureExtractor("global_state", flattened, low=side(0), high=side(1), shared=True)

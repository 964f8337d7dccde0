"""A game: a scope, tied to the kitchen that has its rules."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import gridscope as gs

from gridscope_overcooked import decals, sprites
from gridscope_overcooked.kitchen import AnyKitchen

K = TypeVar("K", bound=AnyKitchen)


class KitchenGame(Generic[K]):
    """Completes `scope` with what every kitchen does alike: its start, its tick and its look."""

    def __init__(
        self,
        scope: gs.GridScope[Any],
        kitchen: Callable[[gs.GridWorld], K],
        features: Callable[[K], Iterable[gs.FeatureExtractor[Any]]],
        own_decals: Callable[[K], Iterable[gs.Decal[Any]]] = lambda kitchen: (),
    ) -> None:
        def all_decals(world: gs.GridWorld) -> list[gs.Decal[Any]]:
            built = world.cached(kitchen)
            return [*decals.pots(built), *own_decals(built), decals.deliveries(built)]

        self._kitchen, self.features = kitchen, features
        self.scope = dataclasses.replace(
            scope,
            start=lambda world, state, key: world.cached(kitchen).first_state(state, key),
            tick=lambda world, state: world.cached(kitchen).tick(state),
            state_bounds=lambda world: world.cached(kitchen).state_bounds(),
            agent_sprite=sprites.cook,
            decals=all_decals,
            overlay=lambda world, state, pen: decals.overlay(world.cached(kitchen), state, pen),
            caption=lambda world, state: decals.caption(world.cached(kitchen), state),
        )

    def kitchen(self, world: gs.GridWorld) -> K:
        return world.cached(self._kitchen)

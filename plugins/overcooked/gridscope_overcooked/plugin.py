"""The hooks through which gridscope finds the three games."""

from collections.abc import Iterator

import gridscope as gs

from gridscope_overcooked.games import GAMES


@gs.hookimpl
def gridscope_scopes() -> Iterator[gs.Scope]:
    for game in GAMES.values():
        yield game.scope


@gs.hookimpl
def gridscope_interaction_handlers(world: gs.GridWorld) -> Iterator[gs.InteractionHandler]:
    if game := GAMES.get(world.scope):
        yield from world.cached(game.kitchen).interaction_handlers()


@gs.hookimpl
def gridscope_reward_terms(world: gs.GridWorld) -> Iterator[gs.RewardTerm]:
    if game := GAMES.get(world.scope):
        yield from world.cached(game.kitchen).reward_terms()


@gs.hookimpl
def gridscope_feature_extractors(world: gs.GridWorld) -> Iterator[gs.FeatureExtractor]:
    if game := GAMES.get(world.scope):
        yield from game.features(world.cached(game.kitchen))

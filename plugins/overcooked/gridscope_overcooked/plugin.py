"""The hooks through which gridscope finds the games."""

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
        yield from game.kitchen(world).interaction_handlers()


@gs.hookimpl
def gridscope_reward_terms(world: gs.GridWorld) -> Iterator[gs.RewardTerm]:
    if game := GAMES.get(world.scope):
        yield from game.kitchen(world).reward_terms()


@gs.hookimpl
def gridscope_feature_extractors(world: gs.GridWorld) -> Iterator[gs.FeatureExtractor]:
    if game := GAMES.get(world.scope):
        yield from game.features(game.kitchen(world))

"""The hooks through which gridscope finds the games."""

from collections.abc import Iterator
from typing import Any

import gridscope as gs

from gridscope_overcooked.games import GAMES, game_of
from gridscope_overcooked.greedy.cook import greedy_policy


@gs.hookimpl
def gridscope_scopes() -> Iterator[gs.GridScope[Any]]:
    for game in GAMES.values():
        yield game.scope


@gs.hookimpl
def gridscope_interaction_handlers(world: gs.GridWorld) -> Iterator[gs.InteractionHandler[Any]]:
    if game := game_of(world):
        yield from game.kitchen(world).interaction_handlers()


@gs.hookimpl
def gridscope_reward_terms(world: gs.GridWorld) -> Iterator[gs.RewardTerm[Any]]:
    if game := game_of(world):
        yield from game.kitchen(world).reward_terms()


@gs.hookimpl
def gridscope_feature_extractors(world: gs.GridWorld) -> Iterator[gs.FeatureExtractor[Any]]:
    if game := game_of(world):
        yield from game.features(game.kitchen(world))


@gs.hookimpl
def gridscope_policies(world: gs.GridWorld) -> Iterator[gs.Policy]:
    if game := game_of(world):
        yield greedy_policy(game.kitchen(world))

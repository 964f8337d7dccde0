"""The games, by the name of their scope."""

from typing import Any

import gridscope as gs

from gridscope_overcooked.ai import scope as ai
from gridscope_overcooked.classic import scope as classic
from gridscope_overcooked.game import KitchenGame
from gridscope_overcooked.kitchen import AnyKitchen
from gridscope_overcooked.v1 import scope as v1
from gridscope_overcooked.v2 import scope as v2

GAMES: dict[str, KitchenGame[Any]] = {
    game.scope.name: game for game in (classic.GAME, ai.GAME, v1.GAME, v2.GAME)
}


def game_of(world: gs.World) -> KitchenGame[Any] | None:
    """Go by the rules and not the name, which a caller's own scope may have too."""
    start = world.definition.start
    return next((game for game in GAMES.values() if game.scope.start is start), None)


def kitchen_of(env: object) -> AnyKitchen:
    if not isinstance(env, gs.Env) or not (game := game_of(env.world)):
        raise gs.ConfigError(
            "The first argument must be an env from gs.make, of one of the scopes "
            f"{', '.join(GAMES)}, not {env!r:.80}."
        )
    return game.kitchen(env.world)

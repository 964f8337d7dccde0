"""The games, by the name of their scope."""

from typing import Any

import gridscope as gs

from gridscope_overcooked.ai import scope as ai
from gridscope_overcooked.classic import scope as classic
from gridscope_overcooked.game import Game
from gridscope_overcooked.kitchen import AnyKitchen
from gridscope_overcooked.v1 import scope as v1
from gridscope_overcooked.v2 import scope as v2

GAMES: dict[str, Game[Any]] = {
    game.scope.name: game for game in (classic.GAME, ai.GAME, v1.GAME, v2.GAME)
}


def kitchen_of(env: object) -> AnyKitchen:
    world = env.world if isinstance(env, gs.Env) else None
    if not isinstance(world, gs.GridWorld) or world.scope not in GAMES:
        raise gs.ConfigError(
            f"The first argument must be an env from gs.make, of one of the scopes "
            f"{', '.join(GAMES)}, not {env!r:.80}."
        )
    return GAMES[world.scope].kitchen(world)

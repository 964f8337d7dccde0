"""Build any mid-game state from words, and read one back."""

from typing import Any

import gridscope as gs

from gridscope_overcooked.games import kitchen_of
from gridscope_overcooked.kitchen import KitchenState
from gridscope_overcooked.pot_words import describe_pots, pot_arrays

_GRID_KEYS = ("time", "pos", "dir", "held", "items")


def describe_state(env: gs.Env[Any], state: KitchenState) -> dict[str, Any]:
    """Return the state as plain data, which `build_state(env, **data)` accepts."""
    kitchen = kitchen_of(env)
    grid = gs.describe(env, state)
    return grid | {"pots": describe_pots(kitchen, state)} | kitchen.describe_extras(state)


def build_state(env: gs.Env[Any], state: KitchenState | None = None, **parts: Any) -> KitchenState:
    """Return `state`, by default that of `env.reset(0)`, with the given parts replaced.

    Args:
        time: steps taken.
        pos, dir, held: for each agent, [row, column], a direction's name, and an item's or None.
        items: [row, column, name] for every item on a counter or the floor.
        pots: [row, column, ingredients, status, steps left] for every pot that is not empty.
            The status is "idle", "cooking" or "ready". The last two entries may be left out.
        orders: in `overcooked`, [soup, steps left] or None for each slot.
        recipe, buttons, permutations: in `overcooked_v2`, three kinds; [row, column, steps left]
            for every lit button; and each agent's order of the kinds.
    """
    kitchen = kitchen_of(env)
    # `arrange` refuses what is not a state of this env, before anything else reads it.
    state = gs.arrange(env, env.reset(0)[0] if state is None else state)
    known = [*_GRID_KEYS, "pots", *kitchen.describe_extras(state)]
    for name in parts.keys() - known:
        raise gs.ConfigError(f"A kitchen has no {name!r}. {gs.suggest(name, known)}")
    grid = {name: parts.pop(name) for name in _GRID_KEYS if name in parts}
    if (pots := parts.pop("pots", None)) is not None:
        state = state.replace(**pot_arrays(kitchen, int(state.layout_index), pots))
    return gs.arrange(env, kitchen.arrange_extras(state, parts), **grid)

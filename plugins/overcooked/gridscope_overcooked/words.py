"""Build any mid-game state from words, and read one back."""

from typing import Any

import gridscope as gs

from gridscope_overcooked.games import kitchen_of
from gridscope_overcooked.kitchen import KitchenState
from gridscope_overcooked.pot_words import describe_pots, pot_arrays

_GRID_KEYS = ("time", "pos", "dir", "held", "items")


def describe_state(env: gs.Env[Any], state: KitchenState) -> dict[str, Any]:
    """Return the state as plain data, which `build_state(env, **data)` accepts.

    Args:
        env: an env of one of the Overcooked scopes.
        state: one of its states, not a batch.
    """
    kitchen = kitchen_of(env)
    grid = gs.describe(env, state)
    return grid | {"pots": describe_pots(kitchen, state)} | kitchen.describe_extras(state)


def build_state(env: gs.Env[Any], state: KitchenState | None = None, **parts: Any) -> KitchenState:
    """Return `state`, by default that of `env.reset(0)`, with the given parts replaced.

    Args:
        env: an env of one of the Overcooked scopes.
        state: the state to start from.

    Keyword Args:
        time (int): the steps taken.
        pos (list): each agent's [row, column].
        dir (list): each agent's facing, such as "up".
        held (list): the name of each agent's item, or None.
        items (list): [row, column, name] for every item on a counter or the floor.
        pots (list): [row, column, ingredients, status, steps left] for every pot that is not
            empty. The status is "idle", "cooking" or "ready". The last two may be left out.
        orders (list): in `overcooked` with orders, [soup, steps left] or None for each slot.
        recipe (list): in `overcooked_v2`, three kinds of ingredient.
        buttons (list): in `overcooked_v2`, [row, column, steps left] for every lit button.
        permutations (list): in `overcooked_v2`, each agent's order of the kinds.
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

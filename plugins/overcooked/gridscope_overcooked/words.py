"""Build any mid-game state from words, and read one back."""

from collections.abc import Sequence
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_overcooked.kitchen import IDLE, Kitchen, KitchenState, kitchen_of

_STATUSES = ("idle", "cooking", "ready")
_GRID_KEYS = ("time", "pos", "dir", "held", "items")


def describe_state(env: gs.Env, state: KitchenState) -> dict[str, Any]:
    """Return the state as plain data, which `build_state(env, **data)` accepts."""
    kitchen = kitchen_of(env.world)
    grid = gs.describe(env, state)
    return grid | {"pots": describe_pots(kitchen, state)} | kitchen.describe_extras(state)


def build_state(env: gs.Env, state: KitchenState | None = None, **parts: Any) -> Any:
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
    kitchen = kitchen_of(env.world)
    state = env.reset(0)[0] if state is None else state
    known = [*_GRID_KEYS, "pots", *kitchen.describe_extras(state)]
    for name in parts.keys() - known:
        raise gs.ConfigError(f"A kitchen has no {name!r}. {gs.suggest(name, known)}")
    grid = {name: parts.pop(name) for name in _GRID_KEYS if name in parts}
    if (pots := parts.pop("pots", None)) is not None:
        state = state.replace(**pot_arrays(kitchen, int(state.layout_index), pots))
    return gs.arrange(env, kitchen.arrange_extras(state, parts), **grid)


def describe_pots(kitchen: Kitchen, state: KitchenState) -> list[list[Any]]:
    arrays = kitchen.pots.cells(state), state.pot_contents, state.pot_timer
    return [
        [
            *divmod(cell, kitchen.world.width),
            [kitchen.word(kind) for kind in kitchen.mixes[mix]],
            "idle" if timer == IDLE else "cooking" if timer else "ready",
            max(timer, 0),
        ]
        for cell, mix, timer in zip(*(np.asarray(a).tolist() for a in arrays), strict=True)
        if mix
    ]


def pot_arrays(kitchen: Kitchen, layout_index: int, pots: Sequence[Any]) -> dict[str, Any]:
    world = kitchen.world
    places = np.argwhere(world.layout_maps[layout_index] == world.ids["pot"]).tolist()
    contents, timers = np.zeros(kitchen.pots.count, int), np.full(kitchen.pots.count, IDLE)
    for entry in pots:
        if not isinstance(entry, list | tuple) or not 3 <= len(entry) <= 5:
            raise gs.ConfigError(
                f"A pot is [row, column, ingredients, status, steps left], not {entry!r:.80}."
            )
        place = list(entry[:2])
        if place not in places:
            raise gs.ConfigError(f"There is no pot at {place}. The pots are at {places}.")
        if contents[number := places.index(place)]:
            raise gs.ConfigError(f"The pot at {place} is given twice. Give it once.")
        contents[number] = mix = _mix_number(kitchen, entry[2])
        timers[number] = _timer(kitchen, layout_index, mix, *entry[3:])
    return {"pot_contents": contents, "pot_timer": timers}


def _mix_number(kitchen: Kitchen, ingredients: Any) -> int:
    words = [kitchen.word(kind) for kind in range(len(kitchen.ingredients))]
    if not isinstance(ingredients, list | tuple) or any(word not in words for word in ingredients):
        raise gs.ConfigError(f"A pot holds a list of {words}, not {ingredients!r:.80}.")
    mix = tuple(sorted(map(words.index, ingredients)))
    if mix not in kitchen.numbers:
        raise gs.ConfigError(
            f"A pot cannot hold {ingredients!r:.80}: there are more than {kitchen.capacity}, or "
            "this game does not mix them."
        )
    return kitchen.numbers[mix]


def _timer(
    kitchen: Kitchen, layout_index: int, mix: int, status: Any = None, left: Any = None
) -> int:
    longest = int(kitchen.cook_times[layout_index, mix])
    is_full = len(kitchen.mixes[mix]) == kitchen.capacity
    if status is None:
        status = "cooking" if is_full and kitchen.starts_when_full else "idle"
    if status not in _STATUSES:
        raise gs.ConfigError(f"A pot cannot be {status!r}. {gs.suggest(status, _STATUSES)}")
    if status != "idle" and not mix:
        raise gs.ConfigError(f"An empty pot cannot be {status}. Give it ingredients.")
    if status != "cooking":
        if left:
            raise gs.ConfigError(f"A pot that is {status} has no steps left, not {left!r}.")
        return IDLE if status == "idle" else 0
    if left is not None and left not in range(1, longest + 1):
        raise gs.ConfigError(f"This soup can have 1 to {longest} steps left, not {left!r}.")
    return longest if left is None else int(left)

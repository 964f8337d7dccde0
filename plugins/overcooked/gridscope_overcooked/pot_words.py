"""Pots as plain data: [row, column, ingredients, status, steps left]."""

from typing import Any

import gridscope as gs
import numpy as np

from gridscope_overcooked.checks import is_whole, listed
from gridscope_overcooked.kitchen import IDLE, AnyKitchen, KitchenState

_STATUSES = ("idle", "cooking", "ready")


def describe_pots(kitchen: AnyKitchen, state: KitchenState) -> list[list[Any]]:
    arrays = kitchen.pots.standing(state), state.pot_contents, state.pot_timer
    return [
        [
            *divmod(cell, kitchen.world.width),
            [kitchen.word(kind) for kind in kitchen.mixes[mix]],
            "idle" if timer == IDLE else "cooking" if timer else "ready",
            max(timer, 0),
        ]
        for cell, mix, timer in zip(*(np.asarray(a).tolist() for a in arrays), strict=True)
        if mix and cell < kitchen.world.n_cells
    ]


def pot_arrays(kitchen: AnyKitchen, layout_index: int, pots: object) -> dict[str, np.ndarray]:
    world = kitchen.world
    places = np.argwhere(world.layout_maps[layout_index] == world.ids["pot"]).tolist()
    contents, timers = np.zeros(kitchen.pots.count, int), np.full(kitchen.pots.count, IDLE)
    for given in listed(pots, "`pots`"):
        entry = listed(given, "Each of `pots`")
        if not 3 <= len(entry) <= 5 or not all(map(is_whole, place := entry[:2])):
            raise gs.ConfigError(
                f"A pot is [row, column, ingredients, status, steps left], not {entry!r:.80}."
            )
        if place not in places:
            raise gs.ConfigError(f"There is no pot at {place}. The pots are at {places}.")
        if contents[number := places.index(place)]:
            raise gs.ConfigError(f"The pot at {place} is given twice. Give it once.")
        contents[number] = mix = _mix_number(kitchen, listed(entry[2], "A pot's ingredients"))
        timers[number] = _timer(kitchen, layout_index, mix, *entry[3:])
    return {"pot_contents": contents, "pot_timer": timers}


def _mix_number(kitchen: AnyKitchen, ingredients: list[Any]) -> int:
    words = [kitchen.word(kind) for kind in range(len(kitchen.ingredients))]
    if not all(np.isscalar(word) and word in words for word in ingredients):
        raise gs.ConfigError(f"A pot holds a list of {words}, not {ingredients!r:.80}.")
    mix = tuple(sorted(map(words.index, ingredients)))
    if mix not in kitchen.numbers:
        raise gs.ConfigError(
            f"A pot cannot hold {ingredients!r:.80}: there are more than {kitchen.capacity}, or "
            "this game does not mix them."
        )
    return kitchen.numbers[mix]


def _timer(
    kitchen: AnyKitchen, layout_index: int, mix: int, status: object = None, left: object = None
) -> int:
    longest = int(kitchen.cook_times[layout_index, mix])
    is_full = len(kitchen.mixes[mix]) == kitchen.capacity
    if status is None:
        status = "cooking" if is_full and kitchen.starts_when_full else "idle"
    if not isinstance(status, str) or status not in _STATUSES:
        raise gs.ConfigError(f"A pot cannot be {status!r:.80}. {gs.suggest(status, _STATUSES)}")
    if status != "idle" and not mix:
        raise gs.ConfigError(f"An empty pot cannot be {status}. Give it ingredients.")
    if status != "cooking":
        if left is not None and not (is_whole(left) and left == 0):
            raise gs.ConfigError(f"A pot that is {status} has no steps left, not {left!r:.80}.")
        return IDLE if status == "idle" else 0
    if left is None:
        return longest
    if not is_whole(left) or not 1 <= left <= longest:
        raise gs.ConfigError(f"This soup can have 1 to {longest} steps left, not {left!r:.80}.")
    return int(left)

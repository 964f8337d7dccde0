"""Turn the `start_state` of a `.layout` file into arrays."""

from collections.abc import Mapping
from typing import Any

import gridscope as gs
import numpy as np
from numpy.typing import ArrayLike

from gridscope_overcooked.ai.menu import Menu
from gridscope_overcooked.ai.options import INGREDIENTS, LARGEST_POT
from gridscope_overcooked.kitchen import AnyKitchen
from gridscope_overcooked.pot_words import pot_arrays

# Overcooked-AI writes (x, y), which is (column, row).
_FACINGS = {(1, 0): "right", (0, 1): "down", (-1, 0): "left", (0, -1): "up"}
_whole_number = gs.Option("number in start_state", 0, low=-1, high=2**30).resolve


def start_arrays(kitchen: AnyKitchen, layout_index: int, menu: Menu) -> dict[str, ArrayLike]:
    """Return the fields of the state that the menu's `start_state` sets."""
    world, start = kitchen.world, menu.options["start_state"]
    types = world.layout_maps[layout_index]
    players = _entries(start, "players")
    if len(players) != world.n_agents:
        raise gs.ConfigError(
            f"start_state has {len(players)} players, but the env has {world.n_agents} agents. "
            "Change one of them."
        )
    places = [_place(player, types) for player in players]
    if len(set(places)) < len(places) or any(types[place] != 0 for place in places):
        raise gs.ConfigError("In start_state, each player needs a floor cell of its own at [x, y].")
    on_counters, pots = np.zeros(types.shape, np.int16), []
    for entry in _entries(start, "objects"):
        place = _place(entry, types)
        if types[place] == world.ids["pot"] and entry.get("name") == "soup":
            pots.append([*place, *_progress(kitchen, menu, entry)])
        elif types[place] == world.ids["counter"] and not on_counters[place]:
            on_counters[place] = _item(kitchen, entry)
        else:
            raise gs.ConfigError(
                f"In start_state, the object at [x, y] = {list(place[::-1])} must be a soup in a "
                "pot, or the only item on a counter."
            )
    return {
        "time": max(0, _whole_number(start.get("timestep", 0))),
        "agent_pos": places,
        "agent_dir": [_facing(player.get("orientation")) for player in players],
        "agent_inv": [_item(kitchen, player.get("held_object")) for player in players],
        "object_state_map": on_counters,
        **pot_arrays(kitchen, layout_index, pots),
    }


def _entries(holder: Mapping[str, Any], key: str) -> tuple[Mapping[str, Any], ...]:
    entries = holder.get(key, ())
    if not isinstance(entries, tuple) or not all(isinstance(entry, Mapping) for entry in entries):
        raise gs.ConfigError(f"In start_state, {key!r} must be a list of dicts.")
    return entries


def _place(entry: Mapping[str, Any], types: np.ndarray) -> tuple[int, int]:
    match entry.get("position"):
        case (int(x), int(y)) if 0 <= y < types.shape[0] and 0 <= x < types.shape[1]:
            return int(y), int(x)
    raise gs.ConfigError(
        f"In start_state, the position {entry.get('position')!r:.80} must be [x, y] on the map."
    )


def _facing(orientation: object) -> int:
    if orientation not in _FACINGS:
        raise gs.ConfigError(
            f"In start_state, the orientation {orientation!r:.80} must be one of {[*_FACINGS]}."
        )
    return gs.DIRECTIONS.index(_FACINGS[orientation])


def _old_soup(soup: Mapping[str, Any]) -> tuple[str, int, int] | None:
    """Return the ingredient, the count and the steps cooked of a soup in the 2019 format."""
    if "_ingredients" in soup or "state" not in soup:
        return None
    match soup["state"]:
        case (str(name), int(count), int(cooked)) if 0 <= count <= LARGEST_POT and cooked >= 0:
            return name, count, cooked
    raise gs.ConfigError(
        "In start_state, a soup's 'state' is [ingredient, how many, steps cooked], not "
        f"{soup['state']!r:.80}."
    )


def _mix(kitchen: AnyKitchen, soup: Mapping[str, Any]) -> tuple[int, ...]:
    names = [entry.get("name") for entry in _entries(soup, "_ingredients")]
    if old := _old_soup(soup):
        names = [old[0]] * old[1]
    if not 1 <= len(names) <= kitchen.capacity or any(name not in INGREDIENTS for name in names):
        raise gs.ConfigError(
            f"In start_state, a soup's ingredients must be 1 to {kitchen.capacity} of "
            f"{INGREDIENTS}, not {names!r:.80}."
        )
    return tuple(sorted(map(INGREDIENTS.index, names)))


def _item(kitchen: AnyKitchen, entry: object) -> int:
    if entry is None:
        return 0
    name, known = entry.get("name") if isinstance(entry, Mapping) else None, (*INGREDIENTS, "dish")
    if isinstance(entry, Mapping) and name == "soup":
        return kitchen.world.ids[kitchen.soup_name(_mix(kitchen, entry))]
    if name not in known:
        raise gs.ConfigError(
            f"In start_state, {entry!r:.80} names no object. {gs.suggest(name, [*known, 'soup'])}"
        )
    return kitchen.world.ids[name]


def _progress(kitchen: AnyKitchen, menu: Menu, soup: Mapping[str, Any]) -> list[object]:
    mix = _mix(kitchen, soup)
    names = [INGREDIENTS[kind] for kind in mix]
    cooked = _whole_number(soup.get("cooking_tick", -1))
    # In the 2019 format only a full pot cooks, and one that has not begun has cooked for 0 steps.
    if (old := _old_soup(soup)) and old[2] and len(mix) >= menu.soup_size:
        cooked = old[2]
    if cooked < 0:
        return [names, "idle"]
    left = menu.times[kitchen.numbers[mix]] - cooked
    return [names, "cooking", left] if left > 0 else [names, "ready"]

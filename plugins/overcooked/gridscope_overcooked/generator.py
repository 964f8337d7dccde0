"""Random kitchens, in each of which every cook can make and serve a soup."""

import itertools
import random
from collections.abc import Iterable
from typing import NamedTuple

import gridscope as gs

from gridscope_overcooked.floor import Cell, beside, walk

_MOST_KITCHENS, _LONGEST_SIDE, _MOST_AGENTS, _MOST_POTS = 100_000, 32, 9, 16
_MOST_CELLS_IN_ALL = 2**24
_FAILURES_IN_A_ROW = 1000


class _Letters(NamedTuple):
    counter: str
    pot: str
    window: str
    plates: str
    ingredients: str
    starts: str
    # What shows the recipe, where there is more than one ingredient.
    recipe: str = ""


_LETTERS = {
    "overcooked": _Letters("C", "U", "@", "=", "OT", "+" * _MOST_AGENTS),
    "overcooked_ai": _Letters("X", "P", "S", "D", "OT", "123456789"),
    "overcooked_v1": _Letters("W", "P", "X", "B", "O", "A" * _MOST_AGENTS),
    "overcooked_v2": _Letters("W", "P", "X", "B", "0123456789", "A" * _MOST_AGENTS, "R"),
}
_ONE_RECIPE: dict[str, dict[str, object]] = {
    "overcooked_ai": {"start_all_orders": [["onion"] * 3]},
    "overcooked_v2": {"possible_recipes": [[0, 0, 0]]},
}


def generate_kitchens(
    scope: str,
    count: int,
    *,
    height: int = 5,
    width: int = 7,
    crowding: float = 0.2,
    n_agents: int = 2,
    pots: int = 1,
    ingredients: int = 1,
    seed: int = 0,
) -> list[gs.Layout]:
    """Return `count` different random kitchens, for `gs.make(scope, layouts=...)`.

    Every kitchen is solvable, by the way it is built: each cook can walk to every station while
    the others stand still where they start. The same arguments give the same kitchens, and a
    larger `count` only adds more at the end. So slice one list into a training and a test set.

    Args:
        scope: "overcooked", "overcooked_ai", "overcooked_v1" or "overcooked_v2".
        count: up to 100,000.
        height: the number of rows, with the outer wall, from 3 to 32.
        width: the number of columns, likewise.
        crowding: the share of the cells inside the wall that are not floor, from 0 to 0.8.
        n_agents: the number of cooks, up to 9.
        pots: the number of pots, up to 16.
        ingredients: how many kinds have a supply. `overcooked_v1` has one, `overcooked_v2` up to
            ten, and the others up to two. With one, the only recipe is three of it.
        seed: a whole number, from 0.

    Raises:
        gs.ConfigError: if so much does not fit in a kitchen, or there are not so many kitchens.
    """
    letters = _LETTERS[gs.Option("scope", "", choices=[*_LETTERS]).resolve(scope)]
    height, width = (
        _whole("height", height, 3, _LONGEST_SIDE),
        _whole("width", width, 3, _LONGEST_SIDE),
    )
    count = _whole("count", count, 1, min(_MOST_KITCHENS, _MOST_CELLS_IN_ALL // (height * width)))
    crowding = gs.Option("crowding", 0.0, low=0, high=0.8).resolve(crowding)
    kinds = _whole("ingredients", ingredients, 1, len(letters.ingredients))
    stations = letters.pot * _whole("pots", pots, 1, _MOST_POTS) + letters.window + letters.plates
    stations += letters.ingredients[:kinds] + (letters.recipe if kinds > 1 else "")
    starts = letters.starts[: _whole("n_agents", n_agents, 1, _MOST_AGENTS)]
    seed = _whole("seed", seed, 0, 2**128)

    rng, found, failures = random.Random(seed), dict[tuple[str, ...], None](), 0
    while len(found) < count:
        rows = _attempt(rng, height, width, crowding, stations, starts, letters.counter)
        failures = failures + 1 if rows is None or rows in found else 0
        if failures == _FAILURES_IN_A_ROW:
            raise gs.ConfigError(
                f"Only {len(found):,} of {count:,} different {height}x{width} kitchens were found "
                f"with room for {len(starts)} cooks and {len(stations)} stations at a crowding of "
                f"{crowding}. Ask for larger or fewer kitchens, or less crowding."
            )
        if rows is not None:
            found[rows] = None
    defaults = _ONE_RECIPE.get(scope, {}) if kinds == 1 else {}
    return [
        gs.Layout(f"kitchen_{seed}_{n}", rows, defaults=defaults) for n, rows in enumerate(found)
    ]


def _whole(name: str, value: object, low: int, high: int) -> int:
    return int(gs.Option(name, 0, low=low, high=high).resolve(value))


def _attempt(
    rng: random.Random,
    height: int,
    width: int,
    crowding: float,
    stations: str,
    starts: str,
    counter: str,
) -> tuple[str, ...] | None:
    """Carve counters and starts out of an aisle that stays whole, and line it with stations."""
    aisle = set(itertools.product(range(1, height - 1), range(1, width - 1)))
    blocked = round(crowding * len(aisle))
    carved = _carve(rng, aisle, blocked + len(starts))
    homes = carved[blocked:]
    edge = {cell for inner in aisle for cell in beside(inner)} - aisle
    places = _shuffled(rng, edge - set(homes))
    if len(homes) < len(starts) or not edge.issuperset(homes) or len(places) < len(stations):
        return None
    cells = dict.fromkeys(aisle, " ") | dict(zip(homes, starts, strict=True))
    cells |= dict(zip(places, stations, strict=False))
    return tuple("".join(cells.get((r, c), counter) for c in range(width)) for r in range(height))


def _carve(rng: random.Random, aisle: set[Cell], count: int) -> list[Cell]:
    """Take up to `count` random cells out of `aisle`, never one whose loss would split it."""
    carved: list[Cell] = []
    while len(carved) < count and len(aisle) > 1:
        for cell in _shuffled(rng, aisle):
            if len(carved) < count and len(aisle) > 1 and _can_lose(aisle, cell):
                aisle.remove(cell)
                carved.append(cell)
    return carved


def _can_lose(aisle: set[Cell], cell: Cell) -> bool:
    apart = aisle.intersection(beside(cell))
    for reached in walk(aisle - {cell}, min(apart)):
        apart.discard(reached)
        if not apart:
            return True
    return False


def _shuffled(rng: random.Random, cells: Iterable[Cell]) -> list[Cell]:
    # Of the generator's methods, Python keeps only `random` the same in every version.
    return sorted(sorted(cells), key=lambda _: rng.random())

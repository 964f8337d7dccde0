"""The recipes that each layout of `overcooked_v2` draws from."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import gridscope as gs

from gridscope_overcooked.kitchen import Mix
from gridscope_overcooked.v2.state import RECIPE_SIZE


def kinds_in(layout: gs.Layout) -> int:
    piles = set("".join(layout.rows).replace("O", "0")) & set("0123456789")
    return 1 + max(map(int, piles), default=-1)


class Recipes:
    """`possible` has every recipe of any layout. `numbers` numbers the mixes of `kinds` kinds."""

    def __init__(self, world: gs.GridWorld, kinds: int, numbers: Mapping[Mix, int]) -> None:
        self._world, self._base = world, kinds + 1
        lists = list(map(_possible_recipes, world.config.layouts, world.layout_options))
        # Layouts with the same list share its rows.
        starts: dict[Sequence[Mix], int] = {}
        rows: list[Mix] = []
        for own in dict.fromkeys(lists):
            starts[own] = len(rows)
            rows += own
        self.possible = list(dict.fromkeys(rows))
        self._rows = world.backend.constant(rows)
        self._first = world.per_layout([starts[own] for own in lists])
        self._count = world.per_layout([len(own) for own in lists])
        slots = itertools.product(range(-1, kinds), repeat=RECIPE_SIZE)
        mixes = [tuple(sorted(kind for kind in each if kind >= 0)) for each in slots]
        self._mix_of_slots = world.backend.constant([numbers[mix] for mix in mixes])

    def mix_of(self, kinds: gs.Array) -> gs.Array:
        """Return the mix of three kinds on the last axis, where -1 is no ingredient."""
        # The parts of one recipe are then numbers, with which NumPy is quicker than with arrays.
        slots, base = kinds.T, self._base
        place = ((slots[0] + 1) * base + slots[1] + 1) * base + slots[2] + 1
        return self._world.backend.take(self._mix_of_slots, place.T)

    def draw(self, state: gs.GridState, key: gs.Array, shape: tuple[int, ...] = ()) -> gs.Array:
        drawn = self._world.random.randint(key, 0, self._count(state), shape)
        return self._world.backend.take(self._rows, self._first(state) + drawn)


def _possible_recipes(layout: gs.Layout, options: Mapping[str, Any]) -> Sequence[Mix]:
    kinds, recipes = kinds_in(layout), options["possible_recipes"]
    if not kinds:
        raise gs.LayoutError(f"{layout.name} has no ingredient pile. Add a digit, such as '0'.")
    if recipes is None and "R" not in "".join(layout.rows):
        raise gs.LayoutError(
            f"{layout.name} has no recipe indicator, so the cooks could not know what to make. "
            "Add an 'R', or pass possible_recipes=, such as [[0, 0, 0]]."
        )
    named = [*itertools.chain(*recipes or ()), *(options["op_ingredient_permutations"] or ())]
    if max(named, default=0) >= kinds:
        raise gs.ConfigError(
            f"possible_recipes or op_ingredient_permutations has the kind {max(named)}, but the "
            f"highest pile in {layout.name} is {kinds - 1}. Add that pile, or change the option."
        )
    return recipes or tuple(itertools.combinations_with_replacement(range(kinds), RECIPE_SIZE))

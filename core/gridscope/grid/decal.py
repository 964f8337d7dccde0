"""What is drawn over the map's tiles, in pictures and in pixel observations alike."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Generic

from gridscope.arrays.tree import Array
from gridscope.errors import PluginError
from gridscope.grid.pen import Pen
from gridscope.typevars import StateT


@dataclass(frozen=True)
class Decal(Generic[StateT]):
    """A drawing on some cells, which shows a part of the state that the maps do not hold.

    Pixel observations draw each of its looks once, and then only look them up. So give each
    independent fact a decal of its own, rather than numbering every combination.

    Args:
        sprite: `sprite(pen, look)` draws one look, in plain Python. Look 0 is never drawn.
        count: how many looks there are, counting 0.
        looks: `looks(state)` gives a look for each of `cells`, or without them a (height, width)
            map of looks. It is a rule, so it must work in compiled code.
        cells: `cells(state)` gives flat cells, with `world.n_cells` for nowhere. Where several
            entries that are drawn share a cell, the last is shown.
    """

    sprite: Callable[[Pen, int], None]
    count: int
    looks: Callable[[StateT], Array]
    cells: Callable[[StateT], Array] | None = None

    def __post_init__(self) -> None:
        functions = self.sprite, self.looks, self.looks if self.cells is None else self.cells
        if not (all(map(callable, functions)) and isinstance(self.count, Integral)):
            raise PluginError(
                "Call it as Decal(sprite, count, looks, cells=None), with a whole number as "
                "`count` and functions as the rest."
            )
        if self.count < 1:
            raise PluginError(f"A decal's count includes look 0, so it cannot be {self.count}.")

"""What goes on one tile. Pictures and pixel observations are both made of these drawings."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from gridscope.arrays.tree import Array, is_traced
from gridscope.errors import PluginError, suggest
from gridscope.grid import sprites
from gridscope.grid.decal import Decal
from gridscope.grid.objects import EMPTY
from gridscope.grid.pen import Pen
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.world import GridWorld

if TYPE_CHECKING:
    from PIL import Image

# Pillow draws hard edges, so tiles are drawn at least this many times too large, then reduced.
OVERSAMPLING = 3
_FACINGS = len(DIRECTIONS)


class Artist:
    """Draws a world's objects and agents.

    Attributes:
        decals: all that lies over the map, in order: agents, what they hold, the scope's own.
    """

    def __init__(self, world: GridWorld) -> None:
        self._world = world
        self._first_looks = 1 + _FACINGS * np.arange(world.n_agents, dtype=np.int32)
        self.decals = [
            self.for_each_agent(world.definition.agent_sprite or Pen.agent),
            Decal(
                self._held_item,
                1 + _FACINGS * len(world.objects),
                lambda state: 1 + _FACINGS * state.agent_inv + state.agent_dir,
                world.occupied_cells,
            ),
            *_own_decals(world),
        ]

    def pen(self, image: Image.Image) -> Pen:
        return Pen(image, self._object)

    def ground(self, pen: Pen, type_id: int, cell_state: int) -> None:
        sprites.floor(pen)
        self.thing(pen, type_id, cell_state)

    def thing(self, pen: Pen, type_id: int, cell_state: int) -> None:
        """Draw an object, with the item that lies on it."""
        kind = self._world.objects[type_id]
        pen.object(kind.name, cell_state)
        if kind.can_place_on and cell_state != EMPTY:
            self._item(pen.within((0.08, 0.05, 0.92, 0.89)), cell_state)

    def for_each_agent(self, sprite: Callable[[Pen, int, int], None]) -> Decal:
        """Return a decal that draws `sprite(pen, agent, direction)` on each agent's cell."""
        return Decal(
            lambda pen, look: sprite(pen, *divmod(look - 1, _FACINGS)),
            1 + _FACINGS * self._world.n_agents,
            lambda state: self._first_looks + state.agent_dir,
            self._world.occupied_cells,
        )

    def placed(self, decal: Decal, state: GridState) -> tuple[Array | None, Array]:
        """Return a decal's cells, or None for all, and its flat looks. Raise if they are faulty."""
        world = self._world
        shape: tuple[int, ...] = world.height, world.width
        looks, cells = decal.looks(state), None
        if decal.cells:
            cells = decal.cells(state)
            shape = (int(np.size(cells)),)
            _require_below(decal, "cells", cells, shape, world.n_cells + 1)
        _require_below(decal, "looks", looks, shape, decal.count)
        return cells, looks.ravel().astype(np.int32)

    def _held_item(self, pen: Pen, look: int) -> None:
        held, direction = divmod(look - 1, _FACINGS)
        if held != EMPTY:
            self._item(sprites.hands(pen, direction), held)

    def _item(self, pen: Pen, type_id: int) -> None:
        kind = self._world.objects[type_id]
        pen.object(kind.name, kind.start_state)

    def _object(self, pen: Pen, name: str, cell_state: int) -> None:
        ids = self._world.ids
        if not isinstance(name, str) or name not in ids:
            raise PluginError(f"A sprite draws the unknown object {name!r}. {suggest(name, ids)}")
        kind = self._world.objects[ids[name]]
        if kind.sprite:
            kind.sprite(pen, cell_state)
            return
        if kind.on_top:
            # Leave a rim, so that the ground beneath it shows.
            pen = pen.within((0.16, 0.16, 0.84, 0.84))
        overlap = kind.can_overlap(cell_state) if callable(kind.can_overlap) else kind.can_overlap
        sprites.plain(pen, kind.color, name, walkable=overlap, portable=bool(kind.can_pick_up))
        if kind.max_state and not kind.can_place_on:
            sprites.gauge(pen, cell_state / kind.max_state)


def _require_below(
    decal: Decal, name: str, values: Array, shape: tuple[int, ...], limit: int
) -> None:
    kind = getattr(getattr(values, "dtype", None), "kind", "?")
    if kind not in "biu" or values.shape != shape:
        problem = f"must be an array of integers of shape {shape}, not {values!r:.80}"
    elif not is_traced(values) and (((known := np.asarray(values)) < 0) | (known >= limit)).any():
        problem = f"must be from 0 to {limit - 1}, but are {known!s:.80}"
    else:
        return
    sprite = getattr(decal.sprite, "__name__", decal.sprite)
    raise PluginError(f"The {name} of the decal that draws {sprite!r} {problem}.")


def _own_decals(world: GridWorld) -> list[Decal]:
    given = world.definition.decals(world) if world.definition.decals else ()
    decals = list(given) if isinstance(given, Iterable) else [given]
    for decal in decals:
        if not isinstance(decal, Decal):
            raise PluginError(f"The scope's `decals` must give gs.Decal, but gave {decal!r:.80}.")
    return decals

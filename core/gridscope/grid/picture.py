"""A picture of a grid world, from its object types' sprites."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from gridscope.errors import PluginError, suggest
from gridscope.grid import sprites
from gridscope.grid.caption import write_caption
from gridscope.grid.objects import EMPTY
from gridscope.grid.pen import AGENT_COLORS, INK, Pen
from gridscope.grid.state import OFFSETS, GridState
from gridscope.grid.world import GridWorld

if TYPE_CHECKING:
    from PIL import Image

# Pillow draws hard edges, so tiles are drawn large and then reduced.
_OVERSAMPLING = 3
_LARGEST_TILE, _SMALLEST_TILE, _LONGEST_SIDE = 64, 8, 1024
_LEAST_WIDTH, _ONE_LINE, _TWO_LINES = 128, 24, 42
_KEPT_TILES = 512


def draw_picture(world: GridWorld, state: GridState) -> Image.Image:
    return world.cached(_Painter).paint(state)


class _Painter:
    def __init__(self, world: GridWorld) -> None:
        self._world, self._scope = world, world.definition
        # Video encoders want even sizes.
        fitting = _LONGEST_SIDE // max(world.height, world.width) // 2 * 2
        self._side = max(_SMALLEST_TILE, min(_LARGEST_TILE, fitting))
        self._large_tile = functools.lru_cache(_KEPT_TILES)(self._draw_large_tile)
        self._tile = functools.lru_cache(_KEPT_TILES)(self._draw_tile)
        self._pointer = functools.cache(self._draw_pointer)

    def paint(self, state: GridState) -> Image.Image:
        from PIL import Image

        board, caption = self._board(state), self._scope.caption
        size = max(board.width, _LEAST_WIDTH), board.height + (_TWO_LINES if caption else _ONE_LINE)
        picture = Image.new("RGB", size, INK)
        picture.paste(board, ((picture.width - board.width) // 2, 0))
        notes = caption(self._world, state) if caption else ()
        notes = [notes] if isinstance(notes, str) else notes
        write_caption(picture, board.height, [f"step {state.time}", *notes])
        return picture

    def _board(self, state: GridState) -> Image.Image:
        board, side = self._objects(state), self._side
        touched: dict[tuple[int, int], Image.Image] = {}

        def pen_at(row: int, column: int) -> Pen:
            cell = int(row), int(column)
            if not (0 <= row < self._world.height and 0 <= column < self._world.width):
                raise PluginError(f"Cell {cell} cannot be drawn on, since it is off the map.")
            if cell not in touched:
                look = int(state.object_type_map[cell]), int(state.object_state_map[cell])
                touched[cell] = self._large_tile(*look).copy()
            return Pen(touched[cell], self._draw_object)

        places = state.agent_pos.tolist()
        for agent, (row, column) in enumerate(places):
            self._draw_agent(pen_at(row, column), state, agent)
        if self._scope.overlay:
            self._scope.overlay(self._world, state, pen_at)
        for (row, column), tile in touched.items():
            board.paste(tile.reduce(_OVERSAMPLING), (column * side, row * side))
        for agent, (row, column) in enumerate(places):
            self._point(board, agent, row, column, int(state.agent_dir[agent]))
        return board

    def _objects(self, state: GridState) -> Image.Image:
        from PIL import Image

        n_types = len(self._world.objects)
        codes = state.object_state_map.astype(np.int64) * n_types + state.object_type_map
        looks, places = np.unique(codes, return_inverse=True)
        tiles = np.stack([self._tile(code % n_types, code // n_types) for code in looks.tolist()])
        rows = tiles[places.reshape(codes.shape)].swapaxes(1, 2)
        return Image.fromarray(rows.reshape(len(codes) * self._side, -1, 3))

    def _point(self, board: Image.Image, agent: int, row: int, column: int, facing: int) -> None:
        """Put an arrowhead on the edge that the agent faces, where no sprite can hide it."""
        pointer = self._pointer(agent % len(AGENT_COLORS), facing)
        down, right = OFFSETS[facing]

        def start(cell: int, step: int, length: int) -> int:
            middle = (cell + 0.5 + 0.54 * step) * self._side
            return min(max(round(middle - pointer.width / 2), 0), length - pointer.width)

        corner = start(column, right, board.width), start(row, down, board.height)
        board.paste(pointer, corner, pointer)

    def _draw_pointer(self, agent: int, facing: int) -> Image.Image:
        from PIL import Image

        image = Image.new("RGBA", (self._side * 3 // 8 * _OVERSAMPLING,) * 2, "#ffffff00")
        sprites.pointer(Pen(image, self._draw_object), agent, facing)
        return image.reduce(_OVERSAMPLING)

    def _draw_tile(self, type_id: int, cell_state: int) -> np.ndarray:
        return np.asarray(self._large_tile(type_id, cell_state).reduce(_OVERSAMPLING))

    def _draw_large_tile(self, type_id: int, cell_state: int) -> Image.Image:
        from PIL import Image

        tile = Image.new("RGB", (self._side * _OVERSAMPLING,) * 2)
        pen, kind = Pen(tile, self._draw_object), self._world.objects[type_id]
        sprites.floor(pen)
        pen.object(kind.name, cell_state)
        if kind.can_place_on and cell_state != EMPTY:
            self._draw_item(pen.within((0.08, 0.05, 0.92, 0.89)), cell_state)
        return tile

    def _draw_item(self, pen: Pen, type_id: int) -> None:
        kind = self._world.objects[type_id]
        pen.object(kind.name, kind.start_state)

    def _draw_object(self, pen: Pen, name: str, cell_state: int) -> None:
        ids = self._world.ids
        if name not in ids:
            raise PluginError(f"A sprite draws the unknown object {name!r}. {suggest(name, ids)}")
        kind = self._world.objects[ids[name]]
        if kind.sprite:
            kind.sprite(pen, cell_state)
            return
        overlap = kind.can_overlap(cell_state) if callable(kind.can_overlap) else kind.can_overlap
        sprites.plain(pen, kind.color, name, walkable=overlap, portable=bool(kind.can_pick_up))

    def _draw_agent(self, pen: Pen, state: GridState, agent: int) -> None:
        direction, held = int(state.agent_dir[agent]), int(state.agent_inv[agent])
        (self._scope.agent_sprite or Pen.agent)(pen, agent, direction)
        if held != EMPTY:
            self._draw_item(sprites.hands(pen, direction), held)

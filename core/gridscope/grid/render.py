"""A picture of a grid world, from its object types' sprites."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gridscope.errors import PluginError
from gridscope.grid import sprites
from gridscope.grid.artist import OVERSAMPLING, Artist
from gridscope.grid.caption import write_caption
from gridscope.grid.decal import Decal
from gridscope.grid.objects import EMPTY
from gridscope.grid.pen import AGENT_COLORS, INK, Pen
from gridscope.grid.state import OFFSETS, GridState
from gridscope.grid.world import GridWorld

if TYPE_CHECKING:
    from PIL import Image

_LARGEST_TILE, _SMALLEST_TILE, _LONGEST_SIDE = 64, 8, 1024
_LEAST_WIDTH, _ONE_LINE, _TWO_LINES = 128, 24, 42
_KEPT_TILES = 512


def draw_picture(world: GridWorld, state: GridState) -> Image.Image:
    return world.cached(_Painter).paint(state)


class _Painter:
    def __init__(self, world: GridWorld) -> None:
        self._world, self._scope = world, world.definition
        self._artist = world.cached(Artist)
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
        world, side = self._world, self._side
        layers = [state.object_type_map, state.object_state_map]
        layers += map(np.asarray, world.top_layer(state)) if world.has_top else []
        contents = np.stack(layers, axis=-1)
        board = self._objects(contents)
        touched: dict[tuple[int, int], Image.Image] = {}

        def pen_at(row: int, column: int) -> Pen:
            cell = int(row), int(column)
            if not (0 <= row < world.height and 0 <= column < world.width):
                raise PluginError(f"Cell {cell} cannot be drawn on, since it is off the map.")
            if cell not in touched:
                touched[cell] = self._large_tile(*contents[cell].tolist()).copy()
            return self._artist.pen(touched[cell])

        for decal in self._artist.decals:
            for cell, look in self._shown(decal, state).items():
                decal.sprite(pen_at(*divmod(cell, world.width)), look)
        if self._scope.overlay:
            self._scope.overlay(world, state, pen_at)
        for (row, column), tile in touched.items():
            board.paste(tile.reduce(OVERSAMPLING), (column * side, row * side))
        if world.has_facing:
            for agent in np.flatnonzero(world.on_map(state)).tolist():
                row, column = state.agent_pos[agent].tolist()
                self._point(board, agent, row, column, int(state.agent_dir[agent]))
        return board

    def _shown(self, decal: Decal, state: GridState) -> dict[int, int]:
        cells, looks = self._artist.placed(decal, state)
        entries = zip(
            range(len(looks)) if cells is None else cells.tolist(), looks.tolist(), strict=True
        )
        return {cell: look for cell, look in entries if look and cell < self._world.n_cells}

    def _objects(self, contents: NDArray[np.int16]) -> Image.Image:
        from PIL import Image

        numbers: dict[tuple[int, ...], int] = {}
        height, width, _ = contents.shape
        cells = map(tuple, contents.reshape(height * width, -1).tolist())
        places = np.array([numbers.setdefault(cell, len(numbers)) for cell in cells])
        tiles = np.stack([self._tile(*cell) for cell in numbers])
        rows = tiles[places.reshape(height, width)].swapaxes(1, 2)
        return Image.fromarray(rows.reshape(height * self._side, -1, 3))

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

        image = Image.new("RGBA", (self._side * 3 // 8 * OVERSAMPLING,) * 2, "#ffffff00")
        sprites.pointer(self._artist.pen(image), agent, facing)
        return image.reduce(OVERSAMPLING)

    def _draw_tile(self, *contents: int) -> NDArray[np.uint8]:
        return np.asarray(self._large_tile(*contents).reduce(OVERSAMPLING))

    def _draw_large_tile(
        self, type_id: int, cell_state: int, top_id: int = EMPTY, top_state: int = 0
    ) -> Image.Image:
        from PIL import Image

        tile = Image.new("RGB", (self._side * OVERSAMPLING,) * 2)
        self._artist.ground(self._artist.pen(tile), type_id, cell_state)
        self._artist.thing(self._artist.pen(tile), top_id, top_state)
        return tile

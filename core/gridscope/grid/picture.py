"""A picture of a grid world, from its object types' sprites."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gridscope.grid import sprites
from gridscope.grid.objects import EMPTY
from gridscope.grid.pen import Pen, font
from gridscope.grid.state import OFFSETS, GridState
from gridscope.grid.world import GridWorld

if TYPE_CHECKING:
    from PIL import Image

# Pillow draws hard edges, so tiles are drawn large and then reduced.
_OVERSAMPLING = 3
_LARGEST_TILE, _SMALLEST_TILE, _LONGEST_SIDE = 64, 8, 1024
_CAPTION_LINES, _LINE_HEIGHT = 1, 22


def draw_picture(world: GridWorld, state: GridState) -> Image.Image:
    return world.cached(_Painter).paint(state)


class _Painter:
    def __init__(self, world: GridWorld) -> None:
        self._world = world
        fitting = _LONGEST_SIDE // max(world.height, world.width)
        self._side = max(_SMALLEST_TILE, min(_LARGEST_TILE, fitting))
        self._tiles: dict[tuple[int, int], Image.Image] = {}

    def paint(self, state: GridState) -> Image.Image:
        from PIL import Image

        world, scope, side = self._world, self._world._definition, self._side
        types, states = state.object_type_map.tolist(), state.object_state_map.tolist()
        touched: dict[tuple[int, int], Image.Image] = {}

        def pen_at(row: int, column: int) -> Pen:
            cell = int(row), int(column)
            if cell not in touched:
                touched[cell] = self._large_tile(types[row][column], states[row][column])
            return Pen(touched[cell], self._draw_object)

        for agent, (row, column) in enumerate(state.agent_pos.tolist()):
            self._draw_agent(pen_at(row, column), state, agent)
        if scope.overlay:
            scope.overlay(world, state, pen_at)

        footer = _LINE_HEIGHT * _CAPTION_LINES
        picture = Image.new("RGB", (world.width * side, world.height * side + footer), "#2b2a33")
        for row in range(world.height):
            for column in range(world.width):
                large = touched.get((row, column))
                look = types[row][column], states[row][column]
                tile = large.reduce(_OVERSAMPLING) if large else self._tile(look)
                picture.paste(tile, (column * side, row * side))
        notes = scope.caption(world, state) if scope.caption else ()
        self._write_caption(picture, [f"step {state.time}", *notes])
        return picture

    def _tile(self, look: tuple[int, int]) -> Image.Image:
        if look not in self._tiles:
            self._tiles[look] = self._large_tile(*look).reduce(_OVERSAMPLING)
        return self._tiles[look]

    def _large_tile(self, type_id: int, cell_state: int) -> Image.Image:
        from PIL import Image

        tile = Image.new("RGB", (self._side * _OVERSAMPLING,) * 2)
        pen, kind = Pen(tile, self._draw_object), self._world.objects[type_id]
        sprites.floor(pen)
        pen.object(kind.name, cell_state)
        if kind.can_place_on and cell_state != EMPTY:
            pen.within((0.08, 0.08, 0.92, 0.92)).object(self._world.objects[cell_state].name)
        return tile

    def _draw_object(self, pen: Pen, name: str, cell_state: int) -> None:
        kind = self._world.objects[self._world.ids[name]]
        if kind.sprite:
            kind.sprite(pen, cell_state)
            return
        overlap = kind.can_overlap(cell_state) if callable(kind.can_overlap) else kind.can_overlap
        sprites.plain(pen, kind.color, name, walkable=overlap, portable=bool(kind.can_pick_up))

    def _draw_agent(self, pen: Pen, state: GridState, agent: int) -> None:
        direction, held = int(state.agent_dir[agent]), int(state.agent_inv[agent])
        (self._world._definition.agent_sprite or sprites.agent)(pen, agent, direction)
        if held != EMPTY:
            dy, dx = OFFSETS[direction]
            x, y = 0.5 + 0.24 * (dx - dy), 0.5 + 0.24 * (dy + dx)
            pen.within((x - 0.3, y - 0.3, x + 0.3, y + 0.3)).object(self._world.objects[held].name)

    def _write_caption(self, picture: Image.Image, notes: Sequence[str]) -> None:
        from PIL import ImageDraw

        middle = picture.height - _LINE_HEIGHT // 2
        ImageDraw.Draw(picture).text((6, middle), "   ".join(notes), "#f3eee3", font(13), "lm")

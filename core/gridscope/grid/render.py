"""Show a grid world: what goes on each tile, the whole picture, and the same in characters.

Pictures and pixel observations are made of the same drawings.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gridscope.arrays.tree import Array, is_traced
from gridscope.errors import PluginError, suggest
from gridscope.grid.draw import sprites
from gridscope.grid.draw.lettering import write_caption
from gridscope.grid.draw.pen import AGENT_COLORS, INK, Pen
from gridscope.grid.draw.sprites import Decal
from gridscope.grid.map.attributes import Attributes
from gridscope.grid.objects import EMPTY, Attribute
from gridscope.grid.presets import PRESETS
from gridscope.grid.state import DIRECTIONS, OFFSETS, GridState
from gridscope.grid.world import GridWorld

if TYPE_CHECKING:
    from PIL import Image

# Pillow draws hard edges, so tiles are drawn at least this many times too large, then reduced.
OVERSAMPLING = 3
_FACINGS = len(DIRECTIONS)

_LARGEST_TILE, _SMALLEST_TILE, _LONGEST_SIDE = 64, 8, 1024
_LEAST_WIDTH, _ONE_LINE, _TWO_LINES = 128, 24, 42
_KEPT_TILES, _CONTENTS = 512, 4

Tile: TypeAlias = tuple[Any, ...]

_ARROWS = ">v<^"
_MOST_PLACES = 8
_BAR_STEPS = 32
_ON_A_COUNTER = 0.08, 0.05, 0.92, 0.89


class Artist:
    """Draws a world's objects and agents.

    Attributes:
        decals: all that lies over the map, in order: the engine's, and then the scope's own.
    """

    def __init__(self, world: GridWorld) -> None:
        self._world = world
        self._first_looks = 1 + _FACINGS * np.arange(world.n_agents, dtype=np.int32)
        self.own_decals = _own_decals(world)
        self.decals = [*self.standard_decals(lambda type_id: True), *self.own_decals]

    def standard_decals(self, shows_its_state: Callable[[int], bool]) -> Iterator[Decal]:
        """Yield items on counters in their states, agents, what they hold, and their attributes."""
        world, attributes = self._world, self._world.cached(Attributes)
        counts = [1] * len(world.objects)
        for n, kind in enumerate(world.objects) if attributes.are_carried else ():
            if (kind.can_pick_up or kind.attributes) and not kind.can_place_on:
                counts[n] += kind.max_state * shows_its_state(n)
        items = Numbering(world, counts)

        def item(pen: Pen, number: int) -> None:
            type_id, own = items.looks[number]
            kind = world.objects[type_id]
            pen.object(kind.name, own if counts[type_id] > 1 else kind.start_state)

        def held_item(pen: Pen, look: int) -> None:
            number, direction = divmod(look - 1, _FACINGS)
            if number:
                item(sprites.hands(pen, direction), number)

        def held(state: GridState) -> Array:
            numbers = items(*attributes.held(state)) if max(counts) > 1 else state.agent_inv
            return 1 + _FACINGS * numbers + state.agent_dir

        def laden(type_id: int) -> Decal:
            """The tile has the item in its first state, so the counter is drawn again."""

            def sprite(pen: Pen, number: int) -> None:
                (self.thing if world.objects[type_id].on_top else self.ground)(pen, type_id, EMPTY)
                item(pen.within(_ON_A_COUNTER), number)

            def looks(state: GridState) -> Array:
                cells = np.arange(world.n_cells, dtype=np.int32).reshape(state.wall_map.shape)
                kinds, own = attributes.lying(state, cells)
                differs = own != world.backend.take(attributes.start_states, kinds)
                return items(kinds, own) * (differs & (world.object_at(state, cells)[0] == type_id))

            return Decal(sprite, len(items.looks), looks)

        if max(counts) > 1:
            yield from (laden(n) for n, kind in enumerate(world.objects) if kind.can_place_on)
        yield self.for_each_agent(world.definition.agent_sprite or Pen.agent)
        yield Decal(held_item, 1 + _FACINGS * len(items.looks), held, world.occupied_cells)
        yield from map(self._marks, attributes.of_agents.values())

    def _marks(self, attribute: Attribute) -> Decal:
        world, high = self._world, attribute.high
        steps = high if isinstance(attribute.values, Sequence) else min(high, _BAR_STEPS)
        every = [*world.cached(Attributes).of_agents.values()]
        return Decal(
            lambda pen, look: _mark(pen, every, attribute, (look - 1) * high // steps),
            steps + 2,
            lambda state: 1 - (-state.memory[attribute.name] * steps // high),
            world.occupied_cells,
        )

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
            item = self._world.objects[cell_state]
            pen.within(_ON_A_COUNTER).object(item.name, item.start_state)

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

    def _object(self, pen: Pen, name: str, cell_state: int) -> None:
        ids = self._world.ids
        if not isinstance(name, str) or name not in ids:
            raise PluginError(f"A sprite draws the unknown object {name!r}. {suggest(name, ids)}")
        kind = self._world.objects[ids[name]]
        if kind.sprite:
            kind.sprite(pen, kind.values_of(cell_state))
            return
        if kind.on_top:
            # Leave a rim, so that the ground beneath it shows.
            pen = pen.within((0.16, 0.16, 0.84, 0.84))
        rule = kind.can_overlap
        overlap = rule(kind.values_of(cell_state)) if callable(rule) else rule
        sprites.plain(pen, kind.color, name, walkable=overlap, portable=bool(kind.can_pick_up))
        for each in kind.attributes:
            stride, size = kind.digit(each.name)
            _mark(pen, kind.attributes, each, cell_state // stride % size)
        if kind.max_state and not (kind.can_place_on or kind.attributes):
            sprites.gauge(pen, cell_state / kind.max_state)


def _mark(pen: Pen, every: Sequence[Attribute], attribute: Attribute, number: int) -> None:
    word = attribute.word(number)
    alike = [each for each in every if type(each.word(0)) is type(word)]
    value = word if isinstance(word, str) else number / attribute.high
    sprites.mark(pen, alike.index(attribute), value, attribute.color)


class Numbering:
    """Numbers the (type, state) pairs that look different. Call it with arrays of both."""

    def __init__(self, world: GridWorld, counts: Sequence[int]) -> None:
        self._world = world
        self.looks = [(kind, state) for kind, count in enumerate(counts) for state in range(count)]
        firsts = np.cumsum(counts) - counts
        self._firsts = world.backend.constant(np.where(counts, firsts, 0))
        self._last_states = world.backend.constant(np.maximum(counts, 1) - 1)

    def __call__(self, types: Array, states: Array) -> Array:
        take, xp = self._world.backend.take, self._world.xp
        states = xp.clip(states.astype(np.int32), 0, take(self._last_states, types))
        return take(self._firsts, types) + states


def _require_below(
    decal: Decal, name: str, values: Array, shape: tuple[int, ...], limit: int
) -> None:
    kind = getattr(getattr(values, "dtype", None), "kind", "?")
    if kind not in "biu" or values.shape != shape:
        problem = f"must be an array of integers of shape {shape}, not {values!r:.80}"
    # Python's `min` and `max` are quicker than NumPy's on the few values that most decals have.
    elif (
        is_traced(values) or 0 <= min(known := {0, *values.ravel().tolist()}) <= max(known) < limit
    ):
        return
    else:
        problem = f"must be from 0 to {limit - 1}, but are {np.asarray(values)!s:.80}"
    sprite = getattr(decal.sprite, "__name__", decal.sprite)
    raise PluginError(f"The {name} of the decal that draws {sprite!r} {problem}.")


def _own_decals(world: GridWorld) -> list[Decal]:
    given = world.definition.decals(world) if world.definition.decals else ()
    decals = list(given) if isinstance(given, Iterable) else [given]
    for decal in decals:
        if not isinstance(decal, Decal):
            raise PluginError(f"The scope's `decals` must give gs.Decal, but gave {decal!r:.80}.")
    return decals


def caption_of(world: GridWorld, state: GridState) -> list[str]:
    lines = world.definition.caption(world, state) if world.definition.caption else ()
    return [lines] if isinstance(lines, str) else [*map(str, lines)]


def draw_picture(world: GridWorld, state: GridState) -> Image.Image:
    return world.cached(Painter).paint(state)


class Painter:
    """A tile is a tuple of all that shows on a cell: its contents, then `(decal, look)` pairs."""

    def __init__(self, world: GridWorld, side: int | None = None) -> None:
        self._world, self._scope, self.artist = world, world.definition, world.cached(Artist)
        # Video encoders want even sizes.
        fitting = _LONGEST_SIDE // max(world.height, world.width) // 2 * 2
        least = min(_SMALLEST_TILE, _LONGEST_SIDE // max(world.height, world.width) * 2)
        self._side = side or max(least, min(_LARGEST_TILE, fitting))
        self._ground = functools.lru_cache(_KEPT_TILES)(self._draw_ground)
        self._small = functools.lru_cache(_KEPT_TILES)(self._draw_small)
        self.pointer = functools.lru_cache(_KEPT_TILES)(self._draw_pointer)

    def tiles(self, state: GridState) -> list[Tile]:
        """Return each cell's tile, row by row."""
        world = self._world
        layers = [state.object_type_map, state.object_state_map]
        layers += world.top_layer(state) if world.has_top else []
        columns = [layer.ravel().tolist() for layer in layers]
        columns += [[EMPTY] * world.n_cells] * (_CONTENTS - len(layers))
        tiles = list(zip(*columns, strict=True))
        for number, decal in enumerate(self.artist.decals):
            cells, looks = self.artist.placed(decal, state)
            places = range(len(looks)) if cells is None else cells.tolist()
            entries = zip(places, looks.tolist(), strict=True)
            for cell, look in {c: look for c, look in entries if look and c < len(tiles)}.items():
                tiles[cell] += ((number, look),)
        return tiles

    def large(self, tile: Tile) -> Image.Image:
        """Return a new picture of a tile, not yet reduced."""
        image = self._ground(*tile[:_CONTENTS]).copy()
        for number, look in tile[_CONTENTS:]:
            self.artist.decals[number].sprite(self.artist.pen(image), look)
        return image

    def cell(self, row: int, column: int) -> int:
        row, column = int(row), int(column)
        if not (0 <= row < self._world.height and 0 <= column < self._world.width):
            raise PluginError(f"Cell {row, column} cannot be drawn on, since it is off the map.")
        return row * self._world.width + column

    @staticmethod
    def tip(row: int, column: int, facing: int) -> tuple[float, float]:
        """An arrowhead goes on the edge that an agent faces, where no sprite can hide it."""
        down, right = OFFSETS[facing]
        return row + 0.54 * down, column + 0.54 * right

    def paint(self, state: GridState) -> Image.Image:
        from PIL import Image

        board, caption = self._board(state), self._scope.caption
        size = max(board.width, _LEAST_WIDTH), board.height + (_TWO_LINES if caption else _ONE_LINE)
        picture = Image.new("RGB", size, INK)
        picture.paste(board, ((picture.width - board.width) // 2, 0))
        write_caption(
            picture, board.height, [f"step {state.time}", *caption_of(self._world, state)]
        )
        return picture

    def _board(self, state: GridState) -> Image.Image:
        from PIL import Image

        world, side, tiles = self._world, self._side, self.tiles(state)
        numbers: dict[Tile, int] = {}
        places = np.array([numbers.setdefault(tile, len(numbers)) for tile in tiles])
        rows = np.stack([*map(self._small, numbers)])[places.reshape(world.height, world.width)]
        board = Image.fromarray(rows.swapaxes(1, 2).reshape(world.height * side, -1, 3))
        touched: dict[int, Image.Image] = {}

        def pen_at(row: int, column: int) -> Pen:
            if (cell := self.cell(row, column)) not in touched:
                touched[cell] = self.large(tiles[cell])
            return self.artist.pen(touched[cell])

        if self._scope.overlay:
            self._scope.overlay(world, state, pen_at)
        for cell, image in touched.items():
            row, column = divmod(cell, world.width)
            board.paste(image.reduce(OVERSAMPLING), (column * side, row * side))
        for agent in np.flatnonzero(world.on_map(state) & world.has_facing).tolist():
            pointer = self.pointer(agent % len(AGENT_COLORS), facing := int(state.agent_dir[agent]))
            row, column = state.agent_pos[agent].tolist()
            x, y = (
                min(max(round((at + 0.5) * side - pointer.width / 2), 0), length - pointer.width)
                for at, length in zip(self.tip(row, column, facing)[::-1], board.size, strict=True)
            )
            board.paste(pointer, (x, y), pointer)
        return board

    def _draw_pointer(self, agent: int, facing: int) -> Image.Image:
        from PIL import Image

        image = Image.new("RGBA", (self._side * 3 // 8 * OVERSAMPLING,) * 2, "#ffffff00")
        sprites.pointer(self.artist.pen(image), agent, facing)
        return image.reduce(OVERSAMPLING)

    def _draw_small(self, tile: Tile) -> NDArray[np.uint8]:
        return np.asarray(self.large(tile).reduce(OVERSAMPLING))

    def _draw_ground(self, type_id: int, cell_state: int, *top: int) -> Image.Image:
        from PIL import Image

        image = Image.new("RGB", (self._side * OVERSAMPLING,) * 2)
        self.artist.ground(self.artist.pen(image), type_id, cell_state)
        self.artist.thing(self.artist.pen(image), *top)
        return image


def draw_text(world: GridWorld, state: GridState) -> str:
    """Show each cell as two characters: its type, then what lies on it. Words follow."""
    known = {name: char for char, name in reversed(list(world.legend.items()))}
    known |= {
        k.name: k.char for k in world.objects if k.char and world.legend.get(k.char) == k.name
    }
    chars = [known.get(kind.name, kind.name[0].lower()) for kind in world.objects]
    state_chars = PRESETS[world.preset].state_chars

    def cell_text(type_id: int, cell_state: int, top_id: int) -> str:
        kind = world.objects[type_id]
        if lying := top_id or cell_state * kind.can_place_on:
            return chars[type_id] + chars[lying] if type_id != EMPTY else chars[lying] + " "
        return chars[type_id] + state_chars.get(kind.name, {}).get(cell_state, " ")

    layers = state.object_type_map, state.object_state_map, world.top_layer(state)[0]
    rows = zip(*(layer.tolist() for layer in layers), strict=True)
    cells = [list(map(cell_text, *row)) for row in rows]
    notes, attributes = [f"step {state.time}"], world.cached(Attributes)
    shown, own = attributes.of_agents, {n: state.memory[n] for n in attributes.of_agents}
    for agent, is_there in enumerate(world.on_map(state).tolist()):
        row, column = state.agent_pos[agent].tolist()
        facing, held = int(state.agent_dir[agent]), int(state.agent_inv[agent])
        facts = [f"at ({row}, {column})" if is_there else "off the map"]
        if is_there:
            cells[row][column] = (_ARROWS[facing] if world.has_facing else "@") + str(agent % 10)
            facts += [f"facing {DIRECTIONS[facing]}"] * world.has_facing
        if held:
            item, held_state = world.objects[held], int(attributes.carried(state, agent, held))
            words = str(item.values_of(held_state)).removeprefix("Values") * bool(item.attributes)
            facts.append(f"holding {item.name}{words}")
        facts += [f"{name} {shown[name].word(values[agent])}" for name, values in own.items()]
        facts += ["finished"] if state.terminated[agent] else []
        notes.append(f"agent {agent} {', '.join(facts)}")
    notes += [*_unlisted_objects(world, state), *caption_of(world, state)]
    return "\n".join([*("".join(row).rstrip() for row in cells), *notes])


def _unlisted_objects(world: GridWorld, state: GridState) -> Iterator[str]:
    """Name the objects that have no character of their own, since initials are ambiguous."""
    holds_an_item = np.array([kind.can_place_on for kind in world.objects])[state.object_type_map]
    items = np.where(holds_an_item, state.object_state_map, EMPTY)
    layers = np.stack([state.object_type_map, items, world.top_layer(state)[0]])
    for type_id in np.unique(layers).tolist():
        name = world.objects[type_id].name
        if type_id != EMPTY and name not in world.legend.values():
            cells = np.argwhere((layers == type_id).any(axis=0)).tolist()
            places = ", ".join(f"({row}, {column})" for row, column in cells[:_MOST_PLACES])
            yield f"{name} at {places}{', ...' * (len(cells) > _MOST_PLACES)}"

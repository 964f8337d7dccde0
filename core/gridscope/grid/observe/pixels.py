"""The features `pixels` and `local_pixels`: pictures that compiled code can make.

Every look of an object or a decal is drawn once, into a table. A step then copies one tile for
each cell, and blends each decal's tiles over those in integer arithmetic.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import NoReturn, cast

import numpy as np
from numpy.typing import NDArray

from gridscope.arrays.tree import Array
from gridscope.engine.config.options import Option
from gridscope.engine.parts import FeatureExtractor
from gridscope.errors import ConfigError, PluginWarning
from gridscope.grid.draw import sprites
from gridscope.grid.draw.sprites import Decal
from gridscope.grid.map.cells import last_at
from gridscope.grid.objects import EMPTY
from gridscope.grid.observe.view import Patch, View, check_observation_size
from gridscope.grid.render import OVERSAMPLING, Artist, Numbering
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.world import GridWorld, last_on_each

TILE_SIZE = Option(
    "tile_size",
    8,
    "The side of a cell in the features pixels and local_pixels.",
    low=1,
    high=128,
    observation_only=True,
    omit_default=True,
)
_MAX_LOOKS, _MAX_TABLE_BYTES = 2**16, 2**29
# Below this, a sprite's thin lines and its text are drawn out of proportion.
_LEAST_CANVAS = 48
_UP = DIRECTIONS.index("up")


def pixel_features(world: GridWorld) -> Iterator[FeatureExtractor]:
    def tables(rows: int, columns: int) -> _Pixels:
        """They are built on first use, since most envs never choose these features."""
        side = world.cached(_tile_size)
        check_observation_size((world.n_agents, rows * side, columns * side, 3))
        return world.cached(_Pixels)

    def local_pixels(state: GridState) -> Array:
        view = world.cached(View.from_options)
        return tables(*view.shape).windows(state, view)

    yield FeatureExtractor(
        "pixels",
        lambda state: tables(world.height, world.width).whole(state),
        low=0,
        high=255,
        shared=True,
        help="A picture of the whole map, as uint8 RGB, with tile_size pixels for each cell.",
    )
    yield FeatureExtractor(
        "local_pixels",
        local_pixels,
        low=0,
        high=255,
        help="A picture of the cells around the agent, as the view options set them.",
    )


def _tile_size(world: GridWorld) -> int:
    # A scope may have an option of its own under this name, with other limits.
    return TILE_SIZE.resolve(world.options["tile_size"])


class _Pixels:
    def __init__(self, world: GridWorld) -> None:
        self._world, self._artist = world, world.cached(Artist)
        self._side = world.cached(_tile_size)
        if world.definition.overlay and not world.definition.decals:
            warnings.warn(
                f"Scope {world.scope!r} has an overlay, which pixel observations cannot show. If "
                "agents need to see what it draws, the scope must draw that with `decals=`.",
                PluginWarning,
                stacklevel=1,
            )
        self._ground = ground = self._numbering(on_top=False)
        decals = [*self._artist.standard_decals(self._shows_its_state), *self._artist.own_decals]
        self._top_decal: Decal | None = None
        if world.has_top:
            self._top = top = self._numbering(on_top=True)
            self._top_decal = Decal(
                lambda pen, look: self._artist.thing(pen, *top.looks[look]),
                len(top.looks),
                lambda state: top(*world.top_layer(state)),
            )
            decals.insert(0, self._top_decal)
        if world.has_facing:
            decals.append(self._artist.for_each_agent(sprites.facing_bar))
        self._require_small_tables(len(ground.looks) + sum(decal.count for decal in decals))
        tiles = [self._tile(self._artist.ground, *look) for look in ground.looks]
        self._tiles = world.backend.constant(np.stack(tiles))
        self._decals = [(decal, *self._tables(decal)) for decal in decals]

    def whole(self, state: GridState) -> Array:
        world = self._world
        return self._joined(
            self._cell_tiles(state, Patch(world))[:-2], (world.height, world.width)
        )[0]

    def windows(self, state: GridState, view: View) -> Array:
        world, backend, xp = self._world, self._world.backend, self._world.xp
        patch = Patch(world, backend.materialize(view.cells(state)))
        tiles = backend.take(self._cell_tiles(state, patch), patch.rows)
        if world.options["view_rotation"]:
            # The view has turned the cells. Turn each tile too, so that facings stay true.
            tiles = tiles.reshape(world.n_agents, -1, self._side, self._side, 3)
            turns = ((state.agent_dir - _UP) % len(DIRECTIONS)).reshape(-1, 1, 1, 1, 1)
            for quarters in (1, 2):
                tiles = xp.where((turns & quarters) > 0, xp.rot90(tiles, quarters, (2, 3)), tiles)
        return self._joined(tiles, view.shape)

    def _joined(self, tiles: Array, shape: tuple[int, int]) -> Array:
        (rows, columns), side = shape, self._side
        lines = tiles.reshape(-1, rows, columns, side, side * 3).swapaxes(2, 3)
        return lines.reshape(-1, rows * side, columns * side, 3)

    def _cell_tiles(self, state: GridState, patch: Patch) -> Array:
        """Return a flat tile for each cell, then one for beyond the map and a hidden one."""
        world, backend, xp = self._world, self._world.backend, self._world.xp
        codes = self._ground(patch.of(state.object_type_map), patch.of(state.object_state_map))
        beyond = np.full(2, self._ground.looks.index((world.ids["wall"], 0)), np.int32)
        tiles = backend.take(self._tiles, backend.materialize(xp.concatenate([codes, beyond])))
        for decal, colors, openings in self._decals:
            cells, looks = self._placed(decal, state, patch)
            if cells is None:
                looks = backend.pad(looks, (len(tiles),))
                under = tiles
            else:
                under = backend.take(tiles, cells)
            through = under.astype(np.uint16) * (
                backend.take(openings, looks).astype(np.uint16) + 1
            )
            over = backend.take(colors, looks) + (through >> 8).astype(np.uint8)
            tiles = over if cells is None else backend.set(tiles, cells, over)
        return backend.set(tiles, patch.size + 1, 0)

    def _placed(self, decal: Decal, state: GridState, patch: Patch) -> tuple[Array | None, Array]:
        """Return the rows of the patch that a decal is on, or None for all, and its looks."""
        world, xp = self._world, self._world.xp
        if decal is self._top_decal:
            return None, self._top(*map(patch.of, world.top_layer(state)))
        cells, looks = self._artist.placed(decal, state)
        if cells is None:
            return None, patch.of(looks)
        cells = xp.where(looks > 0, cells, world.n_cells)
        if patch.cells is not None:
            looks = xp.concatenate([xp.zeros(1, np.int32), looks])
            return None, world.backend.take(looks, last_at(world, cells, patch.cells))
        cells = last_on_each(world, cells)
        # Every entry that goes nowhere writes that row back as it was.
        return cells, xp.where(cells < world.n_cells, looks, 0)

    def _numbering(self, *, on_top: bool) -> Numbering:
        counts = []
        for type_id, kind in enumerate(self._world.objects):
            if type_id != EMPTY and kind.on_top != on_top:
                counts.append(0)
            elif kind.can_place_on:
                counts.append(len(self._world.objects))
            else:
                counts.append(1 + kind.max_state * self._shows_its_state(type_id))
        return Numbering(self._world, counts)

    def _shows_its_state(self, type_id: int) -> bool:
        """A timer can have thousands of states, which need one tile if the sprite ignores them."""
        if not self._world.objects[type_id].max_state:
            return False
        try:
            blind = self._tile(self._artist.ground, type_id, cast(int, _Unreadable()))
        except Exception:
            return True
        return not np.array_equal(blind, self._tile(self._artist.ground, type_id, 0))

    def _require_small_tables(self, looks: int) -> None:
        size = looks * self._side**2 * 6
        if looks > _MAX_LOOKS or size > _MAX_TABLE_BYTES:
            raise ConfigError(
                f"Pixel observations of this env need {looks:,} tiles in {size:,} bytes, past the "
                f"limit of {_MAX_LOOKS:,} tiles or {_MAX_TABLE_BYTES:,} bytes. Lower tile_size, or "
                "the number of objects, their states and the decals' looks."
            )

    def _tables(self, decal: Decal) -> tuple[Array, Array]:
        """Return what each look adds to a tile, and how much of the tile shows through it.

        Drawing it once on black and once on white tells both, half-covered pixels included.
        """
        black, white = (
            np.stack(
                [
                    self._tile(decal.sprite if look else sprites.nothing, look, paper=paper)
                    for look in range(decal.count)
                ]
            )
            for paper in ("black", "white")
        )
        constant = self._world.backend.constant
        return constant(black), constant(np.maximum(white, black) - black)

    def _tile(
        self, draw: Callable[..., None], *look: int, paper: str = "black"
    ) -> NDArray[np.uint8]:
        from PIL import Image

        factor = max(OVERSAMPLING, -(-_LEAST_CANVAS // self._side))
        canvas = Image.new("RGB", (self._side * factor,) * 2, paper)
        draw(self._artist.pen(canvas), *look)
        return np.asarray(canvas.reduce(factor)).ravel()


class _Unreadable:
    """Stands in for a cell's state, and raises at any use."""

    def _refuse(self, *arguments: object) -> NoReturn:
        raise TypeError("the state was read")

    __bool__ = __eq__ = __hash__ = __repr__ = _refuse

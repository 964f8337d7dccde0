"""Grids as bit planes: each row of each of a colour's four bits is one uint32.

An operation then touches 128 words rather than 900 cells. Bit c of a word is column c, and cells
outside a grid's valid area are 0.
"""

from typing import NamedTuple

import gridscope as gs
import numpy as np
from jaxtyping import Bool, Int, UInt32

SIDE = 32
PADDING = -1
ROWS = np.arange(SIDE, dtype=np.int32)
NONE = np.uint32(0)
ALL = np.uint32(0xFFFFFFFF)

_ONE = np.uint32(1)
_COLUMNS = np.arange(SIDE, dtype=np.uint32)
_PLANES = np.arange(4, dtype=np.uint32)
# For each power of two, the columns whose number lacks it.
_LOWER_HALVES = {16: 0x0000FFFF, 8: 0x00FF00FF, 4: 0x0F0F0F0F, 2: 0x33333333, 1: 0x55555555}

Canvas = tuple[int, int]
Cells = UInt32[gs.Array, "*batch 32"]
Planes = UInt32[gs.Array, "*batch 4 32"]


class Grid(NamedTuple):
    planes: Planes
    height: Int[gs.Array, "*batch"]
    width: Int[gs.Array, "*batch"]


def pack_cells(mask: Bool[gs.Array, "*batch height width"]) -> Cells:
    xp = gs.backend_of(mask).xp
    height, width = mask.shape[-2:]
    words = xp.sum(mask.astype(np.uint32) << _COLUMNS[:width], axis=-1, dtype=np.uint32)
    return xp.pad(words, [(0, 0)] * (words.ndim - 1) + [(0, SIDE - height)])


def pack_colors(colors: Int[gs.Array, "*batch height width"]) -> Planes:
    xp = gs.backend_of(colors).xp
    colors = xp.maximum(colors, 0).astype(np.uint8)[..., None, :, :]
    return pack_cells((colors >> _PLANES.astype(np.uint8)[:, None, None]) & 1)


def pack(canvas: Int[gs.Array, "*batch height width"]) -> Grid:
    """Convert a grid that lies at the top left of a canvas padded with -1."""
    backend = gs.backend_of(canvas)
    height = backend.sum(canvas[..., :, 0] != PADDING, -1)
    width = backend.sum(canvas[..., 0, :] != PADDING, -1)
    return Grid(pack_colors(canvas), height, width)


def unpack_cells(cells: Cells, canvas: Canvas) -> Bool[gs.Array, "*batch height width"]:
    return (cells[..., : canvas[0], None] & (_ONE << _COLUMNS[: canvas[1]])) != 0


def unpack_colors(planes: Planes, canvas: Canvas) -> Int[gs.Array, "*batch height width"]:
    bits = [unpack_cells(planes[..., i, :], canvas).astype(np.int8) << i for i in range(4)]
    return bits[0] | bits[1] | bits[2] | bits[3]


def unpack(grid: Grid, canvas: Canvas) -> Int[gs.Array, "*batch height width"]:
    backend = gs.backend_of(*grid)
    # Padding travels as the unused colour 15, which saves unpacking a fifth plane.
    planes = backend.materialize(grid.planes | ~valid_area(grid)[..., None, :])
    colors = unpack_colors(planes, canvas)
    return backend.xp.where(colors == 15, np.int8(PADDING), colors)


def rectangle(top: gs.Array, left: gs.Array, bottom: gs.Array, right: gs.Array) -> Cells:
    """Return the cells between two corners on the canvas, both included."""
    xp = gs.backend_of(top, left, bottom, right).xp
    columns = (ALL << left.astype(np.uint32)) & (ALL >> (SIDE - 1 - right).astype(np.uint32))
    rows = (top[..., None] <= ROWS) & (bottom[..., None] >= ROWS)
    return xp.where(rows, columns[..., None], NONE)


def valid_area(grid: Grid) -> Cells:
    return rectangle(np.int32(0), np.int32(0), grid.height - 1, grid.width - 1)


def colored(planes: Planes) -> Cells:
    """Return the cells that are not 0."""
    return planes[..., 0, :] | planes[..., 1, :] | planes[..., 2, :] | planes[..., 3, :]


def solid(color: gs.Array) -> UInt32[gs.Array, "4 1"]:
    """Return planes that have one colour everywhere."""
    return (((color.astype(np.uint32) >> _PLANES) & _ONE) * ALL)[:, None]


def blend(cells: Cells, inside: Planes, outside: Planes) -> Planes:
    return (inside & cells) | (outside & ~cells)


def count(cells: Cells) -> Int[gs.Array, "*batch"]:
    backend = gs.backend_of(cells)
    return backend.sum(backend.xp.bitwise_count(cells), -1)


def first_columns(cells: Cells) -> Int[gs.Array, "*batch 32"]:
    """Return each row's least column, or 32 for an empty row."""
    return gs.backend_of(cells).xp.bitwise_count(~cells & (cells - _ONE)).astype(np.int32)


def last_columns(cells: Cells) -> Int[gs.Array, "*batch 32"]:
    """Return each row's greatest column, or -1 for an empty row."""
    return SIDE - 1 - first_columns(mirror(cells))


def shift(words: gs.Array, columns: gs.Array) -> gs.Array:
    """Give column c the content of column `c + columns`, or 0 if there is none."""
    xp = gs.backend_of(words, columns).xp
    leftward, rightward = xp.maximum(columns, 0), xp.maximum(-columns, 0)
    return (words >> leftward.astype(np.uint32)) << rightward.astype(np.uint32)


def mirror(words: gs.Array) -> gs.Array:
    """Give column c the content of column `31 - c`."""
    for span, half in _LOWER_HALVES.items():
        lower = np.uint32(half)
        words = ((words & lower) << span) | ((words >> span) & lower)
    return words


def transpose(planes: Planes) -> Planes:
    """Swap rows with columns: within each 8x8 block, and then among the blocks."""
    return _swap_places(_swap_places(planes, 8, 1, 0x01010101), 4, 8, 0xFF)


def _swap_places(planes: Planes, count: int, stride: int, first_columns: int) -> Planes:
    """Swap the digits that count in units of `stride` between row and column numbers."""
    places = _COLUMNS[:count, None] * np.uint32(stride)
    rows = planes.reshape(-1, count, 1, stride)
    moved = ((rows >> places) & np.uint32(first_columns)) << places[:, None]
    return moved.sum(axis=1, dtype=np.uint32).reshape(planes.shape)

"""Grids as bit planes: each of a colour's four bits has a plane, with 32 cells to a uint32.

An operation on a 30x30 canvas then touches 128 words rather than 900 cells. Cells outside a
grid's valid area are 0.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import gridscope as gs
import numpy as np
from jaxtyping import Bool, Int, UInt32

MAX_SIDE = 128
WORD = 32
PADDING = -1
NONE = np.uint32(0)
ALL = np.uint32(0xFFFFFFFF)

_ZERO, _ONE = np.array(0, np.int32), np.uint32(1)
_BITS = np.arange(WORD, dtype=np.uint32)
_PLANES = np.arange(4, dtype=np.uint32)
# For each power of two, the bits whose number lacks it.
_LOWER_HALVES = {16: 0x0000FFFF, 8: 0x00FF00FF, 4: 0x0F0F0F0F, 2: 0x33333333, 1: 0x55555555}

Canvas = tuple[int, int]
Cells = UInt32[gs.Array, "*batch words"]
Planes = UInt32[gs.Array, "*batch 4 words"]


class Grid(NamedTuple):
    planes: Planes
    height: Int[gs.Array, "*batch"]
    width: Int[gs.Array, "*batch"]


class Box(NamedTuple):
    """A rectangle, with its last row and column included."""

    top: gs.Array
    left: gs.Array
    bottom: gs.Array
    right: gs.Array


class Packing:
    """Where the cells of one canvas lie in a plane. Get it from `packing_of`.

    The canvas is cut into strips of 32 columns. A plane holds one strip after another, with a word
    for each row, in which bit c is the strip's column c. A canvas of up to 32x32 is one block of 32
    words, whatever its size.

    Attributes:
        height, width: the rows and columns that a plane has room for.
        rows: the row of each word.
    """

    def __init__(self, canvas: Canvas) -> None:
        self.canvas = canvas
        self.is_one_block = max(canvas) <= WORD
        self.height = WORD if self.is_one_block else canvas[0]
        self._lefts = range(0, canvas[1], WORD)
        self.n_strips = len(self._lefts)
        self.width = self.n_strips * WORD
        self._column_bits = [_ONE << _BITS[: canvas[1] - left] for left in self._lefts]
        self.rows = np.tile(np.arange(self.height, dtype=np.int32), self.n_strips)
        words = np.arange(4 * len(self.rows), dtype=np.int32).reshape(4, -1)
        self._strip_starts = words[:, :1] if self.n_strips == 1 else words - self.rows

    def pack_cells(self, mask: Bool[gs.Array, "*batch height width"]) -> Cells:
        xp = gs.backend_of(mask).xp
        below = [(0, 0)] * (mask.ndim - 2) + [(0, self.height - mask.shape[-2])]
        strips = (mask[..., left : left + WORD].astype(np.uint32) for left in self._lefts)
        words = (xp.sum(s << _BITS[: s.shape[-1]], axis=-1, dtype=np.uint32) for s in strips)
        return _joined([xp.pad(strip, below) for strip in words])

    def pack_colors(self, colors: Int[gs.Array, "*batch height width"]) -> Planes:
        xp = gs.backend_of(colors).xp
        colors = xp.maximum(colors, 0).astype(np.uint8)[..., None, :, :]
        return self.pack_cells((colors >> _PLANES.astype(np.uint8)[:, None, None]) & 1)

    def pack(self, padded: Int[gs.Array, "*batch height width"]) -> Grid:
        """Convert a grid that lies at the top left of an array padded with -1."""
        backend = gs.backend_of(padded)
        height = backend.sum(padded[..., :, 0] != PADDING, -1)
        width = backend.sum(padded[..., 0, :] != PADDING, -1)
        return Grid(self.pack_colors(padded), height, width)

    def unpack_cells(self, cells: Cells) -> Bool[gs.Array, "*batch height width"]:
        height, strips = self.canvas[0], zip(self._strips(cells), self._column_bits, strict=True)
        return _joined([(strip[..., :height, None] & bits).astype(bool) for strip, bits in strips])

    def unpack_colors(self, planes: Planes) -> Int[gs.Array, "*batch height width"]:
        bits = [self.unpack_cells(planes[..., i, :]).astype(np.int8) for i in range(4)]
        # NumPy adds bytes much sooner than it shifts them.
        return functools.reduce(lambda high, low: high + high + low, reversed(bits))

    def unpack(self, grid: Grid) -> Int[gs.Array, "*batch height width"]:
        backend = gs.backend_of(*grid)
        # Padding travels as the unused colour 15, which saves unpacking a fifth plane.
        planes = backend.materialize(grid.planes | ~self.valid_area(grid)[..., None, :])
        return ((self.unpack_colors(planes) - PADDING) & 15) + PADDING

    def columns(self, left: gs.Array, right: gs.Array) -> Cells:
        """Return the cells from one column to another, both included, in a form that broadcasts."""
        if self.n_strips == 1:
            return _bits_between(left, right)[..., None]
        xp, lefts = (
            gs.backend_of(left, right).xp,
            np.repeat(np.array(self._lefts, np.int32), self.height),
        )
        left, right = left[..., None] - lefts, right[..., None] - lefts
        return _bits_between(xp.maximum(left, 0), xp.minimum(right, WORD - 1))

    def rectangle(self, box: Box) -> Cells:
        rows = (box.top[..., None] <= self.rows) & (box.bottom[..., None] >= self.rows)
        return gs.backend_of(*box).xp.where(rows, self.columns(box.left, box.right), NONE)

    def valid_area(self, grid: Grid) -> Cells:
        rows, columns = self.rows < grid.height[..., None], self.columns(_ZERO, grid.width - 1)
        return gs.backend_of(rows, columns).xp.where(rows, columns, NONE)

    def top_left(self, cells: Cells) -> tuple[gs.Array, gs.Array]:
        """Return the least row and column among `cells`, or `height` and `width` if it is empty."""
        xp = gs.backend_of(cells).xp
        return xp.min(xp.where(cells != 0, self.rows, self.height)), xp.min(self._gaps(cells))

    def last_columns(self, cells: Cells) -> Int[gs.Array, " height"]:
        """Return each row's greatest column, or -1 for an empty row."""
        return self.width - 1 - self._gaps(self.mirror(cells))

    def take_rows(self, planes: Planes, rows: Int[gs.Array, " words"]) -> Planes:
        """Give each word the content of that row of its strip, or 0 below the last row.

        The content of a negative row is not defined.
        """
        backend = gs.backend_of(planes, rows)
        within = rows & (WORD - 1) if self.is_one_block else rows % self.height
        # An unsigned index spares `take` its test for negative ones.
        fetched = backend.take(planes.ravel(), (self._strip_starts + within).astype(np.uint32))
        return backend.xp.where(rows < self.height, backend.materialize(fetched), NONE)

    def row_shifter(self, cells: Cells, margin: int) -> Callable[[int], Cells]:
        """Return a function of n, up to `margin`, that gives row r the content of row `r + n`."""
        edged = [gs.backend_of(cells).xp.pad(strip, margin) for strip in self._strips(cells)]
        return lambda n: _joined([strip[margin + n : margin + n + self.height] for strip in edged])

    def shift(self, words: gs.Array, columns: gs.Array) -> gs.Array:
        """Give column c the content of column `c + columns`, or 0 if there is none."""
        sources = list(zip(self._lefts, self._strips(words), strict=True))

        def strip_at(left: int) -> gs.Array:
            parts = (
                _shift_bits(s, columns if at == left else columns + left - at) for at, s in sources
            )
            return functools.reduce(operator.or_, parts)

        return _joined([strip_at(left) for left in self._lefts])

    def mirror(self, words: gs.Array) -> gs.Array:
        """Give column c the content of column `width - 1 - c`."""
        for span, half in _LOWER_HALVES.items():
            lower = np.uint32(half)
            words = ((words & lower) << span) | ((words >> span) & lower)
        return _joined(self._strips(words)[::-1])

    def transposed_place(self, box: Box) -> Box:
        """Return where `transpose` puts the cells of a square box."""
        if self.is_one_block:
            return Box(box.left, box.top, box.right, box.bottom)
        return Box(_ZERO, _ZERO, box.right - box.left, box.bottom - box.top)

    def transpose(self, planes: Planes, box: Box) -> Planes:
        """Swap the rows of a square box with its columns."""
        if self.is_one_block:
            # Within each 8x8 square, and then among the squares.
            return _swap_places(_swap_places(planes, 8, 1, 0x01010101), 4, 8, 0xFF)
        # An oblong canvas has no room for its own transpose, so the box moves to the corner first.
        cornered = self.shift(self.take_rows(planes, self.rows + box.top), box.left)
        side = min(self.canvas)
        return self.pack_cells(self.unpack_cells(cornered)[:, :side, :side].swapaxes(1, 2))

    def _strips(self, words: gs.Array) -> list[gs.Array]:
        if self.n_strips == 1:
            return [words]
        return [words[..., i : i + self.height] for i in range(0, len(self.rows), self.height)]

    def _gaps(self, cells: Cells) -> Int[gs.Array, " height"]:
        """Return how many columns at the left of each row are empty."""
        xp = gs.backend_of(cells).xp
        *others, gaps = self._strips(xp.bitwise_count(~cells & (cells - _ONE)).astype(np.int32))
        for own in reversed(others):
            gaps = xp.where(own < WORD, own, WORD + gaps)
        return gaps


packing_of = functools.cache(Packing)


def whole(grid: Grid) -> Box:
    return Box(_ZERO, _ZERO, grid.height - 1, grid.width - 1)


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


def _joined(strips: Sequence[gs.Array]) -> gs.Array:
    return strips[0] if len(strips) == 1 else gs.backend_of(*strips).xp.concatenate(strips, axis=-1)


# A shift by 32 or more gives 0 on every backend, which these two rely on.
def _bits_between(first: gs.Array, last: gs.Array) -> gs.Array:
    return (ALL << first.astype(np.uint32)) & (ALL >> (WORD - 1 - last).astype(np.uint32))


def _shift_bits(words: gs.Array, places: gs.Array) -> gs.Array:
    xp = gs.backend_of(words, places).xp
    down, up = xp.maximum(places, 0), xp.maximum(-places, 0)
    return (words >> down.astype(np.uint32)) << up.astype(np.uint32)


def _swap_places(planes: Planes, count: int, stride: int, first_columns: int) -> Planes:
    """Swap the digits that count in units of `stride` between row and column numbers."""
    places = _BITS[:count, None] * np.uint32(stride)
    rows = planes.reshape(-1, count, 1, stride)
    moved = ((rows >> places) & np.uint32(first_columns)) << places[:, None]
    return moved.sum(axis=1, dtype=np.uint32).reshape(planes.shape)

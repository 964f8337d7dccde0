"""The 35 operations in one form: some cells take their colour from somewhere.

Under vmap every branch runs for every env, so the operations share their work.
"""

from collections.abc import Callable

import gridscope as gs
import numpy as np

from gridscope_arc import bits, flood
from gridscope_arc.bits import Box, Cells, Grid, Packing, Planes
from gridscope_arc.operation import N_COLORS, among
from gridscope_arc.operation import Operation as Op
from gridscope_arc.selection import Selection


def edit(
    packing: Packing,
    operation: gs.Array,
    selection: Selection,
    grid: Grid,
    clipboard: Planes,
    original: Callable[[], Grid],
) -> tuple[Grid, Planes]:
    """Return the grid and the clipboard after one operation. An unknown id changes nothing.

    `original()` gives the grid that "copy input" restores, and is called only when needed.
    """
    backend = gs.backend_of(operation, selection.cells, grid.planes, clipboard)
    cells, colors = backend.either(
        among(operation, Op.MOVE_UP, Op.FLIP_VERTICAL) | among(operation, Op.PASTE),
        lambda: _rearrange(backend, packing, operation, selection, grid, clipboard),
        lambda: _paint(backend, packing, operation, selection, grid),
    )
    edited = grid._replace(planes=bits.blend(cells, colors, grid.planes))
    resizes = among(operation, Op.RESIZE) & (selection.last_row >= 0)
    edited = backend.when(resizes, lambda _: _resize(packing, selection, grid), edited)
    edited = backend.when(among(operation, Op.COPY_INPUT), lambda _: original(), edited)
    copies = among(operation, Op.COPY) | among(operation, Op.CUT)
    return edited, backend.when(copies, lambda _: grid.planes & selection.cells, clipboard)


def _resize(packing: Packing, selection: Selection, grid: Grid) -> Grid:
    resized = Grid(grid.planes, selection.last_row + 1, selection.last_col + 1)
    return resized._replace(planes=grid.planes & packing.valid_area(resized))


def _paint(
    backend: gs.Backend, packing: Packing, operation: gs.Array, selection: Selection, grid: Grid
) -> tuple[Cells, Planes]:
    """Fill, flood fill, cut and clear: the cells that change, and their one colour."""
    xp, box = backend.xp, selection.box
    is_one_cell = ~selection.is_empty & (box.top == box.bottom) & (box.left == box.right)
    floods = among(operation, Op.FLOOD_FILL_0, Op.FLOOD_FILL_9) & is_one_cell
    fills = among(operation, Op.FILL_0, Op.FILL_9) | among(operation, Op.CUT, Op.CLEAR)
    clears_all = among(operation, Op.CLEAR) & selection.is_empty
    cells = xp.where(clears_all, bits.ALL, xp.where(fills, selection.cells, bits.NONE))
    cells = backend.when(
        floods, lambda _: flood.region(packing, grid, box.top, box.left, floods), cells
    )
    color = xp.where(among(operation, Op.CUT, Op.CLEAR), 0, operation % N_COLORS)
    return cells, bits.solid(color) | np.zeros(grid.planes.shape, np.uint32)


def _rearrange(
    backend: gs.Backend,
    packing: Packing,
    operation: gs.Array,
    selection: Selection,
    grid: Grid,
    clipboard: Planes,
) -> tuple[Cells, Planes]:
    """Move, rotate, flip and paste: the cells that change, and planes with their new colours."""
    xp, box = backend.xp, selection.box
    pastes = among(operation, Op.PASTE)
    rotates = among(operation, Op.ROTATE_CLOCKWISE, Op.ROTATE_ANTICLOCKWISE)
    clip_top, clip_left = packing.top_left(bits.colored(clipboard))

    source = backend.when(rotates, lambda planes: packing.transpose(planes, box), grid.planes)
    source = backend.materialize(backend.when(pastes, lambda _: clipboard, source))
    fetched = packing.take_rows(source, _source_rows(backend, packing, operation, box, clip_top))
    colors = _arrange_columns(backend, packing, operation, box, clip_left, fetched)

    is_square = box.bottom - box.top == box.right - box.left
    has_effect = xp.where(pastes, clip_top < packing.height, ~rotates | is_square)
    cells = xp.where(pastes, selection.cells, packing.rectangle(box))
    return xp.where(has_effect, cells, bits.NONE), colors


def _source_rows(
    backend: gs.Backend, packing: Packing, operation: gs.Array, box: Box, clip_top: gs.Array
) -> gs.Array:
    """Return the row that each word is read from. A rotation reads the transposed box."""
    xp, own, transposed = backend.xp, packing.rows, packing.transposed_place(box)
    top, bottom = box.top, box.bottom
    offsets = {
        Op.MOVE_UP: 1,
        Op.MOVE_DOWN: -1,
        Op.ROTATE_CLOCKWISE: transposed.top - top,
        Op.ROTATE_ANTICLOCKWISE: top + transposed.bottom,
        Op.FLIP_VERTICAL: top + bottom,
        Op.PASTE: clip_top - top,
    }
    backward = among(operation, Op.ROTATE_ANTICLOCKWISE) | among(operation, Op.FLIP_VERTICAL)
    rows = _pick(operation, offsets) + xp.where(backward, -own, own)
    rows = xp.where(among(operation, Op.MOVE_UP) & (bottom == own), top, rows)
    return xp.where(among(operation, Op.MOVE_DOWN) & (top == own), bottom, rows)


def _arrange_columns(
    backend: gs.Backend,
    packing: Packing,
    operation: gs.Array,
    box: Box,
    clip_left: gs.Array,
    planes: Planes,
) -> Planes:
    left, right, transposed = box.left, box.right, packing.transposed_place(box)
    backward = among(operation, Op.ROTATE_CLOCKWISE) | among(operation, Op.FLIP_HORIZONTAL)
    planes = backend.when(backward, packing.mirror, planes)
    offsets = {
        Op.MOVE_LEFT: 1,
        Op.MOVE_RIGHT: -1,
        Op.ROTATE_CLOCKWISE: packing.width - 1 - transposed.right - left,
        Op.ROTATE_ANTICLOCKWISE: transposed.left - left,
        Op.FLIP_HORIZONTAL: packing.width - 1 - right - left,
        Op.PASTE: clip_left - left,
    }

    def wrap_round(shifted: Planes) -> Planes:
        entry = _pick(operation, {Op.MOVE_LEFT: right, Op.MOVE_RIGHT: left})
        wrapped = packing.shift(planes, left + right - 2 * entry)
        return bits.blend(packing.columns(entry, entry), wrapped, shifted)

    shifted = packing.shift(planes, _pick(operation, offsets))
    return backend.when(among(operation, Op.MOVE_LEFT, Op.MOVE_RIGHT), wrap_round, shifted)


def _pick(operation: gs.Array, values: dict[Op, gs.Array | int]) -> gs.Array:
    """Return the value listed for `operation`, or 0."""
    first, *rest = (among(operation, op).astype(np.int32) * value for op, value in values.items())
    return sum(rest, first)

"""What the operations need to know of a selection, whatever its format."""

from typing import NamedTuple

import gridscope as gs

from gridscope_arc.bits import Box, Canvas, Cells, Grid, Packing, whole


class Selection(NamedTuple):
    """A selection as it falls on a grid.

    Attributes:
        cells: those selected within the valid area.
        box: the smallest rectangle around them, or the valid area if there are none.
        last_row, last_col: the last cell selected on the canvas in reading order, or -1.
    """

    cells: Cells
    is_empty: gs.Array
    box: Box
    last_row: gs.Array
    last_col: gs.Array


def clamped_box(r1: gs.Array, c1: gs.Array, r2: gs.Array, c2: gs.Array, canvas: Canvas) -> Box:
    """Return the rectangle between two corners in any order, each moved onto the canvas."""
    xp = gs.backend_of(r1, c1, r2, c2).xp
    r1, r2 = (xp.minimum(xp.maximum(row, 0), canvas[0] - 1) for row in (r1, r2))
    c1, c2 = (xp.minimum(xp.maximum(col, 0), canvas[1] - 1) for col in (c1, c2))
    return Box(xp.minimum(r1, r2), xp.minimum(c1, c2), xp.maximum(r1, r2), xp.maximum(c1, c2))


def of_box(packing: Packing, box: Box, grid: Grid) -> Selection:
    xp = gs.backend_of(*box, *grid).xp
    bottom, right = xp.minimum(box.bottom, grid.height - 1), xp.minimum(box.right, grid.width - 1)
    inside = Box(box.top, box.left, bottom, right)
    is_empty = (box.top > bottom) | (box.left > right)
    return _selection(packing.rectangle(inside), is_empty, inside, box.bottom, box.right, grid)


def of_mask(packing: Packing, mask: gs.Array, grid: Grid) -> Selection:
    xp, width = gs.backend_of(mask, *grid).xp, packing.width
    selected = packing.pack_cells(mask != 0)
    ends = packing.last_columns(selected)
    last = xp.max(xp.where(ends >= 0, packing.rows[: packing.height] * width + ends, -1))
    cells = selected & packing.valid_area(grid)
    bottom = xp.max(xp.where(cells != 0, packing.rows, -1))
    box = Box(*packing.top_left(cells), bottom, xp.max(packing.last_columns(cells)))
    return _selection(cells, bottom < 0, box, last // width, last % width, grid)


def _selection(
    cells: Cells, is_empty: gs.Array, box: Box, last_row: gs.Array, last_col: gs.Array, grid: Grid
) -> Selection:
    box = gs.backend_of(is_empty).either(is_empty, lambda: whole(grid), lambda: box)
    return Selection(cells, is_empty, box, last_row, last_col)

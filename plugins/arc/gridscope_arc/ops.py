"""The grid operations, the similarity and the selection decoders, on plain arrays.

A grid is a 2-D integer array of at most 128x128: colours 0 to 9 at the top left, and -1 in any
padding. A selection is a boolean array of the same shape. Each function runs on the backend of
its arguments and can be jitted alone. They are the env's own rules, wrapped in conversions.
"""

from collections.abc import Sequence
from typing import TypeAlias

import gridscope as gs
import numpy as np

from gridscope_arc import scoring
from gridscope_arc.bits import MAX_SIDE, Canvas, packing_of
from gridscope_arc.canvases import DEFAULT_CANVAS, as_array, checked_canvas, parse_canvas
from gridscope_arc.editing import edit
from gridscope_arc.operation import IDLE, N_COLORS, NAMES, Operation
from gridscope_arc.selection import clamped_box, of_mask

__all__ = [
    "apply",
    "clear",
    "copy",
    "cut",
    "fill",
    "flip",
    "flood_fill",
    "is_solved",
    "move",
    "paste",
    "resize",
    "rotate",
    "select_bbox",
    "select_mask",
    "select_point",
    "similarity",
]

GridLike: TypeAlias = gs.Array | Sequence[Sequence[int]]


def select_point(
    row: gs.ArrayLike, col: gs.ArrayLike, *, canvas: Canvas | int = DEFAULT_CANVAS
) -> gs.Array:
    """Select one cell. A coordinate off the canvas is moved onto it."""
    return select_bbox(row, col, row, col, canvas=canvas)


def select_bbox(
    r1: gs.ArrayLike,
    c1: gs.ArrayLike,
    r2: gs.ArrayLike,
    c2: gs.ArrayLike,
    *,
    canvas: Canvas | int = DEFAULT_CANVAS,
) -> gs.Array:
    """Select the rectangle between two corners in any order, both included."""
    canvas = parse_canvas(canvas)
    r1, c1, r2, c2 = (_integer(value, "coordinate") for value in (r1, c1, r2, c2))
    packing = packing_of(canvas)
    return packing.unpack_cells(packing.rectangle(clamped_box(r1, c1, r2, c2, canvas)))


def select_mask(mask: GridLike, *, canvas: Canvas | int = DEFAULT_CANVAS) -> gs.Array:
    """Select the true cells of an array of the canvas's size."""
    mask, canvas = as_array(mask, "selection", "biu"), parse_canvas(canvas)
    if mask.shape != canvas:
        raise gs.StepError(
            f"The selection has shape {mask.shape}, but the canvas has {canvas}. Pad the grid with "
            "-1, or make the selection with `canvas=grid.shape`."
        )
    return mask != 0


def apply(
    grid: GridLike,
    selection: GridLike,
    operation: gs.ArrayLike,
    *,
    clipboard: GridLike | None = None,
    input: GridLike | None = None,
) -> tuple[gs.Array, gs.Array]:
    """Return the grid and the clipboard after any of the 35 operations.

    Args:
        clipboard: all 0 by default.
        input: what "copy input" restores. By default, the grid itself.
    """
    return _apply(grid, selection, _nth(0, operation, len(NAMES), "operation"), clipboard, input)


def fill(grid: GridLike, selection: GridLike, color: gs.ArrayLike) -> gs.Array:
    """Give the selected cells a colour."""
    return _apply(grid, selection, _nth(Operation.FILL_0, color, N_COLORS, "color"))[0]


def flood_fill(grid: GridLike, selection: GridLike, color: gs.ArrayLike) -> gs.Array:
    """If exactly one cell is selected, recolour the region of its colour that it lies in."""
    return _apply(grid, selection, _nth(Operation.FLOOD_FILL_0, color, N_COLORS, "color"))[0]


def move(grid: GridLike, selection: GridLike, direction: str | gs.ArrayLike) -> gs.Array:
    """Shift the selection's box cyclically: "up", "down", "left" or "right", or 0 to 3."""
    operation = _named(Operation.MOVE_UP, direction, ("up", "down", "left", "right"))
    return _apply(grid, selection, operation)[0]


def rotate(
    grid: GridLike, selection: GridLike, direction: str | gs.ArrayLike = "clockwise"
) -> gs.Array:
    """Turn the selection's box if it is square: "clockwise" or "anticlockwise", or 0 or 1."""
    operation = _named(Operation.ROTATE_CLOCKWISE, direction, ("clockwise", "anticlockwise"))
    return _apply(grid, selection, operation)[0]


def flip(
    grid: GridLike, selection: GridLike, direction: str | gs.ArrayLike = "horizontal"
) -> gs.Array:
    """Mirror the selection's box: "horizontal" (left-right) or "vertical", or 0 or 1."""
    operation = _named(Operation.FLIP_HORIZONTAL, direction, ("horizontal", "vertical"))
    return _apply(grid, selection, operation)[0]


def copy(grid: GridLike, selection: GridLike) -> gs.Array:
    """Return a clipboard with the selected cells at their own places."""
    return apply(grid, selection, Operation.COPY)[1]


def cut(grid: GridLike, selection: GridLike) -> tuple[gs.Array, gs.Array]:
    """Return the grid with the selected cells black, and a clipboard that holds them."""
    return apply(grid, selection, Operation.CUT)


def paste(grid: GridLike, selection: GridLike, clipboard: GridLike) -> gs.Array:
    """Fill the selected cells from the clipboard, aligning the two top left corners."""
    return apply(grid, selection, Operation.PASTE, clipboard=clipboard)[0]


def clear(grid: GridLike, selection: GridLike) -> gs.Array:
    """Make the selected cells black, or the whole grid if none is selected."""
    return apply(grid, selection, Operation.CLEAR)[0]


def resize(grid: GridLike, selection: GridLike) -> gs.Array:
    """Make the last selected cell the grid's bottom right corner."""
    return apply(grid, selection, Operation.RESIZE)[0]


def similarity(grid: GridLike, target: GridLike) -> gs.Array:
    """Return the share of the target's cells that the grid has right, as float32."""
    return _score(grid, target)[0]


def is_solved(grid: GridLike, target: GridLike) -> gs.Array:
    """Tell whether the grid has the target's size and all its cells."""
    return _score(grid, target)[1]


def _score(grid: GridLike, target: GridLike) -> tuple[gs.Array, gs.Array]:
    grid, target = checked_canvas(grid, "grid"), checked_canvas(target, "target")
    packing = packing_of(tuple(map(max, grid.shape, target.shape)))
    return scoring.score(packing, packing.pack(grid), packing.pack(target))


@gs.rule
def _apply(
    grid: GridLike,
    selection: GridLike,
    operation: gs.Array,
    clipboard: GridLike | None = None,
    input: GridLike | None = None,
) -> tuple[gs.Array, gs.Array]:
    given = as_array(grid, "grid", "iu").dtype if hasattr(grid, "dtype") else np.int8
    grid, dtype = checked_canvas(grid, "grid"), np.promote_types(given, np.int8)
    canvas = grid.shape[0], grid.shape[1]
    mask = select_mask(selection, canvas=canvas)
    clipboard = checked_canvas([[0]] if clipboard is None else clipboard, "clipboard", canvas)
    input = grid if input is None else checked_canvas(input, "input", canvas)
    arrays = grid, mask, operation, clipboard, input
    grid, mask, operation, clipboard, original = map(gs.backend_of(*arrays).xp.asarray, arrays)
    packing = packing_of(canvas)
    packed, copied = packing.pack(grid), packing.pack_colors(clipboard)
    chosen = of_mask(packing, mask, packed)
    edited, copied = edit(
        packing, operation, chosen, packed, copied, lambda: packing.pack(original)
    )
    return packing.unpack(edited).astype(dtype), packing.unpack_colors(copied).astype(dtype)


def _integer(value: gs.ArrayLike, what: str) -> gs.Array:
    array = as_array(value, what, "iu")
    if array.shape:
        raise gs.StepError(f"The {what} must be one integer, but has shape {array.shape}.")
    # Saturate, since a cast would wrap a huge number round to a small one.
    xp = gs.backend_of(array).xp
    return xp.clip(array, -1 if array.dtype.kind == "i" else 0, MAX_SIDE - 1).astype(np.int32)


def _nth(first: int, value: gs.ArrayLike, count: int, what: str) -> gs.Array:
    """Return the operation `value` places after `first`. A traced value out of range is idle."""
    number = _integer(value, what)
    backend, is_valid = gs.backend_of(number), (number >= 0) & (number < count)
    if backend.is_concrete(is_valid) and not is_valid:
        raise gs.StepError(f"The {what} is {value}, but must be from 0 to {count - 1}.")
    return backend.xp.where(is_valid, number + int(first), IDLE)


def _named(first: int, direction: str | gs.ArrayLike, names: tuple[str, ...]) -> gs.Array:
    if isinstance(direction, str):
        if direction not in names:
            cure = gs.suggest(direction, names)
            raise gs.StepError(f"There is no direction {direction!r}. {cure}")
        direction = names.index(direction)
    return _nth(first, direction, len(names), "direction")

"""Check the canvases and plain grids that callers pass."""

from typing import Any

import gridscope as gs
import numpy as np

from gridscope_arc.bits import MAX_SIDE, PADDING, Canvas
from gridscope_arc.operation import N_COLORS

DEFAULT_CANVAS = (30, 30)


def parse_canvas(value: object) -> Canvas:
    sides = value.tolist() if hasattr(value, "tolist") else value
    sides = (sides, sides) if isinstance(sides, int) else sides
    if not (
        isinstance(sides, list | tuple)
        and len(sides) == 2
        and all(np.issubdtype(type(side), np.integer) and 1 <= side <= MAX_SIDE for side in sides)
    ):
        raise gs.ConfigError(
            f"{value!r:.80} is not a canvas size. Give (height, width), or one number for both, "
            f"from 1 to {MAX_SIDE}."
        )
    return int(sides[0]), int(sides[1])


def as_array(values: object, what: str, kinds: str) -> gs.Array:
    """Return `values` as an array, refusing a dtype whose kind is not among `kinds`."""
    is_jax = gs.backend_of(values).name != "numpy" and hasattr(values, "dtype")
    try:
        array: Any = values if is_jax else np.asarray(values)
    except (ValueError, TypeError) as error:
        raise gs.StepError(f"The {what} is not a rectangular array: {error}") from error
    if getattr(array.dtype, "kind", "?") not in kinds:
        wanted = "booleans" if "b" in kinds else "integers"
        raise gs.StepError(f"The {what} must hold {wanted}, but has dtype {array.dtype}.")
    return array


def checked_canvas(values: object, what: str, canvas: Canvas = (MAX_SIDE, MAX_SIDE)) -> gs.Array:
    """Return a grid, padded or not, that fits `canvas`. Its cells are checked unless traced."""
    grid = as_array(values, what, "iu")
    if grid.ndim != 2 or not (1 <= grid.shape[0] <= canvas[0] and 1 <= grid.shape[1] <= canvas[1]):
        raise gs.StepError(
            f"The {what} has shape {grid.shape}, but must have rows and columns, from (1, 1) to "
            f"{canvas}. For a batch, use jax.vmap."
        )
    if gs.backend_of(grid).is_concrete(grid):
        _check_cells(np.asarray(grid), what)
    return grid.astype(np.int8)


def _check_cells(grid: gs.Array, what: str) -> None:
    height, width = (max(1, np.count_nonzero(edge != PADDING)) for edge in (grid[:, 0], grid[0]))
    wrong = grid != PADDING
    wrong[:height, :width] = ((grid < 0) | (grid >= N_COLORS))[:height, :width]
    if wrong.any():
        row, col = np.argwhere(wrong)[0]
        raise gs.StepError(
            f"The {what} has {grid[row, col]} at row {row}, column {col}. It must be a rectangle "
            "of colours 0 to 9 at the top left, with only -1 around it."
        )

"""Find a connected region, a whole row of cells at a time."""

import gridscope as gs
import numpy as np

from gridscope_arc import bits
from gridscope_arc.bits import Box, Cells, Grid, Packing

# A batch loops until its slowest env is done, so each pass also leaps several rows.
_LEAPS = (1, 3, 9)


def region(packing: Packing, grid: Grid, row: gs.Array, col: gs.Array, wanted: gs.Array) -> Cells:
    """Return the cells joined to (row, col) by its colour, or none unless `wanted`."""
    backend = gs.backend_of(*grid, row, col, wanted)
    xp = backend.xp
    seed = xp.where(wanted, packing.rectangle(Box(row, col, row, col)), bits.NONE)
    color = xp.where((grid.planes & seed).max(axis=1) != 0, bits.ALL, bits.NONE)
    alike = ~bits.colored(grid.planes ^ color[:, None]) & packing.valid_area(grid)
    runs = backend.materialize(_runs(packing, alike))

    def grow(progress: tuple[Cells, gs.Array]) -> tuple[Cells, gs.Array]:
        reached = grown = progress[0]
        shifted = packing.row_shifter(reached, max(_LEAPS))
        for rows, joined in runs.items():
            grown = grown | (shifted(rows) & joined)
        if packing.n_strips > 1:
            for across in np.array([1, -1], np.int32):
                grown = grown | (packing.shift(grown, across) & alike)
        grown = _along_rows(grown, alike)
        return grown, backend.any(grown != reached)

    return backend.while_loop(lambda progress: progress[1], grow, (seed, wanted))[0]


def _runs(packing: Packing, alike: Cells) -> dict[int, Cells]:
    """For each leap up or down, return the cells from which it passes over `alike` alone."""
    runs, shifted = {}, packing.row_shifter(alike, max(_LEAPS))
    for sign in (1, -1):
        joined = alike
        for rows in range(1, max(_LEAPS) + 1):
            joined = joined & shifted(sign * rows)
            if rows in _LEAPS:
                runs[sign * rows] = joined
    return runs


def _along_rows(reached: Cells, alike: Cells) -> Cells:
    """Spread `reached` to both ends of the runs of `alike` that it touches, within each word."""
    # An addition's carry runs rightward through a run. Leftward, the stride doubles.
    reached = reached | (((alike + reached) ^ alike) & alike)
    for stride in (1, 2, 4, 8, 16):
        reached = reached | ((reached >> stride) & alike)
        alike = alike & (alike >> stride)
    return reached

"""How close a grid is to its target."""

import gridscope as gs
import numpy as np

from gridscope_arc import bits
from gridscope_arc.bits import Grid, Packing


def score(packing: Packing, grid: Grid, target: Grid) -> tuple[gs.Array, gs.Array]:
    """Return the similarity, and whether the grid is solved. A 0x0 target is an unknown one."""
    xp = gs.backend_of(*grid, *target).xp
    height, width = xp.minimum(grid.height, target.height), xp.minimum(grid.width, target.width)
    overlap = packing.valid_area(Grid(grid.planes, height, width))
    right = bits.count(overlap & ~bits.colored(grid.planes ^ target.planes))
    total = target.height * target.width
    solved = (right == total) & (grid.height == target.height) & (grid.width == target.width)
    return right.astype(np.float32) / xp.maximum(total, 1).astype(np.float32), solved

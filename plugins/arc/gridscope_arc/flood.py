"""Find a connected region, a whole row of cells at a time."""

import gridscope as gs

from gridscope_arc import bits
from gridscope_arc.bits import Cells, Grid


def region(grid: Grid, row: gs.Array, col: gs.Array, wanted: gs.Array) -> Cells:
    """Return the cells joined to (row, col) by its colour, or none unless `wanted`."""
    backend = gs.backend_of(*grid, row, col, wanted)
    xp = backend.xp
    seed = xp.where(wanted, bits.rectangle(row, col, row, col), bits.NONE)
    color = xp.where((grid.planes & seed).max(axis=1) != 0, bits.ALL, bits.NONE)
    alike = ~bits.colored(grid.planes ^ color[:, None]) & bits.valid_area(grid)

    def grow(progress: tuple[Cells, gs.Array]) -> tuple[Cells, gs.Array]:
        reached, _ = progress
        edged = xp.pad(reached, 1)
        grown = _along_rows((reached | edged[:-2] | edged[2:]) & alike, alike)
        return grown, backend.any(grown != reached)

    return backend.while_loop(lambda progress: progress[1], grow, (seed, wanted))[0]


def _along_rows(reached: Cells, alike: Cells) -> Cells:
    """Spread `reached` to both ends of the runs of `alike` that it touches."""
    # An addition's carry runs rightward through a run. Leftward, the stride doubles.
    reached = reached | (((alike + reached) ^ alike) & alike)
    for stride in (1, 2, 4, 8, 16):
        reached = reached | ((reached >> stride) & alike)
        alike = alike & (alike >> stride)
    return reached

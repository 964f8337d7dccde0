"""The state of one ARC episode."""

from typing import Self

import gridscope as gs
import numpy as np
from jaxtyping import Float, Int

from gridscope_arc.bits import Canvas, Grid, Planes, packing_of
from gridscope_arc.canvases import checked_canvas


class ArcState(gs.State):
    """Read and replace `grid` and `clipboard` as plain arrays; they are stored as bit planes.

    Attributes:
        similarity: that of the grid to the target, after the last step.
        task_index: the task's place in `task_ids(env)`.
        pair_index: the pair's place among the task's train or test pairs, by the env's mode.
        history: a ring buffer of action records, or None if history is off.
    """

    grid_planes: Planes
    grid_height: Int[gs.Array, ""]
    grid_width: Int[gs.Array, ""]
    clipboard_planes: Planes
    similarity: Float[gs.Array, ""]
    task_index: Int[gs.Array, ""]
    pair_index: Int[gs.Array, ""]
    history: Int[gs.Array, "capacity fields"] | None
    canvas: Canvas = gs.static()

    @property
    def grid(self) -> Int[gs.Array, "*batch height width"]:
        """The working grid on the canvas, as int8 padded with -1."""
        return packing_of(self.canvas).unpack(packed_grid(self))

    @property
    def clipboard(self) -> Int[gs.Array, "*batch height width"]:
        """The clipboard, as int8 of the canvas's size."""
        return packing_of(self.canvas).unpack_colors(self.clipboard_planes)

    @property
    def history_length(self) -> Int[gs.Array, "*batch"]:
        """How many records of `history` are in use."""
        capacity = 0 if self.history is None else self.history.shape[-2]
        return gs.backend_of(self.time).xp.minimum(self.time, np.int32(capacity))

    def replace(self, **changes: object) -> Self:
        """Return a copy with some fields changed. `grid` and `clipboard` need no padding."""
        if "grid" in changes:
            grid = checked_canvas(changes.pop("grid"), "grid", self.canvas)
            changes |= grid_fields(packing_of(self.canvas).pack(grid))
        if "clipboard" in changes:
            clipboard = checked_canvas(changes.pop("clipboard"), "clipboard", self.canvas)
            changes["clipboard_planes"] = packing_of(self.canvas).pack_colors(clipboard)
        return super().replace(**changes)


def packed_grid(state: ArcState) -> Grid:
    return Grid(state.grid_planes, state.grid_height, state.grid_width)


def grid_fields(grid: Grid) -> dict[str, gs.Array]:
    return {"grid_planes": grid.planes, "grid_height": grid.height, "grid_width": grid.width}

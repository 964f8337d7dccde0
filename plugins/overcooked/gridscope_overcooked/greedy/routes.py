"""Shortest walks, found afresh at each step, so that no table grows with the layouts."""

import gridscope as gs
import numpy as np

# A cost is four times the steps. What is left over is the direction of the first step.
STEP = np.int32(4)
FAR = np.int32(gs.FAR)
NEVER = FAR // STEP


class CookRoutes:
    """Costs and tolls are (walkers, cells). A toll is the cost of walking on from a cell."""

    def __init__(self, world: gs.GridWorld) -> None:
        self._world, self._xp = world, world.xp
        self.cells = world.backend.constant(np.arange(world.n_cells))
        self.directions = world.backend.constant(np.arange(len(gs.DIRECTIONS)))
        self._around = world.neighbours(self.cells, self.directions[:, None])

    def tolls(self, floor: gs.Array, here: gs.Array, detours: gs.Array) -> gs.Array:
        """A walker passes another's cell only if the way round is longer by its `detours`."""
        extra = self._world.backend.sum((here[:, None] == self.cells) * detours[:, None], axis=0)
        return self._xp.where(floor, STEP * (1 + extra), FAR)[None]

    def outward(self, here: gs.Array, tolls: gs.Array) -> gs.Array:
        """Return the cost of walking to each cell, or of walking into it if it is not floor."""
        xp, is_own = self._xp, here[:, None] == self.cells
        firsts = self._world.neighbours(here[:, None], self.directions)[:, :, None] == self.cells
        costs = xp.min(xp.where(firsts, STEP + self.directions[:, None], FAR), axis=1)
        return self._spread(xp.where(is_own, 0, costs), xp.where(is_own, FAR, tolls))

    def from_cooks(
        self, floor: gs.Array, here: gs.Array, detours: gs.Array
    ) -> tuple[gs.Array, gs.Array]:
        """Return the costs and tolls of cooks, who cannot pass each other in a single lane.

        So in a room with no junction, each end belongs to the cook who is nearest to it.
        """
        xp, backend = self._xp, self._world.backend
        tolls = self.tolls(floor, here, detours)
        costs = self.outward(here, tolls)
        exits = backend.sum(backend.take(floor, self._around) & (self._around != self.cells), 0)
        is_in_room = floor & (costs < FAR)
        is_lane = ~xp.any(is_in_room & (exits > 2), axis=1, keepdims=True)
        is_barred = is_lane & is_in_room & (exits == 1) & (costs > costs.min(axis=0))
        tolls = xp.where(is_barred, FAR, tolls)
        return backend.shortcut(lambda: is_barred, lambda: self.outward(here, tolls), costs), tolls

    def is_on_the_way(self, outward: gs.Array, targets: gs.Array, tolls: gs.Array) -> gs.Array:
        """Tell which cells lie on a shortest walk to each walker's target."""
        xp, is_target = self._xp, targets[:, None] == self.cells
        back = self._spread(xp.where(is_target, 0, FAR), xp.where(is_target, 0, tolls))
        whole = self._world.backend.sum(outward * is_target, axis=1)
        return (outward + tolls + back) // STEP <= whole[:, None] // STEP

    def _spread(self, costs: gs.Array, tolls: gs.Array) -> gs.Array:
        """A cook pays on leaving a cell, so a cost is the least of the distances beside it."""
        world, xp, shape = self._world, self._xp, (-1, self._world.height, self._world.width)
        onward = world.distances((costs + tolls).reshape(shape), tolls.reshape(shape))
        arriving = xp.take(onward.reshape(costs.shape), self._around, axis=1, mode="clip")
        return xp.minimum(costs, arriving.min(axis=1))

"""Which cells the agents touch with an action."""

from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.tree import Array, ArrayLike
from gridscope.errors import PluginError, suggest
from gridscope.grid.map.layouts import MAX_SIDE
from gridscope.grid.state import DIRECTIONS, STAY, GridState
from gridscope.grid.steering import Lanes, heading_of, turned
from gridscope.grid.world import GridWorld, may_step_onto

REACHES = ("faced", "underfoot", "adjacent", "bumped")
# Up to this many agents, adding to all through a mask is quicker than writing one entry.
_MOST_MASKED = 64


class Touches(NamedTuple):
    """Every turn of one phase, agent by agent. Each field has one entry for each turn.

    Attributes:
        agents: who touches.
        cells: which cell.
        directions: which way it lies.
        possible: whether the touch can be made at all.
        standing: the cell of each agent, rather than of each turn.
        met: the other agent in the cell, or -1, if that has been worked out for all at once.
    """

    agents: Array
    cells: Array
    directions: Array
    possible: Array
    standing: Array
    met: Array | None = None


class Touch:
    """One turn's touch. Its methods give what a contact works out only if a handler asks."""

    # What `CellAccess` read, and itself, in a world that has attributes or carries states.
    found: Any = None
    access: Any = None

    def __init__(
        self, world: GridWorld, touches: Touches, turn: ArrayLike, group: Array | None = None
    ) -> None:
        self._world, self._touches, self._turn, self._group = world, touches, turn, group
        self._take = take = world.backend.raw_take
        self.agent, self.cell = take(touches.agents, turn), take(touches.cells, turn)

    def direction(self) -> Array:
        return self._take(self._touches.directions, self._turn)

    def others(self) -> Array:
        return (self._touches.standing == self.cell) & (self._world.cached(_agents) != self.agent)

    def other(self) -> Array:
        if self._touches.met is not None:
            return self._take(self._touches.met, self._turn)
        return self._world.xp.max(self.others() * (self._world.cached(_agents) + 1)) - 1

    def agents(self) -> Array:
        if self._group is None:
            return self._world.cached(_agents) == self.agent
        return self._world.backend.any(self._group.reshape(self._world.n_agents, -1), axis=1)

    def added(self, totals: Array, count: Array) -> Array:
        """Return one total for each agent, with `count` added to those of `agents`."""
        if self._group is not None or np.ndim(count) or len(totals) <= _MOST_MASKED:
            return totals + self.agents() * count
        return self._world.backend.set(totals, self.agent, self._take(totals, self.agent) + count)


def check_reach(world: GridWorld, reach: object) -> None:
    if isinstance(reach, tuple):
        return
    is_ray = type(reach) is int
    if not (1 <= reach <= MAX_SIDE if type(reach) is int else reach in REACHES):
        raise PluginError(
            f"its reach is {reach!r:.60}, but must be a number of cells from 1 to {MAX_SIDE}, or "
            f"a pattern or a name. {suggest(reach, REACHES)}"
        )
    if (is_ray or reach == "faced") and not world.has_facing:
        raise PluginError(
            "it acts on what is ahead, but the agents have no facing. Give it a `reach` of "
            "underfoot, adjacent or bumped, or a pattern."
        )


def touches_toward(world: GridWorld, state: GridState, directions: Array) -> Touches:
    """Touch the next cell in each agent's direction. Off the map there is nothing to touch."""
    here = world.agent_cells(state)
    cells = world.neighbours(here, directions)
    standing = world.occupied_cells(state) if world.agents_leave else here
    return Touches(world.cached(_agents), cells, directions, cells != here, standing)


def touches_underfoot(world: GridWorld, state: GridState) -> Touches:
    agents, here = world.cached(_agents), world.agent_cells(state)
    return Touches(agents, here, agents * 0 + STAY, agents >= 0, world.occupied_cells(state))


def touches_all_round(world: GridWorld, state: GridState) -> Touches:
    sides = len(DIRECTIONS)
    agents, directions = np.divmod(np.arange(world.n_agents * sides, dtype=np.int32), sides)
    here = world.backend.materialize(world.agent_cells(state)).repeat(sides)
    cells = world.backend.materialize(world.neighbours(here, directions))
    return Touches(agents, cells, directions, cells != here, world.occupied_cells(state))


def touches_bumped(world: GridWorld, state: GridState, headings: Array, cells: Array) -> Touches:
    """Touch the cell that a step aims at, if the agent cannot enter it or another is there."""
    is_step = cells != world.agent_cells(state)
    touches = Touches(world.cached(_agents), cells, headings, is_step, world.occupied_cells(state))
    is_stopped = ~may_step_onto(world, state, cells) | meets_another(world, touches)
    return touches._replace(possible=is_step & is_stopped)


def touches_along(
    world: GridWorld, state: GridState, reach: int | Lanes, rays: Array, stops: Array
) -> Touches:
    """Touch the first cell of each ray at which `stops` is true. Both are (turns, length)."""
    turns, stops = np.arange(len(rays), dtype=np.int32), stops & (rays < world.n_cells)
    agents = world.cached(_agents)
    first = world.xp.argmax(stops, axis=1).astype(np.int32)
    cells = world.backend.take(rays.ravel(), turns * rays.shape[1] + first)
    cells = world.xp.minimum(cells, world.n_cells - 1)
    possible, directions = world.backend.any(stops, axis=1), state.agent_dir
    if isinstance(reach, tuple):
        ends = turned([lane[-1] for lane in reach], has_facing=world.has_facing)
        directions = world.backend.take(heading_of(ends), directions).ravel()
        agents = agents.repeat(len(reach))
    return Touches(agents, cells, directions, possible, world.occupied_cells(state))


def meets_another(world: GridWorld, touches: Touches, is_own_cell: Any = False) -> Array:
    """Tell whether another agent stands in each touched cell, given which are the toucher's own."""
    if len(touches.cells) == world.n_agents == 2:
        # A pair needs no tally, which is slow on NumPy.
        return touches.cells == touches.standing[::-1]
    tally, ones = world.backend.tally, world.cached(_ones)
    return tally(world.n_cells + 1, touches.standing, ones, touches.cells, add=True) > is_own_cell


def _ones(world: GridWorld) -> Array:
    return world.backend.constant(np.ones(world.n_agents), np.int16)


def _agents(world: GridWorld) -> Array:
    return world.backend.constant(np.arange(world.n_agents))

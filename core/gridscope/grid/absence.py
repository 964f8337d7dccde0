"""Agents that are off the map: they stay idle, count their steps, and come back.

`memory["away"]` is 0 on the map, -1 for good, and otherwise 1 more than the steps yet to miss.
"""

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array
from gridscope.engine.strategy import Phase
from gridscope.errors import PluginError
from gridscope.grid.maps import UNMARKED
from gridscope.grid.state import AWAY, GridState
from gridscope.grid.world import GridWorld, maps_of


class Absence:
    def __init__(self, world: GridWorld) -> None:
        self._world, maps = world, maps_of(world)
        homes = maps.starts.reshape(len(maps.starts), -1).copy()
        for home, marks in zip(homes, maps.spawns, strict=True):
            if (marks != UNMARKED).all():
                home[:] = np.isin(np.arange(world.n_cells), marks)
        self._homes = world.per_layout(homes)

    def idling(self, rule: Phase) -> Phase:
        """Make a rule see the idle action for every absent agent."""
        world, idle = self._world, self._world.actions.idle()
        return lambda state, actions: rule(
            state, world.xp.where(world.on_map(state), actions, idle)
        )

    def count_down(self, state: GridState, actions: Array) -> GridState:
        return state.remember(**{AWAY: state.memory[AWAY] - (state.memory[AWAY] > 1)})

    def bring_back(self, state: GridState, actions: Array) -> GridState:
        """Put each agent that is due on a random cell. One that finds no room waits a step."""
        world, backend, runtime = self._world, self._world.backend, runtime_of(self._world.backend)
        state, key = world.draw_key(state)
        cells = np.arange(world.n_cells, dtype=np.int32)

        def place_all(state: GridState) -> GridState:
            homes = self.homes(state) & world.can_enter(state, cells)

            def place(agent: Array, state: GridState) -> GridState:
                allowed = backend.take(homes, agent) & ~world.occupied(state).ravel()
                cell = world.random.choice(world.random.fold_in(key, agent), allowed)
                is_due = (state.memory[AWAY] == 1) & (np.arange(world.n_agents) == agent)
                returns = is_due & backend.take(allowed, cell)
                pos = world.xp.where(returns[:, None], world.positions(cell), state.agent_pos)
                return state.replace(agent_pos=pos).remember(
                    **{AWAY: state.memory[AWAY] * ~returns}
                )

            return runtime.fori_loop(world.n_agents, place, state)

        return runtime.when(backend.any(state.memory[AWAY] == 1), place_all, state, rare=True)

    def homes(self, state: GridState) -> Array:
        """Return the cells where each agent may come back, (agents, cells)."""
        world, own = self._world, self._world.definition.respawn
        if not own:
            return world.xp.broadcast_to(self._homes(state), (world.n_agents, world.n_cells))
        masks, shape = own(world, state), (world.height, world.width)
        if np.shape(masks) not in (shape, (world.n_agents, *shape)):
            raise PluginError(
                f"it returned shape {np.shape(masks)}, but must return a mask of shape {shape}, "
                "or one for each agent."
            )
        masks = world.xp.asarray(masks, bool).reshape(-1, world.n_cells)
        return world.xp.broadcast_to(masks, (world.n_agents, world.n_cells))

"""A scripted team: each agent takes what it can lift alone, and then all gather for the rest."""

import gridscope as gs
import numpy as np

from gridscope_foraging.rules import ACTIONS, HEADINGS, action_mask
from gridscope_foraging.state import ForagingState, list_foods
from gridscope_foraging.walls import has_walls

_FAR = 2**20
_SIDES = np.arange(len(gs.DIRECTIONS), dtype=np.int32)
_LOAD = ACTIONS.names.index("load")


def greedy_actions(world: gs.GridWorld, state: ForagingState, key: gs.Array) -> gs.Array:
    backend, xp = world.backend, world.xp
    here, targets = world.agent_cells(state), _targets(world, state)
    sides = world.neighbours(targets[:, None], _SIDES)
    arrived = backend.any(sides == here[:, None], axis=1)
    is_open = world.can_enter(state, sides) & ~world.at(world.occupied(state), sides)

    steps = world.neighbours(here[:, None], HEADINGS)
    if world.cached(_is_walled):
        starts = np.arange(world.n_agents, dtype=np.int32)[:, None] * world.n_cells
        goals = xp.zeros((world.n_agents, world.height, world.width), bool)
        goals = backend.scatter(goals, starts + sides, is_open)
        ways = world.distances(goals, state.object_type_map == world.ids["empty"])
        remaining = xp.minimum(backend.take(ways.ravel(), starts + steps), _FAR)
    else:
        to_sides = _distances(world, world.positions(steps), world.positions(sides)[:, None])
        remaining = xp.min(xp.where(is_open[:, None], to_sides, _FAR), axis=-1)
    # Chance breaks ties, and so leads round whatever is in the way.
    costs = remaining * 16 + world.random.randint(key, 0, 16, steps.shape)
    can_step = action_mask(world, state) & (HEADINGS != gs.STAY)

    def choose(agent: gs.Array, carry: tuple[gs.Array, gs.Array]) -> tuple[gs.Array, gs.Array]:
        actions, claimed = carry
        own = backend.take(steps, agent)
        usable = backend.take(can_step, agent) & ~backend.any(own[:, None] == claimed, axis=1)
        step = xp.argmin(xp.where(usable, backend.take(costs, agent), 32 * _FAR)).astype(np.int32)
        action = xp.where(backend.take(arrived, agent), _LOAD, step)
        claimed = backend.set(claimed, agent, backend.take(own, action))
        return backend.set(actions, agent, action), claimed

    return backend.fori_loop(world.n_agents, choose, (xp.zeros_like(here), here))[0]


def _is_walled(world: gs.GridWorld) -> bool:
    return has_walls(world.config)


def _targets(world: gs.GridWorld, state: ForagingState) -> gs.Array:
    """Return the cell of the food that each agent makes for."""
    backend, xp = world.backend, world.xp
    pos, levels = list_foods(world, state)
    steps = _distances(world, state.agent_pos, pos)
    can_lift = (levels > 0) & (levels <= backend.sum(state.levels))
    shared = xp.argmin(xp.where(can_lift, backend.sum(steps, axis=0), _FAR))
    alone = xp.where(can_lift & (levels <= state.levels[:, None]), steps, _FAR)
    # A food is left to the nearest agent that can lift it.
    alone = xp.where(alone == xp.min(alone, axis=0), alone, _FAR)
    chosen = xp.where(xp.min(alone, axis=1) < _FAR, xp.argmin(alone, axis=1), shared)
    return backend.take(pos[:, 0] * world.width + pos[:, 1], chosen.astype(np.int32))


def _distances(world: gs.GridWorld, pos: gs.Array, others: gs.Array) -> gs.Array:
    """Return the steps from each position to each of the others, on an open field."""
    return world.backend.sum(world.xp.abs(pos[..., None, :] - others), axis=-1)

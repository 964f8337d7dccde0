"""A scripted planner: take the shortest way, go round other agents, and make room for them."""

import gridscope as gs
import numpy as np

from gridscope_pathfinding.rules import ACTIONS
from gridscope_pathfinding.state import PathfindingState

_MOST_SEARCHED = 2**25
# What a way pays for a cell with an agent on it, in steps.
_DETOUR = 2
_ERA, _LONGEST_PUSH, _NEVER = 12, 3, 2**31 - 1
_HEADINGS = np.array([gs.STAY, *map(gs.DIRECTIONS.index, ACTIONS.names[1:])], np.int32)


def planned_actions(world: gs.GridWorld, state: PathfindingState, key: gs.Array) -> gs.Array:
    backend, xp, count = world.backend, world.xp, world.n_agents
    if count * world.n_cells > _MOST_SEARCHED:
        raise gs.ConfigError(
            f"The planner searches the map for each agent, and {count:,} x {world.n_cells:,} cells "
            f"are past its limit of {_MOST_SEARCHED:,}. Use fewer agents or a smaller map."
        )
    agents, on_map = np.arange(count, dtype=np.int32), world.on_map(state)
    here = world.agent_cells(state)
    around = world.neighbours(here[:, None], _HEADINGS)
    goals = state.target_pos[:, 0] * world.width + state.target_pos[:, 1] + agents * world.n_cells
    masks = backend.scatter(xp.zeros((count, world.height, world.width), bool), goals, True)
    tolls = ~state.wall_map * (1 + _DETOUR * world.occupied(state).astype(np.int32))
    ways = world.distances(masks, tolls).ravel()
    left = backend.take(ways, around + agents[:, None] * world.n_cells)

    ties = world.random.randint(key, 1, 8, around.shape)
    is_step = (around != here[:, None]) & world.can_enter(state, around)
    rests = (left[:, 0] == 0) | (left[:, 0] >= gs.FAR) | ~on_map
    costs = xp.where(is_step, xp.minimum(left, 2**26) * 8 + ties, _NEVER)
    best = xp.where(rests, 0, xp.argmin(costs, axis=1)).astype(np.int32)
    # The pecking order changes now and then, in case the one who must give way has no room.
    era = world.random.fold_in(backend.constant([0, 0], np.uint32), state.time // _ERA)
    ranks = xp.where(rests, 0, world.random.permutation(era, count) + 1)
    beside = xp.where(is_step, world.agent_at(state, around), -1)

    def aim(actions: gs.Array) -> gs.Array:
        return backend.take(around.ravel(), agents * len(_HEADINGS) + actions)

    def give_way(_: object, carry: tuple[gs.Array, gs.Array]) -> tuple[gs.Array, gs.Array]:
        """One whose cell a higher rank wants steps out of its way, and pushes with that rank."""
        actions, ranks = carry
        aims = aim(actions)
        pushes = (beside >= 0) & (backend.take(aims, beside) == here[:, None])
        force = xp.where(pushes, backend.take(ranks, beside), 0)
        pusher = xp.take_along_axis(beside, xp.argmax(force, axis=1)[:, None], axis=1)
        is_pushed = (force.max(axis=1) > ranks) & on_map
        # It steps off the pusher's way if it can, and to a free cell.
        onward = backend.take(ways, around + xp.maximum(pusher, 0) * world.n_cells)
        merits = ties + 8 * (beside < 0) + 16 * (onward > onward[:, :1])
        aside = xp.argmax(merits * (is_step & (force == 0)), axis=1).astype(np.int32)
        is_blocking = (actions == 0) | (world.agent_at(state, aims) >= 0)
        return (
            xp.where(is_pushed & is_blocking, aside, actions),
            xp.where(is_pushed, force.max(axis=1), ranks),
        )

    actions, ranks = backend.fori_loop(_LONGEST_PUSH, give_way, (best, ranks))
    # Of those who want one cell, only the highest rank asks for it.
    rivals = world.agent_at(state, world.neighbours(aim(actions)[:, None], _HEADINGS[1:]))
    is_rival = (rivals >= 0) & (backend.take(aim(actions), rivals) == aim(actions)[:, None])
    order = ranks * count + agents
    outranked = backend.any(is_rival & (backend.take(order, rivals) > order[:, None]), axis=1)
    return xp.where(outranked, 0, actions)

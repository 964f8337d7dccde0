"""A scripted fleet: fetch the nearest request, deliver it, and put it on the nearest free rack."""

import gridscope as gs
import numpy as np

from gridscope_warehouse.rules import ACTIONS
from gridscope_warehouse.state import SHELVES, WarehouseState

_FAR = 2**20
# What a route pays for each cell with another robot on it, in steps.
_DETOUR = 10
_SIDES = np.arange(len(gs.DIRECTIONS), dtype=np.int32)
_NOOP, _FORWARD, _LEFT, _RIGHT, _TOGGLE = range(len(ACTIONS.names))
# By how far clockwise the way lies: ahead, to the right, behind and to the left.
_STEERING = np.array([_FORWARD, _RIGHT, _RIGHT, _LEFT], np.int32)
_TURNS = np.array([0, 1, 2, 1], np.int32)


def greedy_actions(world: gs.GridWorld, state: WarehouseState, key: gs.Array) -> gs.Array:
    backend, xp = world.backend, world.xp
    here, robots = world.agent_cells(state), np.arange(world.n_agents, dtype=np.int32)
    own = xp.arange(world.n_cells)[:, None] == here
    others = world.occupied(state).reshape(-1, 1) & ~own
    shelves = world.where(state, *SHELVES).reshape(-1, 1)
    blocked = state.wall_map.reshape(-1, 1) | (shelves & (state.agent_inv != 0))
    targets = _targets(world, state, shelves, others)
    costs = _costs(world, targets, xp.where(blocked, _FAR, 1 + _DETOUR * others))

    def at(table: gs.Array, cells: gs.Array) -> gs.Array:
        return backend.take(table.ravel(), cells * world.n_agents + robots[:, None])

    around = world.neighbours(here[:, None], (state.agent_dir[:, None] + _SIDES) % len(_SIDES))
    totals = xp.where(around == here[:, None], _FAR, at(costs, around)) + _TURNS
    way = xp.argmin(totals, axis=1).astype(np.int32)
    actions = xp.where(xp.min(totals, axis=1) < _FAR, backend.take(_STEERING, way), _NOOP)
    actions = xp.where(at(targets, here[:, None])[:, 0], _TOGGLE, actions)
    # Robots that stand in each other's way would wait for ever, so at times one acts at random.
    luck_key, action_key = world.random.split(key)
    is_crowded = backend.any(at(others, around), axis=1) & (actions != _TOGGLE)
    wanders = is_crowded & world.random.bernoulli(luck_key, 0.2, world.n_agents)
    anything = world.random.randint(action_key, _NOOP, _TOGGLE, world.n_agents)
    return xp.where(wanders, anything, actions).astype(np.int32)


def _targets(
    world: gs.GridWorld, state: WarehouseState, shelves: gs.Array, others: gs.Array
) -> gs.Array:
    """Return the cells that each robot makes for, (cells, robots). It may have none."""
    backend, xp, held = world.backend, world.xp, state.agent_inv
    apart = xp.abs(world.positions(xp.arange(world.n_cells))[:, None] - state.agent_pos)
    steps = apart[..., 0] + apart[..., 1]
    requests = world.where(state, "requested_shelf").reshape(-1, 1) & (held == 0)

    def assign(turn: gs.Array, carry: tuple[gs.Array, gs.Array]) -> tuple[gs.Array, gs.Array]:
        """Give the request and the robot that are nearest of all to each other."""
        unassigned, assigned = carry
        best = xp.argmin(xp.where(unassigned, steps, _FAR))
        cell = xp.arange(world.n_cells)[:, None] == best // world.n_agents
        robot = xp.arange(world.n_agents) == best % world.n_agents
        return unassigned & ~cell & ~robot, assigned | (unassigned & cell & robot)

    _, fetching = backend.fori_loop(world.n_agents, assign, (requests, xp.zeros_like(requests)))
    goals = world.where(state, "goal").reshape(-1, 1) & (held == world.ids["requested_shelf"])
    racks = world.where(state, "rack").reshape(-1, 1) & ~shelves & ~others
    return fetching | goals | (racks & (held == world.ids["shelf"]))


def _costs(world: gs.GridWorld, targets: gs.Array, tolls: gs.Array) -> gs.Array:
    """Return the cheapest sum of tolls from entering each cell to reaching a target."""
    backend, xp = world.backend, world.xp
    around = world.neighbours(xp.arange(world.n_cells), _SIDES[:, None])

    def relax(carry: tuple[gs.Array, gs.Array]) -> tuple[gs.Array, gs.Array]:
        costs, _ = carry
        lower = xp.minimum(costs, xp.min(backend.take(costs, around), axis=0) + tolls)
        return lower, backend.any(lower != costs)

    start = xp.where(targets, tolls, _FAR).astype(np.int32), xp.asarray(True)
    return backend.while_loop(lambda carry: carry[1], relax, start)[0]

"""A scripted fleet: fetch the nearest request, deliver it, and put it on the nearest free rack."""

import gridscope as gs
import numpy as np

from gridscope_warehouse.rules import ACTIONS
from gridscope_warehouse.state import SHELVES, WarehouseState

_FAR = 2**30
# What a route pays for each cell with another robot on it, in steps.
_DETOUR = 10
_SIDES = np.arange(len(gs.DIRECTIONS), dtype=np.int32)
_NOOP, _FORWARD, _LEFT, _RIGHT, _TOGGLE = range(len(ACTIONS.names))
# By how far clockwise the way lies: ahead, to the right, behind and to the left.
_STEERING = np.array([_FORWARD, _RIGHT, _RIGHT, _LEFT], np.int32)
_TURNS = np.array([0, 1, 2, 1], np.int32)


def greedy_actions(world: gs.GridWorld, state: WarehouseState, key: gs.Array) -> gs.Array:
    backend, xp = world.backend, world.xp
    here, robots = world.agent_cells(state), np.arange(world.n_agents, dtype=np.int32)[:, None]
    others = world.occupied(state).ravel() & (xp.arange(world.n_cells) != here[:, None])
    shelves = world.where(state, *SHELVES).ravel()
    blocked = state.wall_map.ravel() | (shelves & (state.agent_inv != 0)[:, None])
    targets = _targets(world, state, shelves, others)
    around = world.neighbours(here[:, None], (state.agent_dir[:, None] + _SIDES) % len(_SIDES))
    totals = _routes(world, here, around, targets, blocked, others)

    def at(table: gs.Array, cells: gs.Array) -> gs.Array:
        return backend.take(table.ravel(), cells + robots * world.n_cells)

    way = xp.argmin(totals, axis=1).astype(np.int32)
    actions = xp.where(xp.min(totals, axis=1) < _FAR, backend.take(_STEERING, way), _NOOP)
    actions = xp.where(at(targets, here[:, None])[:, 0], _TOGGLE, actions)
    # Robots that stand in each other's way would wait for ever, so at times one acts at random.
    luck_key, action_key = world.random.split(key)
    is_crowded = backend.any(at(others, around), axis=1) & (actions != _TOGGLE)
    wanders = is_crowded & world.random.bernoulli(luck_key, 0.2, world.n_agents)
    anything = world.random.randint(action_key, _NOOP, _TOGGLE, world.n_agents)
    actions = xp.where(wanders, anything, actions).astype(np.int32)
    if bits := world.options["msg_bits"]:
        return xp.concatenate(
            [actions[:, None], xp.zeros((world.n_agents, bits), np.int32)], axis=1
        )
    return actions


def _targets(
    world: gs.GridWorld, state: WarehouseState, shelves: gs.Array, others: gs.Array
) -> gs.Array:
    """Return the cells that each robot makes for, (robots, cells). It may have none."""
    backend, xp, held = world.backend, world.xp, state.agent_inv[:, None]
    cells, robots = (np.arange(n, dtype=np.int32) for n in (world.n_cells, world.n_agents))
    rows, columns = np.divmod(cells, world.width)
    steps = abs(rows - state.agent_pos[:, :1]) + abs(columns - state.agent_pos[:, 1:])

    def assign(carry: tuple[gs.Array, ...]) -> tuple[gs.Array, ...]:
        """Pair off each request and robot that are nearest of all to each other."""
        requests, idle, jobs = carry
        nearest = xp.argmin(xp.where(requests, steps, _FAR), axis=1).astype(np.int32)
        apart = xp.abs(world.positions(nearest)[:, None] - state.agent_pos)
        first = xp.argmin(xp.where(idle, apart[..., 0] + apart[..., 1], _FAR), axis=1)
        paired = idle & (first == robots)
        taken = xp.where(paired, nearest, world.n_cells)
        return backend.scatter(requests, taken, False), idle & ~paired, xp.minimum(jobs, taken)

    requests = world.where(state, "requested_shelf").ravel()
    no_jobs = xp.full(world.n_agents, world.n_cells, np.int32)
    start: tuple[gs.Array, ...] = requests, held[:, 0] == 0, no_jobs
    *_, jobs = backend.while_loop(lambda c: backend.any(c[0]) & backend.any(c[1]), assign, start)
    goals = world.where(state, "goal").ravel() & (held == world.ids["requested_shelf"])
    racks = world.where(state, "rack").ravel() & ~shelves & ~others
    return (cells == jobs[:, None]) | goals | (racks & (held == world.ids["shelf"]))


def _routes(
    world: gs.GridWorld,
    here: gs.Array,
    around: gs.Array,
    targets: gs.Array,
    blocked: gs.Array,
    others: gs.Array,
) -> gs.Array:
    """Return what reaching a target costs by way of each cell around a robot, or `_FAR`.

    Only the cheapest way of each robot is sure to be exact, since the search stops there.
    """
    backend, xp, width = world.backend, world.xp, world.width + 1
    # Two costs must fit in one entry, and narrow entries are quicker.
    is_small = world.n_cells + _DETOUR * world.n_agents < 2**14 - 1
    far = np.int16(2**14 - 1) if is_small else np.int32(2**30 - 1)

    def lined_up(values: gs.Array) -> gs.Array:
        """Lay the robots' maps end to end with a rim, so that a step is a shift."""
        maps = values.astype(far.dtype).reshape(-1, world.height, world.width)
        return xp.pad(maps, ((0, 0), (1, 1), (0, 1)), constant_values=far).ravel()

    tolls = xp.where(blocked, far, 1 + _DETOUR * others)
    start, tolls = lined_up(xp.where(targets, tolls, far)), lined_up(tolls)[width:-width]
    corners = np.arange(world.n_agents, dtype=np.int32)[:, None] * (world.height + 2) * width
    places, has_none = corners + width + around + around // world.width, ~backend.any(targets, 1)

    def totals(costs: gs.Array) -> gs.Array:
        own = backend.take(costs, places).astype(np.int32)
        return xp.where((around == here[:, None]) | (own == far), _FAR, own) + _TURNS

    def spread(costs: gs.Array) -> gs.Array:
        end = len(costs) - width
        right, down, left, up = (costs[width + n : end + n] for n in (1, width, -1, -width))
        onward = xp.minimum(xp.minimum(right, down), xp.minimum(left, up))
        return xp.concatenate(
            [costs[:width], xp.minimum(costs[width:end], onward + tolls), costs[end:]]
        )

    def relax(carry: tuple[gs.Array, ...]) -> tuple[gs.Array, ...]:
        costs, reach, _ = carry
        lower = spread(spread(costs))
        # Every route that costs no more than the cells that it can span has been found.
        is_found = has_none | (xp.min(totals(lower), axis=1) <= reach + 2)
        return lower, reach + 2, backend.any(lower != costs) & ~backend.all(is_found)

    first: tuple[gs.Array, ...] = start, xp.asarray(1, np.int32), xp.asarray(True)
    return totals(backend.while_loop(lambda carry: carry[2], relax, first)[0])

"""The policy itself: watch the other cooks, choose jobs, walk, and give way."""

import gridscope as gs
import numpy as np

from gridscope_overcooked.greedy.jobs import JobChooser
from gridscope_overcooked.greedy.routes import STEP, CookRoutes
from gridscope_overcooked.greedy.traffic import STAY, Traffic
from gridscope_overcooked.kitchen import AnyKitchen, KitchenState

Memory = dict[str, gs.Array]

_USE = STAY + 1
# The extra steps worth taking to walk round a cook, and round one that does not move.
_DETOUR, _DETOUR_IF_STUCK = 2, 60
_STUCK_AFTER, _UNRELIABLE_AT, _MOST_STRAYS = 3, 5, 8
_IMPATIENT_AFTER = 12
_SHAKE_CHANCE = 0.3


def greedy_policy(kitchen: AnyKitchen) -> gs.Policy:
    return gs.Policy(
        "greedy",
        Greedy(kitchen),
        help="Do the most pressing job by the shortest way. It reads the whole state.",
        memory=first_memory(kitchen.world),
        options=[gs.Option("noise", 0.0, "The chance of a random action.", low=0, high=1)],
    )


def first_memory(world: gs.GridWorld) -> Memory:
    """Return what the policy knows as an episode starts.

    The policy plans for every cook but may control only some, so it notes who follows the plan.

    Keys:
        pose: each cook's cell, facing and item at the last step, as one number.
        facing, was_to_act: what the plan expected of it since.
        balks: the steps on which it was to act, since it last did anything.
        strays: rises when it departs from the plan, and falls when it keeps to it.
        pots, stale: a sum over the pots, and the steps since that last changed.
    """
    zeros = np.zeros(world.n_agents, np.int32)
    counts: Memory = dict.fromkeys(("pose", "was_to_act", "balks", "strays"), zeros)
    return {**counts, "facing": zeros - 1, "pots": zeros[0, ...], "stale": zeros[0, ...]}


class Greedy:
    def __init__(self, kitchen: AnyKitchen) -> None:
        self._world = world = kitchen.world
        self._choose_jobs, self._routes = JobChooser(kitchen), CookRoutes(world)
        self._traffic = Traffic(world, self._routes)
        effects = [_action(world, move, facing) for move in range(_USE + 1) for facing in range(4)]
        self._actions, self._facings = map(world.backend.constant, zip(*effects, strict=True))
        self._earlier = world.backend.constant(np.tri(world.n_agents, k=-1, dtype=bool).T)
        self._deadlocked_after = _IMPATIENT_AFTER + 2 * (world.height + world.width)

    def __call__(
        self, state: KitchenState, key: gs.Array, memory: Memory, noise: float
    ) -> tuple[gs.Array, Memory]:
        world, xp, take = self._world, self._world.xp, self._world.backend.take
        memory = self._watched(state, memory)
        moves, has_job = self._moves(state, memory)
        situation = moves * 4 + state.agent_dir
        memory |= {
            "facing": take(self._facings, situation),
            "was_to_act": (moves != STAY).astype(np.int32),
        }
        # A few random steps end a deadlock that giving way does not.
        is_shaken = world.backend.any(has_job) & (memory["stale"] > self._deadlocked_after)
        chance = xp.where(is_shaken, np.float32(max(noise, _SHAKE_CHANCE)), np.float32(noise))
        chance_key, action_key = world.random.split(key)
        slips = world.random.bernoulli(chance_key, chance, world.n_agents)
        drawn = world.random.randint(action_key, 0, len(world.actions.names), world.n_agents)
        return xp.where(slips, drawn, take(self._actions, situation)), memory

    def _watched(self, state: KitchenState, memory: Memory) -> Memory:
        world, xp = self._world, self._world.xp
        pose = (state.agent_inv * world.n_cells + world.agent_cells(state)) * 4 + state.agent_dir
        strayed = (state.agent_dir != memory["facing"]) & (memory["facing"] >= 0)
        pots = world.backend.sum(state.pot_contents * 2 + state.pot_timer)
        return memory | {
            "pose": pose,
            "balks": (memory["balks"] + memory["was_to_act"]) * (pose == memory["pose"]),
            "strays": xp.clip(memory["strays"] + 3 * strayed.astype(np.int32) - 1, 0, _MOST_STRAYS),
            "pots": pots,
            "stale": (memory["stale"] + 1) * (pots == memory["pots"]),
        }

    def _moves(self, state: KitchenState, memory: Memory) -> tuple[gs.Array, gs.Array]:
        world, routes, xp = self._world, self._routes, self._world.xp
        here, floor = world.agent_cells(state), world.can_enter(state, routes.cells)
        is_stuck = memory["balks"] >= _STUCK_AFTER
        keeps_to_plan = ~is_stuck & (memory["strays"] < _UNRELIABLE_AT)
        counted = ~is_stuck & (memory["stale"] < _IMPATIENT_AFTER)
        detours = xp.where(is_stuck, _DETOUR_IF_STUCK, _DETOUR)
        costs, tolls = routes.from_cooks(floor, here, detours)
        # Of two cells at hand, the one that is faced needs no turn.
        is_faced = world.neighbours(here, state.agent_dir)[:, None] == routes.cells
        jobs = self._choose_jobs(
            state, costs // STEP - (is_faced & ~floor), counted, counted & keeps_to_plan
        )

        cost = world.backend.sum(costs * (jobs.target[:, None] == routes.cells), axis=1)
        distance, heading = cost // STEP, cost % STEP
        is_there = jobs.exists & (distance == 1)
        faces = is_there & (heading == state.agent_dir)
        rank = jobs.rank * keeps_to_plan
        is_nearer = xp.where(
            distance[:, None] == distance, self._earlier, distance[:, None] < distance
        )
        moves = self._traffic(
            here,
            xp.where(jobs.exists & ~faces, heading, STAY),
            floor=floor,
            outranks=xp.where(rank[:, None] == rank, is_nearer, rank[:, None] > rank),
            is_busy=is_there & jobs.is_due,
            is_waiting=jobs.has_time,
            route=lambda: routes.is_on_the_way(costs, jobs.target, tolls),
        )
        return xp.where(faces & jobs.is_due, _USE, moves), jobs.exists


def _action(world: gs.GridWorld, move: int, facing: int) -> tuple[int, int]:
    """Return the number of the action that makes a move, or begins it, and the new facing."""
    actions = world.actions.action_set
    if move >= STAY:
        name = actions.idle if move == STAY else actions.use
    elif gs.DIRECTIONS[move] in actions.names:
        name, facing = gs.DIRECTIONS[move], move
    elif move == facing:
        name = "forward"
    elif move == (facing + 3) % 4:
        name, facing = "rotate_left", move
    else:
        name, facing = "rotate_right", (facing + 1) % 4
    return actions.names.index(name), facing

"""What happens on a goal, what it pays, and the measures of an episode."""

from typing import Any

import gridscope as gs
import numpy as np

from gridscope_pathfinding.state import PathfindingState
from gridscope_pathfinding.tasks import Tasks

ACTIONS = gs.ActionSet("pathfinding", ("noop", "up", "down", "left", "right"), idle="noop")
STEPS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)], np.int32)


def start(world: gs.GridWorld, state: gs.GridState, key: gs.Array) -> PathfindingState:
    return world.cached(Tasks).start(state, key)


def arrive(world: gs.GridWorld, state: PathfindingState, actions: gs.Array) -> PathfindingState:
    backend, xp, mode = world.backend, world.xp, world.options["on_target"]
    if world.collisions == "soft":
        state = state.replace(unseen=_follows_a_higher_index(world, state, actions))
    on_goal = backend.all(state.agent_pos == state.target_pos, axis=1)
    arrived = on_goal & (backend.all(on_goal) if mode == "nothing" else world.on_map(state))
    state = state.record(arrived=arrived).replace(
        on_goal=on_goal,
        reached=state.reached + arrived,
        cost=xp.where(state.on_goal, state.cost, state.time + 1),
        # POGEMA truncates those too who terminated earlier.
        truncated=state.truncated | (state.time + 1 >= world.max_steps),
    )
    if mode == "finish":
        return world.remove_agents(state, arrived)
    if mode == "nothing":
        return state
    state, key = world.draw_key(state)

    def renewed() -> gs.Array:
        goals = world.positions(world.cached(Tasks).next_goals(state, key))
        return xp.where(arrived[:, None], goals, state.target_pos)

    return state.replace(target_pos=backend.shortcut(lambda: arrived, renewed, state.target_pos))


def _follows_a_higher_index(
    world: gs.GridWorld, state: PathfindingState, actions: gs.Array
) -> gs.Array:
    """POGEMA marks and clears cells in the order of the agents, which wipes these out."""
    moved = state.events["moved"]
    before = state.replace(agent_pos=state.agent_pos - world.backend.take(STEPS, actions * moved))
    leader = world.agent_at(before, world.agent_cells(state))
    return leader > np.arange(world.n_agents, dtype=np.int32)


def terminated(
    world: gs.GridWorld, prev_state: PathfindingState, state: PathfindingState
) -> gs.Array:
    return (state.events["arrived"] > 0) & (world.options["on_target"] != "restart")


def bounds(world: gs.GridWorld) -> dict[str, tuple[Any, Any]]:
    corner, steps = np.maximum([world.height - 1, world.width - 1], 1), (0, world.max_steps)
    own = {"start_pos": (0, corner), "target_pos": (0, corner), "reached": steps, "cost": steps}
    pool = ("cells", "first", "count") if world.cached(Tasks).draws_goals else ()
    return own | {f"pool.{name}": (0, world.n_cells) for name in pool}


def metrics(env: gs.Env[PathfindingState], state: PathfindingState) -> dict[str, Any]:
    """Return POGEMA's metrics for an episode that ends in `state`. Those of a batch are arrays.

    They are `ISR`, `CSR` and `ep_length`, with `SoC` and `makespan` under `on_target="nothing"`.
    Under `"restart"` there is only `avg_throughput`.
    """
    is_ours = isinstance(env, gs.Env) and env.world.scope == "pathfinding"
    if not is_ours or not isinstance(state, PathfindingState):
        raise gs.ConfigError(
            f"`metrics` takes a pathfinding env and its state, not {env!r:.60} and {state!r:.60}."
        )
    mode = env.world.options["on_target"]
    if mode == "restart":
        return {"avg_throughput": state.reached.sum(-1) / env.config.max_steps}
    rates = {"ISR": state.on_goal.mean(-1), "CSR": state.on_goal.all(-1) * 1.0}
    if mode == "finish":
        return rates | {"ep_length": state.cost.mean(-1)}
    costs = {"SoC": state.cost.sum(-1), "makespan": state.cost.max(-1)}
    return rates | {"ep_length": state.time + 0} | costs

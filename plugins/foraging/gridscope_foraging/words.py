"""Build a state from plain data, and read one back."""

from collections.abc import Sequence
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_foraging.start import highest_agent_level
from gridscope_foraging.state import ForagingState


def describe_state(env: gs.Env[ForagingState], state: ForagingState) -> dict[str, Any]:
    """Return `pos`, `levels` and `food` as plain data, which `build_state` accepts."""
    world, pos = _world_of(env), gs.describe(env, state)["pos"]
    levels = np.asarray(state.object_state_map)
    foods = np.argwhere(np.asarray(world.where(state, "food"))).tolist()
    return {
        "pos": pos,
        "levels": np.asarray(state.levels).tolist(),
        "food": [[row, column, int(levels[row, column])] for row, column in foods],
    }


def build_state(
    env: gs.Env[ForagingState],
    *,
    pos: Sequence[Sequence[int]] | None = None,
    levels: Sequence[int] | None = None,
    food: Sequence[Sequence[int]] | None = None,
    time: int | None = None,
) -> ForagingState:
    """Return the state of `env.reset(0)` with the given parts replaced.

    Args:
        env: an env of the scope `foraging`.
        pos: each agent's [row, column]. Agents may share a cell.
        levels: each agent's level.
        food: [row, column, level] for every food. Rewards are normalised by their sum.
        time: steps taken.
    """
    world = _world_of(env)
    objects = None if food is None else {"food": food}
    state = gs.arrange(env, env.reset(0)[0], pos=pos, objects=objects, time=time)
    if food is not None:
        if len(food) > world.options["max_num_food"]:
            raise gs.ConfigError(
                f"There are {len(food)} foods, but max_num_food is "
                f"{world.options['max_num_food']}. Raise it, or give fewer."
            )
        if any(len(entry) != 3 or entry[2] < 1 for entry in food):
            raise gs.ConfigError("A food is [row, column, level], with a level of at least 1.")
        state = state.replace(total_food=sum(int(entry[2]) for entry in food))
    if levels is not None:
        highest = highest_agent_level(env.config)
        is_valid = isinstance(levels, list | tuple) or np.ndim(levels) == 1
        if (
            not is_valid
            or len(levels) != env.n_agents
            or not all(_is_level(n, highest) for n in levels)
        ):
            raise gs.ConfigError(
                f"`levels` needs a level from 1 to max_player_level, {highest}, for each of the "
                f"{env.n_agents} agents, not {levels!r:.80}."
            )
        state = state.replace(levels=world.xp.asarray(levels))
    return state


def _is_level(value: Any, highest: int) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and 1 <= value <= highest


def _world_of(env: gs.Env[ForagingState]) -> gs.GridWorld:
    world = getattr(env, "world", None)
    if not isinstance(world, gs.GridWorld) or world.scope != "foraging":
        raise gs.ConfigError(f"The first argument must be a foraging env, not {env!r:.80}.")
    return world

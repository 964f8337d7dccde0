"""What a step returns, and when an agent's episode ends."""

from typing import Any, Generic, NamedTuple, NotRequired, TypeAlias, TypedDict

import numpy as np

from gridscope.arrays.tree import Array, exportable
from gridscope.engine.roles import Cast
from gridscope.engine.state import State, StateT
from gridscope.engine.world import World

# An array, or a dict of them if `features` is a dict. No type checker can tell which.
Obs: TypeAlias = Array | Any

# What NumPy finds in most steps. A test with `is` takes no time, and suits traced values too.
NO: Any = np.False_


class StepInfo(TypedDict):
    terminated: Array
    truncated: Array
    reward_terms: dict[str, Array]
    final_obs: NotRequired[Obs]
    events: NotRequired[dict[str, Array]]


@exportable
class Step(NamedTuple, Generic[StateT]):
    """The result of `env.step`.

    Attributes:
        state: the next state. With `auto_reset`, a new episode's first if this one has ended.
        obs: every agent's observation of that state.
        rewards: one float32 for each agent.
        done: whether every agent has finished.
        info: `terminated` and `truncated`, one bool for each agent, and `reward_terms`, each term
            before its weight. With `auto_reset` also `final_obs`, from before any restart.
    """

    state: StateT
    obs: Obs
    rewards: Array
    done: Array
    info: StepInfo


def flag_ends(world: World, previous: State, state: State, finished: Array) -> State:
    """Mark the agents that terminate in this step, and those that run out of time."""
    if terminated := world.definition.terminated:
        ended = terminated(world, previous, state)
        if ended is not NO or world.roles:
            state = _terminated(world, state, world.xp.logical_and(ended, ~finished))
    out_of_time = state.time >= world.max_steps
    return state if out_of_time is NO else _truncated(world, state, finished, out_of_time)


def _terminated(world: World, state: State, ended: Array) -> State:
    if world.roles and (cast := world.cached(Cast)).has_teams:
        state, ended = cast.outlasting(state, ended)
    is_plain = type(ended) is np.ndarray and ended.shape == state.terminated.shape
    if is_plain and 1 not in ended.tobytes():
        return state
    return state.replace(terminated=state.terminated | ended)


def _truncated(world: World, state: State, finished: Array, out_of_time: Array) -> State:
    def truncate() -> State:
        spared = finished if world.definition.truncate_terminated else state.terminated
        return state.replace(truncated=state.truncated | (out_of_time & ~spared))

    return world.backend.raw_shortcut(lambda: out_of_time, truncate, state)

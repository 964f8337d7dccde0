"""What a step returns, and when an agent's episode ends."""

from typing import Any, Generic, NamedTuple, NotRequired, TypeAlias, TypedDict

import numpy as np

from gridscope.arrays.tree import Array, exportable
from gridscope.engine.roles import Cast
from gridscope.engine.state import State, StateT
from gridscope.engine.world import World

# An array, or a dict of them if `features` is a dict. No type checker can tell which.
Obs: TypeAlias = Array | Any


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


class Transition(NamedTuple):
    """A step before any restart, and with nothing observed."""

    state: State
    rewards: Array
    done: Array
    info: StepInfo


def flag_ends(world: World, previous: State, state: State, finished: Array) -> State:
    """Mark the agents that terminate in this step, and those that run out of time."""
    scope = world.definition
    if scope.terminated:
        ended = world.xp.logical_and(scope.terminated(world, previous, state), ~finished)
        if world.roles and (cast := world.cached(Cast)).has_teams:
            state, ended = cast.outlasting(state, ended)
        is_plain = type(ended) is np.ndarray and ended.shape == finished.shape
        if not is_plain or 1 in ended.tobytes():
            state = state.replace(terminated=state.terminated | ended)
    out_of_time = state.time >= world.max_steps

    def truncate() -> State:
        spared = finished if scope.truncate_terminated else state.terminated
        return state.replace(truncated=state.truncated | (out_of_time & ~spared))

    return world.backend.raw_shortcut(lambda: out_of_time, truncate, state)

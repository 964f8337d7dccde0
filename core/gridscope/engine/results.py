"""What a step returns."""

from typing import Generic, NamedTuple, NotRequired, TypedDict

from gridscope.arrays.pytrees import exportable
from gridscope.arrays.tree import Array
from gridscope.engine.state import State
from gridscope.typevars import StateT


class StepInfo(TypedDict):
    terminated: Array
    truncated: Array
    reward_terms: dict[str, Array]
    final_obs: NotRequired[Array]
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
    obs: Array
    rewards: Array
    done: Array
    info: StepInfo


class Transition(NamedTuple):
    """A step before any restart, and with nothing observed."""

    state: State
    rewards: Array
    done: Array
    info: StepInfo

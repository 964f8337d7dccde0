"""When an agent's episode ends."""

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array
from gridscope.engine.state import State
from gridscope.engine.world import World


def flag_ends(world: World, previous: State, state: State, finished: Array) -> State:
    """Mark the agents that terminate in this step, and those that run out of time."""
    scope = world.definition
    if scope.terminated:
        ended = world.xp.logical_and(scope.terminated(world, previous, state), ~finished)
        state = state.replace(terminated=state.terminated | ended)
    out_of_time = state.time >= world.max_steps

    def truncate() -> State:
        spared = finished if scope.truncate_terminated else state.terminated
        return state.replace(truncated=state.truncated | (out_of_time & ~spared))

    return runtime_of(world.backend).shortcut(lambda: out_of_time, truncate, state)

"""Which agents are the caller's, and how partners play the others."""

from typing import Any

import numpy as np

from gridscope.adapters.building import agent_names
from gridscope.arrays.tree import Array, tree_map
from gridscope.engine.env import AnyEnv
from gridscope.engine.state import State
from gridscope.policies import Team


class Seats:
    """The learners and the partners of one env. Its methods are pure.

    Attributes:
        names: the learners.
    """

    def __init__(self, env: AnyEnv, team: Team | None) -> None:
        self._env, self._team = env, team
        self._is_partner = np.isin(np.arange(env.n_agents), team.seats if team else ())
        self._learners = np.flatnonzero(~self._is_partner).astype(np.int32)
        self.names = [agent_names(env)[seat] for seat in self._learners]
        self.first_memory = team.first_memory if team else ()

    def own(self, *arrays: Array) -> list[Array]:
        """Return the learners' rows of each array."""
        return [array[self._learners] for array in arrays] if self._team else list(arrays)

    def idle_actions(self) -> Any:
        """Return the learners' actions that do nothing, in NumPy."""
        return tree_map(
            lambda leaf: np.asarray(leaf)[self._learners], self._env.world.actions.idle()
        )

    def joint_action(self, state: State, memory: object, actions: object) -> tuple[Array, object]:
        """Return every agent's action, given the learners', and the partners' next memory."""
        env, world = self._env, self._env.world
        if self._team is None:
            return world.actions.coerce(actions), memory
        # A partner's row holds some learner's action until the team overwrites it.
        rows = np.maximum(np.cumsum(~self._is_partner, dtype=np.int32) - 1, 0)
        joint = world.actions.coerce(tree_map(lambda leaf: leaf[rows], actions))
        # The key follows from the state, so a seed or a checkpoint fixes the partners' play too.
        key = world.random.fold_in(state.rng_key, state.time)
        return self._team.act(state, env.observe(state), key, memory, joint)

    def ended_with_learners(self, state: State) -> tuple[State, Array]:
        """Cut the partners' episode short once no learner is left. Also return whether it is."""
        done = self._env.world.backend.all(*self.own(state.terminated | state.truncated))
        cut = done & self._is_partner & ~state.terminated
        return state.replace(truncated=state.truncated | cut), done

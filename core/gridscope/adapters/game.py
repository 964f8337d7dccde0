"""One env as its learners meet it: the pure functions that every backend runs for an adapter."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode

from gridscope.adapters.arguments import agent_names
from gridscope.arrays.tree import Array, ArrayLike, tree_map
from gridscope.engine.env import AnyEnv
from gridscope.engine.state import State
from gridscope.play.game import Carry, Game, Outcome
from gridscope.play.team import Lineup, Team, lineup_of


@dataclasses.dataclass(frozen=True)
class WithLearners(Game):
    """Its actions and outputs have a row for each learner, and none for a partner.

    A *view* is a list: the observation, then the arrays that `view_names` names. A step puts out
    the view, each reward term, the rewards, `terminated` and `truncated`.

    Args:
        mode: when a step asks for a restart. The env's own `auto_reset` does not count.
        is_flat: whether each learner will be shown as an env of its own.
        team: the partners, as the caller gave them.
    """

    mode: AutoresetMode = AutoresetMode.DISABLED
    is_flat: bool = False
    team: Team | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def beside(cls, env: AnyEnv, team: Team | None, *settings: Any) -> WithLearners:
        return cls(env, lineup_of(team) if team else None, *settings, team=team)  # type: ignore[misc]

    def __reduce__(self) -> tuple[object, ...]:
        return WithLearners.beside, (self.env, self.team, self.mode, self.is_flat)

    @property
    def restarts(self) -> bool:
        return self.mode != AutoresetMode.DISABLED

    @functools.cached_property
    def names(self) -> list[str]:
        """The learners."""
        return [agent_names(self.env)[seat] for seat in self._learners]

    @functools.cached_property
    def view_names(self) -> tuple[str, ...]:
        env = self.env
        is_numbered = env.action_space == Discrete(max(len(env.action_names), 1))
        shown = {
            "action_mask": env.definition.action_mask or (env.n_agents > 1 and is_numbered),
            "layout_index": len(env.config.layouts) > 1,
            "playing": self.is_flat and len(self.names) > 1,
        }
        return tuple(name for name, is_shown in shown.items() if is_shown)

    @functools.cached_property
    def term_names(self) -> list[str]:
        return sorted(self.env.config.rewards)

    def own(self, *arrays: Array) -> list[Array]:
        """Return the learners' rows of each array."""
        return [array[self._learners] for array in arrays] if self.lineup else list(arrays)

    def idle_actions(self) -> Any:
        """Return the learners' actions that do nothing, in NumPy."""
        return tree_map(lambda x: np.asarray(x)[self._learners], self.env.world.actions.idle())

    def start(self, key: Array, choices: Mapping[str, object]) -> tuple[Carry, list[Array]]:
        carry = Carry(self.pipeline.start(key, **choices), self.first_memory)
        return carry, self.view(carry)

    def begin_again(self, carry: Carry) -> tuple[Carry, list[Array]]:
        fresh = Carry(self.pipeline.restart(carry.state), self.first_memory)
        return fresh, self.view(fresh)

    def joint(self, actions: Any) -> Any:
        if self.lineup:
            # A partner's row holds some learner's action until the partner's own replaces it.
            rows = np.maximum(np.cumsum(~self._is_partner, dtype=np.int32) - 1, 0)
            actions = tree_map(lambda leaf: leaf[rows], actions)
        return self.env.world.actions.coerce(actions)

    def cue(self, carry: Carry) -> tuple[Array, Array]:
        # The key follows from the state, so a seed or a checkpoint fixes the partners' play too.
        key = self.env.world.random.fold_in(carry.state.rng_key, carry.state.time)
        return self.pipeline.observe(carry.state), key

    def apply(self, carry: Carry, actions: Any) -> Outcome:
        backend, before = self.env.world.backend, carry.state
        state, obs, rewards, done, info = self.pipeline.step(before, actions, auto_reset=False)
        if self.lineup:
            state, done = self.ended_with_learners(state)
        terms = [info["reward_terms"][name] for name in self.term_names]
        *paid, terminated, truncated = self.own(*terms, rewards, state.terminated, state.truncated)
        if "playing" in self.view_names:
            # An env of one agent may end only once, so one that finishes early waits for the rest.
            terminated, truncated = terminated & done, truncated & done
        again: ArrayLike = done if self.mode == AutoresetMode.SAME_STEP else np.False_
        if self.mode == AutoresetMode.NEXT_STEP:
            again = backend.all(*self.own(before.terminated | before.truncated))
            terminated, truncated = terminated & ~again, truncated & ~again
        outputs = [*self._view(state, obs), *paid, terminated, truncated]
        return Carry(state, carry.memory), outputs, again

    def ended_with_learners(self, state: State) -> tuple[State, Array]:
        """Cut the partners' episode short once no learner is left. Also return whether it is."""
        done = self.env.world.backend.all(*self.own(state.terminated | state.truncated))
        cut = done & self._is_partner & ~state.terminated
        return state.replace(truncated=state.truncated | cut), done

    def view(self, carry: Carry) -> list[Array]:
        return self._view(carry.state, self.pipeline.observe(carry.state))

    def action_mask(self, carry: Carry) -> Array:
        return self.own(self._action_mask(carry.state))[0]

    def global_state(self, carry: Carry) -> Array:
        return self.pipeline.global_state(carry.state)

    @functools.cached_property
    def _is_partner(self) -> Array:
        groups = self.lineup.seats if isinstance(self.lineup, Lineup) else ()
        return np.isin(np.arange(self.env.n_agents), [seat for own in groups for seat in own])

    @functools.cached_property
    def _learners(self) -> Array:
        return np.flatnonzero(~self._is_partner).astype(np.int32)

    @functools.cached_property
    def _valid_actions(self) -> Array:
        return np.tile(self.env.world.actions.valid_mask(), (self.env.n_agents, 1))

    def _action_mask(self, state: State) -> Array:
        has_mask = self.env.definition.action_mask
        return self.pipeline.action_mask(state) if has_mask else self._valid_actions

    def _view(self, state: State, obs: Array) -> list[Array]:
        own, names = self.own, self.view_names
        view = own(obs, self._action_mask(state)) if "action_mask" in names else own(obs)
        if "layout_index" in names:
            shape = (len(self.names),) if self.is_flat else ()
            view.append(self.env.world.xp.broadcast_to(vars(state)["layout_index"], shape))
        if "playing" in names:
            view += own(~(state.terminated | state.truncated))
        return view

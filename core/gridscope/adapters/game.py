"""One env as its learners meet it: the pure functions that every backend runs for an adapter."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode

from gridscope.adapters.seats import Seats
from gridscope.arrays.tree import Array, ArrayLike
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.results import Step
from gridscope.engine.state import State
from gridscope.policies import Team


class Carry(NamedTuple):
    """What one env keeps from step to step. `memory` is the partners'."""

    state: State
    memory: object


@dataclasses.dataclass(frozen=True)
class Game:
    """Its actions and results have a row for each learner, and none for a partner.

    A *view* is a list: the observation, then the arrays that `view_names` names.

    Args:
        env: one without `auto_reset`.
        mode: when `step` asks for a `restart`.
        is_flat: whether each learner will be shown as an env of its own.
    """

    env: AnyEnv
    team: Team | None = None
    mode: AutoresetMode = AutoresetMode.DISABLED
    is_flat: bool = False

    def __reduce__(self) -> tuple[object, ...]:
        return Game, (self.env, self.team, self.mode, self.is_flat)

    def on(self, env: AnyEnv) -> Game:
        """Return the same game for a twin of its env on another backend."""
        return dataclasses.replace(self, env=env, team=self.team and self.team.on(env))

    @property
    def is_native(self) -> bool:
        """Whether it is compiled to machine code, which a partner in plain Python cannot be."""
        return self.env.config.backend == "native" and (not self.team or self.team.is_array_code)

    @functools.cached_property
    def seats(self) -> Seats:
        return Seats(self.env, self.team)

    @functools.cached_property
    def view_names(self) -> tuple[str, ...]:
        env = self.env
        is_numbered = env.action_space == Discrete(max(len(env.action_names), 1))
        shown = {
            "action_mask": env.definition.action_mask or (env.n_agents > 1 and is_numbered),
            "layout_index": len(env.config.layouts) > 1,
            "playing": self.is_flat and len(self.seats.names) > 1,
        }
        return tuple(name for name, is_shown in shown.items() if is_shown)

    @functools.cached_property
    def term_names(self) -> list[str]:
        return sorted(self.env.config.rewards)

    def start(self, key: Array, choices: Mapping[str, object]) -> tuple[Carry, list[Array]]:
        state, obs = self.env.reset(key, **choices)
        return Carry(state, self.seats.first_memory), self._view(state, obs)

    def restart(self, carry: Carry) -> tuple[Carry, list[Array]]:
        fresh = Carry(self._restart(carry.state), self.seats.first_memory)
        return fresh, self.view(fresh)

    def step(self, carry: Carry, actions: object) -> tuple[Carry, list[Array], ArrayLike]:
        """Return the carry, the results, and whether the env must now restart.

        The results are the view, each reward term, the rewards, `terminated` and `truncated`.
        """
        seats, backend, before = self.seats, self.env.world.backend, carry.state
        joint, memory = seats.joint_action(before, carry.memory, actions)
        state, obs, rewards, done, info = self._step(before, joint)
        if self.team:
            state, done = seats.ended_with_learners(state)
        terms = [info["reward_terms"][name] for name in self.term_names]
        *paid, terminated, truncated = seats.own(*terms, rewards, state.terminated, state.truncated)
        if "playing" in self.view_names:
            # An env of one agent may end only once, so one that finishes early waits for the rest.
            terminated, truncated = terminated & done, truncated & done
        again: ArrayLike = done if self.mode == AutoresetMode.SAME_STEP else np.False_
        if self.mode == AutoresetMode.NEXT_STEP:
            again = backend.all(*seats.own(before.terminated | before.truncated))
            terminated, truncated = terminated & ~again, truncated & ~again
        return Carry(state, memory), [*self._view(state, obs), *paid, terminated, truncated], again

    def view(self, carry: Carry) -> list[Array]:
        return self._view(carry.state, self.env.observe(carry.state))

    def action_mask(self, carry: Carry) -> Array:
        return self.seats.own(self._action_mask(carry.state))[0]

    def global_state(self, carry: Carry) -> Array:
        return self.env.global_state(carry.state)

    # These skip the checks of a state, which a carry has passed already.

    @functools.cached_property
    def _step(self) -> Callable[[State, object], Step[State]]:
        pipeline = pipeline_of(self.env)
        return pipeline.entry(pipeline.step)

    @functools.cached_property
    def _restart(self) -> Callable[[State], State]:
        pipeline = pipeline_of(self.env)
        return pipeline.entry(pipeline.restart)

    @functools.cached_property
    def _action_mask(self) -> Callable[[State], Array]:
        env, pipeline = self.env, pipeline_of(self.env)
        if env.definition.action_mask:
            return pipeline.entry(pipeline.action_mask)
        everything = np.tile(env.world.actions.valid_mask(), (env.n_agents, 1))
        return lambda state: everything

    def _view(self, state: State, obs: Array) -> list[Array]:
        own, names = self.seats.own, self.view_names
        view = own(obs, self._action_mask(state)) if "action_mask" in names else own(obs)
        if "layout_index" in names:
            shape = (len(self.seats.names),) if self.is_flat else ()
            view.append(self.env.world.xp.broadcast_to(vars(state)["layout_index"], shape))
        if "playing" in names:
            view += own(~(state.terminated | state.truncated))
        return view

"""The compiled functions behind JaxMARL's interface."""

import functools
from typing import Any, TypeAlias

from gridscope.adapters.building import env_from
from gridscope.adapters.game import Carry, Game
from gridscope.adapters.jax_calls import compiled
from gridscope.adapters.jaxmarl_states import carried, shown
from gridscope.arrays.tree import Array
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.scope import JaxMarlView
from gridscope.errors import PluginError
from gridscope.policies import Team

ByAgent: TypeAlias = dict[str, Array]
Transition: TypeAlias = tuple[ByAgent, Any, ByAgent, ByAgent, dict[str, Any]]


class Steps:
    """Its public attributes take keys and joint actions that have been read already."""

    def __init__(self, env: AnyEnv, team: Team | None, shaping: str | None) -> None:
        self.view = env.definition.jaxmarl(env.world) if env.definition.jaxmarl else JaxMarlView()
        if not isinstance(self.view, JaxMarlView):
            raise PluginError(f"`jaxmarl` of scope {env.config.scope!r} must give a JaxMarlView.")
        if self.view.instead and self.view is not env.definition.jaxmarl:
            raise PluginError(
                f"`jaxmarl` of scope {env.config.scope!r} has `instead`, so it must be the "
                "JaxMarlView itself and not a function."
            )
        self._env, self._shaping = env, shaping
        self._game = Game(env, team)
        self.seats = self._game.seats
        self.reset, self.step = compiled(env, self._reset), compiled(env, self._step)
        self.step_env, self.get_obs = compiled(env, self._step_env), compiled(env, self._get_obs)
        self.get_avail_actions = compiled(env, self._get_avail_actions)
        self.global_state = compiled(env, lambda state: self._game.global_state(self._carry(state)))

    @functools.cached_property
    def _episodic(self) -> AnyEnv:
        return env_from(self._env, auto_reset=False)

    def _reset(self, key: Array) -> tuple[ByAgent, object]:
        return self._shown(self._game.start(key, {})[0])

    def _step_env(self, key: Array, state: object, actions: object) -> Transition:
        carry, rewards, dones, info = self._advance(self._episodic, key, state, actions)
        return *self._shown(carry), rewards, dones, info

    def _step(self, key: Array, state: object, actions: object, reset_state: object) -> Transition:
        backend, restarts_itself = self._env.world.backend, self._game.team is None
        env = self._env if restarts_itself else self._episodic
        carry, rewards, dones, info = self._advance(env, key, state, actions)
        if reset_state is not None:
            carry = backend.select(dones["__all__"], self._carry(reset_state), carry)
        elif not restarts_itself:
            carry = backend.when(
                dones["__all__"], lambda ended: self._game.restart(ended)[0], carry, rare=True
            )
        return *self._shown(carry), rewards, dones, info

    def _advance(
        self, env: AnyEnv, key: Array, given: object, actions: object
    ) -> tuple[Carry, ByAgent, ByAgent, dict[str, ByAgent]]:
        state, memory = self._carry(given)
        state = state.replace(rng_key=key)
        joint, memory = self.seats.joint_action(state, memory, actions)
        state, _, rewards, done, info = env.step(state, joint)
        if self._game.team:
            state, done = self.seats.ended_with_learners(state)
        dones = self._by_agent(info["terminated"] | info["truncated"]) | {"__all__": done}
        # Scripts reshape every other entry of the info, so it has nothing else.
        shaped = {}
        if self._shaping:
            shaped["shaped_reward"] = self._by_agent(info["reward_terms"][self._shaping])
        return Carry(state, memory), self._by_agent(rewards), dones, shaped

    def _get_obs(self, state: object) -> ByAgent:
        return self._shown(self._carry(state))[0]

    def _get_avail_actions(self, state: object) -> ByAgent:
        return self._by_agent(self._env.action_mask(self._carry(state).state))

    def _carry(self, given: object) -> Carry:
        state, memory = carried(given, self.seats.first_memory)
        return Carry(pipeline_of(self._env).admit(state), memory)

    def _shown(self, carry: Carry) -> tuple[ByAgent, object]:
        return self._by_agent(self._env.observe(carry.state)), shown(carry, self.view.codes)

    def _by_agent(self, array: Array) -> ByAgent:
        return dict(zip(self.seats.names, *self.seats.own(array), strict=True))


steps_of = functools.lru_cache(maxsize=32)(Steps)

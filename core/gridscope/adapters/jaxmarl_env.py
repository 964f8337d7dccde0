"""An env behind JaxMARL's interface."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gridscope.adapters.building import env_from
from gridscope.adapters.joint_action import JointAction
from gridscope.arrays.backend import backend_of
from gridscope.arrays.seeds import as_key
from gridscope.arrays.tree import Array, tree_map
from gridscope.engine.config import Config
from gridscope.engine.env import Env, pipeline_of
from gridscope.errors import ConfigError, StepError, suggest

_USUAL_SHAPING = "shaping"

ByAgent = dict[str, Any]
Transition = tuple[ByAgent, Any, ByAgent, ByAgent, dict[str, Any]]


def jaxmarl_env(
    id: str | Config | Env, *, shaped_reward: str | None = _USUAL_SHAPING, **make_arguments: Any
) -> "JaxMarlEnv":
    """Make an env that scripts and wrappers written for JaxMARL can use. It needs only JAX.

    Args:
        id: what `gs.make` takes, or an env.
        shaped_reward: the reward term that `info["shaped_reward"]` reports, before its weight. A
            term that the env does not pay is added with weight 0. With None, or by default if
            the env has no term called "shaping", the info is empty.
        make_arguments: those of `gs.make`.
    """
    if make_arguments.pop("backend", None) not in (None, "jax"):
        raise ConfigError("JaxMARL's interface runs on JAX only. Leave out `backend`.")
    if make_arguments.pop("auto_reset", None) not in (None, True):
        raise ConfigError(
            "In JaxMARL's interface `step` resets by itself and `step_env` does not. Leave out "
            "`auto_reset`."
        )
    if not isinstance(shaped_reward, str | None):
        raise ConfigError(f"shaped_reward is a term's name or None, not {shaped_reward!r:.80}.")
    env = env_from(id, backend="jax", auto_reset=True, **make_arguments)
    if shaped_reward is not None and shaped_reward not in env.config.rewards:
        if shaped_reward == _USUAL_SHAPING:
            return JaxMarlEnv(env, None)
        env = env_from(env, rewards={**env.config.rewards, shaped_reward: 0.0})
    return JaxMarlEnv(env, shaped_reward)


class JaxMarlEnv:
    """Made by `gs.jaxmarl_env`. Its methods are compiled, and its states are gridscope's own.

    Attributes:
        functional: the `gs.Env` underneath, which renders and saves those states.
    """

    def __init__(self, env: Env, shaping: str | None) -> None:
        from gridscope.adapters.jaxmarl_spaces import keyed_space

        self.functional, self._shaping = env, shaping
        self.name = f"gridscope_{env.config.scope}"
        self.num_agents, self.max_steps = env.n_agents, env.config.max_steps
        self.num_actions = len(env.action_names)
        self.agents = _names(env)
        self.observation_spaces = dict.fromkeys(self.agents, keyed_space(env.observation_space))
        self.action_spaces = dict.fromkeys(self.agents, keyed_space(env.action_space))
        self._joint_action = JointAction(env, self.agents)

    def __reduce__(self) -> tuple[Any, ...]:
        return JaxMarlEnv, (self.functional, self._shaping)

    def observation_space(self, agent: str = "") -> Any:
        return self.observation_spaces[self._known(agent)]

    def action_space(self, agent: str = "") -> Any:
        return self.action_spaces[self._known(agent)]

    def reset(self, key: Any) -> tuple[ByAgent, Any]:
        """Return the observations and the state."""
        return self._compiled.reset(self._key(key))

    def step(self, key: Any, state: Any, actions: ByAgent, reset_state: Any = None) -> Transition:
        """Return observations, state, rewards, dones and info, restarting an episode that ends.

        `key` decides all that is random in the step. The restart is from `reset_state`, if given.
        """
        return self._compiled.step(self._key(key), state, self._joint(actions), reset_state)

    def step_env(self, key: Any, state: Any, actions: ByAgent) -> Transition:
        """`step`, without the restart."""
        return self._compiled.step_env(self._key(key), state, self._joint(actions))

    def get_obs(self, state: Any) -> ByAgent:
        return self._compiled.get_obs(state)

    def get_avail_actions(self, state: Any) -> ByAgent:
        """Every action is always allowed."""
        return dict.fromkeys(self.agents, self.functional.world.xp.ones(self.num_actions, bool))

    @property
    def _compiled(self) -> "_Compiled":
        return _compile(self.functional, self._shaping)

    def _key(self, key: Any) -> Array:
        return as_key(key, self.functional.world.backend)

    def _known(self, agent: str) -> str:
        if agent != "" and agent not in self.agents:
            raise ConfigError(f"There is no agent {agent!r}. {suggest(agent, self.agents)}")
        return agent or self.agents[0]

    def _joint(self, actions: Mapping[str, Any]) -> Any:
        self._joint_action._check_names(actions, self.agents)
        each = [actions[agent] for agent in self.agents]
        if self.functional.action_space.shape == ():
            # Scripts that unbatch their actors leave an axis of length one.
            each = [own[0] if np.shape(own) == (1,) else own for own in each]
        world = self.functional.world
        if world.backend.is_concrete(each):
            joint = self._joint_action(dict(zip(self.agents, each, strict=True)), self.agents)
        else:
            try:
                joint = tree_map(lambda *leaves: backend_of(*leaves).xp.stack(leaves), *each)
            except (ValueError, TypeError) as error:
                raise StepError(f"The agents' actions differ in form: {error}") from error
        return world.actions.coerce(joint)


class _Compiled(NamedTuple):
    reset: Callable[..., Any]
    step: Callable[..., Any]
    step_env: Callable[..., Any]
    get_obs: Callable[..., Any]


def _names(env: Env) -> list[str]:
    return [f"agent_{number}" for number in range(env.n_agents)]


@functools.lru_cache(maxsize=32)
def _compile(env: Env, shaping: str | None) -> _Compiled:
    import jax

    def by_agent(array: Array) -> ByAgent:
        return dict(zip(_names(env), array, strict=True))

    def transition(env: Env, key: Array, state: Any, actions: Any) -> Transition:
        state, obs, rewards, done, info = env.step(
            pipeline_of(env).admit(state).replace(rng_key=key), actions
        )
        dones = by_agent(info["terminated"] | info["truncated"]) | {"__all__": done}
        # Scripts reshape every other entry of the info, so it has nothing else.
        shaped = {"shaped_reward": by_agent(info["reward_terms"][shaping])} if shaping else {}
        return by_agent(obs), state, by_agent(rewards), dones, shaped

    def reset(key: Array) -> tuple[ByAgent, Any]:
        state, obs = env.reset(key)
        return by_agent(obs), state

    def step_env(key: Array, state: Any, actions: Any) -> Transition:
        return transition(env_from(env, auto_reset=False), key, state, actions)

    def get_obs(state: Any) -> ByAgent:
        return by_agent(env.observe(state))

    def step(key: Array, state: Any, actions: Any, reset_state: Any) -> Transition:
        _, state, rewards, dones, info = result = transition(env, key, state, actions)
        if reset_state is None:
            return result
        state = env.world.backend.select(
            dones["__all__"], pipeline_of(env).admit(reset_state), state
        )
        return get_obs(state), state, rewards, dones, info

    return _Compiled(jax.jit(reset), jax.jit(step), jax.jit(step_env), jax.jit(get_obs))

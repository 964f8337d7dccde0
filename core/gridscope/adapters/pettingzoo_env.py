"""An env as a PettingZoo `ParallelEnv`."""

import functools
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import pettingzoo

from gridscope.adapters.building import RENDER_MODES, check_render_mode, env_from
from gridscope.adapters.joint_action import JointAction
from gridscope.arrays.backend import get_backend
from gridscope.arrays.dtypes import range_of
from gridscope.arrays.seeds import as_key
from gridscope.arrays.tree import Array, named_leaves, tree_map
from gridscope.engine.config import Config
from gridscope.engine.env import Env, pipeline_of
from gridscope.engine.results import Step
from gridscope.errors import ConfigError, StepError, suggest


class _NeedsJax(ConfigError, AttributeError):
    """Also an AttributeError, so that `hasattr` answers."""


def parallel_env(
    id: str | Config | Env, *, render_mode: str | None = None, **make_arguments: Any
) -> "ParallelEnv":
    """Make a PettingZoo `ParallelEnv`, whose agents are "agent_0", "agent_1" and so on.

    Args:
        id: what `gs.make` takes, or an env.
        render_mode: "rgb_array", "ansi", or "human" to show each step as it happens.
        make_arguments: those of `gs.make`. `auto_reset` affects only `jax_step`, since in
            PettingZoo the caller resets.
    """
    check_render_mode(render_mode)
    return ParallelEnv(env_from(id, **make_arguments), render_mode)


class ParallelEnv(pettingzoo.ParallelEnv):
    """Made by `gs.parallel_env`. It takes and returns NumPy values on either backend.

    Each agent's info holds the reward terms before weights, as `"reward_terms/NAME"`. They are
    flat and present from the reset on, which libraries that turn infos into tensors need.

    Attributes:
        functional: the `gs.Env` underneath.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "name": "gridscope",
        "render_modes": list(RENDER_MODES),
        "render_fps": 8,
        "is_parallelizable": True,
    }

    def __init__(self, env: Env, render_mode: str | None) -> None:
        self.functional = env
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "name": f"gridscope_{env.config.scope}"}
        self.possible_agents = [f"agent_{number}" for number in range(env.n_agents)]
        self.agents: list[str] = []
        self._numbers = {name: number for number, name in enumerate(self.possible_agents)}
        # A space holds a random generator, so no two agents or envs may share one.
        self.observation_spaces = {name: pipeline_of(env).observe.space() for name in self._numbers}
        self.action_spaces = {name: env.world.actions.space() for name in self._numbers}
        self._joint_action = JointAction(env, self.possible_agents)
        self._info_keys = {term: f"reward_terms/{term}" for term in sorted(env.config.rewards)}
        self._episodic = env_from(env, auto_reset=False)
        self._on_jax = env.config.backend == "jax"
        self._state: Any = None
        self._viewer: Any = None

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.observation_spaces[self._known(agent)]

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.action_spaces[self._known(agent)]

    def reset(
        self, seed: Any = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, dict[str, float]]]:
        """Start an episode. Without a seed the random stream goes on, or starts from entropy.

        Those `options` that are in `functional.reset_choices` are used; PettingZoo requires that
        others be ignored.
        """
        env = self._episodic
        if options is not None and not isinstance(options, Mapping):
            raise ConfigError(f"`options` must be a dict, not {options!r:.80}.")
        choices = {name: v for name, v in (options or {}).items() if name in env.reset_choices}
        if seed is None and self._state is None:
            seed = [secrets.randbits(32), secrets.randbits(32)]
        key = as_key(self._state.rng_key if seed is None else seed, get_backend("numpy"))
        state, obs = (_compiled(env) if self._on_jax else env).reset(key, **choices)
        observations = self._by_agent(np.array(obs), self.possible_agents)
        self._state, self.agents = state, self.possible_agents.copy()
        if self.render_mode == "human":
            self.render()
        return observations, {a: dict.fromkeys(self._info_keys.values(), 0.0) for a in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        """Apply one action for each of `agents`. If this raises, nothing has changed."""
        if not self.agents:
            self._started("step")
            if isinstance(actions, Mapping) and not actions:
                return {}, {}, {}, {}, {}
            raise StepError("The episode is over, and `agents` is empty. Call `reset`.")
        joint = self._joint_action(actions, self.agents)
        if self._on_jax:
            state, obs, rewards, _, info = _step_on_jax(self._episodic, self._state, joint)
        else:
            state, obs, rewards, _, info = self._episodic.step(self._state, joint)

        paid, ended, cut = rewards.tolist(), info["terminated"].tolist(), info["truncated"].tolist()
        terms = [(key, info["reward_terms"][n].tolist()) for n, key in self._info_keys.items()]
        observations, returns, terminations, truncations, infos = {}, {}, {}, {}, {}
        remaining = []
        for name in self.agents:
            i = self._numbers[name]
            observations[name], returns[name] = obs[i, ...], paid[i]
            terminations[name], truncations[name] = ended[i], cut[i]
            infos[name] = {key: values[i] for key, values in terms}
            if not (ended[i] or cut[i]):
                remaining.append(name)
        self._state, self.agents = state, remaining
        if self.render_mode == "human":
            self.render()
        return observations, returns, terminations, truncations, infos

    def observations(self) -> dict[str, Array]:
        """Return what each of `agents` sees now, as after loading a checkpoint."""
        obs = self._episodic.observe(self._started("observations"))
        return self._by_agent(np.array(obs), self.agents)

    @property
    def functional_state(self) -> Any:
        """The state of `functional`, or None before a reset. Assign one to go on from it."""
        return self._state

    @functional_state.setter
    def functional_state(self, state: Any) -> None:
        state = pipeline_of(self._episodic).admit(state)
        finished = np.asarray(state.terminated) | np.asarray(state.truncated)
        self._state = state
        self.agents = [name for name, i in self._numbers.items() if not finished[i]]

    def state(self) -> Array:
        """Return the whole world as one float32 vector, for a centralised critic."""
        parts = [np.asarray(leaf).ravel() for leaf in _lasting_leaves(self._started("state"))]
        return np.concatenate(parts, dtype=np.float32, casting="unsafe")

    @functools.cached_property
    def state_space(self) -> gymnasium.spaces.Box:
        leaves = list(_lasting_leaves(pipeline_of(self._episodic).example))
        bounds = np.array([range_of(leaf.dtype) for leaf in leaves], np.float32)
        low, high = np.repeat(bounds, [leaf.size for leaf in leaves], axis=0).T
        return gymnasium.spaces.Box(low, high, dtype=np.float32)

    @property
    def jax_reset(self) -> Callable[..., tuple[Any, Array]]:
        """`functional.reset`, compiled. It is pure, and leaves this env's episode alone."""
        return self._functional_pair("jax_reset").reset

    @property
    def jax_step(self) -> Callable[[Any, Any], Step]:
        """`functional.step`, compiled."""
        return self._functional_pair("jax_step").step

    def render(self) -> Any:
        if self.render_mode is None:
            gymnasium.logger.warn("Nothing is rendered without `render_mode=` in gs.parallel_env.")
            return None
        state = self._started("render")
        if self.render_mode != "human":
            return self._episodic.render(state, self.render_mode)
        if self._viewer is None:
            from gridscope.viewing.viewer import Viewer

            self._viewer = Viewer()
        self._viewer.show(self._episodic, state)
        return None

    def close(self) -> None:
        if self._viewer is not None:
            self._viewer.close()
            self._viewer = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_state": tree_map(np.asarray, self._state), "_viewer": None}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self.__dict__.update(fields)
        if self._state is not None:
            self.functional_state = self._state

    def _by_agent(self, obs: Array, names: list[str]) -> dict[str, Array]:
        return {name: obs[self._numbers[name], ...] for name in names}

    def _known(self, agent: str) -> str:
        if agent not in self._numbers:
            raise ConfigError(f"There is no agent {agent!r}. {suggest(agent, self._numbers)}")
        return agent

    def _started(self, method: str) -> Any:
        if self._state is None:
            raise StepError(f"`{method}` was called before `reset`. Call `reset` first.")
        return self._state

    def _functional_pair(self, name: str) -> "_Compiled":
        if not self._on_jax:
            raise _NeedsJax(f"`{name}` needs the JAX backend. Pass backend='jax'.")
        return _compiled(self.functional)


class _Compiled(NamedTuple):
    reset: Callable[..., tuple[Any, Array]]
    step: Callable[[Any, Any], Step]
    step_coerced: Callable[[Any, Any], Step]


@functools.lru_cache(maxsize=32)
def _compiled(env: Env) -> _Compiled:
    """Equal envs, such as the copies that a vectoriser makes, share one compilation."""
    import jax

    compiled_reset, compiled_step = jax.jit(env.reset), jax.jit(env.step)

    # jit would wrap a seed or an action that does not fit 32 bits, so they are read first.
    def reset(seed: Any, **choices: Any) -> tuple[Any, Array]:
        # A choice may be any Python value, such as a name, which jit would refuse.
        if choices:
            return env.reset(seed, **choices)
        return compiled_reset(as_key(seed, env.world.backend))

    def step(state: Any, actions: Any) -> Step:
        return compiled_step(state, env.world.actions.coerce(actions))

    return _Compiled(reset, step, compiled_step)


def _step_on_jax(env: Env, state: Any, actions: Any) -> Step:
    """Return the state on the device and the rest in NumPy. Failed checks raise `StepError`."""
    import jax

    world = env.world
    if not (isinstance(actions, np.ndarray) and actions.dtype == np.int32 and actions.ndim == 1):
        actions = world.actions.coerce(actions)
    for failed, message, details in world.actions.faults(actions):
        world.check(None, failed, message, **details)
    try:
        result = _compiled(env).step_coerced(state, actions)
        return Step(result.state, *tree_map(np.array, result[1:]))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        failure = error
    # If a check in the rules fired, the same step outside compiled code raises it as ours.
    env.step(state, actions)
    raise failure


def _lasting_leaves(state: Any) -> Iterator[Any]:
    for name, leaf in named_leaves(state):
        if name != "rng_key" and not name.startswith("events."):
            yield leaf

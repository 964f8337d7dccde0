"""A batch of envs as a Gymnasium `VectorEnv`."""

import numbers
import secrets
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from gridscope.adapters.building import RENDER_MODES, check_render_mode, env_from, reset_options
from gridscope.adapters.vector_actions import read_actions
from gridscope.adapters.vector_states import JaxStates, NumpyStates, step_or_restart
from gridscope.arrays.backend import get_backend
from gridscope.arrays.seeds import as_key
from gridscope.arrays.tree import Array, tree_map
from gridscope.engine.config import Config
from gridscope.engine.env import Env, pipeline_of
from gridscope.errors import ConfigError, StepError, suggest

_MODES = {mode.name.lower(): mode for mode in AutoresetMode}
_MAX_ENVS = 2**24
_MAX_OBSERVATION_VALUES = 2**32


def vector_env(
    id: str | Config | Env,
    num_envs: int = 1,
    *,
    autoreset_mode: str | AutoresetMode = "same_step",
    agent_axis: bool | None = None,
    render_mode: str | None = None,
    **make_arguments: Any,
) -> "VectorEnv":
    """Make a Gymnasium `VectorEnv`, which takes and returns NumPy arrays on either backend.

    Args:
        id: what `gs.make` takes, or an env.
        autoreset_mode: "same_step", "next_step" or "disabled", as Gymnasium defines them. An env
            resets once all its agents have finished.
        agent_axis: whether arrays are (num_envs, n_agents, ...) rather than (num_envs, ...). By
            default they are if there are several agents.
        render_mode: "rgb_array" or "ansi" for every env, or "human" to watch the first.
        make_arguments: those of `gs.make`. `backend="jax"` is much faster for a large batch.
    """
    check_render_mode(render_mode)
    if isinstance(num_envs, bool) or not isinstance(num_envs, numbers.Integral):
        raise ConfigError(f"num_envs must be a whole number, not {num_envs!r:.80}.")
    if not 1 <= num_envs <= _MAX_ENVS:
        raise ConfigError(f"num_envs must be from 1 to {_MAX_ENVS:,}.")
    if "n_envs" in make_arguments:
        raise ConfigError("A vector env calls its size `num_envs`, as Gymnasium does.")
    mode = _autoreset_mode(autoreset_mode)
    if make_arguments.pop("auto_reset", None) not in (None, mode != AutoresetMode.DISABLED):
        raise ConfigError("A vector env takes `autoreset_mode` in place of `auto_reset`.")
    env = env_from(id, auto_reset=mode == AutoresetMode.SAME_STEP, **make_arguments)
    if agent_axis not in (None, True) and (agent_axis is not False or env.n_agents > 1):
        raise ConfigError(
            f"agent_axis cannot be {agent_axis!r:.80}. It is True, or False if there is only one "
            f"agent; this env has {env.n_agents}."
        )
    values = int(num_envs) * env.n_agents * int(np.prod(env.observation_space.shape or ()))
    if values > _MAX_OBSERVATION_VALUES:
        raise ConfigError(
            f"{num_envs:,} envs would observe {values:,} values a step, past the limit of "
            f"{_MAX_OBSERVATION_VALUES:,}. Use fewer envs or smaller features."
        )
    return VectorEnv(env, int(num_envs), mode, bool(agent_axis) or env.n_agents > 1, render_mode)


class VectorEnv(gymnasium.vector.VectorEnv):
    """Made by `gs.vector_env`. The arrays that it returns are the caller's to keep and change.

    Attributes:
        functional: the `gs.Env` underneath.
    """

    def __init__(
        self,
        env: Env,
        num_envs: int,
        mode: AutoresetMode,
        agent_axis: bool,
        render_mode: str | None,
    ) -> None:
        self.functional, self.num_envs, self.render_mode = env, num_envs, render_mode
        self.metadata = {"autoreset_mode": mode, "render_modes": [*RENDER_MODES], "render_fps": 8}
        # A space holds a random generator, so these are not the env's own.
        observed: gymnasium.Space[Any] = pipeline_of(env).observe.space()
        acted = env.world.actions.space()
        if agent_axis:
            observed, acted = (batch_space(space, env.n_agents) for space in (observed, acted))
        self.single_observation_space, self.single_action_space = observed, acted
        self.observation_space = batch_space(observed, num_envs)
        self.action_space = batch_space(acted, num_envs)
        self._agent_axis = agent_axis
        self._axes = {"num_envs": num_envs} | ({"n_agents": env.n_agents} if agent_axis else {})
        self._advance = step_or_restart if mode == AutoresetMode.NEXT_STEP else Env.step
        self._states: Any = None
        self._viewer: Any = None

    def reset(
        self, *, seed: Any = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start every env, or those where `options["reset_mask"]` is true.

        An integer seeds the envs with `seed`, `seed + 1` and so on; a list has a seed or None for
        each. Without one, an env's random stream goes on. Other `options` are those in
        `functional.reset_choices`.
        """
        env = self.functional
        choices = reset_options(options, (*env.reset_choices, "reset_mask"))
        mask = self._mask(choices.pop("reset_mask", None))
        kind = JaxStates if env.config.backend == "jax" else NumpyStates
        states, obs = kind.start(env, self._keys(seed), choices)
        if not mask.all():
            states, obs = self._started("a partial reset").replaced(mask, states)
        self._states = states
        super().reset(seed=int(seed) if isinstance(seed, numbers.Integral) else None)
        if self.render_mode == "human":
            self.render()
        shape = self.num_envs, env.n_agents
        terms = {name: np.zeros(shape, np.float32) for name in sorted(env.config.rewards)}
        return self._shaped(obs), self._info(terms, mask)

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Step every env. If this raises, nothing has changed."""
        states = self._started("`step`")
        actions = read_actions(actions, self.functional.action_space, self._axes)
        if not self._agent_axis:
            actions = tree_map(lambda leaf: leaf[:, None], actions)
        self._states, obs, rewards, done, extra = states.step(self._advance, actions)
        info = self._info(extra["reward_terms"], np.ones(self.num_envs, bool))
        if "final_obs" in extra and done.any():
            last, final = self._shaped(np.asarray(extra["final_obs"])), np.full(len(done), None)
            for index in np.flatnonzero(done):
                final[index] = np.array(last[index])
            info |= {"final_obs": final, "_final_obs": done.copy()}
            info |= {"final_info": self._info(extra["reward_terms"], done), "_final_info": done}
        if self.render_mode == "human":
            self.render()
        terminated, truncated = self._shaped(extra["terminated"]), self._shaped(extra["truncated"])
        return self._shaped(obs), self._shaped(rewards), terminated, truncated, info

    def render(self) -> Any:
        if self.render_mode is None:
            gymnasium.logger.warn("Nothing is rendered without `render_mode=` in gs.vector_env.")
            return None
        states, env = self._started("`render`"), self.functional
        if self.render_mode != "human":
            return tuple(env.render(states.one(i), self.render_mode) for i in range(self.num_envs))
        if self._viewer is None:
            from gridscope.viewing.viewer import Viewer

            self._viewer = Viewer()
        self._viewer.show(env, states.one(0))
        return None

    def close_extras(self, **arguments: Any) -> None:
        if self._viewer is not None:
            self._viewer.close()

    def _shaped(self, array: Array) -> Array:
        return array if self._agent_axis else array[:, 0]

    def _info(self, terms: Mapping[str, Array], mask: Array) -> dict[str, Any]:
        info = {}
        for name, values in terms.items():
            info[f"reward_terms/{name}"] = self._shaped(np.where(mask[:, None], values, 0))
            info[f"_reward_terms/{name}"] = mask.copy()
        return info

    def _mask(self, mask: Any) -> Array:
        if mask is None:
            return np.ones(self.num_envs, bool)
        if np.shape(mask) != (self.num_envs,) or np.asarray(mask).dtype != bool:
            raise ConfigError(
                f"reset_mask must be {self.num_envs} booleans, one for each env, not {mask!r:.80}."
            )
        return np.asarray(mask)

    def _keys(self, seed: Any) -> Array:
        numpy = get_backend("numpy")
        if self._states is None:
            keys = np.random.default_rng(secrets.randbits(128)).integers(
                2**32, size=(self.num_envs, 2), dtype=np.uint32
            )
        else:
            keys = self._states.keys()
        if isinstance(seed, numbers.Number | str) or getattr(seed, "shape", None) == ():
            keys[:] = as_key(seed, numpy)
            keys[:, 1] += np.arange(self.num_envs, dtype=np.uint32)
        elif seed is not None:
            if not hasattr(seed, "__len__") or len(seed) != self.num_envs:
                raise ConfigError(
                    f"`seed` must be an integer or a list of {self.num_envs} seeds, one for each "
                    f"env, not {seed!r:.80}."
                )
            for index, own in enumerate(seed):
                if own is not None:
                    keys[index] = as_key(own, numpy)
        return keys

    def _started(self, what: str) -> Any:
        if self._states is None:
            raise StepError(f"Call `reset`, for all the envs, before {what}.")
        return self._states


def _autoreset_mode(mode: Any) -> AutoresetMode:
    for name, known in _MODES.items():
        if mode in (name, known, known.value):
            return known
    raise ConfigError(f"There is no autoreset_mode {mode!r:.80}. {suggest(mode, _MODES)}")

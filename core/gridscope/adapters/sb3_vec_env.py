"""A vector env as a Stable-Baselines3 `VecEnv`."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from gridscope.adapters.vector import Info, VectorEnv
from gridscope.arrays.tree import Array
from gridscope.engine.state import State
from gridscope.errors import ConfigError

# These methods of the vector env give a row for each env.
_BY_ENV = ("action_masks", "global_state", "observations", "render")


class Sb3VecEnv(VecEnv):
    """Made by `gs.sb3_env`.

    Attributes:
        functional: the `gs.Env` underneath.
        vector: the Gymnasium vector env that it steps.
    """

    def __init__(self, vector: VectorEnv, must_copy: bool) -> None:
        self.vector, self.functional, self._must_copy = vector, vector.functional, must_copy
        self._actions: Array | None = None
        spaces = vector.single_observation_space, vector.single_action_space
        super().__init__(vector.num_envs, *spaces)
        self.metadata["render_fps"] = vector.metadata["render_fps"]

    def reset(self) -> Array:
        """Start every env, with what `seed` and `set_options` were last given."""
        options = self._options if any(self._options) else None
        obs, info = self.vector.reset(seed=self._seeds[0], options=options)
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = self._by_env(info)
        return obs

    def step_async(self, actions: Array) -> None:
        """Hold the actions for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> tuple[Array, Array, Array, list[Info]]:
        """Step every env, and restart those that end."""
        obs, rewards, terminated, truncated, info = self.vector.step(self._actions)
        if self._must_copy:
            obs, rewards = obs.copy(), rewards.copy()
        dones = terminated | truncated
        last, final = info.pop("final_obs", None), info.pop("final_info", None)
        cut_short = {"TimeLimit.truncated": truncated & ~terminated}
        infos = self._by_env(info | cut_short)
        if final is not None:
            unpaid = {k: np.zeros_like(v) for k, v in info.items() if k.startswith("reward_terms/")}
            ended, begun = self._by_env(final | cut_short), self._by_env(info | unpaid)
            for index in np.flatnonzero(dones):
                self.reset_infos[index] = begun[index]
                infos[index] = ended[index] | {"terminal_observation": last[index]}
        return obs, rewards, dones, infos

    def set_layout_weights(self, weights: ArrayLike) -> None:
        """Change how often each layout is drawn, from each env's next episode on."""
        self.vector.set_layout_weights(weights)

    @property
    def functional_state(self) -> Any:
        """A copy of the worlds' states as one batch. Assign such a batch to go on from it."""
        return self.vector.functional_state

    @functional_state.setter
    def functional_state(self, states: State) -> None:
        self.vector.functional_state = states

    @property
    def resume_settings(self) -> dict[str, object]:
        """What `gs.save` stores beside the states."""
        return self.vector.resume_settings

    def get_images(self) -> Sequence[Array | None]:
        """Return a frame for each env."""
        return self.vector.render() or [None] * self.num_envs

    def close(self) -> None:
        """Close the window, if there is one."""
        self.vector.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return an attribute of the vector env, once for each env asked for."""
        is_space = attr_name in ("observation_space", "action_space")
        value = getattr(self.vector, f"single_{attr_name}" if is_space else attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        """Set an attribute of the vector env, which all the envs share."""
        self._require_all(attr_name, indices)
        setattr(self.vector, attr_name, value)

    def env_method(
        self, method_name: str, *arguments: object, indices: VecEnvIndices = None, **named: object
    ) -> list[Any]:
        """Call a method of the vector env once, and return a result for each env asked for."""
        if method_name not in _BY_ENV:
            self._require_all(method_name, indices)
        result = getattr(self.vector, method_name)(*arguments, **named)
        has_rows = method_name in _BY_ENV and result is not None
        return [result[index] if has_rows else result for index in self._get_indices(indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gymnasium.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        """No env has a Gymnasium wrapper of its own."""
        return [False for _ in self._get_indices(indices)]

    def _require_all(self, name: str, indices: VecEnvIndices) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise ConfigError(
                f"The envs are one batch, so {name!r} is for all. Leave out `indices`."
            )

    def _by_env(self, info: Info) -> list[Info]:
        infos: list[Info] = [{} for _ in range(self.num_envs)]
        for key, values in info.items():
            if not key.startswith("_"):
                rows = values.tolist() if values.ndim == 1 else values.copy()
                for own, value in zip(infos, rows, strict=True):
                    own[key] = value
        return infos

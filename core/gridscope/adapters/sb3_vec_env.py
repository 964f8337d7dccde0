"""A vector env as a Stable-Baselines3 `VecEnv`."""

import threading
from collections.abc import Sequence
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from gridscope.adapters.turns import exclusive
from gridscope.adapters.vector import Info, VectorEnv
from gridscope.arrays.tree import Array
from gridscope.engine.state import State
from gridscope.errors import ConfigError, StepError

# These methods of the vector env give a row for each env.
_BY_ENV = ("action_masks", "global_state", "observations", "render")
_COLOUR_CHANNELS = (1, 3, 4)
# The library's convolutional network takes nothing smaller.
_LEAST_SIDE = 36


class Sb3VecEnv(VecEnv):
    """Made by `gs.sb3_env`.

    Attributes:
        functional: the `gs.Env` underneath.
        vector: the Gymnasium vector env that it steps.
    """

    def __init__(self, vector: VectorEnv) -> None:
        self.vector, self.functional = vector, vector.functional
        self._turns = vector._turns  # noqa: SLF001
        # By thread, since wrappers take a step in two calls.
        self._actions: dict[int, Array] = {}
        observed = _learnable(cast(Box, vector.single_observation_space))
        self._dtype = observed.dtype
        super().__init__(vector.num_envs, observed, vector.single_action_space)
        self.metadata["render_fps"] = vector.metadata["render_fps"]

    @exclusive
    def reset(self) -> Array:
        """Start every env, with what `seed` and `set_options` were last given."""
        options = self._options if any(self._options) else None
        obs, info = self.vector.reset(seed=self._seeds[0], options=options)
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = self._by_env(info)
        return obs.astype(self._dtype, copy=False)

    def step_async(self, actions: Array) -> None:
        """Hold the actions for `step_wait`."""
        self._actions[threading.get_ident()] = actions

    @exclusive
    def step_wait(self) -> tuple[Array, Array, Array, list[Info]]:
        """Step every env, and restart those that end."""
        if not self._actions:
            raise StepError("`step_wait` has no actions to take. Call `step_async` first.")
        me = threading.get_ident()
        actions = self._actions.pop(me if me in self._actions else min(self._actions))
        obs, rewards, terminated, truncated, info = self.vector.step(actions)
        # The library stores a step's results only after it has taken the next.
        obs, rewards = obs.astype(self._dtype), rewards.copy()
        dones = terminated | truncated
        last, final = info.pop("final_obs", None), info.pop("final_info", None)
        cut_short = {"TimeLimit.truncated": truncated & ~terminated}
        infos = self._by_env(info | cut_short)
        if final is not None:
            unpaid = {k: np.zeros_like(v) for k, v in info.items() if k.startswith("reward_terms/")}
            ended, begun = self._by_env(final | cut_short), self._by_env(info | unpaid)
            for index in np.flatnonzero(dones):
                self.reset_infos[index] = begun[index]
                seen = last[index].astype(self._dtype, copy=False)
                infos[index] = ended[index] | {"terminal_observation": seen}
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
        value = getattr(self if is_space else self.vector, attr_name)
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
        if method_name == "observations":
            result = result.astype(self._dtype, copy=False)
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


def _learnable(space: Box) -> Box:
    """The library stores normalised observations in the space's dtype, unless they are images."""
    if _is_image(space):
        return space
    return Box(space.low.astype(np.float32), space.high.astype(np.float32), dtype=np.float32)


def _is_image(space: Box) -> bool:
    """Bytes in three axes are not enough: the library would divide planes of counts by 255."""
    shape, is_bytes = space.shape, (space.low == 0).all() and (space.high == 255).all()
    if space.dtype != np.uint8 or not is_bytes or len(shape) != 3:
        return False
    has_colours_first = shape[0] in _COLOUR_CHANNELS and min(shape[1:]) >= _LEAST_SIDE
    return shape[-1] in _COLOUR_CHANNELS or has_colours_first

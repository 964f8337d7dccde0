"""A vector env as a Stable-Baselines3 `VecEnv`."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, flatten_space
from numpy.typing import ArrayLike
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from gridscope.adapters.arguments import refuse_setting, settings_of
from gridscope.adapters.stateful import game_of
from gridscope.adapters.turns import exclusive
from gridscope.adapters.vector import BY_ENV, Info, VectorEnv
from gridscope.arrays.tree import Array, tree_index
from gridscope.engine.results import Obs
from gridscope.engine.state import State
from gridscope.errors import ConfigError, StepError

_CUT_SHORT = "TimeLimit.truncated"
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
        observed = _learnable(vector.single_observation_space)
        game = game_of(vector)
        self._unpaid = {key: dtype(0).item() for key, dtype in game.tallies.items()}
        self._last_infos: list[Info] = [{_CUT_SHORT: False} for _ in range(vector.num_envs)]
        self._last_bytes = dict.fromkeys([*game.view_names, *game.tallies], b"")
        super().__init__(vector.num_envs, observed, vector.single_action_space)
        self.metadata["render_fps"] = vector.metadata["render_fps"]

    @exclusive
    def reset(self) -> Obs:
        """Start every env, with what `seed` and `set_options` were last given."""
        options = self._options if any(self._options) else None
        obs, info = self.vector.reset(seed=self._seeds[0], options=options)
        self._reset_seeds()
        self._reset_options()
        rows = range(self.num_envs)
        self.reset_infos = [{key: _plain(info[key][n]) for key in self._last_bytes} for n in rows]
        return self._cast(obs)

    def step_async(self, actions: Array) -> None:
        """Hold the actions for `step_wait`."""
        self._actions[threading.get_ident()] = actions

    @exclusive
    def step_wait(self) -> tuple[Obs, Array, Array, list[Info]]:
        """Step every env, and restart those that end."""
        if not self._actions:
            raise StepError("`step_wait` has no actions to take. Call `step_async` first.")
        me = threading.get_ident()
        actions = self._actions.pop(me if me in self._actions else min(self._actions))
        obs, rewards, terminated, truncated, info = self.vector.step(actions)
        # The library stores a step's results only after it has taken the next.
        obs, rewards = self._cast(obs, copy=True), rewards.copy()
        last, final = info.pop("final_obs", None), info.pop("final_info", None)
        infos, dones = self._infos(info), terminated | truncated
        for index in dones.nonzero()[0].tolist() if final else ():
            self.reset_infos[index] = infos[index] | self._unpaid
            del self.reset_infos[index][_CUT_SHORT]
            infos[index] = {key: _plain(final[key][index]) for key in self._last_bytes}
            infos[index][_CUT_SHORT] = not terminated[index]
            infos[index]["terminal_observation"] = self._cast(last[index])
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
        settings = settings_of(self.functional) | {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
        }
        value = settings[attr_name] if attr_name in settings else getattr(self.vector, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        """Set an attribute of the vector env, which all the envs share. A setting is refused."""
        self._require_all(attr_name, indices)
        if not hasattr(self.vector, attr_name):
            refuse_setting(attr_name)
        setattr(self.vector, attr_name, value)
        self.render_mode = self.vector.render_mode

    def env_method(
        self, method_name: str, *arguments: object, indices: VecEnvIndices = None, **named: object
    ) -> list[Any]:
        """Call a method of the vector env once, and return a result for each env asked for."""
        if method_name not in BY_ENV:
            self._require_all(method_name, indices)
        result = getattr(self.vector, method_name)(*arguments, **named)
        if method_name == "observations":
            result = self._cast(result)
            return [tree_index(result, index) for index in self._get_indices(indices)]
        has_rows = method_name in BY_ENV and result is not None
        return [result[index] if has_rows else result for index in self._get_indices(indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gymnasium.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        """No env has a Gymnasium wrapper of its own."""
        return [False for _ in self._get_indices(indices)]

    def _cast(self, obs: Obs, *, copy: bool = False) -> Obs:
        space: Any = self.observation_space
        if isinstance(obs, dict):
            given: Any = self.vector.single_observation_space
            parts = {name: x if given[name].shape else x[..., None] for name, x in obs.items()}
            return {name: x.astype(space[name].dtype, copy=copy) for name, x in parts.items()}
        return obs.astype(space.dtype, copy=copy)

    def _require_all(self, name: str, indices: VecEnvIndices) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise ConfigError(
                f"The envs are one batch, so {name!r} is for all. Leave out `indices`."
            )

    def _infos(self, info: Info) -> list[Info]:
        """Copy the last infos, with the few values that have changed. So masks are read-only."""
        kept = self._last_infos
        for key, before in self._last_bytes.items():
            values = info[key]
            if (now := values.tobytes()) == before:
                continue
            is_new = np.ones(self.num_envs, bool)
            if before:
                # NumPy reduces a short last axis slowly, and counts along it quickly.
                is_new = np.frombuffer(now, np.uint8) != np.frombuffer(before, np.uint8)
                is_new = is_new.reshape(self.num_envs, -1)
                is_new = is_new @ np.ones(is_new.shape[1], np.float32)
            changed = is_new.nonzero()[0]
            rows = values.take(changed, axis=0)
            is_mask = rows.ndim > 1
            listed = (rows.view(f"V{rows.shape[1]}").ravel() if is_mask else rows).tolist()
            listed = map(_shared_mask, listed) if is_mask else listed
            for index, value in zip(changed.tolist(), listed, strict=True):
                kept[index][key] = value
            self._last_bytes[key] = now
        return [*map(dict.copy, kept)]


@functools.lru_cache(256)
def _shared_mask(flags: bytes) -> Array:
    return np.frombuffer(flags, bool)


def _plain(value: Array) -> object:
    return value if value.ndim else value.item()


def _learnable(space: Any) -> Any:
    """The library stores normalised observations in the space's dtype, unless they are images."""
    if isinstance(space, Dict):
        # Its networks cannot flatten a part that has no axis.
        parts = {name: part if part.shape else flatten_space(part) for name, part in space.items()}
        return Dict({name: _learnable(part) for name, part in parts.items()})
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

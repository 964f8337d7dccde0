"""A vector env as a TorchRL `EnvBase`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Binary, Bounded, Categorical, Composite, MultiCategorical, Unbounded
from torchrl.envs import EnvBase

from gridscope.adapters.resets import read_seed
from gridscope.adapters.stateful import game_of
from gridscope.adapters.vector import Info, VectorEnv
from gridscope.arrays.tree import Array
from gridscope.errors import ConfigError, StepError

_FLAGS = ("done", "terminated", "truncated")


class TorchRlEnv(EnvBase):
    """Made by `gs.torchrl_env`. An env is done once all its agents are.

    Attributes:
        functional: the `gs.Env` underneath.
        vector: the Gymnasium vector env that it steps. Give that to `gs.save`.
        n_agents: the number of learners.
        group_map: their names, under "agents".
    """

    def __init__(self, vector: VectorEnv, device: Any) -> None:
        super().__init__(device=device, batch_size=(vector.num_envs,))
        game, self.is_closed = game_of(vector), False
        self.vector, self.functional = vector, vector.functional
        self.n_agents, self.group_map = len(game.names), {"agents": game.names.copy()}
        self._team_size = team = torch.Size((vector.num_envs, self.n_agents))
        self._tallies = list(game.tallies)
        self._seed: int | None = None
        self._moves = self.device is not None and self.device.type != "cpu"
        env, batch = game.env, self.batch_size

        info = {
            k: _spec(spaces.Box(-(2**31), 2**31 - 1, (1,), np.int32), team) for k in self._tallies
        }
        info |= {k: Unbounded((*team, 1)) for k in info if game.tallies[k] is np.float32}
        seen = {"observation": _spec(env.observation_space, team), "mask": _flag(*team)}
        seen["info"] = Composite(info, shape=team)
        if "action_mask" in game.view_names:
            seen["action_mask"] = _flag(*team, len(env.world.actions.valid_mask()))
        shared = {"state": _spec(env.global_state_space, batch)}
        if "layout_index" in game.view_names:
            shared["layout_index"] = Categorical(len(env.config.layouts), batch, dtype=torch.int32)
        self.observation_spec = self._composite(seen, shared)
        self.action_spec = self._composite({"action": _spec(env.action_space, team)}, {})
        self.reward_spec = self._composite({"reward": Unbounded((*team, 1))}, {})
        self.done_spec = self._composite(
            *({name: _flag(*shape, 1) for name in _FLAGS} for shape in (team, batch))
        )

    def set_layout_weights(self, weights: ArrayLike) -> None:
        """Change how often each layout is drawn, from each env's next episode on."""
        self.vector.set_layout_weights(weights)

    def render(self) -> Any:
        """Return a frame for each env."""
        return self.vector.render()

    def close(self, *, raise_if_closed: bool = True) -> None:
        """End its threads, and close the window if there is one."""
        self.vector.close()
        super().close(raise_if_closed=raise_if_closed)

    def _set_seed(self, seed: int | None) -> None:
        self._seed = None if seed is None else read_seed(seed)

    def _reset(self, tensordict: TensorDictBase | None = None, **choices: Any) -> TensorDict:
        choices = {name: value for name, value in choices.items() if name != "set_state"}
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        if chosen is not None:
            choices["reset_mask"] = chosen.numpy(force=True).reshape(-1)
        obs, info = self.vector.reset(seed=self._seed, options=choices)
        self._seed = None
        # TorchRL keeps what it had for the envs that go on, so only the others' flags count.
        terminated, truncated = np.zeros((2, *self._team_size), bool)
        return self._shown(obs, info, terminated, truncated, {})

    def _step(self, tensordict: TensorDictBase) -> TensorDict:
        if "_step" in tensordict.keys() and not tensordict.get("_step").all():  # noqa: SIM118
            raise StepError("The envs are one batch, so a step is for all. Leave out `_step`.")
        actions = tensordict.get(("agents", "action"), None)
        if actions is None:
            raise StepError('There are no actions. Put them under ("agents", "action").')
        actions = _arrays(actions, self.functional.action_space)
        obs, rewards, terminated, truncated, info = self.vector.step(actions)
        return self._shown(obs, info, terminated, truncated, {"reward": rewards[..., None]})

    def _step_proc_data(self, next_tensordict_out: TensorDictBase) -> TensorDictBase:
        """Shapes and flags are complete already, and TorchRL's check costs as much as the step."""
        return next_tensordict_out

    def _shown(
        self, obs: Array, info: Info, terminated: Array, truncated: Array, agents: dict[str, Any]
    ) -> TensorDict:
        finished = terminated | truncated
        done, ended = _all(finished), _all(terminated)
        cut = done & ~_all(~truncated)
        shared = dict(zip(_FLAGS, (done, ended, cut), strict=True))
        shared["state"] = self.vector.global_state()
        for name, flags in zip(_FLAGS, (finished, terminated, truncated), strict=True):
            agents[name] = flags[..., None]
        agents["observation"], agents["mask"] = obs, ~finished
        for own, name in (agents, "action_mask"), (shared, "layout_index"):
            if name in info:
                own[name] = info[name]
        tallies = {name: info[name][..., None] for name in self._tallies}
        agents["info"] = self._tensors(tallies, self._team_size)
        shared["agents"] = self._tensors(agents, self._team_size)
        return self._tensors(shared, self.batch_size)

    def _tensors(self, arrays: dict[str, Any], size: torch.Size) -> TensorDict:
        for name, array in arrays.items():
            if type(array) is np.ndarray:
                tensor = torch.from_numpy(array)
                arrays[name] = tensor.to(self.device) if self._moves else tensor
            elif type(array) is dict:
                arrays[name] = self._tensors(array.copy(), size)
        # The public constructor checks each entry, which takes ten times as long.
        return TensorDict._new_unsafe(arrays, size, self.device, nested=False)  # noqa: SLF001

    def _composite(self, agents: Mapping[str, Any], shared: Mapping[str, Any]) -> Composite:
        team = Composite(dict(agents), shape=self._team_size)
        return Composite({"agents": team, **shared}, shape=self.batch_size)


def _all(flags: Array) -> Array:
    """Return (envs, 1). NumPy reduces a short last axis far more slowly than a first."""
    return np.ascontiguousarray(flags.T).all(axis=0).reshape(-1, 1)


def _flag(*shape: int) -> Categorical:
    return Categorical(2, torch.Size(shape), dtype=torch.bool)


def _parts(space: spaces.Space[Any]) -> dict[str, spaces.Space[Any]] | None:
    """A tuple's parts are under "0", "1" and so on."""
    if isinstance(space, spaces.Tuple):
        return {str(place): part for place, part in enumerate(space)}
    return dict(space.spaces) if isinstance(space, spaces.Dict) else None


def _spec(space: spaces.Space[Any], size: torch.Size) -> Any:
    if (parts := _parts(space)) is not None:
        return Composite({name: _spec(part, size) for name, part in parts.items()}, shape=size)
    shape = torch.Size((*size, *(space.shape or ())))
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return Categorical(int(space.n), shape)
    if isinstance(space, spaces.MultiDiscrete) and not space.start.any():
        return MultiCategorical(torch.tensor(space.nvec).expand(shape), shape)
    if isinstance(space, spaces.MultiBinary):
        return Binary(shape=shape, dtype=torch.bool)
    if not isinstance(space, spaces.Box):
        raise ConfigError(f"gs.torchrl_env has no spec for {space}. Use gs.parallel_env.")
    low, high = torch.tensor(space.low), torch.tensor(space.high)
    if not space.is_bounded():
        return Unbounded(shape, dtype=low.dtype)
    return Bounded(low, high, low.shape, dtype=low.dtype).expand(shape)


def _arrays(actions: Any, space: spaces.Space[Any]) -> Any:
    if (parts := _parts(space)) is None:
        return actions.numpy(force=True)
    arrays = {name: _arrays(actions.get(name), part) for name, part in parts.items()}
    return tuple(arrays.values()) if isinstance(space, spaces.Tuple) else arrays

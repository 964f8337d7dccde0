"""`gs.load_recording`, and what it returns."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gridscope.arrays.tree import Array, tree_index, tree_map
from gridscope.engine.build import make
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.limits import bytes_of, host_memory, in_gib
from gridscope.engine.results import Step
from gridscope.engine.state import State
from gridscope.errors import CheckpointError, ConfigError, StepError
from gridscope.files.recording import Episodes, Header, episodes_in, read

T = TypeVar("T")


class _Move(NamedTuple):
    """One step of a replay. `row` is its place among all the recording's steps."""

    episode: int
    row: int
    state: State
    obs: Array
    step: Step


class Recording:
    """Episodes that were played and saved. Made by `gs.load_recording`.

    The file holds no states or observations, so `states` and `arrays` play the episodes again.
    They raise `CheckpointError` if an episode does not go as it did.

    Attributes:
        env: the env that replays them.
        policies: what played each seat. A person is `"human"`.
        seed: the seed that they were played from, if it was an integer.
        lengths: the steps in each episode, as (episodes,). One that was cut short is kept.
        returns: each agent's summed rewards, as (episodes, n_agents).
    """

    env: AnyEnv
    policies: tuple[str, ...]
    seed: int | None
    lengths: Array
    returns: Array

    def __init__(self, name: str, env: AnyEnv, header: Header, episodes: Episodes) -> None:
        self.env, self.policies, self.seed = env, tuple(map(str, header.policies)), header.seed
        self.lengths, self.returns = episodes.lengths, episodes.returns
        self._name, self._episodes = name, episodes
        self._reset, self._step = _quick(env, env.reset), _quick(env, env.step)
        self._starts = np.concatenate([[0], np.cumsum(episodes.lengths)])

    def __repr__(self) -> str:
        return f"<Recording of {len(self.lengths)} episodes of {self.env!r}>"

    def states(self, episode: int = 0) -> list[State]:
        """Return an episode's states from its first to its last, as `gs.save_gif` takes them."""
        count = len(self.lengths)
        is_integer = isinstance(episode, int | np.integer) and not isinstance(episode, bool)
        if not is_integer or not -count <= episode < count:
            raise ConfigError(f"There is no episode {episode!r:.80}. Choose from 0 to {count - 1}.")
        episode = int(episode) % count
        first = int(np.flatnonzero(~self._episodes.follows[: episode + 1])[-1])
        moves = [move for move in self._moves(first, episode + 1) if move.episode == episode]
        return [*(move.state for move in moves), moves[-1].step.state]

    def arrays(self) -> dict[str, Any]:
        """Return every step of every episode as NumPy arrays, for behaviour cloning.

        The first axis is the step, with the episodes one after another.

        - `obs`: what the agents saw before they acted, as (steps, n_agents, ...).
        - `actions`: what they did, as (steps, n_agents), or a tree for structured actions.
        - `rewards`: (steps, n_agents).
        - `active`: whether each agent was still playing, as (steps, n_agents).
        - `done`: whether the step ended its episode, as (steps,).
        - `episode`: the number of the step's episode, as (steps,).
        """
        arrays: dict[str, Any] = {}
        for move in self._moves(0, len(self.lengths)):
            row: dict[str, Any] = {
                "obs": move.obs,
                "rewards": move.step.rewards,
                "active": ~(move.state.terminated | move.state.truncated),
                "done": move.step.done,
                "episode": np.int32(move.episode),
            }
            arrays = arrays or self._blank(row)
            for name, value in row.items():
                arrays[name][move.row] = value
        return arrays | {"actions": tree_map(np.copy, self._episodes.actions)}

    def _blank(self, row: dict[str, Array]) -> dict[str, np.ndarray]:
        n_steps = int(self._starts[-1])
        n_bytes = n_steps * bytes_of(row)
        if n_bytes > host_memory():
            raise ConfigError(
                f"The arrays of {self._name} take {in_gib(n_bytes)}, which is more than "
                "this machine has. Load it with smaller `features=`, or use `states`."
            )
        return {name: np.zeros((n_steps, *leaf.shape), leaf.dtype) for name, leaf in row.items()}

    def _moves(self, first: int, stop: int) -> Iterator[_Move]:
        episodes, last = self._episodes, None
        for episode in range(first, stop):
            if last and episodes.follows[episode]:
                state, obs, *_ = self._restarting_step(*last)
            else:
                state, obs = self._reset(episodes.keys[episode])
            returns, is_over = np.zeros(self.env.n_agents), False
            for row in range(*self._starts[episode : episode + 2]):
                if is_over:
                    raise self._astray(episode, "it ends too soon")
                last = state, tree_index(episodes.actions, row)
                try:
                    step = self._step(*last)
                except StepError as error:
                    raise self._astray(episode, str(error).removesuffix(".")) from error
                yield _Move(episode, row, state, obs, step)
                state, obs, is_over = step.state, step.obs, bool(step.done)
                returns += step.rewards
            if not np.allclose(returns, self.returns[episode], 1e-4, 1e-4, equal_nan=True):
                was = self.returns[episode].tolist()
                raise self._astray(episode, f"its returns were {was} and are {returns.tolist()}")

    @functools.cached_property
    def _restarting_step(self) -> Callable[[State, Array], Step]:
        env = make(self.env.config, auto_reset=True)
        return _quick(env, env.step)

    def _astray(self, episode: int, reason: str) -> CheckpointError:
        return CheckpointError(
            f"Episode {episode} of {self._name} does not replay as it was played: {reason}. Use "
            "the settings and the version of the plugin that recorded it."
        )


def _quick(env: AnyEnv, method: Callable[..., T]) -> Callable[..., T]:
    """Return a method of `env`, compiled if its backend leaves that to the caller."""
    if env.config.backend != "jax":
        return method
    import jax

    compiled = jax.jit(pipeline_of(env).runtime.flagged(method))

    def call(*arguments: object) -> T:
        result, failed = compiled(*arguments)
        return tree_map(np.asarray, method(*arguments) if failed else result)

    return call


def load_recording(path: str | os.PathLike[str], **changes: Any) -> Recording:
    """Read the episodes that `--record` or `gs.evaluate(record=)` saved.

    Args:
        path: the file.
        **changes: keywords of `gs.make` for the env that replays them: a `backend` (NumPy by
            default), the `plugins` that it was made with, other `features` to observe, or the
            new place of its data.

    Raises:
        CheckpointError: the file is damaged, or the scope's rules have changed.
    """
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"gs.load_recording takes the path of a file, not {path!r:.80}.")
    header, arrays = read(path)
    env = make(header.config, **{"backend": "numpy", **changes, "auto_reset": False})
    names = list(env.action_names)[: len(header.action_names)]
    if (header.rules_version, header.action_names) != (env.definition.rules_version, names):
        raise CheckpointError(
            f"{path} was played under rules version {header.rules_version} of scope "
            f"{env.config.scope!r}, with the actions {header.action_names!r:.200}. The env has "
            f"version {env.definition.rules_version} and {names!r:.200}. Use the version of the "
            "plugin that recorded it."
        )
    return Recording(os.fspath(path), env, header, episodes_in(path, arrays, env))

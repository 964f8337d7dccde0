"""`gs.save_gif`: turn a rollout into an animation."""

import io
import operator
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gridscope.arrays.tree import tree_map
from gridscope.engine.env import Env
from gridscope.engine.options import Option
from gridscope.engine.results import Step
from gridscope.engine.state import State
from gridscope.errors import ConfigError, PluginError
from gridscope.rollouts import Rollout
from gridscope.viewing.palette import Palette

# A GIF counts time in hundredths of a second, and viewers slow down anything under two.
_FPS = Option("fps", 1.0, low=0.01, high=50)
_INDEX = Option("index", 0, low=0)
_MAX_PIXELS = 2**31
_LAST_FRAME_MS = 1000


def save_gif(
    path: str | os.PathLike[str], env: Env, states: Any, *, fps: float = 6, index: int = 0
) -> None:
    """Write a looping GIF with a frame for each state, and a pause on the last.

    Args:
        states: a `gs.Rollout` that recorded "state", a list of states or of `env.step`'s
            results, or one state stacked over time, as `jax.lax.scan` returns it.
        fps: frames a second.
        index: which env to show, where each state is a batch. Time is the first axis.
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(env, Env):
        raise ConfigError("Call it as save_gif(path, env, states), with an env from gs.make.")
    milliseconds = 10 * round(100 / _FPS.resolve(fps))
    frames = list(_single_states(states, _INDEX.resolve(index)))
    if not frames:
        raise ConfigError("There are no states to draw. Pass at least one.")
    # Drawing twice costs less than holding every frame in full colour.
    palette = Palette(_pictures(env, frames))
    first, *rest = map(palette.apply, _pictures(env, frames))
    durations = [milliseconds] * len(rest) + [max(milliseconds, _LAST_FRAME_MS)]
    data = io.BytesIO()
    first.save(data, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    _write(Path(path).expanduser(), data.getvalue())


def _single_states(states: Any, index: int) -> Iterator[State]:
    if isinstance(states, Rollout):
        yield from _recorded_states(states, index)
        return
    for state in _moments(states.state if isinstance(states, Step) else states):
        yield _one_env(state, index)


def _one_env(state: State, index: int) -> State:
    n_envs = np.shape(state.time)[0] if np.ndim(state.time) else 1
    if index >= n_envs:
        raise ConfigError(f"There is no env {index}: `index` can be 0 to {n_envs - 1} here.")
    return tree_map(operator.itemgetter(index), state) if np.ndim(state.time) else state


def _recorded_states(rollout: Rollout, index: int) -> Iterator[State]:
    if "state" not in rollout.trajectory:
        raise ConfigError("This rollout has no states. Pass record=['state'] to gs.rollout.")
    for state in _single_states(rollout.trajectory["state"], index):
        yield state
        if np.all(state.terminated | state.truncated):
            return
    last = _one_env(rollout.state, index)
    # Rather than end on the start of an episode that was never played.
    if last.time > 0:
        yield last


def _moments(states: Any) -> Iterator[State]:
    """Yield a state, or a batch of them, for each point in time."""
    if isinstance(states, State):
        stacked = tree_map(np.asarray, states)
        if not stacked.time.ndim:
            yield stacked
            return
        for time in range(len(stacked.time)):
            yield tree_map(operator.itemgetter(time), stacked)
        return
    for item in states if isinstance(states, Iterable) else [states]:
        state = item.state if isinstance(item, Step) else item
        if not isinstance(state, State):
            raise ConfigError(
                f"save_gif draws states, but got {type(state).__name__}. Pass a rollout, a list "
                "of states, or a state stacked over time."
            )
        yield state


def _pictures(env: Env, states: list[State]) -> Iterator[np.ndarray]:
    shape = None
    for state in states:
        picture = env.render(state)
        shape = shape or picture.shape
        if picture.shape != shape or shape[2:] != (3,):
            raise PluginError(
                f"Scope {env.config.scope!r} drew pictures of shapes {shape} and {picture.shape}. "
                "Its `draw` must always return one size, as (height, width, 3)."
            )
        if len(states) * shape[0] * shape[1] > _MAX_PIXELS:
            raise ConfigError(
                f"{len(states):,} frames of {shape[1]}x{shape[0]} pixels are too many for one GIF. "
                f"Pass at most {_MAX_PIXELS // (shape[0] * shape[1]):,} states."
            )
        yield picture


def _write(path: Path, data: bytes) -> None:
    """Write beside the file and then rename, so that a failure leaves the old one whole."""
    draft = path.parent / f".{path.name}.{os.getpid()}.tmp"
    try:
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConfigError(f"{path} cannot be written: {reason}. Check the path.") from error

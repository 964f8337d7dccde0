"""`gs.save_gif`: turn a rollout into an animation.

All frames share one palette, so that colours do not flicker and stills compress.
"""

import base64
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image

from gridscope.arrays.tree import tree_index, tree_map
from gridscope.engine.config.options import Option
from gridscope.engine.env import AnyEnv, Env
from gridscope.engine.files import atomic_write
from gridscope.engine.results import Step
from gridscope.engine.state import State
from gridscope.errors import ConfigError, PluginError
from gridscope.play.rollout import Rollout

# A GIF has 256 colours, and one is left free to mean "as in the last frame".
_SIZE = _UNCHANGED = 255

# A GIF counts time in hundredths of a second, and viewers slow down anything under two.
_FPS = Option("fps", 1.0, low=0.01, high=50)
_INDEX = Option("index", 0, low=0)
_MAX_PIXELS = 2**31
_LAST_FRAME_MS, _LONGEST_FRAME_MS = 1000, 10 * (2**16 - 1)


class _Film:
    """Pictures, each drawn once and kept as the pixels in which it differs from the last."""

    def __init__(self, pictures: Iterable[np.ndarray], count: int) -> None:
        self._changes: list[bytes] = []
        areas, last = [], None
        for number, picture in enumerate(pictures):
            if last is None:
                self.height, self.width, _ = picture.shape
                shown = np.zeros(self.height * self.width, np.int32)
                places = np.arange(len(shown))
            else:
                places = np.flatnonzero(picture != last) // 3
            gaps = places - np.append(-1, places[:-1])
            # A pixel is listed once for each channel that differs.
            places, gaps = places.compress(gaps), gaps.compress(gaps).astype(np.int32)
            red, green, blue = picture.reshape(-1, 3).take(places, 0).T.astype(np.int32)
            codes = red << 16 | green << 8 | blue
            # A colour counts for all the frames left, less those after it is painted over.
            areas.append(_areas(codes, count - number))
            if number:
                areas.append(_areas(shown[places], number - count))
            self._changes.append(zlib.compress(gaps.tobytes() + codes.tobytes(), 1))
            shown[places], last = codes, picture
        self.palette, self._entries = _palette(*np.concatenate(areas, axis=1))

    def patches(self) -> Iterator[tuple[np.ndarray, tuple[int, int]] | None]:
        """Yield the entries that each frame paints, with their left and top. None is no change."""
        shown = np.full(self.height * self.width, _UNCHANGED, np.uint8)
        for change in self._changes:
            gaps, codes = np.frombuffer(zlib.decompress(change), np.int32).reshape(2, -1)
            places, entries = gaps.cumsum() - 1, self._entries.take(codes)
            differs = shown[places] != entries
            shown[places] = entries
            rows, columns = np.divmod(places[differs], self.width)
            if not len(rows):
                yield None
                continue
            top, left = int(rows[0]), int(columns.min())
            box = np.full((rows[-1] + 1 - top, columns.max() + 1 - left), _UNCHANGED, np.uint8)
            box[rows - top, columns - left] = entries[differs]
            yield box, (left, top)


def _areas(codes: np.ndarray, n_frames: int) -> tuple[np.ndarray, np.ndarray]:
    distinct, counts = np.unique(codes, return_counts=True)
    return distinct, counts * n_frames


def _palette(codes: np.ndarray, areas: np.ndarray) -> tuple[bytes, np.ndarray]:
    """Return the palette, and the entry for each colour's code. A code's areas are summed.

    It keeps taking the colour that is worst served, so flat colours stay exact, even rare ones.
    """
    firsts, which = np.unique(codes, return_index=True, return_inverse=True)[1:]
    codes, weights = codes[np.sort(firsts)], np.sqrt(np.bincount(which, areas))[firsts.argsort()]
    colors = np.stack([codes >> 16, codes >> 8 & 255, codes & 255])
    errors, entries = np.full(len(codes), 3 * 256**2), np.zeros(1 << 24, np.uint8)
    palette = np.zeros((256, 3), np.uint8)
    for entry in range(_SIZE):
        if not errors.any():
            break
        palette[entry] = color = colors[:, np.argmax(errors * weights)]
        distances = np.square(colors - color[:, None]).sum(axis=0)
        entries[codes[distances < errors]] = entry
        errors = np.minimum(errors, distances)
    return palette.tobytes(), entries


class InlineGif:
    """What a notebook shows as a moving picture."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __repr__(self) -> str:
        return f"<GIF of {len(self._data):,} bytes>"

    def _repr_html_(self) -> str:
        return f'<img src="data:image/gif;base64,{base64.b64encode(self._data).decode()}">'


def save_gif(
    path: str | os.PathLike[str], env: object, states: object, *, fps: float = 6, index: int = 0
) -> InlineGif | None:
    """Write a looping GIF with a frame for each state, and a pause on the last.

    Args:
        path: the file to write. An old one is replaced only once the new one is whole.
        env: an env from `gs.make`, or an adapter or wrapper that has one as `functional`.
        states: a `gs.Rollout` that recorded "state", a list of states or of `env.step`'s
            results, or one state stacked over time, as `jax.lax.scan` returns it. A wrapper's
            states will do too, if they keep the env's as `env_state`.
        fps: frames a second, from 0.01 to 50.
        index: which env to show, where each state is a batch. Time is the first axis.

    Returns:
        In a notebook, a value that shows the GIF when it ends a cell. Elsewhere, None.
    """
    functional = getattr(env, "functional", env)
    if not isinstance(path, str | os.PathLike) or not isinstance(functional, Env):
        raise ConfigError("Call it as save_gif(path, env, states), with an env from gs.make.")
    milliseconds = 10 * round(100 / _FPS.resolve(fps))
    frames = list(_single_states(states, _INDEX.resolve(index)))
    if not frames:
        raise ConfigError("There are no states to draw. Pass at least one.")
    with atomic_write(path) as file:
        data = _encoded(functional, frames, milliseconds)
        file.write(data)
    return InlineGif(data) if "IPython" in sys.modules else None


def _encoded(env: AnyEnv, states: list[State], milliseconds: int) -> bytes:
    film = _Film(_pictures(env, states), len(states))
    screen = Image.new("P", (film.width, film.height))
    screen.putpalette(film.palette)
    data, _ = GifImagePlugin.getheader(screen, info={"loop": 0, "optimize": False})
    durations = [milliseconds] * (len(states) - 1) + [max(milliseconds, _LAST_FRAME_MS)]
    # Equal frames are joined into one, whose time must fit in 16 bits.
    frames: list[tuple[Any, int]] = []
    for patch, duration in zip(film.patches(), durations, strict=True):
        if patch is None and frames[-1][1] + duration <= _LONGEST_FRAME_MS:
            frames[-1] = frames[-1][0], frames[-1][1] + duration
        else:
            frames.append((patch or (np.full((1, 1), _UNCHANGED, np.uint8), (0, 0)), duration))
    for number, ((box, corner), duration) in enumerate(frames):
        clear = {"transparency": _UNCHANGED} if number else {}
        image = Image.fromarray(box)
        data += GifImagePlugin.getdata(image, corner, duration=duration, disposal=1, **clear)
    return b"".join([*data, b";"])


def _single_states(states: object, index: int) -> Iterator[State]:
    """Yield the state of env `index` for each point in time."""
    if isinstance(states, Rollout):
        yield from _recorded_states(states, index)
        return
    if isinstance(states := _unwrapped(states), State) and np.ndim(states.time):
        stacked = tree_map(np.asarray, states)
        states = (tree_index(stacked, time) for time in range(len(stacked.time)))
    for state in map(_unwrapped, states if isinstance(states, Iterable) else [states]):
        if not isinstance(state, State):
            raise ConfigError(
                f"save_gif draws states, but got {type(state).__name__}. Pass a rollout, a list "
                "of states, or a state stacked over time."
            )
        n_envs = np.shape(state.time)[0] if np.ndim(state.time) else 1
        if index >= n_envs:
            raise ConfigError(f"There is no env {index}: `index` can be 0 to {n_envs - 1} here.")
        yield tree_index(tree_map(np.asarray, state), index) if np.ndim(state.time) else state


def _recorded_states(rollout: Rollout, index: int) -> Iterator[State]:
    if "state" not in rollout.trajectory:
        raise ConfigError("This rollout has no states. Pass record=['state'] to gs.rollout.")
    for state in _single_states(rollout.trajectory["state"], index):
        yield state
        if np.all(state.terminated | state.truncated):
            return
    # Rather than end on the start of an episode that was never played.
    yield from (last for last in _single_states([rollout.state], index) if last.time > 0)


def _unwrapped(value: object) -> object:
    """Return the state in a step's result, or inside the states of wrappers."""
    value = value.state if isinstance(value, Step) else value
    while not isinstance(value, State) and hasattr(value, "env_state"):
        value = value.env_state
    return value


def _pictures(env: AnyEnv, states: list[State]) -> Iterator[np.ndarray]:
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

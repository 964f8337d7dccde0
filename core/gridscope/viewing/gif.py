"""`gs.save_gif`: turn a rollout into an animation.

All frames share one palette, so that colours do not flicker and stills compress.
"""

import base64
import os
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator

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
# Entries of the palette, and the left and top at which they go.
_Patch = tuple[np.ndarray, tuple[int, int]]
_NO_CHANGE: _Patch = np.full((1, 1), _UNCHANGED, np.uint8), (0, 0)

# A GIF counts time in hundredths of a second, and viewers slow down anything under two.
_FPS = Option("fps", 1.0, low=0.01, high=50)
_INDEX = Option("index", 0, low=0)
_MAX_PIXELS = 2**31
_LAST_FRAME_MS, _LONGEST_FRAME_MS = 1000, 10 * (2**16 - 1)


class _Film:
    """Pictures, each drawn once and kept as the pixels in which it differs from the last."""

    def __init__(self, pictures: Iterable[np.ndarray], count: int) -> None:
        self._changes: list[bytes] = []
        areas: Counter[int] = Counter()
        last = None
        for number, picture in enumerate(pictures):
            self.height, self.width, _ = picture.shape
            pixels = np.array(picture, np.uint8, order="C").reshape(-1, 3)
            if last is None:
                places = np.arange(len(pixels))
            else:
                places = np.flatnonzero(pixels != last) // 3
                places = places[np.diff(places, prepend=-1) > 0]
            new = _packed(pixels.take(places, 0))
            # A colour counts for all the frames left, less those after it is painted over.
            old = new[:0] if last is None else _packed(last.take(places, 0))
            for codes, frames in ((new, count - number), (old, number - count)):
                colors, counts = np.unique(codes, return_counts=True)
                areas.update(dict(zip(colors.tolist(), (counts * frames).tolist(), strict=True)))
            gaps = np.diff(places, prepend=0).astype(np.int32)
            self._changes.append(zlib.compress(np.concatenate([gaps, new]).tobytes(), 1))
            last = pixels
        codes = np.array(list(areas))
        colors = np.stack([codes >> 16, codes >> 8 & 255, codes & 255], axis=1)
        chosen, nearest = _choose(colors, np.array(list(areas.values())))
        self.palette = chosen.astype(np.uint8).tobytes().ljust(3 * 256, b"\0")
        self._entries = np.zeros(1 << 24, np.uint8)
        self._entries[codes] = nearest

    def patches(self) -> Iterator[_Patch | None]:
        """Yield what each frame paints over the last, or None if it looks the same."""
        shown = np.full(self.height * self.width, _UNCHANGED, np.uint8)
        for change in self._changes:
            gaps, codes = np.frombuffer(zlib.decompress(change), np.int32).reshape(2, -1)
            places, entries = gaps.cumsum(), self._entries[codes]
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


def _packed(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = pixels.T.astype(np.int32)
    return red << 16 | green << 8 | blue


def _choose(colors: np.ndarray, areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep taking the colour that is worst served, so flat colours stay exact, even rare ones."""
    weights = np.sqrt(areas)
    errors = np.full(len(colors), 3 * 256**2)
    nearest = np.zeros(len(colors), np.uint8)
    chosen: list[np.ndarray] = []
    while len(chosen) < _SIZE and errors.any():
        color = colors[np.argmax(errors * weights)]
        distances = np.square(colors - color).sum(axis=1)
        nearest[distances < errors] = len(chosen)
        errors = np.minimum(errors, distances)
        chosen.append(color)
    return np.array(chosen), nearest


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
    frames: list[tuple[_Patch, int]] = []
    for patch, duration in zip(film.patches(), durations, strict=True):
        if patch is None and frames[-1][1] + duration <= _LONGEST_FRAME_MS:
            frames[-1] = frames[-1][0], frames[-1][1] + duration
        else:
            frames.append((patch or _NO_CHANGE, duration))
    for number, ((box, corner), duration) in enumerate(frames):
        clear = {"transparency": _UNCHANGED} if number else {}
        image = Image.fromarray(box)
        data += GifImagePlugin.getdata(image, corner, duration=duration, disposal=1, **clear)
    return b"".join([*data, b";"])


def _single_states(states: object, index: int) -> Iterator[State]:
    if isinstance(states, Rollout):
        yield from _recorded_states(states, index)
        return
    for state in _moments(_unwrapped(states)):
        yield _one_env(state, index)


def _one_env(state: State, index: int) -> State:
    n_envs = np.shape(state.time)[0] if np.ndim(state.time) else 1
    if index >= n_envs:
        raise ConfigError(f"There is no env {index}: `index` can be 0 to {n_envs - 1} here.")
    return tree_index(state, index) if np.ndim(state.time) else state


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


def _moments(states: object) -> Iterator[State]:
    """Yield a state, or a batch of them, for each point in time."""
    if isinstance(states, State):
        stacked = tree_map(np.asarray, states)
        if not stacked.time.ndim:
            yield stacked
            return
        for time in range(len(stacked.time)):
            yield tree_index(stacked, time)
        return
    for item in states if isinstance(states, Iterable) else [states]:
        state = _unwrapped(item)
        if not isinstance(state, State):
            raise ConfigError(
                f"save_gif draws states, but got {type(state).__name__}. Pass a rollout, a list "
                "of states, or a state stacked over time."
            )
        yield tree_map(np.asarray, state)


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

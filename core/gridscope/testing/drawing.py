"""The check that every state can be shown."""

from collections.abc import Iterator

import numpy as np

from gridscope.grid.scope import GridScope
from gridscope.testing.compare import Mismatch, require_equal
from gridscope.testing.episodes import Episode, copied, frames
from gridscope.testing.subject import Subject

_SPREAD_STEPS = 30


def rendering(subject: Subject, episode: Episode) -> Iterator[None]:
    """States can be drawn, as text and as pictures of one size, and drawing changes nothing."""
    env, size = subject.numpy, None
    has_pictures = isinstance(env.definition, GridScope) or env.definition.draw
    # Drawing is slow, so beside the steps that bring a new event only some are drawn.
    length, seen = len(episode.actions), set[frozenset[str]]()
    chosen = {*range(length, 0, -max(1, length // _SPREAD_STEPS)), length - 1, 0, 1}
    yield
    for step, frame in enumerate(frames(env, episode, env)):
        events = frozenset(name for name, counts in frame["state"].events.items() if counts.any())
        if step in chosen or events not in seen:
            seen.add(events)
            state = copied(frame["state"])
            if not isinstance(text := env.render(state, "ansi"), str):
                raise Mismatch("text", {}, f"the scope's `text` gave {text!r:.80}, not a string.")
            if has_pictures:
                size = _require_size(np.shape(env.render(state)), size)
            require_equal({"state": frame["state"]}, {"state": state}, ("before drawing", "after"))
        yield


def _require_size(shape: tuple[int, ...], first: tuple[int, ...] | None) -> tuple[int, ...]:
    if shape[2:] != (3,) or shape != (first or shape):
        raise Mismatch(
            "picture",
            {"at first": first or shape, "now": shape},
            f"the picture has shape {shape}{f', and had {first}' if first else ''}. The scope's "
            "`draw` must always return one size, as (height, width, 3).",
        )
    return shape

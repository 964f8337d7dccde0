"""The checks that an env means the same however it is run."""

import traceback
from collections.abc import Iterator

import numpy as np

from gridscope.arrays.tree import tree_index, tree_stack
from gridscope.errors import PluginError
from gridscope.testing.episodes import Episode, Results, actions_of, copied, frames, key_of
from gridscope.testing.report import TOLERANCE, require_equal
from gridscope.testing.subject import Functions, Subject

_EAGER_STEPS = 12


class NotApplicable(Exception):
    """The scope is sound, but cannot be run in the way that a check needs."""


def backends(subject: Subject, episode: Episode) -> Iterator[None]:
    """NumPy and compiled JAX agree."""
    yield from _against_numpy(subject, subject.jitted, episode, "on JAX")


def native(subject: Subject, episode: Episode) -> Iterator[None]:
    """NumPy and the native backend agree."""
    try:
        yield from _against_numpy(subject, subject.native, episode, "on the native backend")
    except PluginError as error:
        if _is_the_compilers_refusal(error):
            raise NotApplicable(str(error)) from error
        raise


def _is_the_compilers_refusal(error: BaseException | None) -> bool:
    from gridscope.backends.native.compiler.kernel import require_supported

    while error:
        codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        if require_supported.__code__ in codes:
            return True
        error = error.__context__
    return False


def _against_numpy(subject: Subject, run: Functions, episode: Episode, side: str) -> Iterator[None]:
    env, readings = subject.numpy, subject.readings
    yield
    for frame, other in zip(frames(env, episode, env), frames(run, episode, env), strict=True):
        frame |= {name: read(frame["state"]) for name, read in readings.items()}
        other |= {name: read(other["state"]) for name, read in run.readings.items()}
        require_equal(frame, other, ("on NumPy", side), TOLERANCE)
        yield


def jit(subject: Subject, episode: Episode) -> Iterator[None]:
    """Eager and compiled JAX agree."""
    eager, jitted, sides = subject.eager, subject.jitted, ("when eager", "under jit")
    yield
    compiled = frames(jitted, episode, subject.numpy)
    frame = next(compiled)
    require_equal(next(frames(eager, episode, subject.numpy)), frame, sides, TOLERANCE)
    yield
    # Eager steps are slow, so only some are repeated: spread evenly, and back from the last.
    length = len(episode.actions)
    repeated = {*range(length, 0, -max(1, length // _EAGER_STEPS)), length - 1, 1}
    for step, actions in enumerate(actions_of(episode, subject.numpy), 1):
        state, frame = frame["state"], next(compiled)
        if step in repeated:
            require_equal(eager.step(state, actions)._asdict(), frame, sides, TOLERANCE)
        yield


def vmap(subject: Subject, episode: Episode) -> Iterator[None]:
    """An env in a batch runs as it does alone."""
    env, jitted, batched = subject.numpy, subject.jitted, subject.batched
    yield
    # The episode runs between two others, so that anything that leaks across the batch shows.
    keys = np.stack([key_of((episode.seed + offset) % 2**32) for offset in (-1, 0, 1)])
    states, obs = batched.reset(keys)
    batch: Results = {"state": states, "obs": obs}
    plan = actions_of(episode, env)
    for step, alone in enumerate(frames(jitted, episode, env)):
        if step:
            around = [env.sample_actions(np.array([step, side], np.uint32)) for side in (0, 1)]
            actions = tree_stack([around[0], next(plan), around[1]])
            batch = batched.step(batch["state"], actions)._asdict()
        middle = tree_index(copied(batch), 1)
        require_equal(alone, middle, ("alone", "under vmap"), TOLERANCE)
        yield

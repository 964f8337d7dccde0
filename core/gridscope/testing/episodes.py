"""Choose episodes to check, and play them."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from gridscope.arrays.tree import Array, tree_map
from gridscope.engine.actions import ActionsLike
from gridscope.engine.env import AnyEnv
from gridscope.testing.generators import seeded_globals
from gridscope.testing.subject import Functions

T = TypeVar("T")
# The results of a reset or a step, by name.
Frame: TypeAlias = dict[str, Any]

_TRIES_TO_GO_ON = 5


class Episode(NamedTuple):
    """A seed, and all agents' actions for each step. None stands for the idle actions."""

    seed: int
    actions: tuple[ActionsLike | None, ...]


def copied(tree: T) -> T:
    """Return `tree` with writable NumPy arrays of its own."""
    return tree_map(np.array, tree)


def key_of(seed: int) -> Array:
    return np.array([0, seed], np.uint32)


def idle_actions(env: AnyEnv) -> ActionsLike:
    return copied(env.world.actions.idle())


def actions_of(episode: Episode, env: AnyEnv) -> Iterator[ActionsLike]:
    idle = idle_actions(env)
    return (copied(idle if actions is None else actions) for actions in episode.actions)


def frames(run: AnyEnv | Functions, episode: Episode, env: AnyEnv) -> Iterator[Frame]:
    """Yield the result of the reset, then that of each step."""
    state, obs = run.reset(key_of(episode.seed))
    yield {"state": state, "obs": obs}
    for actions in actions_of(episode, env):
        result = run.step(state, actions)
        state = result.state
        yield result._asdict()


def random_episode(env: AnyEnv, seed: int, limit: int, *, lasting: bool) -> Episode:
    """Play random actions until the episode ends, or for `limit` steps.

    Random play ends some episodes at once, so `lasting` avoids actions that end an agent's.
    """
    chosen: list[ActionsLike | None] = []
    # Whatever goes wrong here goes wrong again in the checks, which report it with its step.
    with contextlib.suppress(Exception), seeded_globals():
        state, _ = env.reset(seed)
        while len(chosen) < limit:
            chosen.append(None)
            for attempt in range(_TRIES_TO_GO_ON + 1):
                key = np.array([len(chosen) * (_TRIES_TO_GO_ON + 1) + attempt, seed], np.uint32)
                actions = env.sample_actions(key) if attempt < _TRIES_TO_GO_ON else None
                chosen[-1] = copied(actions)
                result = env.step(state, idle_actions(env) if actions is None else actions)
                if not (lasting and np.any(result.info["terminated"] & ~state.terminated)):
                    break
            state = result.state
            if result.done:
                # One step more shows that the next episode, or the finished state, is sound.
                chosen.append(chosen[-1])
                break
    return Episode(seed, tuple(chosen))

"""Sums of rewards that stay exact over millions of steps, in the 32 bits that JAX has."""

from typing import NamedTuple

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.engine.env import AnyEnv, pipeline_of


class Tally(NamedTuple):
    """Sums over the steps of one episode or several, as a result keeps them."""

    episodes: Array
    length: Array
    rewards: Array
    reward_terms: dict[str, Array]


class Sums(NamedTuple):
    """One env's running sums, and what they were when its last episode ended.

    Attributes:
        amounts: a row of rewards, then one for each reward term.
        lost: what rounding has left out of `amounts`. The next step adds it (Kahan's method).
    """

    episodes: Array
    length: Array
    amounts: Array
    lost: Array
    finished_length: Array
    finished_amounts: Array


def no_sums(env: AnyEnv) -> Sums:
    count = env.world.xp.zeros((), np.int32)
    amounts = env.world.xp.zeros((1 + len(env.config.rewards), env.n_agents), np.float32)
    return Sums(count, count, amounts, amounts, count, amounts)


def add_step(
    env: AnyEnv, sums: Sums, rewards: Array, terms: dict[str, Array], playing: Array, ends: Array
) -> Sums:
    rows = [rewards, *(terms[name] for name in env.config.rewards)]
    amounts, lost = _add(sums.amounts, env.world.xp.asarray(rows) + sums.lost)
    length = sums.length + playing.astype(np.int32)
    finished = pipeline_of(env).runtime.when(ends, lambda _: (length, amounts), sums[-2:])
    return Sums(sums.episodes + ends.astype(np.int32), length, amounts, lost, *finished)


def _add(total: Array, more: Array) -> tuple[Array, Array]:
    rounded = total + more
    return rounded, more - (rounded - total)


def as_tallies(env: AnyEnv, sums: Sums) -> tuple[Tally, Tally]:
    """Return a batch's tallies of the episode under way, and of those that have finished."""

    def tally(episodes: Array, length: Array, amounts: Array) -> Tally:
        terms = {name: amounts[:, row] for row, name in enumerate(env.config.rewards, 1)}
        return Tally(episodes, length, amounts[:, 0], terms)

    under_way = sums.amounts - sums.finished_amounts + sums.lost
    return (
        tally(sums.episodes * 0, sums.length - sums.finished_length, under_way),
        tally(sums.episodes, sums.finished_length, sums.finished_amounts),
    )


def as_sums(env: AnyEnv, current: Tally, finished: Tally) -> Sums:
    """Undo `as_tallies`."""

    def rows(tally: Tally) -> Array:
        terms = (tally.reward_terms[name] for name in env.config.rewards)
        return env.world.xp.stack([tally.rewards, *terms], axis=1)

    amounts, lost = _add(rows(finished), rows(current))
    length = finished.length + current.length
    return Sums(finished.episodes, length, amounts, lost, finished.length, rows(finished))

"""What a run keeps: the sums of its rewards, and the steps that are asked for."""

import difflib
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gridscope.arrays.backend import backend_of
from gridscope.arrays.tree import Array
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.limits import bytes_of, in_gib
from gridscope.errors import ConfigError, suggest

# Each value is an array, or a tree of them: a state, structured actions, or a dict.
Trajectory: TypeAlias = dict[str, Any]

# True or a list of names keeps a trajectory in the result. A path saves the episodes there.
RecordLike: TypeAlias = bool | Sequence[str] | str | os.PathLike[str] | None

_USUAL = ("obs", "actions", "rewards", "done", "terminated", "truncated", "reward_terms")
_ON_REQUEST = ("state", "events")
# A step holds its input, its output and what lies between.
_COPIES = 3


def read_record(record: object, *, auto_reset: bool) -> tuple[tuple[str, ...], Any]:
    """Return the names that `record=` keeps in memory, and the file that it asks for, or None."""
    usual = [*_USUAL, "final_obs"] if auto_reset else [*_USUAL]
    offered = [*usual, *_ON_REQUEST]
    names = {*offered, "final_obs"}
    if record is None or isinstance(record, bool):
        return tuple(sorted(usual)) if record else (), None
    # A word that is nearly one of the names is a slip, and not meant as a file.
    if isinstance(record, str) and difflib.get_close_matches(record[:99], names, cutoff=0.8):
        record = [record] if "." not in record and "/" not in record else record
    if isinstance(record, str | os.PathLike):
        return (), record
    if not isinstance(record, list | tuple | set | frozenset):
        raise ConfigError(
            f"`record` must be True, a list of names or a file's path, not {record!r:.80}."
        )
    for name in record:
        if not isinstance(name, str) or name not in names:
            raise ConfigError(f"A rollout cannot record {name!r:.80}. {suggest(name, offered)}")
        if name not in offered:
            raise ConfigError(f"To record {name!r}, use gs.rollout on an env with auto_reset=True.")
    return tuple(sorted(set(record))), None


def one_step(env: AnyEnv, names: tuple[str, ...]) -> Trajectory:
    """Return values with the shapes and dtypes of one env's step, without taking one."""
    state, obs = pipeline_of(env).example, pipeline_of(env).example_obs
    amounts, flags = np.zeros(env.n_agents, np.float32), np.zeros(env.n_agents, bool)
    values = {
        "state": state,
        "obs": obs,
        "final_obs": obs,
        "actions": env.world.actions.idle(),
        "rewards": amounts,
        "reward_terms": dict.fromkeys(env.config.rewards, amounts),
        "events": state.events,
        "done": np.False_,
        "terminated": flags,
        "truncated": flags,
    }
    return {name: values[name] for name in names}


def bytes_in_play(env: AnyEnv) -> int:
    """Return about what one env of a batch takes while it is stepped."""
    return _COPIES * bytes_of(one_step(env, ("state", "obs")))


def require_room(
    env: AnyEnv, names: tuple[str, ...], n_envs: int, n_steps: int, room: float
) -> None:
    """Refuse a batch or a trajectory that cannot fit in `room` bytes."""
    batch, each_step = n_envs * bytes_in_play(env), n_envs * bytes_of(one_step(env, names))
    if batch > room:
        raise ConfigError(
            f"{n_envs:,} envs need about {in_gib(batch)}, but this machine has {in_gib(room)}. "
            f"Use fewer than {int(room // bytes_in_play(env)):,} envs."
        )
    if batch + n_steps * each_step > room:
        raise ConfigError(
            f"Recording {', '.join(names)} for {n_steps:,} steps of {n_envs:,} envs takes "
            f"{in_gib(n_steps * each_step)}, but this machine has {in_gib(room)} of memory. Record "
            f"less, or fewer than {int((room - batch) // each_step):,} steps at a time."
        )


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
    finished = pipeline_of(env).backend.raw_when(ends, lambda _: (length, amounts), sums[-2:])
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
        return backend_of(tally.rewards).xp.stack([tally.rewards, *terms], axis=1)

    amounts, lost = _add(rows(finished), rows(current))
    length = finished.length + current.length
    return Sums(finished.episodes, length, amounts, lost, finished.length, rows(finished))

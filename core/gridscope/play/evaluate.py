"""`gs.evaluate` and `gs.cross_play`: play whole episodes, one in each env of a batch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gridscope.arrays.random import Seed, as_key
from gridscope.arrays.tree import tree_map
from gridscope.backends.executor import Executor, whole_number
from gridscope.engine.env import AnyEnv, executor_of
from gridscope.engine.limits import host_memory
from gridscope.errors import ConfigError
from gridscope.files.recording import Episodes, recording_to
from gridscope.play.game import Carry
from gridscope.play.policies import Found, PolicyLike, find, pooled, require_env
from gridscope.play.pool import Drawn, member_of
from gridscope.play.progress import Progress, Report, reporting
from gridscope.play.run import TAPED, Run, Unattended, longest_episode, seat_everyone
from gridscope.play.scores import CrossPlay, Evaluation
from gridscope.play.team import Lineup, Seating, Team
from gridscope.play.trajectory import RecordLike, bytes_in_play, read_record, require_room

MAX_EPISODES = 2**24
MAX_CROSS_PLAY_POLICIES = 64
_BYTES_IN_A_BATCH = 2**28


def evaluate(
    env: AnyEnv,
    policies: Seating | Team = "random",
    *,
    episodes: int = 256,
    seed: Seed = 0,
    params: object = None,
    memory: object = None,
    record: RecordLike = None,
    devices: Sequence[Any] | None = None,
    threads: int | None = None,
    progress: Progress = False,
) -> Evaluation:
    """Score a policy or a team over whole episodes.

    Episode `i` is the one that env `i` of `gs.rollout` plays with the same seed, on any backend.

    Args:
        env: an env from `gs.make`, with or without `auto_reset`.
        policies: one policy for all the seats, or a list with one for each. A policy is a name, the
            path of a trained one, a `gs.Policy`, or a function `policy(obs, key)`.
        episodes: how many to play.
        seed: it fixes the episodes' starts and the policies' draws.
        params: as in `gs.rollout`, for a single function.
        memory: likewise.
        record: as in `gs.rollout`. If the run fails or is interrupted, a file gets what was
            played, but never in the place of an earlier file.
        devices: as in `gs.rollout`.
        threads: as in `gs.rollout`.
        progress: as in `gs.rollout`.
    """
    require_env(env, "gs.evaluate")
    env, lineup = seat_everyone(env, policies, params, memory)
    names, path = read_record(record, auto_reset=False)
    batches = _Batches(env, episodes, seed, (threads, devices), names)
    with (
        recording_to(path, env, lineup.labels, seed) as tape,
        reporting(progress, batches.n_steps) as report,
    ):
        return batches.score(lineup.seated(batches.executor), lineup.labels, report, tape)


def cross_play(
    env: AnyEnv,
    policies: Sequence[PolicyLike],
    *,
    episodes: int = 256,
    seed: Seed = 0,
    devices: Sequence[Any] | None = None,
    threads: int | None = None,
    progress: Progress = False,
) -> CrossPlay:
    """Score every ordered pair of policies: one in seat 0, and the other in all the rest.

    Every pair plays from the same starts, and scores what `gs.evaluate` gives it for that seed.

    Args:
        env: an env from `gs.make`, with at least two agents.
        policies: a list of names, paths, `gs.Policy` objects or functions.
        episodes: how many each pair plays.
        seed: it fixes the episodes' starts and the policies' draws.
        devices: as in `gs.rollout`.
        threads: as in `gs.rollout`.
        progress: as in `gs.rollout`.
    """
    require_env(env, "gs.cross_play")
    if not isinstance(policies, list | tuple) or not 0 < len(policies) <= MAX_CROSS_PLAY_POLICIES:
        raise ConfigError(
            f"gs.cross_play takes a list of 1 to {MAX_CROSS_PLAY_POLICIES} policies, not "
            f"{policies!r:.80}."
        )
    if env.n_agents < 2:
        raise ConfigError("Cross-play needs two agents or more. Score each policy on its own.")
    found = [find(env, policy) for policy in policies]
    batches = _Batches(env, episodes, seed, (threads, devices), n_teams=len(found) ** 2)
    members = _sharing_code(env, found, batches.executor)

    def score(row: int, column: int) -> Evaluation:
        seated = dict(enumerate([found[row], *[found[column]] * (env.n_agents - 1)]))
        lineup = Lineup.of(env, seated, lambda _, each: members[each.identity])
        return batches.score(lineup, tuple(each.label for each in seated.values()), report)

    with reporting(progress, len(found) ** 2 * batches.n_steps) as report:
        every = range(len(found))
        evaluations = tuple(tuple(score(row, column) for column in every) for row in every)
    return CrossPlay(policies=tuple(each.label for each in found), evaluations=evaluations)


def _sharing_code(env: AnyEnv, found: Sequence[Found], executor: Executor) -> dict[object, Any]:
    """Return a member for each policy. Those that compile are one pool, with other weights."""
    distinct = {each.identity: each for each in found}
    members = {
        key: member_of(env, each).seated(executor)
        for key, each in distinct.items()
        if not (each.family and executor.compiles)
    }
    shared = [each for key, each in distinct.items() if not (key in members and members[key].asked)]
    if executor.compiles and shared:
        draws = any(each.members for each in shared)
        pool = Drawn(env, pooled(shared), draws=draws).seated(executor)
        members |= {each.identity: pool.only(number) for number, each in enumerate(shared)}
    return members


class _Batches:
    """Episodes in batches of one size, so that any number fits in memory and compiles once."""

    def __init__(
        self,
        env: AnyEnv,
        episodes: int,
        seed: Seed,
        where: tuple[object, object],
        names: tuple[str, ...] = (),
        n_teams: int = 1,
    ) -> None:
        self._env, self._episodes = env, whole_number("episodes", episodes, MAX_EPISODES)
        n_batches = math.ceil(self._episodes / max(1, _BYTES_IN_A_BATCH // bytes_in_play(env)))
        self._size = math.ceil(self._episodes / n_batches)
        self._key, self._where, self._names = as_key(seed, env.world.backend), where, names
        self._firsts = range(0, self._episodes, self._size)
        self.n_steps = len(self._firsts) * self._size * longest_episode(env)
        if names:
            require_room(env, names, self._episodes, env.config.max_steps, host_memory())
        self.executor = executor_of(env).chosen(self.n_steps * n_teams)

    def score(
        self,
        lineup: Lineup,
        labels: tuple[str, ...],
        report: Report,
        tape: list[Episodes] | None = None,
    ) -> Evaluation:
        config, parts, steps = self._env.config, [], []
        game = Unattended(self._env, lineup, self._names if tape is None else TAPED, True)
        for first in self._firsts:
            sizes = self._size, config.max_steps
            with Run(game, self.executor, *sizes, self._where, first) as run:
                run.start(self._key)
                with run.taping(tape, min(self._size, self._episodes - first)):
                    run.play(config.max_steps, report)
            parts.append(run.on_host(_totals))
            steps.append(run.loop.everywhere(run.trajectory()) if self._names else {})
        amounts, lengths, events = tree_map(lambda *x: np.concatenate(x)[: self._episodes], *parts)
        amounts = amounts.astype(np.float64)

        def until_the_end(*pieces: Any) -> np.ndarray:
            whole = np.concatenate(pieces, axis=1)[: lengths.max(), : self._episodes]
            whole[np.arange(len(whole))[:, None] >= lengths] = 0
            return whole

        return Evaluation(
            policies=labels,
            returns=amounts[:, 0],
            lengths=lengths,
            events=events,
            reward_terms={name: amounts[:, row] for row, name in enumerate(config.rewards, 1)},
            trajectory=tree_map(until_the_end, *steps),
        )


def _totals(carry: Carry) -> Any:
    sums = carry.own.sums
    return sums.finished_amounts, sums.finished_length, carry.own.event_counts

"""`gs.evaluate` and `gs.cross_play`: play whole episodes, one in each env of a batch."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from gridscope.arrays.random import Seed, as_key
from gridscope.arrays.tree import tree_map
from gridscope.engine.env import AnyEnv
from gridscope.errors import ConfigError
from gridscope.files.recording import Episodes, recording_to
from gridscope.policies.finding import PolicyLike, require_env
from gridscope.policies.team import Seating, Team
from gridscope.rollouts.actors import Actor, Pairing, actor_for, twin
from gridscope.rollouts.choosing import Devices, runner_for, whole_number
from gridscope.rollouts.player import Plan
from gridscope.rollouts.progress import Progress, Report, reporting
from gridscope.rollouts.scores import CrossPlay, Evaluation
from gridscope.rollouts.taping import TAPED, taping
from gridscope.rollouts.trajectory import bytes_in_play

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
    record: str | os.PathLike[str] | None = None,
    devices: Devices = None,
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
        record: a file to save the episodes in, for `gs.load_recording`. If the run fails or is
            interrupted, what was played is saved too, but never over an earlier file.
        devices: as in `gs.rollout`.
        threads: as in `gs.rollout`.
        progress: as in `gs.rollout`.
    """
    require_env(env, "gs.evaluate")
    actor = actor_for(twin(env, auto_reset=False), policies, params, memory)
    batches = _Batches(env, episodes, seed, devices, threads)
    with (
        recording_to(record, actor.env, actor.labels, seed) as tape,
        reporting(progress, batches.n_steps) as report,
    ):
        return batches.score(actor, report, tape)


def cross_play(
    env: AnyEnv,
    policies: Sequence[PolicyLike],
    *,
    episodes: int = 256,
    seed: Seed = 0,
    devices: Devices = None,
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
    teams = tuple(Team(twin(env, auto_reset=False), [policy]) for policy in policies)
    batches = _Batches(env, episodes, seed, devices, threads)
    numbers = [np.int32(teams.index(team)) for team in teams]
    with reporting(progress, len(teams) ** 2 * batches.n_steps) as report:
        evaluations = tuple(
            tuple(
                batches.score(Pairing(teams, np.array([row, column])), report) for column in numbers
            )
            for row in numbers
        )
    return CrossPlay(policies=tuple(team.labels[0] for team in teams), evaluations=evaluations)


class _Batches:
    """Episodes in batches of one size, so that any number fits in memory and compiles once."""

    def __init__(
        self, env: AnyEnv, episodes: int, seed: Seed, devices: Devices, threads: int | None
    ) -> None:
        self._episodes = whole_number("episodes", episodes, MAX_EPISODES)
        n_batches = math.ceil(self._episodes / max(1, _BYTES_IN_A_BATCH // bytes_in_play(env)))
        self._size = math.ceil(self._episodes / n_batches)
        self._key, self._where = as_key(seed, env.world.backend), (devices, threads)
        self._firsts = range(0, self._episodes, self._size)
        self.n_steps = len(self._firsts) * self._size * env.config.max_steps

    def score(self, actor: Actor, report: Report, tape: list[Episodes] | None = None) -> Evaluation:
        config = actor.env.config
        parts: list[Any] = []
        plan = Plan(() if tape is None else TAPED, is_scoring=True)
        for first in self._firsts:
            runner = runner_for(actor, plan, self._size, config.max_steps, *self._where)
            n_wanted = min(self._size, self._episodes - first)
            runner.start(self._key, first)
            with taping(runner, self._key, tape, n_wanted):
                runner.play(config.max_steps, report)
            sums, counts = runner.carries.sums, runner.carries.event_counts
            parts.append(runner.on_host((sums.finished_amounts, sums.finished_length, counts)))
        amounts, lengths, events = tree_map(lambda *x: np.concatenate(x)[: self._episodes], *parts)
        amounts = amounts.astype(np.float64)
        return Evaluation(
            policies=actor.labels,
            returns=amounts[:, 0],
            lengths=lengths,
            events=events,
            reward_terms={name: amounts[:, row] for row, name in enumerate(config.rewards, 1)},
        )

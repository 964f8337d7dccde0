"""`gs.evaluate` and `gs.cross_play`: play whole episodes, one in each env of a batch."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.random import Seed, as_key
from gridscope.arrays.tree import tree_map
from gridscope.backends.executor import Executor, whole_number
from gridscope.engine.env import AnyEnv, executor_of
from gridscope.engine.limits import host_memory
from gridscope.errors import ConfigError
from gridscope.files.recording import Episodes, recording_to
from gridscope.play.game import GameCarry
from gridscope.play.policies import (
    Found,
    PolicyLike,
    find,
    folder_of,
    pooled,
    require_env,
    seeds_of,
)
from gridscope.play.pool import Drawn, member_of
from gridscope.play.progress import Progress, Report, reporting
from gridscope.play.run import TAPED, Run, Unattended, longest_episode, seat_everyone
from gridscope.play.scores import CrossPlay, Evaluation, as_one
from gridscope.play.team import Lineup, Seating, Team, by_seat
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
            path of a trained one, a `gs.Policy`, a `gs.Pool`, or a function `policy(obs, key)`.
            A folder of seeds plays with each seed in turn, the same one in all its seats.
        episodes: how many each team plays.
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
    names, path = read_record(record, auto_reset=False)
    sources = policies.sources if isinstance(policies, Team) else by_seat(env, policies)
    has_seeds = len(sources) == env.n_agents and any(map(seeds_of, sources.values()))
    if has_seeds and params is None and memory is None:
        if names:
            raise ConfigError("A trajectory is of one team. Name one seed, or record to a file.")
        entries = _entries(env, [*sources.values()])
        labels, teams = tuple(each.label for each in entries), _teams(entries, apart=False)
    else:
        env, lineup = seat_everyone(env, policies, params, memory)
        entries, labels, teams = [], lineup.labels, [()]
    batches = _Batches(env, episodes, seed, (threads, devices), names, len(teams))
    with (
        recording_to(path, env, labels, seed) as tape,
        reporting(progress, len(teams) * batches.n_steps) as report,
    ):
        if entries:
            members = _sharing_code(env, entries, batches.executor)
            return batches.score_teams(entries, teams, [0], members, report, tape)
        return batches.score(lineup.seated(batches.executor), report, tape)


def cross_play(
    env: AnyEnv,
    rows: Sequence[PolicyLike],
    columns: Sequence[PolicyLike] | None = None,
    *,
    average_seats: bool = False,
    episodes: int = 256,
    seed: Seed = 0,
    devices: Sequence[Any] | None = None,
    threads: int | None = None,
    progress: Progress = False,
) -> CrossPlay:
    """Score each row's policy in seat 0 with each column's in all the other seats.

    Every pair plays from the same starts, and scores what `gs.evaluate` gives it for that seed.
    The exception is a folder of seeds that meets itself: each seed then plays with the others.

    Args:
        env: an env from `gs.make`, with at least two agents.
        rows: a list of policies or folders of seeds.
        columns: likewise. By default they are the rows.
        average_seats: let a row's policy take each seat in turn.
        episodes: how many each pair plays, for each seat and each choice of seeds.
        seed: it fixes the episodes' starts and the policies' draws.
        devices: as in `gs.rollout`.
        threads: as in `gs.rollout`.
        progress: as in `gs.rollout`.
    """
    require_env(env, "gs.cross_play")
    columns = rows if columns is None else columns
    for given in (rows, columns):
        if not isinstance(given, list | tuple) or not 0 < len(given) <= MAX_CROSS_PLAY_POLICIES:
            raise ConfigError(
                f"gs.cross_play takes a list of 1 to {MAX_CROSS_PLAY_POLICIES} policies, not "
                f"{given!r:.80}."
            )
    if not isinstance(average_seats, bool):
        raise ConfigError(f"average_seats must be True or False, not {average_seats!r:.80}.")
    if env.n_agents < 2:
        raise ConfigError("Cross-play needs two agents or more. Score each policy on its own.")
    entries, seats = _entries(env, [*rows, *columns]), range(env.n_agents if average_seats else 1)
    left, top = entries[: len(rows)], entries[len(rows) :]
    cells = [[row, *[column] * (env.n_agents - 1)] for row in left for column in top]
    teams = [_teams(cell, apart=True) for cell in cells]
    n_teams = sum(map(len, teams)) * len(seats)
    batches = _Batches(env, episodes, seed, (threads, devices), n_teams=n_teams)
    members = _sharing_code(env, entries, batches.executor)
    with reporting(progress, n_teams * batches.n_steps) as report:
        pairs = zip(cells, teams, strict=True)
        scores = (batches.score_teams(*pair, seats, members, report) for pair in pairs)
        return CrossPlay(
            policies=tuple(each.label for each in left),
            partners=() if columns is rows else tuple(each.label for each in top),
            evaluations=tuple(tuple(next(scores) for _ in top) for _ in left),
            average_seats=average_seats,
        )


class _Entry(NamedTuple):
    """What is scored as one: a folder's seeds, or a single policy and no folder."""

    label: str
    folder: str
    seeds: list[Found]


def _entries(env: AnyEnv, sources: Sequence[Any]) -> list[_Entry]:
    def entry(source: Any) -> _Entry:
        if seeds := seeds_of(source):
            return _Entry(str(source), folder_of(env, source), [find(env, path) for path in seeds])
        return _Entry((found := find(env, source)).label, "", [found])

    made = {id(source): entry(source) for source in {id(x): x for x in sources}.values()}
    return [made[id(source)] for source in sources]


def _teams(entries: Sequence[_Entry], *, apart: bool) -> list[tuple[int, ...]]:
    """Return each choice of a seed for every seat. The seats of one folder share theirs.

    With `apart`, seat 0 has another seed than the rest, if its folder has another.
    """
    is_apart = apart and entries[0].folder == entries[-1].folder and len(entries[0].seeds) > 1
    roles = [(each.folder, is_apart and not seat) for seat, each in enumerate(entries)]
    choices = {role: range(len(each.seeds)) for role, each in zip(roles, entries, strict=True)}
    picks = (dict(zip(choices, own, strict=True)) for own in itertools.product(*choices.values()))
    teams = [tuple(pick[role] for role in roles) for pick in picks]
    return [team for team in teams if not is_apart or team[0] != team[-1]]


def _sharing_code(env: AnyEnv, entries: Sequence[_Entry], executor: Executor) -> dict[object, Any]:
    """Return a member for each policy. Those that compile are one pool, with other weights."""
    distinct = {each.identity: each for entry in entries for each in entry.seeds}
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

    def score_teams(
        self,
        entries: Sequence[_Entry],
        teams: Sequence[tuple[int, ...]],
        seats: Sequence[int],
        members: dict[object, Any],
        *outputs: Any,
    ) -> Evaluation:
        """Score each team with its first policy in each of `seats`."""
        parts = []
        for team, seat in itertools.product(teams, seats):
            first, *rest = (each.seeds[n] for each, n in zip(entries, team, strict=True))
            seated = dict(enumerate([*rest[:seat], first, *rest[seat:]]))
            lineup = Lineup.of(self._env, seated, lambda _, each: members[each.identity])
            parts.append(self.score(lineup, *outputs))
        return as_one(
            parts,
            [*seats] * len(teams),
            policies=tuple(each.label for each in entries),
            folders=tuple(each.folder for each in entries),
            seed_index=np.array(teams, np.int32).repeat(len(seats) * self._episodes, axis=0),
        )

    def score(
        self, lineup: Lineup, report: Report, tape: list[Episodes] | None = None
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
        totals = tree_map(lambda *x: np.concatenate(x)[: self._episodes], *parts)
        amounts, lengths, events, layouts = totals
        amounts = amounts.astype(np.float64)

        def until_the_end(*pieces: Any) -> np.ndarray:
            whole = np.concatenate(pieces, axis=1)[: lengths.max(), : self._episodes]
            whole[np.arange(len(whole))[:, None] >= lengths] = 0
            return whole

        return Evaluation(
            policies=lineup.labels,
            returns=amounts[:, 0],
            lengths=lengths,
            events=events,
            reward_terms={name: amounts[:, row] for row, name in enumerate(config.rewards, 1)},
            layout_index=(np.zeros_like(lengths) if layouts is None else layouts).astype(np.int32),
            layouts=tuple(layout.name for layout in config.layouts),
            folders=("",) * self._env.n_agents,
            trajectory=tree_map(until_the_end, *steps),
        )


def _totals(carry: GameCarry) -> Any:
    sums, layout = carry.own.sums, vars(carry.state).get("layout_index")
    return sums.finished_amounts, sums.finished_length, carry.own.event_counts, layout

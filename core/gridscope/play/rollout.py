"""`gs.rollout`, and what it returns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.random import Seed, as_key
from gridscope.arrays.tree import (
    Array,
    Record,
    is_traced,
    named_leaves,
    static,
    tree_index,
    tree_map,
)
from gridscope.backends.executor import whole_number
from gridscope.engine.env import AnyEnv, executor_of
from gridscope.engine.limits import MAX_STEPS
from gridscope.engine.results import Obs
from gridscope.errors import ConfigError
from gridscope.files.recording import recording_to
from gridscope.play.game import GameCarry
from gridscope.play.member import Memory, shapes_of
from gridscope.play.policies import require_env
from gridscope.play.progress import Progress, reporting
from gridscope.play.run import MAX_ENVS, TAPED, Own, Run, Unattended, longest_episode, seat_everyone
from gridscope.play.team import Seating, Team
from gridscope.play.trajectory import (
    RecordLike,
    Tally,
    Trajectory,
    as_sums,
    as_tallies,
    read_record,
)


class Player(NamedTuple):
    """What a result keeps of each env. Results are saved, so this form is fixed."""

    state: Any
    obs: Array
    memory: Memory
    key: Array
    current: Tally
    finished: Tally


class Rollout(Record):
    """The result of `gs.rollout`. Pass it as `resume=` to go on from where it stopped.

    The statistics cover finished episodes only, earlier calls' included, and are NaN if there
    are none.

    Attributes:
        trajectory: what `record=` named, for this call's steps, as (n_steps, n_envs, ...).
    """

    trajectory: Trajectory
    _players: Player
    _env: AnyEnv = static()

    def __repr__(self) -> str:
        n_envs = len(self._players.key)
        return f"<Rollout of {n_envs} x {self._env!r}, recording {list(self.trajectory)}>"

    @property
    def state(self) -> Any:
        """Every env's state after the last step."""
        return self._players.state

    @property
    def obs(self) -> Obs:
        """Every env's observation after the last step."""
        return self._players.obs

    @property
    def memory(self) -> Any:
        """The policy's memory in every env after the last step."""
        return self._players.memory

    @property
    def n_episodes(self) -> int:
        """How many episodes have finished, over all envs."""
        return int(np.asarray(self._players.finished.episodes).sum(dtype=np.int64))

    @property
    def mean_length(self) -> float:
        """The steps in an episode."""
        return float(self._mean(self._players.finished.length))

    @property
    def mean_return(self) -> Array:
        """Each agent's summed rewards in an episode, as (n_agents,)."""
        return self._mean(self._players.finished.rewards)

    @property
    def mean_reward_terms(self) -> dict[str, Array]:
        """Like `mean_return`, for each term before its weight."""
        terms = self._players.finished.reward_terms
        return {name: self._mean(terms[name]) for name in self._env.config.rewards}

    def episode(self, index: int = 0) -> list[Any]:
        """Return the states of env `index` up to the end of its first episode in this call.

        It needs `record=["state"]`. With auto-reset, the state after the last action is not
        among them, since the next episode's first has replaced it.
        """
        if "state" not in self.trajectory:
            raise ConfigError("No states were recorded. Pass record=['state'] to gs.rollout.")
        n_envs = len(self._players.key)
        is_integer = isinstance(index, int | np.integer) and not isinstance(index, bool)
        if not is_integer or not -n_envs <= index < n_envs:
            raise ConfigError(f"There is no env {index!r}. Choose from 0 to {n_envs - 1}.")
        states = tree_map(
            lambda steps, last: np.concatenate(
                [np.asarray(steps)[:, index], np.asarray(last)[[index]]]
            ),
            self.trajectory["state"],
            self.state,
        )
        length = 1 + int(np.argmin(np.append(np.diff(states.time) > 0, False)))
        return [tree_index(states, step) for step in range(length)]

    def _mean(self, totals: Array) -> Array:
        # Summed on the host, so that the order of the additions never depends on the devices.
        return np.asarray(totals).sum(0, dtype=np.float64) / (self.n_episodes or np.nan)


def rollout(
    env: AnyEnv,
    policy: Seating | Team | None = None,
    *,
    n_envs: int | None = None,
    n_steps: int | None = None,
    seed: Seed = 0,
    params: object = None,
    memory: object = None,
    record: RecordLike = None,
    resume: Rollout | None = None,
    devices: Sequence[Any] | None = None,
    threads: int | None = None,
    progress: Progress = False,
) -> Rollout:
    """Play `n_steps` steps in each of `n_envs` envs. Every backend plays the same episodes.

    An env made with `auto_reset=True` plays episode after episode; any other plays one.

    Args:
        env: an env from `gs.make`.
        policy: a name such as `"greedy"`, the path of a trained policy, a `gs.Policy`, or a
            function `policy(obs, key)` that gives one env's actions. A list has one for each
            seat. The default is `"random"`.
        n_envs: 1 by default, or as many as `resume` has.
        n_steps: the env's `max_steps` by default.
        seed: with an env's index, it fixes all that env's draws. `resume` has its own keys.
        params: passed to a function after `key`. New values are not compiled for again.
        memory: a function's state for one env at the start of each episode. It is passed last,
            and the function then returns `(actions, memory)`.
        record: names to keep for each step, from "state" and "obs" (both before the action),
            "actions", "rewards", "done", "events" and the keys of a step's `info`. True is all
            but "state" and "events". A path saves the episodes there, for `gs.load_recording`.
        resume: an earlier result to go on from.
        devices: the JAX devices to share the envs among. The default is all, in every process.
        threads: the most cores that share a step in machine code. The default is 1.
        progress: True shows a bar. A function is called now and then with the steps done and the
            steps in all.
    """
    require_env(env, "gs.rollout")
    if is_traced((seed, params, memory, resume)) and not executor_of(env).compiles_functions:
        raise ConfigError("Inside jax.jit or vmap, gs.rollout needs an env with backend='jax'.")
    played, lineup = seat_everyone(env, policy, params, memory)
    if n_envs is not None:
        n_envs = whole_number("n_envs", n_envs, MAX_ENVS)
    n_steps = (
        longest_episode(env) if n_steps is None else whole_number("n_steps", n_steps, MAX_STEPS)
    )
    names, path = read_record(record, auto_reset=env.config.auto_reset)
    if path is not None and resume is not None:
        raise ConfigError("A file holds episodes from their start, so it cannot go with `resume=`.")
    # A result shows a function's memory as the function sees it, and not as a team's.
    is_bare = memory is not None
    first_memory = lineup.first_memory[0] if is_bare else lineup.first_memory
    players = None if resume is None else _resumed(resume, env, n_envs, n_steps, first_memory)
    n_envs = len(players.key) if players else n_envs or 1

    game = Unattended(played, lineup, names if path is None else TAPED)
    executor = executor_of(played).chosen(n_envs * n_steps)
    with (
        Run(game, executor, n_envs, n_steps, (threads, devices)) as run,
        recording_to(path, played, lineup.labels, seed) as tape,
        reporting(progress, n_envs * n_steps) as report,
    ):
        if players:
            tallies = players[-2:]
            if not is_traced(tallies):
                tallies = tree_map(np.asarray, run.loop.everywhere(tallies))
            own = Own(players.obs, players.key, as_sums(env, *tallies), {})
            kept = (players.memory,) if is_bare else players.memory
            run.loop.load(GameCarry(players.state, kept, own))
        else:
            run.start(as_key(seed, env.world.backend))
        with run.taping(tape, n_envs):
            run.play(n_steps, report)
    return result_of(run, env, run.trajectory() if names else {}, is_bare=is_bare)


def result_of(run: Run, env: AnyEnv, trajectory: Trajectory, *, is_bare: bool = False) -> Rollout:
    state, memory, own, _ = run.loop.carries()
    with run.loop.active():
        current, finished = as_tallies(env, own.sums)
    # Every process can then read the statistics without waiting for the others.
    tallies = current, run.loop.everywhere(finished)
    players = Player(state, own.obs, memory[0] if is_bare else memory, own.key, *tallies)
    return Rollout(trajectory=trajectory, _players=players, _env=env)


def _resumed(
    resume: object, env: AnyEnv, n_envs: int | None, n_steps: int, memory: Memory
) -> Player:
    if not isinstance(resume, Rollout):
        raise ConfigError(f"`resume` must be a result of gs.rollout, not {resume!r:.80}.")
    its_env, players = resume._env, resume._players  # noqa: SLF001
    if its_env.config != env.config:
        ours, theirs = env.config.to_dict(), its_env.config.to_dict()
        changed = ", ".join(name for name in ours if ours[name] != theirs[name]) or "plugins"
        raise ConfigError(f"`resume` is from an env that differs in {changed}. Pass the same env.")
    if n_envs not in (None, len(players.key)):
        raise ConfigError(
            f"`resume` has {len(players.key)} envs, but n_envs is {n_envs}. Leave n_envs out."
        )
    kept = {name: leaf.shape[1:] for name, leaf in named_leaves(resume.memory, "memory")}
    if kept != shapes_of(memory):
        raise ConfigError(
            f"`resume` has policy memory of shapes {kept}, but this policy has "
            f"{shapes_of(memory)}. Pass the same `memory=` as before, or a named policy that "
            "keeps the same."
        )
    lengths = players.finished.length
    if not is_traced(lengths) and (most := int(np.max(np.asarray(lengths)))) + n_steps > MAX_STEPS:
        raise ConfigError(
            f"`resume` has played {most:,} steps in an env, and the statistics count at most "
            f"{MAX_STEPS:,}. Start a new rollout, with another seed."
        )
    return players

"""A batch of envs that policies play by themselves. Rollouts and scores are both such runs."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.backend import get_backend
from gridscope.arrays.random import Random
from gridscope.arrays.tree import Array, ArrayLike, is_traced, tree_map, with_leaves
from gridscope.backends.executor import Executor, Loop, SteppedLoop
from gridscope.engine.build import make
from gridscope.engine.env import AnyEnv, Method, executor_of
from gridscope.engine.limits import MAX_STEPS, host_memory
from gridscope.errors import ConfigError
from gridscope.files.recording import Episodes
from gridscope.play import policies
from gridscope.play.game import Game, GameCarry, Games, Stepped, as_outputs, is_brief
from gridscope.play.member import Cue
from gridscope.play.progress import Report
from gridscope.play.team import Lineup, Seating, Team, lineup_of
from gridscope.play.trajectory import Sums, Trajectory, add_step, no_sums, one_step, require_room

MAX_ENVS = 2**30
# What a recording's file needs of each step.
TAPED = ("actions", "done", "rewards")


class Own(NamedTuple):
    """What each env of a run carries besides its state and its policies' memory."""

    obs: Array
    key: Array
    sums: Sums
    event_counts: dict[str, Array]


@dataclasses.dataclass(unsafe_hash=True)
class Unattended(Game):
    """A step puts out the leaves of what is recorded.

    Attributes:
        record: the names of what is kept of each step.
        is_scoring: each env plays one episode, whose events are counted, and may then stop.
        forms: values with the shapes and dtypes of what one step records.
    """

    record: tuple[str, ...] = ()
    is_scoring: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.auto_reset = self.env.config.auto_reset and not self.is_scoring
        self.forms = one_step(self.env, self.record)
        self._blanks: list[Array] = [
            np.zeros(form.shape, form.dtype) for form in as_outputs(self.forms)
        ]

    def start_numbered(self, key: Array, index: ArrayLike) -> GameCarry:
        """Start env number `index`. Its draws depend on nothing else, such as where it runs."""
        world = self.env.world
        reset_key, policy_key = _keys_of(world.random, key, index)
        state = self.pipeline.start(reset_key)
        counts = tree_map(world.xp.zeros_like, state.events) if self.is_scoring else {}
        own = Own(self.pipeline.observe(state), policy_key, no_sums(self.env), counts)
        return GameCarry(state, tree_map(world.xp.asarray, self.first_memory), own)

    def cue(self, carry: GameCarry) -> Cue:
        key = self.env.world.random.split(carry.own.key)[1]
        return Cue(carry.state, carry.own.obs, key, carry.memory)

    def wants_answers(self, carry: GameCarry) -> ArrayLike:
        return (carry.own.sums.episodes == 0) | (not self.is_scoring)

    def step(self, weights: Any, carry: GameCarry, given: Any) -> Stepped:
        step = functools.partial(super().step, weights, carry, given)
        if not self.is_scoring:
            return step()
        # Nobody reads what follows an episode's end.
        rest = carry, self._blanks
        needed = functools.partial(self.wants_answers, carry)
        return *self.pipeline.backend.raw_shortcut(needed, lambda: step()[:2], rest), False

    def apply(self, carry: GameCarry, actions: Any) -> Stepped:
        env, before, own = self.env, carry.state, carry.own
        state, obs, rewards, done, info = self.pipeline.step(
            before, actions, auto_reset=self.auto_reset, events="events" in self.record
        )
        # Without auto-reset a finished env reports `done` at every step, but ends only once.
        playing = ~env.world.backend.all(before.terminated | before.truncated)
        sums = add_step(env, own.sums, rewards, info["reward_terms"], playing, done & playing)
        counts = {
            name: count + (playing & (state.events[name] != 0)).astype(np.int32)
            for name, count in own.event_counts.items()
        }
        memory = self.pipeline.backend.raw_when(done, lambda _: self.first_memory, carry.memory)
        seen = {"state": before, "obs": own.obs, "actions": actions, "rewards": rewards}
        seen |= {"done": done, **info}
        outputs = as_outputs({name: seen[name] for name in self.record})
        key = env.world.random.split(own.key)[0]
        return GameCarry(state, memory, Own(obs, key, sums, counts)), outputs, False


def _keys_of(random: Random, key: Array, index: ArrayLike) -> tuple[Array, ...]:
    """Return the key of an env's reset, and that of its policy."""
    return random.split(random.fold_in(key, index))


class Run:
    """Plays one batch of a game. Use it in a `with` block, which ends its threads.

    Args:
        executor: the one that was chosen for all the steps to come.
        n_steps: the most that one call will play. It is refused if there is no room for them.
        first_index: the number of its first env.
    """

    def __init__(
        self,
        game: Unattended,
        executor: Executor,
        size: int,
        n_steps: int,
        where: tuple[object, object] = (None, None),
        first_index: int = 0,
    ) -> None:
        self.executor, self.size = executor, size
        self._indices = range(first_index, first_index + size)
        batch = executor_of(game.env).batch(size, *where, indices=self._indices, when=self._when)
        require_room(game.env, game.record, size, n_steps, executor.room(batch, host_memory()))
        assert game.lineup
        lineup = game.lineup.seated(executor)
        self.game, self._seated = game, dataclasses.replace(game, lineup=lineup)
        self.loop: Loop
        if self._seated.asked:
            held = Games(self._seated, batch._replace(copy=False), executor)
            self.loop = SteppedLoop(executor, batch, held)
        else:
            self.loop = executor.loop(Method(Unattended.step, self._seated), batch, lineup.weights)
        self.description = executor.describe(batch)

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *exception: object) -> None:
        self.loop.close()

    def start(self, key: Array) -> None:
        self._key = key = key if is_traced(key) else np.asarray(key)
        indices = np.arange(self.size, dtype=np.uint32) + np.uint32(self._indices[0])
        keys = key[None].repeat(self.size, 0)
        job = Method(Unattended.start_numbered, dataclasses.replace(self._seated, record=()))
        self.loop.start(job, keys, indices, is_brief=is_brief(self.game.env, self.size))

    def play(self, n_steps: int, report: Report) -> None:
        loop, size = self.loop, self.size
        for length in loop.play(n_steps, as_outputs(self.game.forms)):
            is_over = self.game.is_scoring and self.on_host(lambda c: c.own.sums.episodes).all()
            report(size * (length + int(is_over) * (n_steps - loop.n_played)))
            if is_over:
                return

    def on_host(self, part: Callable[[GameCarry], Any]) -> Any:
        return tree_map(np.asarray, self.loop.everywhere(self.loop.carries(part)))

    def trajectory(self) -> Trajectory:
        """Return what was recorded, as (n_steps, n_envs, ...)."""
        return with_leaves(self.game.forms, self.loop.recorded())

    @contextlib.contextmanager
    def taping(self, tape: list[Episodes] | None, n_envs: int) -> Iterator[None]:
        """Add to `tape` what the first `n_envs` envs play in the block, even if it is cut short."""
        try:
            yield
        finally:
            if tape is not None and self.loop.n_played:
                tape.append(self._episodes(n_envs))

    def _episodes(self, n_envs: int) -> Episodes:
        n_steps, recorded = self.loop.n_played, self.loop.everywhere(self.trajectory())
        seen = {name: recorded[name] for name in TAPED}
        seen = tree_map(lambda leaf: np.asarray(leaf)[:n_steps, :n_envs].swapaxes(0, 1), seen)
        follows = np.pad(seen["done"], [(0, 0), (1, 0)])[:, :-1]
        is_played = self.game.auto_reset | ~np.logical_or.accumulate(follows, axis=1)
        is_start = is_played & (follows | (np.arange(n_steps) == 0))
        starts, random = np.flatnonzero(is_start[is_played]), Random(get_backend("numpy"))
        key = np.asarray(self._key)
        keys = np.array([_keys_of(random, key, index)[0] for index in self._indices[:n_envs]])
        return Episodes(
            keys=keys[np.nonzero(is_start)[0]],
            follows=follows[is_start],
            lengths=np.diff(starts, append=is_played.sum()),
            returns=np.add.reduceat(seen["rewards"][is_played], starts, dtype=np.float64),
            actions=tree_map(lambda leaf: leaf[is_played], seen["actions"]),
        )

    def _when(self, carry: GameCarry | None) -> str:
        when = "its reset" if carry is None else f"step {self.loop.n_played} of the rollout"
        return f"It happened in {when}."


def seat_everyone(
    env: AnyEnv, policy: Seating | Team | None, params: object = None, memory: object = None
) -> tuple[AnyEnv, Lineup]:
    """Return the env to play in, and a lineup for all its seats."""
    if callable(policy):
        found = policies.function(policy, params, memory)
        return env, Lineup.of(env, dict.fromkeys(range(env.n_agents), found))
    for name, value in (("params", params), ("memory", memory)):
        if value is not None:
            raise ConfigError(f"`{name}=` is for a policy that is a function, but none was given.")
    if isinstance(policy, Team):
        policy = policy.sources
    team = Team(env, "random" if policy is None else policy)
    if empty := [seat for seat in range(env.n_agents) if seat not in team.seats]:
        raise ConfigError(f"Seat {empty[0]} has no policy. To have it stand still, give it 'idle'.")
    # A scope may refuse its own idle action from callers. An idle team plays it all the same.
    if set(team.labels) == {"idle"} and not policies.can_wait(env):
        team = Team(make(env, checks=False), team.sources)
    return team.env, lineup_of(team)


def longest_episode(env: AnyEnv) -> int:
    if env.config.max_steps == MAX_STEPS:
        raise ConfigError(
            f"{env!r} has no time limit, so an episode may never end. Give it `max_steps`."
        )
    return env.config.max_steps

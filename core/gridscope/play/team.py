"""Policies in the seats of one env."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gridscope.arrays.tree import Array, is_traced, tree_map
from gridscope.backends.executor import Executor
from gridscope.engine.env import AnyEnv, Method, executor_of
from gridscope.engine.state import State
from gridscope.errors import ConfigError, StepError
from gridscope.play.member import Answer, Cue, Member, Memory, Question
from gridscope.play.policies import Found, PolicyLike, find, require_env, unfolded
from gridscope.play.pool import Drawn, member_of

Seating: TypeAlias = PolicyLike | Sequence[PolicyLike] | Mapping[int, PolicyLike]


class Team:
    """Policies in some or all of an env's seats. One that has several seats is called once.

    Args:
        policies: one for every seat, a list with one for each, or `{seat: policy}`.

    Attributes:
        seats: the agents that it plays.
        sources: what was given for each of those seats, by seat.
        labels: what to call the policy in each of those seats.
        batched_seats: those whose own policy, not a pool's member, has `batched=True`.
        first_memory: the memory of all its policies in one env, as an episode starts, or None.
    """

    def __init__(self, env: AnyEnv, policies: Seating) -> None:
        require_env(env, "gs.Team")
        given = by_seat(env, policies)
        texts = {text: unfolded(text) for text in given.values() if isinstance(text, str)}
        self.sources = {seat: texts[x] if isinstance(x, str) else x for seat, x in given.items()}
        self.env = env
        distinct = {id(source): source for source in self.sources.values()}
        found = {key: find(env, source) for key, source in distinct.items()}
        seated = {seat: found[id(source)] for seat, source in self.sources.items()}
        self._lineup = Lineup.of(env, seated)
        self._identity = env, tuple((seat, each.identity) for seat, each in seated.items())
        self.seats = tuple(seated)
        self.labels = tuple(each.label for each in seated.values())
        self.first_memory = self._lineup.first_memory
        pairs = zip(*self._lineup, strict=True)
        batched = [own for member, own in pairs if isinstance(member, Member) and member.is_batched]
        self.batched_seats = tuple(sorted(seat for own in batched for seat in own))

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Team) and other._identity == self._identity

    def __reduce__(self) -> tuple[object, ...]:
        return Team, (self.env, self.sources)

    def act(
        self, state: State, obs: Array, key: Array, memory: Memory, actions: Array | None = None
    ) -> tuple[Array, Memory]:
        """Return one env's joint action and the next memory.

        The seats that are not the team's keep what `actions` has, and by default are idle.
        """
        lineup = self._lineup
        if self.first_memory and not (
            isinstance(memory, tuple) and len(memory) == len(lineup.members)
        ):
            raise StepError(
                f"The team's memory cannot be {memory!r:.80}. Call act(state, obs, key, memory) "
                "with `team.first_memory`, and then with the memory that it returns."
            )
        env, executor, cue = self.env, executor_of(self.env), Cue(state, obs, key, memory)
        if is_traced((*cue, actions)) and executor.on_jax is not executor:
            # A policy may be a network or hold tracers, so it is left to XLA.
            env = executor.on_jax.env
            return Method(Lineup.act, lineup)(env)(env, lineup.weights, cue, actions)
        answers = [*map(operator.call, self._acts, lineup.cues(env, cue))]
        return lineup.joined(env, answers, memory, actions)

    @functools.cached_property
    def _acts(self) -> list[Callable[[Cue], Answer]]:
        """A policy that never changes is compiled as `env.step` is."""
        acts: list[Callable[[Cue], Answer]] = []
        for member in self._lineup.members:
            job = Method(type(member).act, member)
            act = executor_of(self.env).method(job) if member.is_fixed else job(self.env)
            acts.append(functools.partial(act, member.weights))
        return acts


def lineup_of(team: Team) -> Lineup:
    """Return the engine's side of `team`."""
    return team._lineup  # noqa: SLF001


class Lineup(NamedTuple):
    """Members, and the seats of each. Equal lineups compile to the same code."""

    members: tuple[Member | Drawn, ...]
    seats: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, env: AnyEnv, seated: Mapping[int, Found], make: Any = member_of) -> Lineup:
        groups: dict[object, list[int]] = {}
        for seat, found in seated.items():
            groups.setdefault(found.identity, []).append(seat)
        members = tuple(make(env, seated[seats[0]]) for seats in groups.values())
        return cls(members, tuple(map(tuple, groups.values())))

    @property
    def first_memory(self) -> Memory:
        memories = tuple(member.first_memory for member in self.members)
        return None if all(each is None for each in memories) else memories

    @property
    def weights(self) -> Any:
        return tuple(member.weights for member in self.members)

    @property
    def asked(self) -> list[Member]:
        return [each for member in self.members for each in member.asked]

    @property
    def labels(self) -> tuple[str, ...]:
        pairs = zip(self.members, self.seats, strict=True)
        labels = {seat: member.found.label for member, seats in pairs for seat in seats}
        return tuple(labels[seat] for seat in sorted(labels))

    def on(self, env: AnyEnv) -> Lineup:
        return self._replace(members=tuple(member.on(env) for member in self.members))

    def seated(self, executor: Executor, **choice: bool) -> Lineup:
        members = (member.seated(executor, **choice) for member in self.members)
        return self._replace(members=tuple(members))

    def questions(self, env: AnyEnv, cue: Cue) -> list[Question]:
        """Return a question for each member that is asked."""
        turns = zip(self.members, self.cues(env, cue), strict=True)
        return [each for member, own in turns if member.asked for each in member.questions(own)]

    def act(
        self, env: AnyEnv, weights: Any, cue: Cue, actions: Any, answers: Sequence[Answer] = ()
    ) -> Answer:
        """Return the joint action and the next memory, given the asked members' answers."""
        turns, waiting = zip(self.members, weights, self.cues(env, cue), strict=True), iter(answers)
        everyone = [member.act(own, its, waiting) for member, own, its in turns]
        return self.joined(env, everyone, cue.memory, actions)

    def cues(self, env: AnyEnv, cue: Cue) -> list[Cue]:
        """Give each member its own memory, and its own key, or they would draw the same numbers."""
        fold_in, memories = env.world.random.fold_in, cue.memory or [None] * len(self.seats)
        return [
            Cue(cue.state, cue.obs, fold_in(cue.key, seats[0]) if seats[0] else cue.key, memory)
            for seats, memory in zip(self.seats, memories, strict=True)
        ]

    def joined(
        self, env: AnyEnv, answers: Sequence[Answer], memory: Memory, actions: Any
    ) -> Answer:
        joint = env.world.actions.idle() if actions is None else actions
        for seats, (chosen, _) in zip(self.seats, answers, strict=True):
            if len(seats) < env.n_agents:
                is_own = np.zeros(env.n_agents, bool)
                is_own[list(seats)] = True
                chosen = where_seated(env, is_own, chosen, joint)
            joint = chosen
        return joint, memory and tuple(kept for _, kept in answers)


def where_seated(env: AnyEnv, is_own: Array, own: Any, others: Any) -> Any:
    """Return the joint action that has `own` where `is_own`, and `others` in the other seats."""

    def merge(old: Array, new: Array) -> Array:
        return env.world.xp.where(is_own.reshape(-1, *[1] * (new.ndim - 1)), new, old)

    return tree_map(merge, others, own)


def by_seat(env: AnyEnv, policies: Seating) -> dict[int, PolicyLike]:
    seats = range(env.n_agents)
    if isinstance(policies, Mapping) and not callable(policies):
        for seat in policies:
            if (
                isinstance(seat, bool)
                or not isinstance(seat, int | np.integer)
                or seat not in seats
            ):
                raise ConfigError(
                    f"There is no seat {seat!r:.80}. The seats are 0 to {env.n_agents - 1}."
                )
        return {seat: policies[seat] for seat in seats if seat in policies}
    if isinstance(policies, str) or callable(policies) or not isinstance(policies, Sequence):
        return dict.fromkeys(seats, policies)
    if len(policies) == 1:
        return dict.fromkeys(seats, policies[0])
    if len(policies) != env.n_agents:
        raise ConfigError(
            f"There are {len(policies)} policies, but n_agents is {env.n_agents}. Give one policy "
            "for all the seats, or one for each."
        )
    return dict(enumerate(policies))

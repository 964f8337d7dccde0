"""Policies in the seats of one env."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from gridscope.arrays.tree import Array, tree_map
from gridscope.engine.env import AnyEnv
from gridscope.engine.state import State
from gridscope.errors import ConfigError, StepError
from gridscope.policies.finding import PolicyLike, find, require_env
from gridscope.policies.member import is_array_code, member_for
from gridscope.policies.memory import Memory

Seating: TypeAlias = PolicyLike | Sequence[PolicyLike] | Mapping[int, PolicyLike]


class Team:
    """Policies in some or all of an env's seats. One that has several seats is called once.

    Args:
        policies: one for every seat, a list with one for each, or `{seat: policy}`.

    Attributes:
        seats: the agents that it plays.
        sources: what was given for each of those seats, by seat.
        labels: what to call the policy in each of those seats.
        first_memory: the memory of all its policies in one env, as an episode starts, or None.
        is_array_code: whether all its policies are names or paths, which any backend can compile.
            A function may be plain Python, or tied to one backend's arrays.
    """

    def __init__(self, env: AnyEnv, policies: Seating) -> None:
        require_env(env, "gs.Team")
        self.env = env
        self.sources = _by_seat(env, policies)
        distinct = {id(source): source for source in self.sources.values()}
        found = {key: find(env, source) for key, source in distinct.items()}
        seated = {seat: found[id(source)] for seat, source in self.sources.items()}
        groups: dict[object, list[int]] = {}
        for seat, each in seated.items():
            groups.setdefault(each.identity, []).append(seat)
        self._groups = [
            (seats, member_for(env, seated[seats[0]], self.sources[seats[0]]))
            for seats in groups.values()
        ]
        self._identity = env, tuple((seat, each.identity) for seat, each in seated.items())
        self.seats = tuple(seated)
        self.labels = tuple(each.label for each in seated.values())
        memories = tuple(member.first_memory for _, member in self._groups)
        self.first_memory = None if all(each is None for each in memories) else memories
        self.is_array_code = all(map(is_array_code, distinct.values()))

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Team) and other._identity == self._identity

    def __reduce__(self) -> tuple[object, ...]:
        return Team, (self.env, self.sources)

    def on(self, env: AnyEnv) -> Team:
        """Return the same team for a twin of its env, such as one on another backend."""
        return self if env is self.env else Team(env, self.sources)

    def act(
        self, state: State, obs: Array, key: Array, memory: Memory, actions: Array | None = None
    ) -> tuple[Array, Memory]:
        """Return one env's joint action and the next memory.

        The seats that are not the team's keep what `actions` has, and by default are idle.
        """
        if self.first_memory and not (
            isinstance(memory, tuple) and len(memory) == len(self._groups)
        ):
            raise StepError(
                f"The team's memory cannot be {memory!r:.80}. Call act(state, obs, key, memory) "
                "with `team.first_memory`, and then with the memory that it returns."
            )
        world, kept = self.env.world, []
        memories = memory or [None] * len(self._groups)
        joint = world.actions.idle() if actions is None else actions
        for (seats, member), before in zip(self._groups, memories, strict=True):
            # Policies that shared a key would draw the same numbers.
            own_key = world.random.fold_in(key, seats[0]) if seats[0] else key
            chosen, after = member.act(state, obs, own_key, before)
            joint = with_seats(self.env, joint, seats, chosen)
            kept.append(after)
        return joint, memory and tuple(kept)


def with_seats(env: AnyEnv, joint: Array, seats: Sequence[int], chosen: Array) -> Array:
    """Return the joint action with the rows of `seats` taken from `chosen`."""
    if len(seats) == env.n_agents:
        return chosen
    is_own = np.zeros(env.n_agents, bool)
    is_own[list(seats)] = True

    def merge(old: Array, new: Array) -> Array:
        return env.world.xp.where(is_own.reshape(-1, *[1] * (new.ndim - 1)), new, old)

    return tree_map(merge, joint, chosen)


def _by_seat(env: AnyEnv, policies: Seating) -> dict[int, PolicyLike]:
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

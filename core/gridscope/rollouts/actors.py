"""Whatever chooses a rollout's actions: a team, the caller's function, or a pairing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from gridscope.arrays.tree import Array
from gridscope.engine.build import make
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.state import State
from gridscope.errors import ConfigError
from gridscope.policies.finding import label_of, require_call
from gridscope.policies.memory import Memory, as_memory, own, read_result
from gridscope.policies.standard import can_wait
from gridscope.policies.team import Seating, Team, with_seats


class Actor(Protocol):
    """It is also a tree. JAX traces the arrays in it, so that new values compile nothing."""

    @property
    def env(self) -> AnyEnv: ...

    @property
    def first_memory(self) -> Memory: ...

    @property
    def is_array_code(self) -> bool: ...

    @property
    def labels(self) -> tuple[str, ...]: ...

    def on(self, env: AnyEnv) -> Actor: ...

    def act(self, state: State, obs: Array, key: Array, memory: Memory) -> tuple[Array, Memory]: ...


class Function(NamedTuple):
    """The caller's function, its parameters, and its memory at the start of an episode."""

    env: AnyEnv
    fn: Callable[..., object]
    params: object
    first_memory: Memory

    @property
    def is_array_code(self) -> bool:
        return False

    @property
    def labels(self) -> tuple[str, ...]:
        return (label_of(self.fn),) * self.env.n_agents

    def on(self, env: AnyEnv) -> Function:
        return self._replace(env=env)

    def act(self, state: State, obs: Array, key: Array, memory: Memory) -> tuple[Array, Memory]:
        extras = [each for each in (self.params, own(memory)) if each is not None]
        return read_result(self.env.world, self.fn(own(obs), key, *extras), memory)


class Pairing(NamedTuple):
    """One of `teams` in seat 0, and one in the others. All pairs share a compiled program.

    Attributes:
        teams: for each policy, a team of it alone.
        pair: the indices of the two.
    """

    teams: tuple[Team, ...]
    pair: Array

    @property
    def env(self) -> AnyEnv:
        return self.teams[0].env

    @property
    def first_memory(self) -> Memory:
        return (tuple(team.first_memory for team in self.teams),) * 2

    @property
    def is_array_code(self) -> bool:
        return all(team.is_array_code for team in self.teams)

    @property
    def labels(self) -> tuple[str, ...]:
        first, rest = (self.teams[number].labels for number in self.pair)
        return first[:1] + rest[1:]

    def on(self, env: AnyEnv) -> Pairing:
        return self._replace(teams=tuple(team.on(env) for team in self.teams))

    def act(self, state: State, obs: Array, key: Array, memory: Memory) -> tuple[Array, Memory]:
        world, when = self.env.world, pipeline_of(self.env).runtime.when

        def play(side: int, key: Array) -> tuple[Array, Memory]:
            actions, kept = world.actions.idle(), []
            for number, (team, before) in enumerate(zip(self.teams, memory[side], strict=True)):
                act = functools.partial(_act, team, state, obs, key)
                actions, after = when(self.pair[side] == number, act, (actions, before), rare=True)
                kept.append(after)
            return actions, tuple(kept)

        # These are the keys that a team of the two would give them, so the episodes are the same.
        is_self_play = self.pair[0] == self.pair[1]
        first, first_memory = play(0, key)
        rest, rest_memory = play(1, world.xp.where(is_self_play, key, world.random.fold_in(key, 1)))
        return with_seats(self.env, rest, [0], first), (first_memory, rest_memory)


def _act(
    team: Team, state: State, obs: Array, key: Array, given: tuple[Array, Memory]
) -> tuple[Array, Memory]:
    return team.act(state, obs, key, given[1])


def actor_for(
    env: AnyEnv, policy: Seating | Team | None, params: object = None, memory: object = None
) -> Actor:
    """Return what plays `policy` in every seat of `env`."""
    extras = [name for name, value in (("params", params), ("memory", memory)) if value is not None]
    if callable(policy):
        require_call(policy, "obs", "key", *extras)
        return Function(env, policy, params, as_memory(memory))
    if extras:
        raise ConfigError(f"`{extras[0]}=` is for a policy that is a function, but none was given.")
    if isinstance(policy, Team):
        team = policy.on(env)
    else:
        team = Team(env, "random" if policy is None else policy)
    if empty := [seat for seat in range(env.n_agents) if seat not in team.seats]:
        raise ConfigError(f"Seat {empty[0]} has no policy. To have it stand still, give it 'idle'.")
    return team.on(_env_for(team))


def _env_for(team: Team) -> AnyEnv:
    """A scope may refuse its own idle action from callers. An idle team plays it all the same."""
    env = team.env
    if set(team.labels) != {"idle"} or can_wait(twin(env, backend="numpy")):
        return env
    return twin(env, checks=False)


@functools.lru_cache(16)
def twin(env: AnyEnv, **changes: Any) -> AnyEnv:
    """Return `env` with some settings changed."""
    is_same = all(getattr(env.config, name) == value for name, value in changes.items())
    return env if is_same else make(env.config, **changes)

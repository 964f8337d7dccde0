"""One env of a rollout: how it starts and steps. Every backend runs these same functions."""

import functools
from typing import NamedTuple

import numpy as np

from gridscope.arrays.random import Random
from gridscope.arrays.tree import Array, ArrayLike, tree_map
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.state import State
from gridscope.policies.memory import Memory
from gridscope.rollouts.actors import Actor
from gridscope.rollouts.tally import Sums, Tally, add_step, as_sums, as_tallies, no_sums
from gridscope.rollouts.trajectory import Trajectory


class Plan(NamedTuple):
    """What a rollout keeps.

    Attributes:
        record: the names of what it keeps of each step.
        is_scoring: each env plays one episode, whose events are counted, and may then stop.
    """

    record: tuple[str, ...] = ()
    is_scoring: bool = False


class Carry(NamedTuple):
    """All that one env carries from step to step."""

    state: State
    obs: Array
    memory: Memory
    key: Array
    sums: Sums
    event_counts: dict[str, Array]


class Player(NamedTuple):
    """What a result keeps of each env's `Carry`. Results are saved, so this form is fixed."""

    state: State
    obs: Array
    memory: Memory
    key: Array
    current: Tally
    finished: Tally


def as_players(env: AnyEnv, carries: Carry) -> Player:
    return Player(*carries[:4], *as_tallies(env, carries.sums))


def as_carries(env: AnyEnv, players: Player) -> Carry:
    return Carry(*players[:4], as_sums(env, players.current, players.finished), {})


def begin(actor: Actor, plan: Plan, key: Array, index: ArrayLike) -> Carry:
    """Start env number `index`. Its draws depend on nothing else, such as where it runs."""
    env = actor.env
    reset_key, policy_key = keys_of(env.world.random, key, index)
    state, obs = env.reset(reset_key)
    counts = tree_map(env.world.xp.zeros_like, state.events) if plan.is_scoring else {}
    memory = tree_map(env.world.xp.asarray, actor.first_memory)
    return Carry(state, obs, memory, policy_key, no_sums(env), counts)


def keys_of(random: Random, key: Array, index: ArrayLike) -> tuple[Array, ...]:
    """Return the key of an env's reset, and that of its policy."""
    return random.split(random.fold_in(key, index))


def next_keys(env: AnyEnv, carry: Carry) -> tuple[Array, ...]:
    """Return the key to carry on, and the one for the policy's next call."""
    return env.world.random.split(carry.key)


def advance(actor: Actor, plan: Plan, carry: Carry) -> tuple[Carry, Trajectory]:
    """Take one step, and return the values that the plan records."""
    key, action_key = next_keys(actor.env, carry)
    actions, memory = actor.act(carry.state, carry.obs, action_key, carry.memory)
    carry, seen, done = apply(actor.env, plan, carry, actions)
    memory = pipeline_of(actor.env).runtime.when(done, lambda _: actor.first_memory, memory)
    return Carry(carry.state, carry.obs, memory, key, carry.sums, carry.event_counts), seen


def apply(env: AnyEnv, plan: Plan, carry: Carry, actions: Array) -> tuple[Carry, Trajectory, Array]:
    """The part of `advance` that is not the policy's. It also tells whether the episode is over."""
    step = env.step
    if "events" in plan.record:
        pipeline = pipeline_of(env)
        step = pipeline.entry(functools.partial(pipeline.step, events=True))
    state, obs, rewards, done, info = step(carry.state, actions)

    # Without auto-reset a finished env reports `done` at every step, but ends only once.
    playing = ~env.world.backend.all(carry.state.terminated | carry.state.truncated)
    sums = add_step(env, carry.sums, rewards, info["reward_terms"], playing, done & playing)
    counts = {
        name: count + (playing & (state.events[name] != 0)).astype(np.int32)
        for name, count in carry.event_counts.items()
    }

    seen: Trajectory = {"state": carry.state, "obs": carry.obs, "actions": actions}
    seen |= {"rewards": rewards, "done": done, **info}
    carry = Carry(state, obs, carry.memory, carry.key, sums, counts)
    return carry, {name: seen[name] for name in plan.record}, done

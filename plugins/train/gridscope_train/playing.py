"""Play a batch of envs with the current networks. All of this is compiled."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import gridscope as gs
import jax
import jax.numpy as jnp
import numpy as np
from gridscope import Array
from jax import lax

from gridscope_train.settings import AnyEnv, Settings, heads_of

# How many values of each batch go back to the host, to be searched for anything new.
_WATCHED_VALUES = 2_000_000
# Folded into a key to draw the learner's seat. No env or step has this number.
_SEAT = 2**30
RANDOM = gs.Random(gs.get_backend("jax"))


Networks = dict[str, gs.PolicyNetwork]


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingTask:
    """The fixed part of a run. Seeds share it, and so share the compiled code.

    Two runs never do, since envs with equal configs have other rules if a plugin has changed.
    """

    env: AnyEnv
    settings: Settings
    partner: "gs.Team | None"

    @functools.cached_property
    def world(self) -> gs.World:
        """The env's world for JAX's arrays. Its own `xp` takes only NumPy's."""
        with jax.ensure_compile_time_eval():
            return gs.make(self.env, backend="jax").world

    def own(self, array: Array, seat: Array | None) -> Array:
        """Keep the learner's seats of an array with the axes (envs, agents, ...)."""
        if seat is not None:
            return array[jnp.arange(len(seat)), seat][:, None]
        fixed = self.settings.seat if self.partner else None
        return array if fixed is None else array[:, fixed : fixed + 1]

    def draw_seats(self, key: Array, n_envs: int) -> Array | None:
        if not self.partner or self.settings.seat is not None:
            return None
        return RANDOM.randint(RANDOM.fold_in(key, _SEAT), 0, self.env.n_agents, n_envs)

    @property
    def heads(self) -> list[int]:
        """Where the logits of each integer of an action begin."""
        return heads_of(self.env)[:-1]


class Envs(NamedTuple):
    """What each env carries from one batch to the next."""

    state: gs.State
    returns: Array  # Of the episode under way, without shaping.
    memory: Array
    partner_memory: Any
    seat: Array | None = None  # The learner's, where each episode draws one.


class Experience(NamedTuple):
    """Every array starts with the axes (time, envs, the learner's seats)."""

    inputs: dict[str, Array]
    mask: Array
    actions: Array  # As places among the logits.
    log_probs: Array
    values: Array
    rewards: Array  # With shaping.
    forgone: Array  # At a time limit, the value of what was cut off.
    active: Array  # The agent had not finished before this step.
    goes_on: Array  # Nor has it after.


class Log(NamedTuple):
    """What the host reads after each batch. Every array starts with the axes (time, envs)."""

    seen: dict[str, Array]  # For each network, what some of the envs showed it.
    done: Array
    returns: Array
    actions: Array
    failed: Array


def begin(task: TrainingTask, key: Array) -> Envs:
    env, settings = task.env, task.settings
    n_seats = 1 if task.partner else env.n_agents

    def begin_one(index: Array) -> Envs:
        state, _ = env.reset(RANDOM.fold_in(key, index))
        memory = jnp.zeros((n_seats, settings.width * settings.recurrent), np.float32)
        return Envs(state, jnp.float32(0), memory, task.partner and task.partner.first_memory)

    envs = jax.vmap(begin_one)(jnp.arange(settings.n_envs))
    return envs._replace(seat=task.draw_seats(key, settings.n_envs))


def log_softmax(logits: Array, heads: Sequence[int]) -> Array:
    each = [jax.nn.log_softmax(head) for head in jnp.split(logits, heads[1:], axis=-1)]
    return jnp.concatenate(each, axis=-1)


def chosen(log_probs: Array, actions: Array) -> Array:
    # On a CPU this and its gradient are much faster than a gather and a scatter.
    is_chosen = actions[..., None] == jnp.arange(log_probs.shape[-1])
    if is_chosen.ndim > log_probs.ndim:
        is_chosen = is_chosen.any(axis=-2)
    return jnp.sum(jnp.where(is_chosen, log_probs, 0), axis=-1)


def values_of(networks: Networks, inputs: dict[str, Array], outputs: Array) -> Array:
    """Return the centralised critic's values, or else those among the actor's `outputs`."""
    if "critic" in networks:
        outputs, _ = networks["critic"].step(inputs["critic"], jnp.zeros(0))
    return outputs[:, -1]


def collect(
    task: TrainingTask,
    networks: Networks,
    envs: Envs,
    shaping: Array | float,
    key: Array,
    n_steps: int,
) -> tuple[Envs, Experience, Array, Log]:
    """Take `n_steps` in each env. The third result is the values after the last step."""
    env, n_envs = task.env, len(envs.returns)

    def step(
        carry: tuple[Envs, Array], time: Array
    ) -> tuple[tuple[Envs, Array], tuple[Experience, Log]]:
        envs, obs = carry
        before, seat = envs.state, envs.seat
        action_key, partner_key, watch_key = RANDOM.split(RANDOM.fold_in(key, time), 3)
        view = _look(task, networks, before, obs, envs.memory, seat)
        mask = task.own(jax.vmap(env.action_mask)(before), seat)
        logits = gs.PolicyNetwork.masked(view.logits, mask)
        own = gs.PolicyNetwork.sample(task.world, logits, action_key)
        actions, partner_memory = _joined(task, envs, obs, own, partner_key)
        (state, obs, rewards, done, info), failed = jax.vmap(env.try_step)(before, actions)

        def final_values() -> Array:
            last = state
            if "critic" in networks:
                # It reads the episode's last state, and `state` is already the next one's first.
                last = jax.vmap(_unchecked(env).step)(before, actions).state
            return _look(task, networks, last, info["final_obs"], view.memory, seat).values

        # A time limit is not the task's end, so what the agent would still have earned counts.
        cut_off = task.own(info["truncated"] & ~info["terminated"], seat)
        forgone = lax.cond(cut_off.any(), final_values, lambda: jnp.zeros_like(view.values))
        active = ~task.own(before.terminated | before.truncated, seat)
        places = own + np.array(task.heads, np.int32)
        batch = Experience(
            inputs=view.inputs,
            mask=mask,
            actions=places,
            log_probs=chosen(log_softmax(logits, task.heads), places),
            values=view.values,
            rewards=task.own(rewards + shaping * _shaping(task, info["reward_terms"]), seat),
            forgone=jnp.where(cut_off, forgone, 0),
            active=active,
            goes_on=~task.own(info["terminated"] | info["truncated"], seat),
        )
        returns = envs.returns + task.own(rewards, seat).mean(axis=1)
        log = Log(_watched(task, view.seen, n_steps, watch_key), done, returns, actions, failed)

        def unless_done(kept: Array, first: Any) -> Array:
            return jnp.where(done.reshape(n_envs, *[1] * (kept.ndim - 1)), first, kept)

        if task.partner:
            partner_memory = gs.tree_map(unless_done, partner_memory, task.partner.first_memory)
        memory = jnp.where(batch.goes_on[..., None], view.memory, 0)
        if seat is not None:
            seat = unless_done(seat, task.draw_seats(watch_key, n_envs))
        envs = Envs(state, jnp.where(done, 0, returns), memory, partner_memory, seat)
        return (envs, obs), (batch, log)

    first = envs, jax.vmap(env.observe)(envs.state)
    (envs, obs), (batch, log) = lax.scan(step, first, jnp.arange(n_steps))
    return envs, batch, _look(task, networks, envs.state, obs, envs.memory, envs.seat).values, log


class _Sight(NamedTuple):
    seen: dict[str, Array]
    inputs: dict[str, Array]
    logits: Array
    values: Array
    memory: Array


def _look(
    task: TrainingTask, networks: Networks, state: gs.State, obs: Any, memory: Array, seat: Any
) -> _Sight:
    """Run the networks for the learner's seats in every env."""
    axes, n_rows = memory.shape[:2], math.prod(memory.shape[:2])
    parts = jax.tree.map(lambda part: task.own(part, seat).reshape(n_rows, -1), obs)
    seen = {"actor": gs.PolicyNetwork.flattened(parts).reshape(*axes, -1)}
    if "critic" in networks:
        # The agent's own observation tells the critic whose value is wanted.
        shared = jax.vmap(task.env.global_state)(state)[:, None].repeat(axes[1], axis=1)
        seen["critic"] = jnp.concatenate([seen["actor"].astype(np.float32), shared], axis=-1)
    inputs = {role: networks[role].encode(seen[role].reshape(n_rows, -1)) for role in networks}
    outputs, memory = networks["actor"].step(
        inputs["actor"], memory.reshape(n_rows, memory.shape[2])
    )
    rows = inputs, outputs[:, :-1], values_of(networks, inputs, outputs), memory
    return _Sight(seen, *jax.tree.map(lambda x: x.reshape(*axes, *x.shape[1:]), rows))


def _joined(
    task: TrainingTask, envs: Envs, obs: Array, own: Array, key: Array
) -> tuple[Array, Any]:
    """Return the actions of all seats, and the partner's next memory."""
    if task.partner is None:
        return own, None
    keys = jax.vmap(RANDOM.fold_in, (None, 0))(key, jnp.arange(len(own)))
    actions = own.repeat(task.env.n_agents, axis=1)
    joint, memory = jax.vmap(task.partner.act)(envs.state, obs, keys, envs.partner_memory, actions)
    if envs.seat is not None:
        joint = jnp.asarray(joint).at[jnp.arange(len(own)), envs.seat].set(own[:, 0])
    return joint, memory


def _watched(
    task: TrainingTask, seen: dict[str, Array], n_steps: int, key: Array
) -> dict[str, Array]:
    """Keep what a few envs see. They are drawn anew at each step, so that none is left out."""
    n_envs, size = len(seen["actor"]), sum(rows[0].size for rows in seen.values())
    count = min(n_envs, max(1, _WATCHED_VALUES // (n_steps * size)))
    picked = (RANDOM.randint(key, 0, n_envs) + jnp.arange(count)) % n_envs
    return {role: rows[picked] for role, rows in seen.items()}


def _shaping(task: TrainingTask, terms: dict[str, Array]) -> Array:
    """Sum the shaping terms. One that has a weight is in the reward already."""
    weights, named = task.env.config.rewards, task.settings.shaping_terms
    unpaid = [terms[name] for name in weights if name in named and weights[name] == 0]
    own = sum(unpaid, jnp.zeros((1, task.env.n_agents), np.float32))
    return own + task.settings.shaping_share * (own.sum(axis=1, keepdims=True) - own)


def _unchecked(env: AnyEnv) -> AnyEnv:
    return gs.make(env, auto_reset=False, checks=False)

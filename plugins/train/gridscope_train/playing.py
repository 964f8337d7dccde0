"""Play a batch of envs with the current networks. All of this is compiled."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import gridscope as gs
import jax
import jax.numpy as jnp
import numpy as np
from gridscope import Array
from jax import lax

from gridscope_train.settings import AnyEnv, Settings

# How many values of each batch go back to the host, to be searched for anything new.
_WATCHED_VALUES = 2_000_000

Networks = dict[str, gs.PolicyNetwork]


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingTask:
    """The fixed part of a run. Seeds share it, and so share the compiled code.

    Two runs never do, since envs with equal configs have other rules if a plugin has changed.
    """

    env: AnyEnv
    settings: Settings
    partner: "gs.Team | None"

    @property
    def seats(self) -> slice:
        """Where the learner sits."""
        seat = self.settings.seat
        return slice(seat, seat + 1) if self.partner else slice(None)

    @property
    def heads(self) -> list[int]:
        """Where the logits of each integer of an action begin."""
        actions = self.env.world.actions
        return np.cumsum([0, len(actions.names), *actions.part_sizes])[:-1].tolist()


class Envs(NamedTuple):
    """What each env carries from one batch to the next."""

    state: gs.State
    returns: Array  # Of the episode under way, without shaping.
    memory: Array
    partner_memory: Any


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

    def begin_one(index: Array) -> Envs:
        state, _ = env.reset(env.world.random.fold_in(key, index))
        memory = jnp.zeros(
            (len(state.terminated[task.seats]), settings.width * settings.recurrent), np.float32
        )
        return Envs(state, jnp.float32(0), memory, task.partner and task.partner.first_memory)

    return jax.vmap(begin_one)(jnp.arange(settings.n_envs))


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
    env, seats, random = task.env, task.seats, task.env.world.random
    n_envs = len(envs.returns)

    def step(
        carry: tuple[Envs, Array], time: Array
    ) -> tuple[tuple[Envs, Array], tuple[Experience, Log]]:
        envs, obs = carry
        before = envs.state
        action_key, partner_key, watch_key = random.split(random.fold_in(key, time), 3)
        view = _look(task, networks, before, obs, envs.memory)
        mask = jax.vmap(env.action_mask)(before)[:, seats]
        logits = gs.PolicyNetwork.masked(view.logits, mask)
        own = gs.PolicyNetwork.sample(env.world, logits, action_key)
        actions, partner_memory = _joined(task, envs, obs, own, partner_key)
        (state, obs, rewards, done, info), failed = jax.vmap(env.try_step)(before, actions)

        def final_values() -> Array:
            last = state
            if "critic" in networks:
                # It reads the episode's last state, and `state` is already the next one's first.
                last = jax.vmap(_unchecked(env).step)(before, actions).state
            return _look(task, networks, last, info["final_obs"], view.memory).values

        # A time limit is not the task's end, so what the agent would still have earned counts.
        cut_off = (info["truncated"] & ~info["terminated"])[:, seats]
        forgone = lax.cond(cut_off.any(), final_values, lambda: jnp.zeros_like(view.values))
        active = ~(before.terminated | before.truncated)[:, seats]
        places = own + np.array(task.heads, np.int32)
        batch = Experience(
            inputs=view.inputs,
            mask=mask,
            actions=places,
            log_probs=chosen(log_softmax(logits, task.heads), places),
            values=view.values,
            rewards=(rewards + shaping * _shaping(task, info["reward_terms"]))[:, seats],
            forgone=jnp.where(cut_off, forgone, 0),
            active=active,
            goes_on=~(info["terminated"] | info["truncated"])[:, seats],
        )
        returns = envs.returns + rewards[:, seats].mean(axis=1)
        log = Log(_watched(task, view.seen, n_steps, watch_key), done, returns, actions, failed)

        def unless_done(kept: Array, first: Array) -> Array:
            return jnp.where(done.reshape(n_envs, *[1] * (kept.ndim - 1)), first, kept)

        if task.partner:
            partner_memory = gs.tree_map(unless_done, partner_memory, task.partner.first_memory)
        memory = jnp.where(batch.goes_on[..., None], view.memory, 0)
        return (Envs(state, jnp.where(done, 0, returns), memory, partner_memory), obs), (batch, log)

    first = envs, jax.vmap(env.observe)(envs.state)
    (envs, obs), (batch, log) = lax.scan(step, first, jnp.arange(n_steps))
    return envs, batch, _look(task, networks, envs.state, obs, envs.memory).values, log


class _Sight(NamedTuple):
    seen: dict[str, Array]
    inputs: dict[str, Array]
    logits: Array
    values: Array
    memory: Array


def _look(
    task: TrainingTask, networks: Networks, state: gs.State, obs: Array, memory: Array
) -> _Sight:
    """Run the networks for the learner's seats in every env."""
    axes, n_rows = memory.shape[:2], math.prod(memory.shape[:2])
    seen = {"actor": jax.vmap(gs.PolicyNetwork.flattened)(obs)[:, task.seats]}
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
    keys = jax.vmap(task.env.world.random.fold_in, (None, 0))(key, jnp.arange(len(own)))
    actions = own.repeat(task.env.n_agents, axis=1)
    return jax.vmap(task.partner.act)(envs.state, obs, keys, envs.partner_memory, actions)


def _watched(
    task: TrainingTask, seen: dict[str, Array], n_steps: int, key: Array
) -> dict[str, Array]:
    """Keep what a few envs see. They are drawn anew at each step, so that none is left out."""
    n_envs, size = len(seen["actor"]), sum(rows[0].size for rows in seen.values())
    count = min(n_envs, max(1, _WATCHED_VALUES // (n_steps * size)))
    picked = (task.env.world.random.randint(key, 0, n_envs) + jnp.arange(count)) % n_envs
    return {role: rows[picked] for role, rows in seen.items()}


def _shaping(task: TrainingTask, terms: dict[str, Array]) -> Array:
    """Sum the shaping terms. One that has a weight is in the reward already."""
    weights, named = task.env.config.rewards, task.settings.shaping_terms
    unpaid = [terms[name] for name in weights if name in named and weights[name] == 0]
    own = sum(unpaid, jnp.zeros((1, task.env.n_agents), np.float32))
    return own + task.settings.shaping_share * (own.sum(axis=1, keepdims=True) - own)


def _unchecked(env: AnyEnv) -> AnyEnv:
    return gs.make(env, auto_reset=False, checks=False)

"""One update of PPO. Each device plays its own envs, and the devices average their gradients."""

import functools
from collections.abc import Sequence

import gridscope as gs
import jax
import jax.numpy as jnp
import optax
from gridscope import Array
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from gridscope_train.learner import Learner, Weights, weights_of
from gridscope_train.playing import (
    RANDOM,
    Envs,
    Experience,
    Log,
    Networks,
    TrainingTask,
    chosen,
    collect,
    log_softmax,
    values_of,
)
from gridscope_train.settings import Settings

AXIS = "devices"
SHARED, SPLIT = PartitionSpec(), PartitionSpec(AXIS)
_CLIP, _ADAM = optax.clip_by_global_norm(0.5), optax.scale_by_adam(eps=1e-5)


def estimate_advantages(settings: Settings, batch: Experience, last_values: Array) -> Array:
    def step_back(later: tuple[Array, Array], now: Experience) -> tuple[tuple[Array, Array], Array]:
        value, advantage = later
        future = jnp.where(now.goes_on, value + settings.trace_decay * advantage, now.forgone)
        advantage = now.rewards + settings.discount * future - now.values
        return (now.values, advantage), advantage

    last: tuple[Array, Array] = last_values, jnp.zeros_like(last_values)
    return lax.scan(step_back, last, batch, reverse=True)[1]


def replay(
    networks: Networks, batch: Experience, memory: Array, heads: Sequence[int] = (0,)
) -> tuple[Array, Array]:
    """Run the networks over a batch from its first memory. Give log-probabilities and values."""
    actor, axes = networks["actor"], batch.active.shape
    inputs = {role: rows.reshape(-1, rows.shape[-1]) for role, rows in batch.inputs.items()}
    hidden = actor.embed(inputs["actor"])
    if actor.memory_size:

        def remember(memory: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            keep, write, goes_on = now
            memory = keep * memory + write
            return jnp.where(goes_on[..., None], memory, 0), memory

        keep, write = (gate.reshape(*axes, -1) for gate in actor.gates(hidden))
        memory = lax.scan(remember, memory, (keep, write, batch.goes_on))[1].reshape(hidden.shape)
    outputs = actor.head(hidden, memory)
    logits = actor.masked(outputs[:, :-1].reshape(batch.mask.shape), batch.mask)
    return log_softmax(logits, heads), values_of(networks, inputs, outputs).reshape(axes)


def loss(
    settings: Settings,
    batch: Experience,
    advantages: Array,
    log_probs: Array,
    values: Array,
    entropy_weight: Array,
) -> tuple[Array, dict[str, Array]]:
    """Return the loss, and the figures that a run logs."""

    def mean(amounts: Array) -> Array:
        return jnp.sum(jnp.where(batch.active, amounts, 0)) / jnp.maximum(batch.active.sum(), 1)

    value_error = (values - (batch.values + advantages)) ** 2 / 2
    advantages -= mean(advantages)
    advantages /= jnp.sqrt(mean(advantages**2)) + 1e-8
    ratio = jnp.exp(log_ratio := chosen(log_probs, batch.actions) - batch.log_probs)
    clipped = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
    gain = jnp.minimum(ratio * advantages, clipped * advantages)
    entropy = -jnp.sum(jnp.exp(log_probs) * log_probs, axis=-1)
    figures = {
        "policy_loss": -gain,
        "value_loss": value_error,
        "entropy": entropy,
        "approx_kl": ratio - 1 - log_ratio,
        "clipfrac": ratio != clipped,
    }
    total = mean(settings.value_weight * value_error - gain - entropy_weight * entropy)
    return total, {name: mean(amounts) for name, amounts in figures.items()}


@functools.partial(jax.jit, static_argnames=["task", "mesh"])
def update(
    task: TrainingTask, mesh: Mesh, learner: Learner, envs: Envs, progress: Array, key: Array
) -> tuple[Learner, Envs, Log, dict[str, Array]]:
    """Play one batch and learn from it. `progress` is the part of the run that is done."""
    return jax.shard_map(
        functools.partial(_update_on_one_device, task),
        mesh=mesh,
        in_specs=(SHARED, SPLIT, SHARED, SHARED),
        out_specs=(SHARED, SPLIT, PartitionSpec(None, AXIS), SHARED),
        check_vma=False,
    )(learner, envs, progress, key)


def _update_on_one_device(
    task: TrainingTask, learner: Learner, envs: Envs, progress: Array, key: Array
) -> tuple[Learner, Envs, Log, dict[str, Array]]:
    settings, memory = task.settings, envs.memory
    play_key, order_key = RANDOM.split(RANDOM.fold_in(key, lax.axis_index(AXIS)))
    fraction = settings.shaping_fraction
    shaping = jnp.where(progress < fraction, 1 - progress / fraction, 0)
    envs, batch, last_values, log = collect(
        task, learner.networks, envs, shaping, play_key, settings.horizon
    )
    unit = lax.pmax(jnp.maximum(learner.reward_unit, jnp.abs(batch.rewards).max()), AXIS)
    batch = batch._replace(rewards=batch.rewards / jnp.where(unit > 0, unit, 1))
    sequences = batch, estimate_advantages(settings, batch, last_values)
    if not settings.recurrent:
        sequences = jax.tree.map(lambda x: lax.collapse(x, 0, 2)[None], sequences)

    def shuffled(epoch: Array) -> Array:
        order = RANDOM.permutation(RANDOM.fold_in(order_key, epoch), sequences[1].shape[1])
        return order[len(order) % settings.minibatches :].reshape(settings.minibatches, -1)

    def descend(learner: Learner, picked: Array) -> tuple[Learner, dict[str, Array]]:
        batch, advantages = jax.tree.map(lambda x: _take(x, picked), sequences)
        first_memory = memory[picked] if settings.recurrent else memory

        def objective(weights: Weights) -> tuple[Array, dict[str, Array]]:
            outputs = replay(
                _with_weights(learner.networks, weights), batch, first_memory, task.heads
            )
            return loss(
                settings, batch, advantages, *outputs, settings.entropy_weight * (1 - progress)
            )

        gradient, figures = jax.grad(objective, has_aux=True)(weights_of(learner.networks))
        rate = settings.learning_rate * (1 - progress)
        return _stepped(learner, lax.pmean(gradient, AXIS), rate), figures

    order = jnp.concatenate(jax.vmap(shuffled)(jnp.arange(settings.epochs)))
    learner, figures = lax.scan(descend, learner._replace(reward_unit=unit), order)
    return learner, envs, log, lax.pmean(jax.tree.map(jnp.mean, figures), AXIS)


def _take(sequences: Array, picked: Array) -> Array:
    # XLA copies whole rows fastest when it picks along the first axis.
    rows = jnp.arange(len(sequences))[:, None] * sequences.shape[1] + picked
    return lax.collapse(jnp.asarray(sequences), 0, 2).at[rows].get(mode="promise_in_bounds")


def _with_weights(networks: Networks, weights: Weights) -> dict[str, gs.PolicyNetwork]:
    return {role: network.replace(weights=weights[role]) for role, network in networks.items()}


def _stepped(learner: Learner, gradient: Weights, rate: Array) -> Learner:
    adam = optax.ScaleByAdamState(learner.gradient_steps, learner.mean, learner.variance)
    direction, adam = _ADAM.update(_CLIP.update(gradient, optax.EmptyState())[0], adam)
    weights = jax.tree.map(lambda old, up: old - rate * up, weights_of(learner.networks), direction)
    return learner._replace(
        networks=_with_weights(learner.networks, weights),
        mean=adam.mu,
        variance=adam.nu,
        gradient_steps=adam.count,
    )

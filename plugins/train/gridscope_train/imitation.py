"""Fit a network to recorded actions, with dropout and weight decay since people give few."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import gridscope as gs
import jax
import jax.numpy as jnp
import numpy as np
import optax
from gridscope import Array

from gridscope_train.playing import chosen, log_softmax

_BATCH, _BATCHES_PER_CALL = 256, 50
# A short recording still needs some steps, and a long one stops gaining from them.
_FEWEST_CALLS, _MOST_CALLS_PER_EPOCH = 30, 4
_RATE, _DECAY = 3e-3, 0.1
_INPUTS_DROPPED, _UNITS_DROPPED = 13, 77  # Of 256.
_ADAM = optax.scale_by_adam()


def fit(
    network: gs.PolicyNetwork,
    heads: tuple[int, ...],
    seen: Array,
    actions: Array,
    rows: Array,
    epochs: int,
    generator: np.random.Generator,
) -> gs.PolicyNetwork:
    """Learn from some of the `rows` of `seen` and `actions`, which are places among the logits."""
    calls_per_epoch = min(len(rows) / (_BATCH * _BATCHES_PER_CALL), _MOST_CALLS_PER_EPOCH)
    n_calls = max(_FEWEST_CALLS, round(epochs * calls_per_epoch))
    rates = np.linspace(_RATE, 0, n_calls * _BATCHES_PER_CALL, endpoint=False, dtype=np.float32)
    carry = network.weights, _ADAM.init(network.weights)
    n_inputs, width = network.weights["first"].shape
    shapes = [(_BATCHES_PER_CALL, _BATCH, size) for size in (n_inputs, width, width)]
    for rate in rates.reshape(n_calls, -1):
        picked = generator.choice(rows, (_BATCHES_PER_CALL, _BATCH))
        # NumPy draws bits many times faster than JAX does on a CPU.
        draw = generator.bit_generator.random_raw
        luck = [draw(math.prod(shape) // 8).view(np.uint8).reshape(shape) for shape in shapes]
        batches = seen[picked], actions[picked], luck, rate
        carry = jax.block_until_ready(_descend(network, heads, carry, batches))
    return network.replace(weights=jax.device_get(carry[0]))


def cross_entropy(
    network: gs.PolicyNetwork, heads: Sequence[int], seen: Array, actions: Array
) -> float:
    return surprise(network.step(network.encode(seen), np.zeros(0))[0], heads, actions)


def surprise(logits: Array, heads: Sequence[int], actions: Any) -> float:
    """Return the mean of minus the log-probability of each row's action, over all its parts."""
    totals = sum(np.logaddexp.reduce(head, axis=1) for head in np.split(logits, heads[1:], axis=1))
    return float(np.mean(totals - np.take_along_axis(logits, actions, axis=1).sum(axis=1)))


def _thinned(values: Array, luck: Array, dropped: int) -> Array:
    return values * ((luck >= dropped) * np.float32(256 / (256 - dropped)))


@functools.partial(jax.jit, static_argnames="heads")
def _descend(network: gs.PolicyNetwork, heads: tuple[int, ...], carry: Any, batches: Any) -> Any:
    def step(carry: Any, batch: Any) -> Any:
        (weights, adam), (seen, actions, luck, rate) = carry, batch
        inputs = _thinned(network.encode(seen), luck[0], _INPUTS_DROPPED)

        def loss(weights: dict[str, Array]) -> Array:
            hidden = network.replace(weights=weights).embed(inputs)
            hidden = _thinned(hidden, luck[1], _UNITS_DROPPED)
            hidden = jax.nn.relu(hidden @ weights["second"] + weights["second_bias"])
            hidden = _thinned(hidden, luck[2], _UNITS_DROPPED)
            logits = hidden @ weights["output"] + weights["output_bias"]
            return -jnp.mean(chosen(log_softmax(logits, heads), actions))

        ups, adam = _ADAM.update(jax.grad(loss)(weights), adam)
        return (jax.tree.map(lambda w, up: w - rate * (up + _DECAY * w), weights, ups), adam), None

    return jax.lax.scan(step, carry, batches)[0]

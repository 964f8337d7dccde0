"""The network of a trained policy. Playing and training both run this forward pass."""

import numpy as np

from gridscope.arrays.backend import backend_of
from gridscope.arrays.random import Random
from gridscope.arrays.tree import Array, Record, is_traced
from gridscope.engine.actions import by_part
from gridscope.engine.results import Obs
from gridscope.engine.world import World

TABLE = {"entry": np.int32, "is_one_hot": np.bool_, "value": np.float32, "span": np.float32}
# Finite, so that an entropy or a row with every action masked never becomes NaN.
_MASKED_LOGIT = np.float32(-1e9)
_LEAST_DRAW = np.float32(2**-25)


class PolicyNetwork(Record):
    """A small network that all agents share. Each row of an array that it takes is one agent.

    It turns an observation into inputs, passes them through two ReLU layers, and gives a logit for
    each entry of the action mask. A recurrent network also keeps a memory, which the second layer
    reads.

    Attributes:
        entry: for each input, the place in the flattened observation that it reads.
        is_one_hot: whether the input is 1 when that entry equals `value`, and otherwise 0. If not,
            it is `(entry - value) / span`.
        value: see `is_one_hot`.
        span: see `is_one_hot`.
        weights: the matrices `first`, `second` and `output`, each with a bias such as
            `first_bias`. A recurrent network also has `gate`, `gate_bias` and `recall`.
    """

    entry: Array
    is_one_hot: Array
    value: Array
    span: Array
    weights: dict[str, Array]

    @property
    def memory_size(self) -> int:
        """How many numbers each agent remembers. It is 0 for a feed-forward network."""
        return len(self.weights["recall"]) if "recall" in self.weights else 0

    @staticmethod
    def flattened(obs: Obs) -> Array:
        """Return observations as (rows, entries). Parts lie side by side, in order of name."""
        parts = [obs[name] for name in sorted(obs)] if isinstance(obs, dict) else [obs]
        xp = backend_of(*parts).xp
        rows = [xp.reshape(part, (len(part), -1)) for part in parts]
        return xp.concatenate([r.astype(np.float32) for r in rows], axis=1) if rows[1:] else rows[0]

    def encode(self, obs: Obs) -> Array:
        """Turn observations of shape (rows, ...) into inputs of shape (rows, inputs)."""
        entries = self.flattened(obs)
        xp = backend_of(entries, self.entry).xp
        excess = entries[:, self.entry].astype(np.float32) - self.value
        return xp.where(self.is_one_hot, excess == 0, excess / self.span)

    def embed(self, inputs: Array) -> Array:
        """Apply the first layer."""
        return _relu(self._layer("first", inputs))

    def gates(self, hidden: Array) -> tuple[Array, Array]:
        """Return `keep` and `write`, with which the next memory is `keep * memory + write`.

        Neither depends on the memory, so a trainer can compute them for all steps at once.
        """
        squashed = backend_of(hidden).xp.tanh(self._layer("gate", hidden))
        opening = (squashed[:, : self.memory_size] + 1) / 2
        return 1 - opening, opening * squashed[:, self.memory_size :]

    def head(self, hidden: Array, memory: Array) -> Array:
        """Apply the second layer and the output layer."""
        second = self._layer("second", hidden)
        if self.memory_size:
            second = second + memory @ self.weights["recall"]
        return self._layer("output", _relu(second))

    def step(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        """Return the outputs for one step's inputs, and the next memory. It starts as zeros."""
        hidden = self.embed(inputs)
        if self.memory_size:
            keep, write = self.gates(hidden)
            memory = keep * memory + write
        return self.head(hidden, memory), memory

    @staticmethod
    def masked(logits: Array, mask: Array) -> Array:
        """Take all chance away from the actions that `mask` forbids."""
        return backend_of(logits, mask).xp.where(mask, logits, _MASKED_LOGIT)

    @staticmethod
    def sample(world: World, logits: Array, key: Array) -> Array:
        """Draw an action from each row of logits, with the same random bits on every backend."""
        # A default env's world stays on NumPy inside the caller's own trace.
        backend = backend_of(logits, key) if is_traced((logits, key)) else world.backend
        xp, random = backend.xp, world.random if backend is world.backend else Random(backend)
        draws = xp.maximum(random.uniform(key, logits.shape), _LEAST_DRAW)
        return PolicyNetwork.likeliest(world, logits - xp.log(-xp.log(draws)))

    @staticmethod
    def likeliest(world: World, logits: Array) -> Array:
        """Return each row's action with the greatest logit, in each of its parts."""
        argmax = world.xp.argmax
        return by_part(world.actions, logits, lambda own, _: argmax(own, axis=-1).astype(np.int32))

    def _layer(self, name: str, values: Array) -> Array:
        return values @ self.weights[name] + self.weights[f"{name}_bias"]


def _relu(values: Array) -> Array:
    return backend_of(values).xp.where(values > 0, values, np.float32(0))


def check_network(network: PolicyNetwork, n_entries: int, n_actions: int) -> None:
    """Raise `ValueError` for whatever would make the forward pass fail or give NaN."""
    weights, memory = network.weights, network.memory_size
    n_inputs, first, second = map(len, (network.entry, weights["second"], weights["output"]))
    shapes: dict[str, tuple[int, ...]] = {
        "first": (n_inputs, first),
        "second": (first, second),
        "output": (second, n_actions),
        **({"gate": (first, 2 * memory)} if memory else {}),
    }
    shapes |= {f"{name}_bias": shape[1:] for name, shape in shapes.items()}
    shapes |= {"recall": (memory, second)} if memory else {}
    if weights.keys() != shapes.keys():
        raise ValueError(f"its weights are {sorted(weights)}, and must be {sorted(shapes)}")
    for name, array in ({name: getattr(network, name) for name in TABLE} | weights).items():
        dtype, shape = np.dtype(TABLE.get(name, np.float32)), shapes.get(name, (n_inputs,))
        if (array.dtype, array.shape) != (dtype, shape):
            raise ValueError(
                f"{name} is {array.dtype} of shape {array.shape}, and must be {dtype} of shape "
                f"{shape}"
            )
        if not np.isfinite(array).all():
            raise ValueError(f"{name} holds values that are NaN or infinite")
    if np.any((network.entry < 0) | (network.entry >= n_entries)):
        raise ValueError("an input reads past the end of the observation")
    if np.any(network.span <= 0):
        raise ValueError("a span is not positive")

"""What a run has learnt: its networks and their optimiser. This module works on the host."""

from collections.abc import Mapping
from typing import NamedTuple

import gridscope as gs
import numpy as np
from numpy.typing import NDArray

from gridscope_train import inputs

Weights = dict[str, dict[str, gs.Array]]

_GAINS = {"first": 2**0.5, "second": 2**0.5, "output": 0.01, "gate": 1.0, "recall": 1.0}
_LONGEST_FIRST_MEMORY = 50


class Learner(NamedTuple):
    """Each dict has an "actor", whose last output is its own critic, and perhaps a "critic"."""

    networks: dict[str, gs.PolicyNetwork]
    usual: dict[str, gs.Array]  # The value of each entry that needs no input.
    mean: Weights  # Adam's two moments, and its count.
    variance: Weights
    gradient_steps: gs.Array
    reward_unit: gs.Array  # The largest reward so far. Values are in this unit.


def weights_of(networks: Mapping[str, gs.PolicyNetwork]) -> Weights:
    return {role: network.weights for role, network in networks.items()}


def surveyed(networks: dict[str, gs.PolicyNetwork], seen: Mapping[str, gs.Array]) -> Learner:
    """Return a learner with inputs for what its networks saw, and a fresh optimiser."""
    usual: dict[str, gs.Array] = {role: inputs.usual_values(_rows(seen[role])) for role in networks}
    zeros = gs.tree_map(np.zeros_like, weights_of(networks))
    no_steps, no_unit = np.zeros((), np.int32), np.zeros((), np.float32)
    return noticing(Learner(networks, usual, zeros, zeros, no_steps, no_unit), seen)


def noticing(learner: Learner, seen: Mapping[str, gs.Array]) -> Learner:
    """Give the networks inputs for whatever is new in `seen`. If nothing is, return `learner`."""
    networks = {
        role: inputs.grown(network, np.asarray(learner.usual[role]), _rows(seen[role]))
        for role, network in learner.networks.items()
    }
    if all(networks[role] is network for role, network in learner.networks.items()):
        return learner
    mean, variance = (
        gs.tree_map(lambda old, new: inputs.fitted(old, len(new)), moment, weights_of(networks))
        for moment in (learner.mean, learner.variance)
    )
    return learner._replace(networks=networks, mean=mean, variance=variance)


def randomised(learner: Learner, seed: int) -> Learner:
    """Draw the first weights."""
    generator = np.random.default_rng(seed)
    networks = {
        role: _drawn(learner.networks[role], generator) for role in sorted(learner.networks)
    }
    return learner._replace(networks=networks)


def actor_of(learner: Learner) -> gs.PolicyNetwork:
    """Return the policy alone, without its critic and its unused inputs."""
    actor = gs.tree_map(np.asarray, learner.networks["actor"])
    logits = {name: actor.weights[name][..., :-1] for name in ("output", "output_bias")}
    return inputs.resized(actor.replace(weights=actor.weights | logits), inputs.count(actor))


def _rows(seen: gs.Array) -> NDArray[np.generic]:
    return np.asarray(seen).reshape(-1, seen.shape[-1])


def _drawn(network: gs.PolicyNetwork, generator: np.random.Generator) -> gs.PolicyNetwork:
    weights = dict(network.weights)
    for name in sorted(weights.keys() & _GAINS.keys()):
        size, n_columns = weights[name].shape
        n_rows = inputs.count(network) if name == "first" else size
        left, _, right = np.linalg.svd(generator.normal(size=(n_rows, n_columns)), False)
        weights[name] = inputs.fitted((_GAINS[name] * left @ right).astype(np.float32), size)
    if size := network.memory_size:
        # Units start by forgetting at many rates, since a gradient cannot cross what is forgotten.
        lasting = np.geomspace(2, _LONGEST_FIRST_MEMORY, size)
        weights["gate_bias"] = inputs.fitted(
            np.arctanh(2 / lasting - 1, dtype=np.float32), 2 * size
        )
    return network.replace(weights=weights)

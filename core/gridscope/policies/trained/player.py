"""A trained policy as a part that plays."""

import os
from collections.abc import Mapping

import numpy as np

from gridscope.arrays.tree import Array, tree_map
from gridscope.engine.env import AnyEnv
from gridscope.engine.options import Option
from gridscope.engine.policy import Policy
from gridscope.errors import ConfigError, suggest
from gridscope.policies.trained.file import TrainedPolicy

_OPTIONS = {
    "deterministic": Option("deterministic", False, "Always take the likeliest action."),
    "transfer": Option("transfer", False, "Play in another layout, or under other options."),
}


def load_policy(path: str | os.PathLike[str], env: AnyEnv, options: Mapping[str, object]) -> Policy:
    """Read a policy's file, or a run's folder, to play in `env`."""
    for name in options.keys() - _OPTIONS.keys():
        raise ConfigError(f"A trained policy has no option {name!r}. {suggest(name, _OPTIONS)}")
    chosen = {name: one.resolve(options.get(name, one.default)) for name, one in _OPTIONS.items()}
    trained, world = TrainedPolicy.load(path), env.world
    try:
        trained.check(env, transfer=chosen["transfer"])
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    network = tree_map(world.backend.constant, trained.network)

    def act(obs: Array, mask: Array, key: Array, memory: Array) -> tuple[Array, Array]:
        logits, memory = network.step(network.encode(obs), memory)
        logits = network.masked(logits, mask)
        if chosen["deterministic"]:
            return world.xp.argmax(logits, axis=-1).astype(np.int32), memory
        return network.sample(world, logits, key), memory

    first = np.zeros((env.n_agents, network.memory_size), np.float32)
    if network.memory_size:
        return Policy("trained", act, help=repr(trained), memory=first)
    return Policy(
        "trained", lambda obs, mask, key: act(obs, mask, key, first)[0], help=repr(trained)
    )

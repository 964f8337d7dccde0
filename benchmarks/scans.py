"""The timed JAX program, `jit(scan(vmap(step)))`, which is the same for every entrant."""

import functools
import importlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks.worker import Task

# A short scan takes its actions from a plan of this many steps, a piece at a time.
_PLANNED_STEPS = 100


class Batch(NamedTuple):
    """An env as the scan drives it. Every array has the batch axis.

    Attributes:
        reset: `reset(keys) -> (states, obs)`.
        step: `step(states, inputs) -> (states, obs, rewards)`, which restarts ended episodes.
        draw: `draw(rng, shape)` gives uniform actions, and keys if the env needs them.
    """

    reset: Callable[[Any], Any]
    step: Callable[[Any, Any], Any]
    draw: Callable[[np.random.Generator, tuple[int, ...]], Any]


def throughput(**arguments: Any) -> Task:
    """Each run goes on from the last one's states, so that episodes do end and restart."""
    compile_scan, carry, inputs = prepare(**arguments)
    scan, upcoming, envs = compile_scan(), itertools.cycle(inputs), arguments["envs"]
    facts = {"state_bytes": _bytes(carry[0]) // envs, "obs_bytes": _bytes(carry[1]) // envs}

    def run() -> None:
        nonlocal carry
        carry = jax.block_until_ready(scan(carry, next(upcoming)))

    return Task(run, envs * arguments["steps"], facts)


def devices() -> dict[str, Any]:
    first = jax.devices()[0]
    return {"platform": first.platform, "kind": first.device_kind, "count": jax.device_count()}


def prepare(
    *, library: str, settings: dict[str, Any], envs: int, steps: int, sharded: bool = False
) -> tuple[Callable[[], Any], Any, list[Any]]:
    """Return a function that compiles the scan, its first carry, and inputs for several calls."""
    batch = getattr(importlib.import_module("benchmarks.batches"), f"{library}_batch")(**settings)
    states, obs = jax.jit(batch.reset)(jax.random.split(jax.random.key(0), envs))
    carry = states, obs, np.zeros(envs, np.float32)
    rng = np.random.default_rng(0)
    inputs = [batch.draw(rng, (steps, envs)) for _ in range(0, _PLANNED_STEPS, steps)]

    def one_step(carry: Any, inputs: Any) -> tuple[Any, None]:
        # The observation and the rewards are carried, or the compiler would drop them.
        states, obs, rewards = batch.step(carry[0], inputs)
        earned = sum(leaf.reshape(len(leaf), -1).sum(axis=1) for leaf in jax.tree.leaves(rewards))
        return (states, obs, carry[2] + earned), None

    def scan(carry: Any, inputs: Any) -> Any:
        return jax.lax.scan(one_step, carry, inputs)[0]

    program: Any = scan
    places: Any = (jax.devices()[0],) * 2
    if sharded:
        count = max(n for n in range(1, jax.device_count() + 1) if envs % n == 0)
        mesh = Mesh(np.array(jax.devices()[:count]), ("envs",))
        specs = PartitionSpec("envs"), PartitionSpec(None, "envs")
        program = jax.shard_map(
            scan, mesh=mesh, in_specs=specs, out_specs=specs[0], check_vma=False
        )
        places = [NamedSharding(mesh, spec) for spec in specs]
    # The carry is donated, so that a large state is not copied at each call.
    carry = jax.device_put(jax.tree.map(_own_copy, carry), places[0])
    inputs = jax.device_put(inputs, places[1])
    # Unless told, the compiler gives an empty array another sharding than it came with.
    jit: Any = functools.partial(jax.jit, out_shardings=places[0]) if sharded else jax.jit
    return lambda: jit(program, donate_argnums=0).lower(carry, inputs[0]).compile(), carry, inputs


def _own_copy(leaf: Any) -> Any:
    # It also drops a weak type, for which a scan would trace its body twice and cost a peer time.
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return jnp.copy(leaf) if is_key else np.array(leaf)


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))

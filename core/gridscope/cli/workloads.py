"""What `gridscope bench` times. Actions are drawn beforehand, and passes follow on."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.seeds import as_key
from gridscope.engine.build import make
from gridscope.engine.env import Env


class Workload(NamedTuple):
    """`run` takes `n_steps` steps in all, and returns the last observation once it is computed."""

    run: Callable[[], Any]
    n_steps: int
    compile_seconds: float


def stepping(env: Env, n_steps: int, seed: int) -> Workload:
    """One env, with a call from Python for each step."""
    eager = make(env.config, backend="numpy")
    state, random = eager.reset(seed)[0], eager.world.random
    key = as_key(seed, eager.world.backend)
    script = [eager.sample_actions(random.fold_in(key, step)) for step in range(n_steps)]
    step, compile_seconds = env.step, 0.0
    if env.config.backend == "jax":
        import jax

        state, script = jax.device_put((state, script))
        step, compile_seconds = _compile(env.step, state, script[0])

    def run() -> Any:
        nonlocal state
        for actions in script:
            state, obs, *_ = step(state, actions)
        return np.asarray(obs)

    return Workload(run, n_steps, compile_seconds)


def devices_for(n_envs: int) -> list[Any]:
    import jax

    return jax.local_devices()[:n_envs]


def scanning(env: Env, n_envs: int, n_steps: int, seed: int) -> Workload:
    """A batch in one compiled scan, shared among all devices."""
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    mesh = Mesh(np.array(devices_for(n_envs)), ("envs",))
    by_env, by_step_and_env = PartitionSpec("envs"), PartitionSpec(None, "envs")
    random, key = env.world.random, as_key(seed, env.world.backend)

    def begin(index: Any) -> Any:
        reset_key, action_key = random.split(random.fold_in(key, index))
        draw = jax.vmap(lambda step: env.sample_actions(random.fold_in(action_key, step)))
        no_rewards = np.zeros(env.n_agents, np.float32)
        return (*env.reset(reset_key), no_rewards), draw(np.arange(n_steps))

    # The compiler would drop an observation or a reward that the scan did not carry and return.
    def advance(carry: Any, actions: Any) -> Any:
        return jax.vmap(env.step)(carry[0], actions)[:3], None

    def scan(carry: Any, script: Any) -> Any:
        return jax.lax.scan(advance, carry, script)[0]

    # Devices need equal shares. Any spare envs are stepped but not counted.
    indices = np.arange(n_envs + -n_envs % mesh.size, dtype=np.uint32)
    places = NamedSharding(mesh, by_env), NamedSharding(mesh, by_step_and_env)
    carry, script = jax.jit(jax.vmap(begin, out_axes=(0, 1)), out_shardings=places)(indices)
    sharded = jax.shard_map(
        scan, mesh=mesh, in_specs=(by_env, by_step_and_env), out_specs=by_env, check_vma=False
    )
    # Left to itself, JAX would return empty arrays unsharded, and then refuse them as input.
    program, compile_seconds = _compile(sharded, carry, script, out_shardings=places[0])

    def run() -> Any:
        nonlocal carry
        carry = jax.block_until_ready(program(carry, script))
        return carry[1]

    return Workload(run, n_envs * n_steps, compile_seconds)


def _compile(fn: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    import jax

    started = time.perf_counter()
    program = jax.jit(fn, **options).lower(*arguments).compile()
    return program, time.perf_counter() - started

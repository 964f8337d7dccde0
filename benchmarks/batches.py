"""gridscope and its JAX peers, each behind the interface that the scan drives."""

from collections.abc import Callable
from typing import Any

import gridscope as gs
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import worlds
from benchmarks.scans import Batch


def gridscope_batch(*, scattered: bool = False, backend: str = "jax", **settings: Any) -> Batch:
    """With `scattered`, the first episodes are of all ages, so they do not end together."""
    env = gs.make(**worlds.arguments(**settings), backend=backend, auto_reset=True)

    def reset(key: Any) -> Any:
        state, obs = env.reset(key)
        return state.replace(time=_age(key, env.config.max_steps)) if scattered else state, obs

    def step(state: Any, actions: Any) -> Any:
        result = env.step(state, actions)
        return result.state, result.obs, result.rewards

    return Batch(
        jax.vmap(reset),
        jax.vmap(step),
        lambda rng, shape: worlds.uniform(env.action_space, rng, (*shape, env.n_agents)),
    )


def jaxmarl_batch(id: str, layout: str | None = None) -> Batch:
    """Its default layout is the cramped room, and its `step` resets by itself."""
    import jaxmarl
    from jaxmarl.environments.overcooked import overcooked_layouts

    env = jaxmarl.make(id, layout=overcooked_layouts[layout]) if layout else jaxmarl.make(id)

    def step(state: Any, inputs: Any) -> Any:
        key, actions = inputs
        obs, state, rewards, _, _ = env.step(jax.random.wrap_key_data(key), state, actions)
        return state, obs, rewards

    return Batch(
        jax.vmap(lambda key: env.reset(key)[::-1]),
        jax.vmap(step),
        _keys_and_actions({agent: env.action_space(agent).n for agent in env.agents}),
    )


def cogrid_batch(id: str) -> Batch:
    from cogrid.envs import registry

    env = registry.make(id, backend="jax")
    env.reset(seed=0)

    def reset(key: Any) -> Any:
        obs, state, _ = env.jax_reset(key)
        return state, obs

    def step(key: Any, state: Any, actions: Any) -> Any:
        obs, state, rewards, terminated, truncated, _ = env.jax_step(key, state, actions)
        ended = [terminated[agent] | truncated[agent] for agent in env.possible_agents]
        return state, obs, rewards, jnp.stack(ended).all()

    counts = {agent: int(env.action_space(agent).n) for agent in env.possible_agents}
    return Batch(jax.vmap(reset), _with_auto_reset(reset, step), _keys_and_actions(counts))


def jumanji_batch(id: str) -> Batch:
    """Its ports, with the sizes and time limits of our ids, and episodes of all ages."""
    from jumanji import environments, wrappers
    from jumanji.environments.routing.lbf.generator import RandomGenerator as Field
    from jumanji.environments.routing.robot_warehouse.generator import RandomGenerator as Hall

    # Each game has whichever of Jumanji's two wrappers for restarts is the faster for it.
    if id == "foraging":
        field = Field(grid_size=8, fov=8, num_agents=2, num_food=2, force_coop=True)
        env = environments.LevelBasedForaging(field, time_limit=50)
        stepper = wrappers.VmapAutoResetWrapper(env).step
    else:
        shelves = {"shelf_rows": 1, "shelf_columns": 3, "column_height": 8}
        hall = Hall(**shelves, num_agents=4, sensor_range=1, request_queue_size=4)
        env = environments.RobotWarehouse(hall, time_limit=500)
        stepper = jax.vmap(wrappers.AutoResetWrapper(env).step)

    def reset(key: Any) -> Any:
        state, timestep = env.reset(jax.random.key_data(key))
        return state.replace(step_count=_age(key, env.time_limit)), timestep.observation

    def step(states: Any, actions: Any) -> Any:
        states, timesteps = stepper(states, actions)
        return states, timesteps.observation, timesteps.reward

    counts = np.asarray(env.action_spec.num_values)
    return Batch(
        jax.vmap(reset),
        step,
        lambda rng, shape: rng.integers(counts, size=(*shape, len(counts)), dtype=np.int32),
    )


def _age(key: Any, time_limit: int) -> Any:
    return jax.random.randint(key, (), 0, time_limit)


def jaxarc_batch() -> Batch:
    """It pays nothing for restarts: its episodes just go on after a submit, while ours restart."""
    import jaxarc
    from jaxarc.utils.buffer import stack_task_list

    tasks = [_jaxarc_task(index, task) for index, task in enumerate(worlds.arc_tasks().values())]
    env = jaxarc.BboxActionWrapper(
        jaxarc.Environment(jaxarc.JaxArcConfig(), stack_task_list(tasks))
    )

    def reset(key: Any) -> Any:
        state, timestep = env.reset(jax.random.key_data(key))
        return state, timestep.observation

    def step(state: Any, inputs: Any) -> Any:
        state, timestep = env.step(state, inputs[1])
        return state, timestep.observation, timestep.reward

    counts = {"operation": 35} | dict.fromkeys(("r1", "c1", "r2", "c2"), worlds.CANVAS)
    return Batch(jax.vmap(reset), jax.vmap(step), _keys_and_actions(counts))


def _jaxarc_task(index: int, task: Any) -> Any:
    from jaxarc.types import JaxArcTask

    def padded(split: str, side: str) -> tuple[Any, Any]:
        grids = np.full((len(task[split]), worlds.CANVAS, worlds.CANVAS), -1, np.int32)
        for canvas, pair in zip(grids, task[split], strict=True):
            canvas[: len(pair[side]), : len(pair[side][0])] = pair[side]
        return jnp.asarray(grids), jnp.asarray(grids >= 0)

    return JaxArcTask(
        *padded("train", "input"),
        *padded("train", "output"),
        len(task["train"]),
        *padded("test", "input"),
        *padded("test", "output"),
        len(task["test"]),
        jnp.int32(index),
    )


def _keys_and_actions(counts: dict[Any, int]) -> Callable[..., Any]:
    """A peer's keys are drawn beforehand too, so that it does not pay for splitting them."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        actions = {name: rng.integers(n, size=shape, dtype=np.int32) for name, n in counts.items()}
        return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32), actions

    return draw


def _with_auto_reset(reset: Callable[..., Any], step: Callable[..., Any]) -> Callable[..., Any]:
    """Restart a peer that has no auto-reset. Like ours, it pays only when some episode ends."""

    def restart(ended: Any, key: Any, old: Any) -> Any:
        return jax.tree.map(lambda new, old: jnp.where(ended, new, old), reset(key), old)

    def step_batch(states: Any, inputs: Any) -> Any:
        keys = jax.random.wrap_key_data(inputs[0])
        states, obs, rewards, ended = jax.vmap(step)(keys, states, inputs[1])
        states, obs = jax.lax.cond(
            ended.any(), jax.vmap(restart), lambda *inputs: inputs[2], ended, keys, (states, obs)
        )
        return states, obs, rewards

    return step_batch

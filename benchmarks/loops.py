"""Envs stepped from a Python loop. Actions are drawn beforehand, and episodes restart."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.worker import Task

_PLANNED_STEPS = 1000


def _plans(steps: int, draw: Callable[[], Any]) -> Iterator[list[Any]]:
    """Yield the actions of one turn after another, from a plan that is long enough to be varied."""
    return itertools.cycle(
        [[draw() for _ in range(steps)] for _ in range(0, _PLANNED_STEPS, steps)]
    )


def gridscope(*, steps: int, jit: bool = False, backend: str = "numpy", **settings: Any) -> Task:
    import gridscope as gs

    from benchmarks import worlds

    env = gs.make(**worlds.arguments(**settings), backend=backend, auto_reset=True)
    state, _ = env.reset(0)
    rng = np.random.default_rng(0)
    plans = _plans(steps, lambda: worlds.uniform(env.action_space, rng, (env.n_agents,)))
    step: Any = env.step
    if jit:
        import jax

        step = jax.jit(step)

    def run() -> None:
        nonlocal state
        for actions in next(plans):
            state, obs, *_ = step(state, actions)
        np.asarray(obs)  # JAX finishes its work only when a value is read.

    return Task(run, steps)


def gridscope_vector(*, steps: int, envs: int, **settings: Any) -> Task:
    """NumPy actions go in, and NumPy arrays come out."""
    import gridscope as gs

    from benchmarks import worlds

    batch = gs.vector_env(num_envs=envs, **worlds.arguments(**settings))
    obs, _ = batch.reset(seed=0)
    env, rng = batch.functional, np.random.default_rng(0)
    shape = envs, env.n_agents
    plans = _plans(steps, lambda: worlds.uniform(env.action_space, rng, shape))

    def run() -> None:
        for actions in next(plans):
            batch.step(actions)

    sizes: list[int] = []
    gs.tree_map(lambda leaf: sizes.append(leaf.nbytes), batch.functional_state)
    facts = {"state_bytes": sum(sizes) // envs, "obs_bytes": obs.nbytes // envs}
    return Task(run, envs * steps, facts)


def gridscope_pettingzoo(*, steps: int, id: str, backend: str) -> Task:
    import gridscope as gs

    task = _pettingzoo(gs.parallel_env(id, backend=backend), steps)
    # The default backend compiles after 2,000 steps, and no entrant is timed compiling.
    for _ in range(1 + 2000 // steps if backend == "auto" else 0):
        task.run()
    return task


def cogrid_pettingzoo(*, steps: int, id: str) -> Task:
    from cogrid.envs import registry

    return _pettingzoo(registry.make(id, backend="numpy"), steps)


def _pettingzoo(env: Any, steps: int) -> Task:
    env.reset(seed=0)
    rng = np.random.default_rng(0)
    counts = {agent: env.action_space(agent).n for agent in env.possible_agents}
    plans = _plans(steps, lambda: {agent: int(rng.integers(n)) for agent, n in counts.items()})

    def run() -> None:
        for actions in next(plans):
            env.step(actions)
            if not env.agents:
                env.reset()

    return Task(run, steps)


def gymnasium_peer(*, steps: int, id: str) -> Task:
    """Step it without Gymnasium's wrappers."""
    import gymnasium

    env: Any = gymnasium.make(id).unwrapped
    env.reset(seed=0)
    rng = np.random.default_rng(0)
    plans = _plans(steps, lambda: tuple(int(rng.integers(space.n)) for space in env.action_space))

    def run() -> None:
        for actions in next(plans):
            _, _, terminated, truncated, _ = env.step(actions)
            if terminated or truncated:
                env.reset()

    return Task(run, steps)


def pogema(*, steps: int, **settings: Any) -> Task:
    from importlib.metadata import version

    from pogema import GridConfig, pogema_v0

    env = pogema_v0(GridConfig(**settings))
    env.reset()
    rng = np.random.default_rng(0)
    plans = _plans(steps, lambda: rng.integers(5, size=settings["num_agents"]).tolist())

    def run() -> None:
        for actions in next(plans):
            _, _, terminated, truncated, _ = env.step(actions)
            if all(terminated) or all(truncated):
                env.reset()

    return Task(run, steps, {"versions": {name: version(name) for name in ("pogema", "numpy")}})


def overcooked_ai(*, steps: int, layout: str, horizon: int = 400) -> Task:
    """Call the rules directly, without the bookkeeping of its env class."""
    from importlib.metadata import version

    from overcooked_ai_py.mdp.actions import Action
    from overcooked_ai_py.mdp.overcooked_mdp import OvercookedGridworld

    rules = OvercookedGridworld.from_layout_name(layout)
    state = rules.get_standard_start_state()
    rng, choices = np.random.default_rng(0), Action.ALL_ACTIONS
    plans = _plans(steps, lambda: tuple(choices[n] for n in rng.integers(len(choices), size=2)))

    def run() -> None:
        nonlocal state
        for actions in next(plans):
            state, _ = rules.get_state_transition(state, actions)
            if state.timestep >= horizon:
                state = rules.get_standard_start_state()
            rules.lossless_state_encoding(state, horizon)

    versions = {name: version(name) for name in ("overcooked-ai", "numpy")}
    return Task(run, steps, {"versions": versions})

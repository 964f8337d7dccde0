"""One env stepped from a Python loop. Actions are drawn beforehand, and episodes restart."""

from typing import Any

import numpy as np

from benchmarks.worker import Task


def gridscope(*, steps: int, jit: bool = False, **settings: Any) -> Task:
    from benchmarks import worlds

    env = worlds.make(auto_reset=True, **settings)
    state, _ = env.reset(0)
    rng = np.random.default_rng(0)
    plan = [worlds.uniform(env.action_space, rng, (env.n_agents,)) for _ in range(steps)]
    step: Any = env.step
    if jit:
        import jax

        step = jax.jit(step)

    def run() -> None:
        nonlocal state
        for actions in plan:
            state, obs, *_ = step(state, actions)
        np.asarray(obs)  # JAX finishes its work only when a value is read.

    return Task(run, steps)


def gridscope_pettingzoo(*, steps: int, id: str) -> Task:
    import gridscope as gs

    return _pettingzoo(gs.parallel_env(id), steps)


def cogrid_pettingzoo(*, steps: int, id: str) -> Task:
    from cogrid.envs import registry

    return _pettingzoo(registry.make(id, backend="numpy"), steps)


def _pettingzoo(env: Any, steps: int) -> Task:
    env.reset(seed=0)
    rng = np.random.default_rng(0)
    plan = [
        {agent: int(rng.integers(env.action_space(agent).n)) for agent in env.possible_agents}
        for _ in range(steps)
    ]

    def run() -> None:
        for actions in plan:
            env.step(actions)
            if not env.agents:
                env.reset()

    return Task(run, steps)


def overcooked_ai(*, steps: int, layout: str, horizon: int = 400) -> Task:
    """Call the rules directly, without the bookkeeping of its env class."""
    from importlib.metadata import version

    from overcooked_ai_py.mdp.actions import Action
    from overcooked_ai_py.mdp.overcooked_mdp import OvercookedGridworld

    rules = OvercookedGridworld.from_layout_name(layout)
    state = rules.get_standard_start_state()
    numbers = np.random.default_rng(0).integers(len(Action.ALL_ACTIONS), size=(steps, 2))
    plan = [tuple(Action.ALL_ACTIONS[number] for number in pair) for pair in numbers]

    def run() -> None:
        nonlocal state
        for actions in plan:
            state, _ = rules.get_state_transition(state, actions)
            if state.timestep >= horizon:
                state = rules.get_standard_start_state()
            rules.lossless_state_encoding(state, horizon)

    versions = {name: version(name) for name in ("overcooked-ai", "numpy")}
    return Task(run, steps, {"versions": versions})

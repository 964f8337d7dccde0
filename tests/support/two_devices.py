"""Step a batch that is spread over two devices. XLA's device count needs a process of its own."""

import contextlib
import os
import sys

import gridscope as gs
import jax
import numpy as np
import toy_scopes
from stepping import assert_same

SEEDS = np.arange(4, dtype=np.uint32)


def check(axis_type, is_set):
    mesh = jax.make_mesh((2,), ("envs",), (axis_type,))
    split = jax.NamedSharding(mesh, jax.P("envs"))
    with jax.set_mesh(mesh) if is_set else contextlib.nullcontext():
        env = gs.make("yard", backend="jax", auto_reset=True, max_steps=2, plugins=[toy_scopes])
        twin = gs.make(env.config, backend="numpy")

        @jax.jit
        def play(seeds, actions):
            def step(states, _):
                result = jax.vmap(env.step)(states, actions)
                # The mean makes the devices wait for each other.
                return result.state, result.rewards.mean()

            return jax.lax.scan(step, jax.vmap(env.reset)(seeds)[0], length=3)

        actions = np.stack([twin.sample_actions(seed) for seed in SEEDS])
        states, _ = play(*jax.device_put((SEEDS, actions), split))
        expected = twin.reset(SEEDS[3])[0]
        for _ in range(3):
            expected = twin.step(expected, actions[3]).state
        assert_same(gs.tree_map(lambda leaf: np.asarray(leaf)[3], states), expected)
        assert states.agent_pos.sharding.is_equivalent_to(split, 3)
        actions[3, 0] = 99
        try:
            jax.block_until_ready(play(*jax.device_put((SEEDS, actions), split)))
        except Exception as error:
            return "At batch index 3: Agent 0 was given action 99" in str(error) or error
    return "did not raise"


if __name__ == "__main__":
    kinds = jax.sharding.AxisType
    for case in [(kinds.Auto, False), (kinds.Explicit, False), (kinds.Explicit, True)]:
        print(check(*case), flush=True)
    sys.stderr.flush()
    # JAX would report each failed callback again at exit.
    os._exit(0)

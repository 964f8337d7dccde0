"""Counts that move when a step gets slower. Timings are in benchmarks/, never here."""

import re

import gridscope as gs
import numpy as np
import pytest

pytestmark = pytest.mark.jax

ENVS = 256
# Bytes of state and bytes that a compiled step touches, for one env, and the step's kernels.
# The last two allow about a quarter more than the oldest and newest JAX need.
BUDGETS = {
    "overcooked_ai": (208, 8_500, 95),
    "overcooked_v2": (244, 9_800, 95),
    "overcooked": (208, 12_400, 130),
    "arc": (1070, 37_500, 115),
}


@pytest.mark.parametrize("scope", BUDGETS)
def test_a_batched_step_stays_within_its_budget(scope):
    import jax

    if jax.default_backend() != "cpu":
        pytest.skip("the budgets are for the CPU compiler")
    env = gs.make(scope, backend="jax", auto_reset=True)
    seeds = np.arange(ENVS, dtype=np.uint32)
    states = jax.eval_shape(jax.vmap(env.reset), seeds)[0]
    actions = jax.eval_shape(jax.vmap(env.sample_actions), seeds)
    step = jax.jit(jax.vmap(lambda *arguments: env.step(*arguments)[:4]))
    program = step.lower(states, actions).compile()
    counts = (
        sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(states)) // ENVS,
        int(program.cost_analysis()["bytes accessed"]) // ENVS,
        len(re.findall(r" fusion\(", program.as_text())),
    )
    assert all(np.less_equal(counts, BUDGETS[scope])), counts

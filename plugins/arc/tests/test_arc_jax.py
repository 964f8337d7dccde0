"""Compiled and batched episodes."""

import functools

import gridscope as gs
import numpy as np
import pytest
from gridscope_arc import BboxAction, arc_reset, arc_step

jax = pytest.importorskip("jax")
eqx = pytest.importorskip("equinox")
pytestmark = pytest.mark.jax


def assert_same(found, wanted):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert np.allclose(a, b, rtol=0, atol=1e-5 if a.dtype.kind == "f" else 0)


def random_actions(form, rng, count):
    """Small selections near the grid, so that floods and rotations take effect."""
    operation, row, col, size = rng.integers([35, 9, 9, 3], size=(count, 1, 4), dtype=np.int32).T
    operation, row, col, size = operation.T, row.T, col.T, size.T
    if form == "bbox":
        return operation, row, col, row + size, col + size
    if form == "flat":
        return (operation * 30 + row) * 30 + col
    rows, cols = ((np.arange(30) - start).astype(np.uint8) <= size for start in (row, col))
    return operation, (rows[:, :, None] & cols[:, None])[:, None]


@pytest.mark.parametrize(
    ("count", "steps", "form", "features"),
    [
        (1, 30, "flat", ["canvas", "input", "clipboard", "demonstrations", "target"]),
        (32, 12, "mask", None),
        pytest.param(1024, 1, "bbox", None, marks=pytest.mark.slow),
    ],
)
def test_a_batch_equals_its_envs_run_one_by_one_on_numpy(count, steps, form, features):
    settings = {"selection_format": form, "features": features, "history": 3, "max_steps": 9}
    single = gs.make("arc", auto_reset=True, **settings)
    step = jax.jit(jax.vmap(gs.make(single.config, backend="jax").step))

    def stacked(trees):
        return gs.tree_map(lambda *leaves: np.stack(leaves), *trees)

    rng = np.random.default_rng(count)
    states = [single.reset(seed)[0] for seed in range(count)]
    batch = stacked(states)
    for _ in range(steps):
        actions = random_actions(form, rng, count)
        wanted = [
            single.step(state, gs.tree_map(lambda leaf, i=i: leaf[i], actions))
            for i, state in enumerate(states)
        ]
        found = jax.device_get(step(batch, actions))
        assert_same(found, stacked(wanted))
        states, batch = [result.state for result in wanted], found.state


@pytest.mark.native
@pytest.mark.parametrize(
    ("canvas", "form"), [((30, 30), "bbox"), pytest.param((11, 70), "mask", marks=pytest.mark.slow)]
)
def test_native_code_plays_as_numpy_does(canvas, form):
    env = gs.make("arc", canvas=canvas, selection_format=form, auto_reset=True, history=2)
    native, state = gs.make(env.config, backend="native"), env.reset(0)[0]
    for seed in range(200):
        wanted = env.step(state, actions := env.sample_actions(seed))
        assert_same(native.step(state, actions), wanted)
        state = wanted.state


class OwnAction(eqx.Module):
    operation: jax.Array
    row: jax.Array
    col: jax.Array


@pytest.mark.parametrize(
    "jit", [functools.partial(jax.jit, static_argnames=["config"]), eqx.filter_jit]
)
def test_the_config_is_static_and_equal_configs_are_traced_once(jit):
    traces = []

    @jit
    def first_step(key, action, config):
        traces.append(config)
        return arc_step(arc_reset(key, config, task="mirror")[0], action, config).obs[0, 1, 2]

    action = OwnAction(*np.array([[4], [1], [2]], np.int32))
    for allowed in ([4, 34], (34, 4)):
        env = gs.make("arc", backend="jax", selection_format="point", allowed_operations=allowed)
        assert first_step(jax.random.key(0), action, env.config) == 4
    assert len(traces) == 1


def test_compiled_errors_name_the_env_and_the_cause():
    env = gs.make("arc", backend="jax", allowed_operations=range(10))

    @jax.jit
    @jax.vmap
    def first_obs(task, operation):
        state, _ = env.reset(0, task=task)
        return env.step(state, BboxAction(operation[None], *[[0]] * 4)).obs

    assert first_obs(np.array([0, 5]), np.array([1, 9]))[:, 0, 0, 0].tolist() == [1, 9]
    for tasks, operations, words in [
        ([0, 0], [0, 99], "batch index 1: Agent 0 was given operation 99, but valid .* 0 to 34"),
        ([0, 0], [34, 0], "batch index 0: Agent 0 was given operation 34, which is not allowed"),
        ([0, 6], [0, 0], "batch index 1: There is no task 6. Choose from 0 to 5"),
    ]:
        with pytest.raises(Exception, match=words):
            first_obs(np.array(tasks), np.array(operations)).block_until_ready()

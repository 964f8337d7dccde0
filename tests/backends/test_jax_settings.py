"""An env works under the settings and transformations that JAX's users choose."""

import os
import subprocess
import sys
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from stepping import assert_same

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.jax

SEEDS = np.arange(4, dtype=np.uint32)
INSTALLED = ["overcooked", "overcooked_ai", "overcooked_v2", "search_rescue/random", "arc"]
SCOPES = [
    "yard",
    *(
        pytest.param(id, marks=pytest.mark.slow)
        for id in [*INSTALLED, "foraging", "warehouse", "pathfinding"]
    ),
]


def make(id="yard", **settings):
    return gs.make(id, backend="jax", plugins=[toy_scopes], **settings)


def batch_shapes(env):
    states, _ = jax.eval_shape(jax.vmap(env.reset), SEEDS)
    return states, jax.eval_shape(jax.vmap(env.sample_actions), SEEDS)


def run_python(*arguments, **variables):
    paths = [str(Path(toy_scopes.__file__).parent), *sys.path]
    variables |= {"PYTHONPATH": os.pathsep.join(paths), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=300
    )


@pytest.mark.parametrize("id", SCOPES)
def test_a_step_traces_under_strict_settings_and_every_kind_of_mesh(id):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        env = make(id, auto_reset=True)
        step, shapes = jax.vmap(env.step), batch_shapes(env)
        mesh, split = jax.sharding.Mesh(jax.devices()[:1], "envs"), jax.P("envs")
        mapped = jax.shard_map(step, mesh=mesh, in_specs=split, out_specs=split)
        assert jax.eval_shape(mapped, *shapes).obs.shape[0] == len(SEEDS)
    explicit = jax.NamedSharding(jax.make_mesh((1,), ("envs",)), split)
    placed = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=explicit), shapes
    )
    assert jax.jit(step).trace(*placed).out_info.obs.sharding.spec[0] == "envs"


def test_a_step_leaks_no_tracer():
    env = make(auto_reset=True)
    with jax.checking_leaks():
        lowered = jax.jit(jax.vmap(env.step)).lower(*batch_shapes(env))
    assert lowered.out_info.done.shape == SEEDS.shape


@pytest.mark.slow
def test_a_batch_on_two_devices_steps_truly_and_raises_without_hanging():
    done = run_python("-m", "two_devices", JAX_NUM_CPU_DEVICES="2")
    assert (done.stdout, done.returncode) == ("True\n" * 3, 0), done.stderr[-3000:]


@pytest.mark.parametrize("wrap", [lambda fn: fn, jax.jit], ids=["eager", "jit"])
def test_donating_a_state_harms_neither_the_env_nor_another_result(wrap):
    env = make("tally", n_agents=2)
    step, actions = jax.jit(env.step, donate_argnums=0), np.ones(2, np.int32)
    first = wrap(env.step)(wrap(env.reset)(0)[0], actions)
    expected = gs.make(env.config, backend="numpy").step(first.state, actions)
    for state in (first.state, wrap(env.step)(wrap(env.reset)(0)[0], actions).state):
        assert_same(step(state, actions), expected)
    assert not any(leaf.is_deleted() for leaf in jax.tree.leaves(first[1:]))
    for _ in range(2):
        assert step(wrap(env.reset)(0)[0], actions).state.time == 1


def test_an_exported_step_survives_serialising():
    pytest.importorskip("flatbuffers")
    env = make("tally", n_agents=2)
    state, actions = env.reset(0)[0], np.ones(2, np.int32)
    data = jax.export.export(jax.jit(env.try_step))(state, actions).serialize()
    result, failed = jax.export.deserialize(data).call(state, actions)
    assert_same(result, env.step(state, actions))
    assert not failed


def test_a_state_is_a_pytree_though_jax_is_imported_after_it_was_made():
    program = (
        "import sys, gridscope as gs, toy_scopes\n"
        "state, _ = gs.make('tally', plugins=[toy_scopes]).reset(0)\n"
        "assert 'jax' not in sys.modules\n"
        "import jax\n"
        "print(len(jax.tree.leaves(state)))\n"
    )
    assert run_python("-c", program).stdout == "5\n"


@pytest.mark.parametrize("place", ["when", "rare", "switch", "fori_loop", "while_loop"])
def test_try_step_flags_a_check_inside_any_control_flow_without_a_callback(place):
    @gs.hookimpl
    def gridscope_interaction_handlers(world):
        backend = world.backend

        def rule(state, actions):
            def checked(total):
                return world.check(total + 100, actions[1] == 1, "Forbidden.")

            acts, total = actions[0] == 1, state.total
            total = {
                "when": lambda: backend.when(acts, checked, total),
                "rare": lambda: backend.when(acts, checked, total, rare=True),
                "switch": lambda: backend.switch(actions[0], [lambda t: t, checked], total),
                "fori_loop": lambda: backend.fori_loop(
                    3, lambda i, t: backend.when(acts & (i == 1), checked, t), total
                ),
                "while_loop": lambda: backend.while_loop(
                    lambda t: acts & (t[0] < 50), checked, total
                ),
            }[place]()
            return state.replace(total=total)

        yield gs.InteractionHandler("forbid", rule)

    plugins = [toy_scopes, gridscope_interaction_handlers]
    env = gs.make("tally", backend="jax", n_agents=2, plugins=plugins, handlers=["forbid"])
    host = gs.make(env.config, backend="numpy")
    state, actions = host.reset(0)[0], np.array([[0, 0], [0, 1], [1, 0], [1, 1], [0, 9]], np.int32)
    traced = jax.jit(jax.vmap(env.try_step, (None, 0))).trace(state, actions)
    expected = [False, False, False, True, True]
    assert "callback" not in str(traced.jaxpr)
    assert traced.lower().compile()(state, actions)[1].tolist() == expected
    assert [bool(host.try_step(state, each)[1]) for each in actions] == expected

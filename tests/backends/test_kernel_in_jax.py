"""A native or default env under JAX's transformations."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from stepping import assert_same, each, fails

jax = pytest.importorskip("jax")
eqx = pytest.importorskip("equinox")
pytest.importorskip("llvmlite")
jnp = jax.numpy
pytestmark = pytest.mark.native

SEEDS = np.arange(4, dtype=np.uint32)
GOOD = np.array([[0, 1], [1, 1], [1, 0], [0, 0]], np.int32)
BAD = GOOD.copy()
BAD[2, 1] = 7
MESSAGE = "At batch index 2: Agent 1 was given action 7, but valid actions are 0 to 1"


def tally(*plugins, **settings):
    return gs.make("tally", n_agents=2, plugins=[toy_scopes, *plugins], **settings)


def kernels(lowered):
    return re.findall(r"custom_call @(?:gridscope_|__gpu).*", lowered.as_text())


@pytest.fixture(scope="module")
def env():
    return tally(auto_reset=True, max_steps=3)


@pytest.fixture(scope="module")
def host(env):
    return gs.make(env, backend="numpy")


@pytest.fixture
def states(host):
    return each(host.reset, SEEDS)[0]


@pytest.mark.parametrize("backend", ["auto", "native"])
def test_a_scan_is_two_kernels_and_plays_numpys_episodes(backend):
    env = gs.make("yard", backend=backend, auto_reset=True, max_steps=3, plugins=[toy_scopes])
    host = gs.make(env, backend="numpy")
    plan = np.random.default_rng(0).integers(len(env.action_names), size=(7, 4, 2), dtype=np.int32)

    def play(keys):
        def step(states, actions):
            result = jax.vmap(env.step)(states, actions)
            return result.state, result

        return jax.lax.scan(step, jax.vmap(env.reset)(keys)[0], plan)[1]

    keys = jax.vmap(jax.random.key)(SEEDS)
    lowered = jax.jit(play).lower(keys)
    assert len(kernels(lowered)) == 2
    results, states = lowered.compile()(keys), each(host.reset, SEEDS)[0]
    for time, actions in enumerate(plan):
        expected = each(host.step, states, actions)
        assert_same(gs.tree_map(lambda x, time=time: np.asarray(x)[time], results), expected)
        states = expected.state


def test_the_jax_backend_has_no_kernel(env, states):
    assert not kernels(jax.jit(jax.vmap(gs.make(env, backend="jax").step)).lower(states, GOOD))


def test_nested_vmap_takes_unbatched_arguments_and_any_axis(env, host, states):
    step = jax.vmap(jax.vmap(env.step, (0, None)), (None, 1))
    results = jax.jit(step)(states, GOOD.T)
    for row, actions in enumerate(GOOD):
        expected = each(host.step, states, np.tile(actions, (4, 1)))
        assert_same(gs.tree_map(lambda x, row=row: np.asarray(x)[row], results), expected)
    fails("At batch index (2, 0): Agent 1", jax.jit(step), states, BAD.T)
    none = gs.tree_map(lambda x: x[:0], (states, GOOD))
    assert jax.jit(jax.vmap(env.step))(*none).obs.shape == (0, 2, 1)


def test_unused_results_are_not_computed(env, states):
    lowered = jax.jit(lambda s, a: jax.vmap(env.try_step)(s, a)[0].rewards).lower(states, GOOD)
    assert kernels(lowered)[0].endswith("-> (tensor<4x2xf32>, tensor<4xi1>)")


def test_errors_name_the_env_whatever_is_used(env, states):
    step = jax.vmap(env.step)
    with pytest.raises(gs.StepError, match=MESSAGE):
        step(states, BAD)
    with pytest.raises(eqx.EquinoxRuntimeError, match=MESSAGE):
        eqx.filter_jit(lambda s, a: step(s, a).obs)(states, BAD)
    fails(
        "Agent 0 was given", jax.jit(jax.vmap(lambda s: env.step(s, np.array([2**32, 0])))), states
    )
    with pytest.raises(gs.StepError, match="shape"):
        jax.jit(step)(states, GOOD[:, :1])
    with pytest.raises(gs.StepError, match="another env"):
        jax.jit(jax.vmap(tally(goal=7).step))(states, GOOD)


def test_a_plugins_check_is_worded_from_the_state_before_the_step():
    @gs.hookimpl
    def gridscope_reward_terms(world):
        def limit(_, state, actions):
            return world.check(state.total, state.total > 3, "{n} is too many.", n=state.total)

        yield gs.RewardTerm("limit", limit)

    env = tally(gridscope_reward_terms, rewards={"limit": 1})
    state = env.reset(0)[0].replace(total=[3, 0])
    fails("4 is too many.", jax.jit(env.step), state, np.array([1, 0]))


def test_try_step_has_no_callback_and_a_failed_env_keeps_its_state(env, host, states):
    lowered = jax.jit(jax.vmap(env.try_step)).lower(states, BAD)
    assert "callback" not in lowered.as_text()
    result, failed = lowered.compile()(states, BAD)
    assert failed.tolist() == [False, False, True, False]
    assert result.state.time.tolist() == [1, 1, 0, 1]


def test_grad_goes_round_it_and_donation_harms_nothing(env, host, states):
    def total(scale, actions):
        def step(states, joint):
            result = jax.vmap(env.step)(states, joint)
            return result.state, result.rewards * scale

        return jax.lax.scan(step, states, actions)[1].sum()

    assert jax.jit(jax.grad(total))(1.0, np.stack([GOOD, GOOD])) == 4
    kept, donated = (gs.tree_map(jnp.array, states) for _ in range(2))
    expected = each(host.step, states, GOOD)
    assert_same(jax.jit(jax.vmap(env.step))(kept, GOOD), expected)
    assert_same(kept, states)
    assert_same(jax.jit(jax.vmap(env.step), donate_argnums=0)(donated, GOOD), expected)
    assert donated.total.is_deleted()


def test_strict_settings_and_64_bits(host, states):
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.checking_leaks(),
    ):
        env = gs.make(host, backend="auto")
        step, wide = jax.jit(jax.vmap(env.step)), GOOD.astype(np.int64)
        assert_same(jax.jit(jax.vmap(env.reset))(SEEDS + np.int64(2**32))[0], states)
        assert_same(step(states, wide), each(host.step, states, GOOD))
        wide[2, 1] = 2**32
        fails("At batch index 2: Agent 1", step, states, wide)


def test_other_platforms_and_exports_get_the_plain_rules(env, host, states):
    pytest.importorskip("flatbuffers")
    mesh, split = jax.sharding.Mesh(jax.devices()[:1], "envs"), jax.P("envs")
    mapped = jax.shard_map(jax.vmap(env.try_step), mesh=mesh, in_specs=split, out_specs=split)
    assert not kernels(jax.jit(mapped).trace(states, GOOD).lower(lowering_platforms=("tpu",)))
    exported = jax.export.export(jax.jit(jax.vmap(env.try_step)))(states, GOOD)
    assert "gridscope_" not in "".join(re.findall(r"custom_call @\w+", exported.mlir_module()))
    call = jax.export.deserialize(exported.serialize()).call
    assert_same(call(states, GOOD)[0], each(host.step, states, GOOD))
    assert call(states, BAD)[1].tolist() == [False, False, True, False]


def test_every_other_function_can_be_traced():
    env = gs.make("yard", layouts=["small", "open"], plugins=[toy_scopes])
    host = gs.make(env, backend="numpy")

    def use(env, seed):
        state, obs = env.reset(seed, layout_index=seed % 2)
        key, other = env.world.random.split(state.rng_key)
        actions = env.sample_actions(key)
        moved = next(iter(env.phases.values()))(state, actions)
        team = gs.Team(env, {1: "random"})
        return [
            (state, obs, actions, moved, env.reset(seed, layout_index=1), env.observe(moved)),
            (env.action_mask(state), env.global_state(state)),
            env.compute_rewards(state, moved, actions),
            env.world.random.randint(other, 0, 9, 3),
            team.act(state, obs, other, team.first_memory, actions)[0],
        ]

    expected = each(lambda seed: use(host, seed), SEEDS)
    assert_same(jax.jit(jax.vmap(lambda seed: use(env, seed)))(SEEDS), expected)
    with pytest.raises(gs.ConfigError, match="backend='jax'"):
        jax.jit(lambda seed: gs.rollout(env, seed=seed))(0)


def test_known_jax_arrays_give_numpys(env, host):
    state = gs.tree_map(jnp.asarray, host.reset(0)[0])
    jax.jit(env.step)(state, GOOD[0])
    result = env.step(state, jnp.asarray(GOOD[0]))
    assert type(result.obs) is np.ndarray
    assert_same(result, host.step(state, GOOD[0]))


def test_kernels_that_differ_only_in_a_large_table_stay_apart():
    def paying(amount):
        @gs.hookimpl
        def gridscope_reward_terms(world):
            table = world.backend.constant(np.arange(5000, dtype=np.float32) + amount)
            yield gs.RewardTerm("paid", lambda _, state, a: world.backend.take(table, a))

        env = tally(gridscope_reward_terms, rewards={"paid": 1})
        return lambda step=jax.jit(env.try_step): step(env.reset(0)[0], GOOD[0])[0].rewards.tolist()  # noqa: B008

    first, second = paying(1), paying(5)
    assert [first(), second(), first()] == [[1, 2], [5, 6], [1, 2]]


def test_rules_that_only_xla_can_compile_warn_once():
    @gs.hookimpl
    def gridscope_reward_terms(world):
        def spectrum(_, state, actions):
            return abs(world.xp.fft.fft(state.total.astype(np.float32))).astype(np.float32)

        yield gs.RewardTerm("spectrum", spectrum)

    env = tally(gridscope_reward_terms, rewards={"spectrum": 1})
    host = gs.make(env, backend="numpy")
    with pytest.warns(gs.PluginWarning, match="spectrum") as caught:
        result = jax.jit(lambda seed: env.step(env.reset(seed)[0], GOOD[0]))(0)
    assert len(caught) == 1
    assert_same(result, host.step(host.reset(0)[0], GOOD[0]))


@pytest.mark.parametrize(("backend", "count"), [(None, 1), ("jax", 0)])
def test_the_adapters_use_the_kernel(backend, count, host):
    settings = {"backend": backend, "n_agents": 2, "plugins": [toy_scopes]}
    marl, key = gs.jaxmarl_env("tally", **settings), jax.random.key(0)
    state, actions = marl.reset(key)[1], {"agent_0": 1, "agent_1": 0}
    assert isinstance(state.total, jax.Array)
    assert len(kernels(jax.jit(marl.step).lower(key, state, actions))) == count

    zoo = gs.parallel_env(gs.make(host, backend=backend or "auto"))
    state = zoo.jax_reset(3)[0]
    assert_same(zoo.jax_step(state, [1, 0]), host.step(host.reset(3)[0], [1, 0]))
    assert len(kernels(jax.jit(zoo.jax_step).lower(state, GOOD[0]))) == count
    with pytest.raises(gs.StepError, match="Agent 1 was given action 7"):
        zoo.jax_step(state, BAD[2])


@pytest.mark.parametrize("backend", ["auto", "jax"])
def test_a_state_keeps_jaxmarls_codes_and_its_structure(backend):
    class Plugin:
        @gs.hookimpl
        def gridscope_scopes(self):
            def view(world):
                return gs.JaxMarlView(codes={"agent_pos": lambda places: places.sum()})

            yield gs.GridScope("coded", layouts={"one": ["+ "]}, adapters={"jaxmarl": view})

    marl, key = gs.jaxmarl_env("coded", backend=backend, plugins=[Plugin()]), jax.random.key(0)
    first = jax.eval_shape(marl.reset, key)[1]
    second = jax.eval_shape(marl.step, key, first, {"agent_0": 0})[1]
    assert jax.tree.structure(second) == jax.tree.structure(first)
    assert jax.eval_shape(lambda state: state.agent_pos == jnp.int32(0), second).shape == ()


def run_script(body, **variables):
    opening = """
        import os, sys
        if os.environ.get("WITHOUT"):
            sys.modules[os.environ["WITHOUT"]] = None
        import jax, numpy as np, gridscope as gs, toy_scopes
        env = gs.make("tally", n_agents=2, plugins=[toy_scopes])
        states, _ = jax.jit(jax.vmap(env.reset))(np.arange(4))
        good = np.ones((4, 2), np.int32)
        bad = good.copy()
        bad[3, 1] = 7
    """
    paths = [str(Path(toy_scopes.__file__).parent), *sys.path]
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(opening) + textwrap.dedent(body)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "JAX_PLATFORMS": "cpu"} | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.split()


@pytest.mark.slow
def test_without_llvmlite_a_default_env_is_plain_jax():
    body = "print(jax.jit(jax.vmap(env.step))(states, good).state.time.sum())"
    assert run_script(body, WITHOUT="llvmlite", PYTHONWARNINGS="error") == ["4"]


@pytest.mark.slow
def test_another_process_runs_the_program_from_jaxs_cache_on_disk(tmp_path):
    body = "print(jax.jit(jax.vmap(env.try_step))(states, good)[0].state.time.sum())"
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    found = []
    for _ in range(2):
        assert run_script(body, **settings) == ["4"]
        found.append(sorted(tmp_path.glob("*try_step*")))
    assert found[0] == found[1] != []


@pytest.mark.slow
def test_each_device_steps_its_own_share_and_errors_count_over_all():
    body = """
        def play(states, actions):
            def step(states, _):
                result = jax.vmap(env.step)(states, actions)
                return result.state, result.rewards.mean()
            return jax.lax.scan(step, states, length=2)

        kinds, spec = jax.sharding.AxisType, jax.P("envs")
        for kind in (kinds.Auto, kinds.Explicit, None):
            mesh = jax.make_mesh((2,), ("envs",), (kind or kinds.Auto,))
            split = jax.NamedSharding(mesh, spec)
            mapped = jax.shard_map(play, mesh=mesh, in_specs=spec, out_specs=spec)
            run = jax.jit(play if kind else mapped)
            given = jax.device_put((states, good), split)
            last = run(*given)[0]
            assert last.total.sharding.is_equivalent_to(split, 2)
            assert (np.asarray(last.total) == np.asarray(states.total) + 2).all()
            lines = run.lower(*given).compile().as_text().splitlines()
            (call,) = [line for line in lines if 'custom_call_target="gridscope_' in line]
            assert "[2,2]" in call and "[4,2]" not in call, call
            try:
                jax.block_until_ready(run(*jax.device_put((states, bad), split)))
            except Exception as error:
                print("At batch index 3: Agent 1 was given action 7" in str(error), flush=True)
        os._exit(0)
    """
    assert run_script(body, JAX_NUM_CPU_DEVICES="2") == ["True"] * 3

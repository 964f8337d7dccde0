"""A native or default env on a GPU. Where JAX finds none, the same kernels run on a mock."""

import importlib.metadata
import re
import subprocess
import warnings

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from example_plugins import IDS, plugin
from stepping import as_numpy, assert_same, each, fails

jax = pytest.importorskip("jax")
pytest.importorskip("llvmlite")

from gridscope.backends.native.compiler import gpu, machine  # noqa: E402
from mock_gpu import IS_REAL, as_gpu_kernel, gpu_or_mock  # noqa: E402

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::gridscope.PluginWarning")]

WORLDS = {
    **{id: {"id": id} for id in ("overcooked", "overcooked_ai", "overcooked_v1", "overcooked_v2")},
    **{id: {"id": id} for id in ("search_rescue", "arc", "foraging", "warehouse", "pathfinding")},
    "near_food": {"id": "foraging", "players": 3, "max_num_food": 3, "sight": 2},
    "random_rescue": {"id": "search_rescue/random"},
    "crowd": {"id": "pathfinding", "num_agents": 40, "size": 32},
    **{name: {"id": id} for name, id in IDS.items()},
}
N_ENVS, N_STEPS, MAX_STEPS = (37, 90, 40) if IS_REAL else (3, 7, 5)
WAYS = [("auto", 4), *([("auto", None), ("jax", None)] if IS_REAL else [])]
PLAN = np.random.default_rng(0).integers(2, size=(6, 4, 2), dtype=np.int32)


def made(world, **settings):
    plugins = [plugin(world)] if world in IDS else []
    return gs.make(**WORLDS[world], plugins=plugins, auto_reset=True, **settings)


def tally(*plugins, **settings):
    return gs.make("tally", n_agents=2, plugins=[toy_scopes, *plugins], auto_reset=True, **settings)


def first_states(env, count=4):
    return each(gs.make(env, backend="numpy").reset, np.arange(count))[0]


def scanned(step, **settings):
    def turn(states, actions):
        result = step(states, actions)
        return result.state, result

    return lambda states, plan: jax.lax.scan(turn, states, plan, **settings)[1]


def on_numpy(env, states, plan):
    host = gs.make(env, backend="numpy")

    def turn(actions):
        nonlocal states
        result = each(host.step, states, actions)
        states = result.state
        return result

    return each(turn, plan)


def spoilt(*mistakes):
    plan = PLAN.copy()
    for time, env, action in mistakes:
        plan[time, env, 1] = action
    return plan


def paying(amount):
    @gs.hookimpl
    def gridscope_reward_terms(world):
        yield gs.RewardTerm("paid", lambda _, state, actions: amount(world, state))

    return tally(gridscope_reward_terms, rewards={"paid": 1})


def cases(quick):
    slow = [pytest.mark.slow]
    return [pytest.param(world, marks=[] if world in quick else slow) for world in WORLDS]


@pytest.mark.parametrize(("backend", "lanes"), WAYS)
@pytest.mark.parametrize("world", cases(quick=["overcooked_ai", "warehouse"]))
def test_every_world_plays_numpys_episodes(world, backend, lanes):
    env = made(world, backend=backend, max_steps=MAX_STEPS)
    seeds = np.arange(N_ENVS, dtype=np.uint32)
    host = gs.make(env, backend="numpy")
    plan = each(lambda time: each(host.sample_actions, seeds + N_ENVS * time), np.arange(N_STEPS))

    def play(seeds, plan):
        states, obs = jax.vmap(env.reset)(seeds)
        return (states, obs), scanned(jax.vmap(env.step))(states, plan)

    with gpu_or_mock(lanes):
        start, steps = as_numpy(jax.jit(play)(seeds, plan))
    assert_same(start, each(host.reset, seeds))
    assert_same(steps, on_numpy(env, start[0], plan))


@pytest.mark.parametrize("world", cases(quick=["overcooked_ai"]))
def test_rubbish_in_states_and_actions_stays_inside_each_envs_memory(world):
    env, rng = made(world, checks=False), np.random.default_rng(0)
    host = gs.make(env, backend="numpy")
    good = first_states(env, 3), each(host.sample_actions, np.arange(3))

    def spoil(leaf):
        if leaf.dtype.kind not in "iu":
            return leaf
        least, most = np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max
        extreme = rng.choice([least, most, most // 2, 99, 0], leaf.shape[1:])
        return np.stack([leaf[0], extreme.astype(leaf.dtype), leaf[2]])

    with gpu_or_mock(8):
        step = jax.jit(jax.vmap(env.try_step))
        results = [as_numpy(step(*gs.tree_map(spoil, good))[0]) for _ in range(4)]
    expected = gs.tree_map(lambda leaf: leaf[::2], each(host.step, *good))
    for result in results:
        assert_same(gs.tree_map(lambda leaf: leaf[::2], result), expected)


@pytest.mark.parametrize("settings", [{}, {"reverse": True}, {"unroll": 4}])
def test_a_scan_asks_for_failures_only_when_it_has_ended(settings):
    env, order = tally(), -1 if "reverse" in settings else 1
    states, run = first_states(env), scanned(jax.jit(jax.vmap(env.step)), **settings)
    with gpu_or_mock():
        lowered = jax.jit(run).lower(states, PLAN)
    program = lowered.compile()
    found = gs.tree_map(lambda leaf: np.asarray(leaf)[::order], program(states, PLAN))
    assert_same(found, on_numpy(env, states, PLAN[::order]))
    branches = [line for line in program.as_text().splitlines() if " conditional(" in line]
    entry = program.as_text().partition("\nENTRY")[2]
    assert [line for line in branches if line in entry]
    assert not [line for line in branches if "/while/" in line]

    fails("At batch index 3: Agent 1 was given action 7", program, states, spoilt((5, 3, 7)))
    twice = spoilt((1, 2, 8), (4, 2, 9))[::order]
    fails("At batch index 2: Agent 1 was given action 8", program, states, twice)
    assert_same(program(states, PLAN).state.time[::order], found.state.time)


def test_a_plugins_check_in_a_scan_is_worded_from_the_state_at_that_step():
    env = paying(lambda w, s: w.check(s.total, s.time == 4, "Not at time {t}.", t=s.time))
    with gpu_or_mock():
        run = jax.jit(scanned(jax.vmap(env.step)))
        fails("At batch index 0: Not at time 4.", run, first_states(env), 0 * PLAN)


def test_failures_are_found_wherever_the_step_is():
    env, bad = tally(), spoilt((2, 1, 7))
    states, step = first_states(env), jax.vmap(env.step)
    split, by_step = jax.P("envs"), jax.P(None, "envs")
    mesh = jax.sharding.Mesh(jax.devices()[:1], "envs")

    def in_branch(states, actions):
        return jax.lax.cond(actions.sum() > 3, step, lambda s, a: step(s, 0 * a), states, actions)

    def nested(states, plan):
        def inner(states, part):
            return gs.tree_map(lambda leaf: leaf[-1], scanned(step)(states, part))

        return scanned(inner)(states, plan.reshape(3, 2, 4, 2))

    def with_gradient(states, plan):
        return jax.grad(lambda x: (x * scanned(step)(states, plan).rewards).sum())(1.0)

    for run in (
        lambda states, plan: step(states, plan[2]),
        jax.vmap(scanned(env.step), (0, 1)),
        scanned(in_branch),
        nested,
        with_gradient,
        jax.shard_map(scanned(step), mesh=mesh, in_specs=(split, by_step), out_specs=by_step),
    ):
        with gpu_or_mock():
            program = jax.jit(run).lower(states, PLAN).compile()
        jax.block_until_ready(program(states, PLAN))
        fails("At batch index 1: Agent 1 was given action 7", program, states, bad)
    with gpu_or_mock(), pytest.raises(gs.StepError, match="At batch index 1: Agent 1"):
        step(states, bad[2])


def test_a_failed_env_keeps_its_state_and_arguments_are_left_alone():
    env = tally()
    states, bad = jax.device_put(first_states(env)), spoilt((0, 2, 7))[0]
    # One array is two fields, which are both updated in place.
    states = states.replace(truncated=states.terminated)
    before = gs.tree_map(np.array, states)
    with gpu_or_mock():
        result, failed = as_numpy(jax.jit(jax.vmap(env.try_step))(states, bad))
    assert failed.tolist() == [False, False, True, False]
    assert result.state.time.tolist() == [1, 1, 0, 1]
    assert not result.obs[2].any()
    assert_same(states, before)


def test_a_loop_that_only_its_check_would_end_does_end():
    def endless(world, state):
        def turn(n):
            return world.check(n, n > 5, "It went on.")

        return world.backend.while_loop(lambda n: n > 5, turn, state.total.max()) + state.total

    env = paying(endless)
    states = first_states(env).replace(total=np.array([[0, 0], [9, 0], [0, 0], [0, 0]], np.int32))
    with gpu_or_mock():
        failed = jax.jit(jax.vmap(env.try_step))(states, PLAN[0])[1]
    assert failed.tolist() == [False, True, False, False]


def test_a_world_that_does_not_fit_uses_the_plain_rules_and_says_so(monkeypatch):
    def wasteful(world, state):
        cells = world.xp.arange(20_000, dtype=np.int32) * (state.total[0] + 1)
        return world.xp.cumsum(cells % 7)[-2:].astype(np.float32)

    monkeypatch.setattr(gpu, "_MOST_SCRATCH_BYTES", 2**16)
    env = paying(wasteful)
    states, run = first_states(env), jax.jit(scanned(jax.vmap(env.step)))
    with gpu_or_mock(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        assert_same(run(states, PLAN), on_numpy(env, states, PLAN))
    (warning,) = [each for each in caught if each.category is gs.PluginWarning]
    assert re.search("not as one kernel, since .* working memory", str(warning.message))
    fails("At batch index 1: Agent 1", run, states, spoilt((2, 1, 7)))


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_no_negation_is_left_for_nvidias_assembler_to_drop(dtype):
    def fn(a, b, c, xp=jax.numpy):
        extremes = [pick(pick(a, -b), c) for pick in (xp.maximum, xp.minimum)]
        return [*extremes, xp.maximum(abs(a), abs(b))]

    arrays = [*np.random.default_rng(0).integers(-99, 99, (3, 96)).astype(dtype)]
    assert_same(as_gpu_kernel(4, fn)(*arrays), fn(*arrays, xp=np))
    assert "neg.s" not in gpu.GpuKernel(fn, arrays, (), {}).ptx


def lowered_for_gpu(env, count=64):
    states = jax.eval_shape(jax.vmap(env.reset), np.arange(count))[0]
    actions = jax.eval_shape(jax.vmap(env.sample_actions), np.arange(count))
    traced = jax.jit(jax.vmap(env.try_step)).trace(states, actions)
    return traced.lower(lowering_platforms=("cuda",)).as_text()


def test_a_step_lowers_to_one_launch_and_nothing_else():
    text = lowered_for_gpu(made("overcooked_ai"))
    assert re.findall(r"custom_call @(\S+?)\(", text) == [gpu.TARGET]
    assert set(re.findall(r"stablehlo\.(\w+)", text)) <= {"custom_call", "constant"} | {
        "output_operand_alias"
    }
    assert "custom_call" not in lowered_for_gpu(made("overcooked_ai", backend="jax"))


@pytest.mark.slow
@pytest.mark.parametrize("world", [*WORLDS, "floats"])
def test_nvidias_assembler_takes_the_ptx(world, tmp_path, monkeypatch):
    try:
        files = importlib.metadata.files("nvidia-cuda-nvcc-cu12")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("it needs `--group ptx`")
    (ptxas,) = [file.locate() for file in files if file.name == "ptxas"]
    texts, translate = [], machine.ptx
    monkeypatch.setattr(machine, "ptx", lambda text: texts.append(translate(text)) or texts[-1])
    floats = paying(lambda w, s: w.xp.tanh(s.total.astype(np.float32) % 1.5))
    lowered_for_gpu(floats if world == "floats" else made(world))
    (tmp_path / "step.ptx").write_text(texts[-1])
    assert ".extern" not in texts[-1]
    for chip in ("sm_70", "sm_90"):
        subprocess.run([ptxas, f"-arch={chip}", "step.ptx"], cwd=tmp_path, check=True)

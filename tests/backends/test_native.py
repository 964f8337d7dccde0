"""The native backend gives what NumPy gives, fails as NumPy fails, and is safe on any input."""

import gc
import inspect
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import textwrap
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import gridscope as gs
import numpy as np
import pytest

jax = pytest.importorskip("jax")
pytest.importorskip("llvmlite")

from gridscope.arrays.tree import named_leaves, tree_index, tree_map, tree_stack  # noqa: E402
from gridscope.backends.executor import Batch  # noqa: E402
from gridscope.backends.native.compiler import machine  # noqa: E402
from gridscope.backends.native.compiler.code import Code, Index  # noqa: E402
from gridscope.backends.native.compiler.function import CompiledFunction  # noqa: E402
from gridscope.engine.env import Method, executor_of, pipeline_of  # noqa: E402

pytestmark = pytest.mark.native


class Market(gs.State):
    stock: gs.Array
    purse: gs.Array


def open_market(world, state, key):
    stock = world.random.randint(key, 0, 9, (4, 5))
    return Market.extending(state, stock=stock, purse=world.xp.zeros(world.n_agents, "int32"))


class MarketPlugin:
    """Rules as an author would write them, with tables made by `xp` while the env is built."""

    @gs.hookimpl
    def gridscope_scopes(self):
        yield gs.Scope(
            "market",
            actions=gs.ActionSet("market", ["wait", "buy", "sell", "cheat"], idle="wait"),
            n_agents=2,
            max_steps=5,
            features=["ranks"],
            rewards={"gain": 1.0},
            start=open_market,
        )

    @gs.hookimpl
    def gridscope_interaction_handlers(self, world):
        xp, backend = world.xp, world.backend
        prices = backend.set(xp.cumsum(xp.arange(4, dtype=xp.int32)), 2, -1)

        def trade(state, actions):
            def refuse(purse):
                return world.check(purse, actions > 1, "Agent {index} did {what}.", what=actions)

            purse = prices * 2
            purse += state.time
            purse = backend.when(backend.any(actions == 3), refuse, state.purse + purse[actions])
            stock = backend.set(state.stock, (actions, state.time % 5), purse[0])
            return state.replace(purse=purse, stock=stock)

        yield gs.InteractionHandler("trade", trade)

    @gs.hookimpl
    def gridscope_reward_terms(self, world):
        yield gs.RewardTerm("gain", lambda before, state, actions: state.purse - before.purse)

    @gs.hookimpl
    def gridscope_feature_extractors(self, world):
        xp = world.xp
        yield gs.FeatureExtractor(
            "ranks", lambda s: xp.argsort(s.stock.ravel(), stable=True), shared=True, dtype="int32"
        )
        yield gs.FeatureExtractor("spectrum", spectrum_of(xp))


def spectrum_of(xp):
    return lambda state: abs(xp.fft.fft(state.purse)).astype("float32")


MARKET = MarketPlugin()


def market(backend="native", **settings):
    return gs.make("market", backend=backend, plugins=[MARKET], **settings)


def assert_same(found, expected):
    found, expected = dict(named_leaves(found)), dict(named_leaves(expected))
    assert found.keys() == expected.keys()
    for name, leaf in found.items():
        assert isinstance(leaf, np.ndarray | np.generic), name
        np.testing.assert_allclose(leaf, expected[name], atol=1e-5, err_msg=name, strict=True)


def assert_plays_as_numpy(env, draw, steps):
    plain = gs.make(env.config, backend="numpy")
    assert_same(env.reset(3), plain.reset(3))
    state, _ = plain.reset(3)
    for number in range(steps):
        result = env.step(state, draw(number))
        assert_same(result, plain.step(state, draw(number)))
        state = result.state
    return state


def test_an_ordinary_plugin_plays_as_on_numpy():
    env = market(auto_reset=True)
    state = assert_plays_as_numpy(env, lambda n: [n % 3, n % 2], 12)
    assert_same(env.observe(state), executor_of(env).host.observe(state))


@pytest.mark.parametrize("actions", [[0, 4], [-1, 0], [1, 3], [2**32, 0], [0.5, 0], [0]])
def test_a_failure_has_numpy_s_message(actions):
    messages = []
    for env in market("numpy", auto_reset=True), market(auto_reset=True):
        with pytest.raises(gs.StepError) as caught:
            env.step(env.reset(0)[0], actions)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_try_step_reports_a_failure_and_a_branch_not_taken_has_none():
    env = market(auto_reset=True)
    state, _ = env.reset(0)
    assert env.try_step(state, [0, 3])[1]
    assert not env.try_step(state, [2, 2])[1]


def test_a_missing_primitive_names_the_part_and_the_line():
    line = inspect.getsourcelines(spectrum_of)[1] + 1
    with pytest.raises(gs.PluginError, match=rf"Feature 'spectrum'.* line {line} of .*test_native"):
        market(features=["spectrum"])


@pytest.mark.slow
def test_rules_that_only_jax_can_run_are_compiled_too():
    @gs.hookimpl
    def gridscope_interaction_handlers():
        def restock(state, actions):
            rows = state.stock.at[actions].add(1)
            return state.replace(stock=jax.lax.scan(lambda a, b: (a + b, a), rows[0], rows)[1])

        yield gs.InteractionHandler("restock", restock)

    settings = {"plugins": [MARKET, gridscope_interaction_handlers], "handlers": ["restock"]}
    env, plain = (gs.make("market", backend=name, **settings) for name in ("native", "jax"))
    state, _ = executor_of(env).host.reset(0)
    assert_same(env.step(state, [1, 2]), jax.jit(plain.step)(state, np.array([1, 2])))
    with pytest.raises(gs.StepError, match="Agent 1 did 3"):
        env.step(state, [0, 3])


def test_the_caller_s_jax_settings_change_nothing():
    with (
        jax.enable_x64(True),
        jax.disable_jit(),
        jax.check_tracer_leaks(),
        jax.numpy_dtype_promotion("strict"),
    ):
        env = gs.make("market", backend="native", plugins=[MarketPlugin()])
        assert_plays_as_numpy(env, lambda n: [1, 2], 2)


def test_envs_with_the_same_rules_share_their_code(monkeypatch):
    market().reset(0)
    monkeypatch.setattr(machine, "_optimised", lambda *_: pytest.fail("It compiled again."))
    other = gs.make("market", backend="native", plugins=[MarketPlugin()])
    assert_same(other.reset(1), market("numpy").reset(1))


def test_the_code_can_be_printed():
    env = market(auto_reset=True)
    assert "define i64 @run" in env.step_code()
    assert re.search(r"^_?run:", env.step_code("assembly"), re.MULTILINE)
    with pytest.raises(gs.ConfigError, match="no stage 'optimized'"):
        env.step_code("optimized")


def test_threads_may_share_an_env():
    env = market(auto_reset=True)

    def play(seed):
        state, _ = env.reset(seed)
        for number in range(200):
            state = env.step(state, [number % 3, seed % 3]).state
        return state

    with ThreadPoolExecutor(3) as pool:
        assert_same(list(pool.map(play, range(3))), list(map(play, range(3))))


def advance(env, weights, state, actions):
    result = pipeline_of(env).step(state, env.world.actions.coerce(actions), auto_reset=False)
    return result.state, [result.obs, result.rewards], result.done


def restart(env, state):
    state = pipeline_of(env).restart(state)
    return state, [pipeline_of(env).observe(state)]


def hold(env, states, **settings):
    size = len(states.time)
    batch = Batch(size, indices=range(size), **settings)
    held = executor_of(env).hold(Method(advance), Method(restart), batch)
    held.load(states)
    return held


def batch_of(env, size, **settings):
    host = executor_of(env).host
    states = [host.reset(seed)[0].replace(time=seed % 5) for seed in range(size)]
    return hold(env, tree_stack(states), **settings), states


@pytest.mark.parametrize(("threads", "copy"), [(1, True), (3, False), (20, True)])
def test_a_batch_steps_and_restarts_as_its_members_would(threads, copy):
    held, states = batch_of(market(), 7, threads=threads, copy=copy)
    plain, rng = market("numpy", auto_reset=True), np.random.default_rng(0)
    for _ in range(8):
        actions = rng.integers(0, 3, (7, 2))
        outputs, restarted = held.step(actions)
        expected = tree_stack(list(map(plain.step, states, actions)))
        states = [tree_index(expected.state, index) for index in range(7)]
        assert_same(held.carries(), expected.state)
        assert_same(outputs, [expected.info["final_obs"], expected.rewards])
        assert_same(restarted.outputs[0], expected.obs[expected.done])
        assert restarted.rows.tolist() == expected.done.nonzero()[0].tolist()


def test_results_serve_again_only_if_nobody_could_tell(monkeypatch):
    monkeypatch.setattr("gridscope.backends.native.executor._MISSES_BEFORE_RENEWING", 6)
    (held, _), (twin, _) = batch_of(market(), 7), batch_of(market(), 7, copy=False)
    rng, kept = np.random.default_rng(0), []

    def keep(reach, outputs):
        kept.append((reach, np.array(outputs[0])))

    def keep_weakly(outputs):
        reference = weakref.ref(outputs[0])
        copy = outputs[0].copy()
        kept.append((lambda: copy if reference() is None else reference(), copy))

    uses = [
        lambda outputs: None,
        lambda outputs: keep(lambda: outputs[0], outputs),
        lambda outputs: keep(lambda own=outputs[0]: own, outputs),
        lambda outputs: keep(lambda own=outputs[0][::-1]: own[::-1], outputs),
        lambda outputs: keep(lambda own=outputs[0].data: np.array(own), outputs),
        keep_weakly,
        lambda outputs: outputs[1].setflags(write=False),
        lambda outputs: outputs[1].resize((2, 7), refcheck=False),
        lambda outputs: outputs[0].base is None and outputs[0].resize(1, refcheck=False),
    ]
    for use in [use for use in uses for _ in range(9)]:
        actions = rng.integers(0, 3, (7, 2))
        outputs = held.step(actions)[0]
        assert_same([*outputs], twin.step(actions)[0])
        assert all(output.flags.writeable for output in outputs)
        for reach, was in kept:
            np.testing.assert_array_equal(reach(), was)
        use(outputs)
        del outputs


def test_results_that_were_let_go_serve_again():
    (held, _), actions = batch_of(market(), 7), np.ones((7, 2), int)
    places, others = set(), []
    for _ in range(8):
        outputs = held.step(actions)[0]
        places.add(outputs[1].ctypes.data)
        others.append(np.empty_like(outputs[1]))
    assert len(places) == 2


@pytest.mark.parametrize("threads", [1, 3])
def test_a_failed_step_changes_no_member_and_names_the_first(threads):
    held, states = batch_of(market(), 7, threads=threads)
    for bad in (3, 4, -1, 2**32, -(2**32), 2**63 - 1):
        actions = np.ones((7, 2), int)
        actions[[3, 6], 1] = bad
        with pytest.raises(gs.StepError, match="At batch index 3: "):
            held.step(actions)
        assert_same(held.carries(), tree_stack(states))


def test_helper_threads_end_on_closing_and_start_again():
    before, envs = set(threading.enumerate()), gs.vector_env(market(), 7, threads=3)
    envs.reset(seed=0)
    for _ in range(2):
        envs.step(np.zeros((7, 2), int))
        assert len(set(threading.enumerate()) - before) == 2
        envs.close()
        assert set(threading.enumerate()) <= before
    gs.rollout(market(), "idle", n_envs=7, threads=3)
    assert set(threading.enumerate()) <= before


def test_collecting_a_batch_ends_its_threads_without_waiting_for_them(monkeypatch):
    before, (held, _) = set(threading.enumerate()), batch_of(market(), 7, threads=3)
    held.step(np.zeros((7, 2), int))
    helpers = set(threading.enumerate()) - before
    with monkeypatch.context() as patch:
        joined = []
        patch.setattr(threading.Thread, "join", lambda *given: joined.append(given))
        del held
        gc.collect()
    for helper in helpers:
        helper.join(30)
    assert (len(helpers), joined, any(each.is_alive() for each in helpers)) == (2, [], False)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_fork_waits_for_another_thread_s_compilation(monkeypatch, tmp_path):
    monkeypatch.setenv("GRIDSCOPE_CACHE_DIR", str(tmp_path))  # Cached code is not compiled again.
    is_compiling, optimise, parent = threading.Event(), machine._optimised, os.getpid()

    def slowly(*arguments):
        if os.getpid() == parent:
            is_compiling.set()
            time.sleep(0.5)
        return optimise(*arguments)

    monkeypatch.setattr(machine, "_optimised", slowly)
    thread = threading.Thread(target=CompiledFunction(lambda x: x * 8191), args=[np.int32(1)])
    thread.start()
    assert is_compiling.wait(60)
    child = multiprocessing.get_context("fork").Process(
        target=CompiledFunction(lambda x: x * 8209), args=[np.int32(1)]
    )
    child.start()
    thread.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_any_function_of_the_env_can_be_compiled_over_a_batch():
    def total(env, key):
        def step(state, _):
            result = env.step(state, env.sample_actions(state.rng_key) % 3)
            return result.state, result.rewards

        return jax.lax.scan(step, env.reset(key)[0], length=4)[1]

    env, keys = market("numpy"), np.arange(6, dtype=np.uint32).reshape(3, 2)
    totals = executor_of(market()).map(Method(total), Batch(3), keys)
    for key, found in zip(keys, totals, strict=True):
        state, _ = env.reset(key)
        for rewards in found:
            state, _, expected, _, _ = env.step(state, env.sample_actions(state.rng_key) % 3)
            assert_same(rewards, expected)


def test_an_address_that_could_leave_its_buffer_is_never_written():
    code = Code()
    buffer = code.allocate(10, np.dtype("int32"))
    code.address(buffer, Index(1, (("%i", 2, 5),)))
    with pytest.raises(AssertionError, match="outside"):
        code.address(buffer, Index(2, (("%i", 2, 5),)))


def test_a_hash_of_many_rounds_is_one_loop():
    def mix(words):
        for _ in range(6):
            words = (words ^ (words >> 13)) * np.uint32(0x85EBCA6B)
        return words

    words, fn = np.arange(64, dtype=np.uint32), CompiledFunction(mix)
    assert_same(fn(words), mix(words))
    assert len(re.findall(r"^loop\d+:", fn.kernel(words).text, re.MULTILINE)) == 1


def test_large_arrays_stay_off_the_stack():
    def spread(grid):
        for _ in range(30):
            grid = jax.numpy.pad(grid, 1)[2:, 2:] + 1
        return grid

    grid, fn, found = np.zeros((256, 256), np.int32), CompiledFunction(spread), []
    fn(grid)
    usual = threading.stack_size(128 * 1024)
    try:
        thread = threading.Thread(target=lambda: found.append(fn(grid)))
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert (found[0][0, 0], found[0][-1, -1]) == (30, 1)


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["overcooked_ai", "search_rescue", "arc", "warehouse"])
def test_states_and_actions_of_random_bytes_are_stepped_safely(scope):
    env, rng = gs.make(scope, backend="native", checks=False), np.random.default_rng(0)
    example = tree_stack([(executor_of(env).host.reset(0)[0], env.sample_actions(0))] * 500)

    def spoil(leaf):
        noise = np.frombuffer(rng.bytes(leaf.nbytes), leaf.dtype).reshape(leaf.shape)
        return np.where(rng.random(leaf.shape) < 0.3, noise, leaf)

    states, actions = tree_map(spoil, example)
    held, results = hold(env, states), []
    for _ in range(2):
        held.load(states)
        results.append(held.step(actions)[0][0])
    # What came from outside its buffers would not be the same twice.
    assert_same(*results)


@pytest.mark.slow
def test_the_largest_map_plays_as_on_numpy():
    rows = ["#" * 256, "#+ +" + " " * 251 + "#", *["#" + " " * 254 + "#"] * 253, "#" * 256]
    env = gs.make("overcooked", backend="native", layout=rows, max_steps=3, auto_reset=True)
    assert_plays_as_numpy(env, env.sample_actions, 5)


WORKERS = """
import multiprocessing, warnings
import gridscope as gs, numpy as np

def play(env):
    envs = gs.vector_env(env, 4, threads=2)
    envs.reset(seed=0)
    return envs.step(np.ones((4, 2), int))[0].tobytes()

if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    env = gs.make("overcooked_ai/cramped_room", backend="native")
    expected = play(env)
    for method in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods()):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply_async(play, [env]).get(200) == expected
"""


@pytest.mark.slow
def test_workers_play_the_same_and_jax_s_devices_never_start(tmp_path, monkeypatch):
    # JAX would raise as soon as it tried to start this platform.
    monkeypatch.setenv("JAX_PLATFORMS", "none_such")
    (tmp_path / "workers.py").write_text(textwrap.dedent(WORKERS))
    done = subprocess.run([sys.executable, tmp_path / "workers.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_env_pickles_as_its_config():
    env = market()
    assert pickle.loads(pickle.dumps(env)).config.backend == "native"


def paint(env, weights, canvas, given):
    """Each kind of write, so that the two buffers of a large array come to differ in every way."""
    xp, backend = env.world.xp, pipeline_of(env).backend
    kind, place, value = given

    def stripe(old):
        inside = abs(xp.arange(old.size) - place - 150) <= 150
        if isinstance(place, np.generic):
            return xp.where(inside, value, old)
        return jax.lax.dynamic_update_slice(old, xp.full(301, value), (place,))

    writes = [
        lambda old: old,
        lambda old: env.world.backend.set(old, place, value),
        lambda old: env.world.backend.scatter(old, xp.stack([place, old.size - 1]), value),
        stripe,
        lambda old: old + value,
    ]
    new = backend.raw_switch(kind, writes, canvas)
    # The check comes after the writes, and so leaves them behind in the spare buffer.
    new = env.world.check(new, value < 0, "Negative paint.")
    return new, [new[place] - canvas[place]], value == 7


def wipe(env, canvas):
    return canvas % 3, []


def test_a_large_array_is_right_though_a_step_copies_only_what_changed():
    rng, size = np.random.default_rng(0), 5000
    both = [
        executor_of(market(name)).hold(Method(paint), Method(wipe), Batch(3))
        for name in ("native", "numpy")
    ]
    for number in range(300):
        fresh = rng.integers(0, 9, (3, size), np.int32)
        kinds = rng.choice(5, 3, p=[0.2, 0.3, 0.2, 0.25, 0.05])
        given, outcomes = (kinds, rng.integers(0, size - 301, 3), rng.integers(-1, 30, 3)), []
        for held in both:
            if number % 97 == 0:
                held.load(fresh.copy())
            elif number % 31 == 0:
                held.put(np.array([1]), fresh[:1])
            try:
                outputs = held.step(given)[0]
            except gs.StepError:
                outputs = []
            outcomes.append((outputs, held.carries()))
        assert_same(*outcomes)

"""Long, large, interrupted and failing rollouts, on every backend."""

import functools
import signal
import tracemalloc

import gridscope as gs
import numpy as np
import pytest
import scripted_players
import toy_scopes
from gridscope.backends import executor
from stepping import assert_same

COMPILED = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("jax", "native")]
EVERY_BACKEND = pytest.mark.parametrize("backend", ["numpy", *COMPILED])
RECORDED = ["state", "actions", "rewards", "done", "events", "final_obs"]


@functools.cache
def make(backend="numpy", **settings):
    settings = {"n_agents": 2, "auto_reset": True, "max_steps": 9} | settings
    return gs.make("tally", backend=backend, plugins=[toy_scopes, scripted_players], **settings)


def outcome(result):
    return result.trajectory, result.state, result.memory, result.n_episodes, result.mean_return


@pytest.mark.parametrize("backend", COMPILED)
def test_short_stretches_and_resuming_give_what_numpy_does(backend, monkeypatch):
    monkeypatch.setattr(executor, "_FIRST_STRETCH_ENV_STEPS", 1)
    results = []
    for env, threads in ((make(), 1), (make(backend), 2 if backend == "native" else 1)):
        play = functools.partial(
            gs.rollout,
            env,
            ["late", "lowest:noise=0.3"],
            n_steps=70,
            record=RECORDED,
            threads=threads,
        )
        results.append(outcome(play(resume=play(n_envs=3))))
    assert_same(*results)


@pytest.mark.native
def test_the_native_backend_takes_any_python_function():
    def results(env):
        generator = np.random.default_rng(0)

        def policy(obs, key):
            return [int(generator.integers(2)), 1 if obs[0, 0] > 2 or key[0] % 2 else 0]

        for team in (policy, ["late", policy], [policy, "lowest:noise=0.3"]):
            yield outcome(gs.rollout(env, team, n_envs=3, n_steps=20, record=RECORDED))
        with pytest.raises(gs.StepError, match=r"index 0: Agent 1 was given action 2.* step 0 "):
            gs.rollout(env, lambda obs, key: [0, 2], record=RECORDED)

    assert_same(list(results(make("native"))), list(results(make())))


@EVERY_BACKEND
def test_a_failed_check_names_the_env_the_agent_and_the_step(backend):
    # "copy" plays its total, which only the 2 of a start can make invalid.
    seen = gs.rollout(make(), "idle", n_steps=200, seed=4, record="obs").trajectory["obs"]
    step, _, agent, _ = np.argwhere(seen == 2)[0]
    with pytest.raises(gs.StepError) as caught:
        gs.rollout(make(backend), "copy", n_steps=200, seed=4)
    assert str(caught.value) == (
        f"At batch index 0: Agent {agent} was given action 2, but valid actions are 0 to 1 "
        f"(wait, add). It happened in step {step} of the rollout."
    )


@pytest.mark.jax
def test_compiled_rollouts_hold_no_callback_and_ignore_the_callers_mesh(monkeypatch):
    import jax

    monkeypatch.setattr(jax, "pure_callback", lambda *_, **__: pytest.fail("It calls back."))
    env = make("jax", goal=6)
    with jax.set_mesh(jax.make_mesh((1,), ("data",))):
        result = gs.rollout(env, n_envs=2, record="state")
        states = result.episode(1)
    expected = gs.rollout(make(goal=6), n_envs=2, record="state")
    assert_same((outcome(result), states), (outcome(expected), expected.episode(1)))


@pytest.mark.parametrize("backend", COMPILED)
@pytest.mark.parametrize("max_steps", [1, pytest.param(10**6, marks=pytest.mark.slow)])
def test_the_mean_return_does_not_drift(backend, max_steps):
    @gs.hookimpl
    def gridscope_reward_terms(world):
        yield gs.RewardTerm("wage", lambda prev, state, actions: world.xp.full(1, 0.01))

    settings = {"rewards": {"wage": 1}, "max_steps": max_steps, "auto_reset": True}
    env = gs.make(
        "tally", backend=backend, plugins=[toy_scopes, gridscope_reward_terms], **settings
    )
    result = None
    for _ in range(4):
        result = gs.rollout(env, "idle", n_steps=750_000, resume=result)
    assert result.n_episodes == 3 * 10**6 // max_steps
    for mean in (result.mean_return, result.mean_reward_terms["wage"]):
        assert mean[0] == pytest.approx(0.01 * max_steps, rel=1e-6)


def test_resuming_past_what_the_statistics_count_is_refused():
    with pytest.raises(gs.ConfigError, match="count at most"):
        gs.rollout(make(), n_steps=2**31 - 1, resume=gs.rollout(make()))


@EVERY_BACKEND
def test_what_cannot_fit_is_refused_before_the_first_step(backend):
    def policy(obs, key):
        pytest.fail("The rollout began.")

    with pytest.raises(gs.ConfigError, match=r"Recording obs .* fewer than [\d,]+ steps"):
        gs.rollout(make(backend), policy, n_envs=10**5, n_steps=10**9, record=["obs"])
    with pytest.raises(gs.ConfigError, match="Use fewer than"):
        gs.rollout(make(backend, n_agents=256), policy, n_envs=2**30)


def test_recording_on_numpy_takes_about_the_size_of_the_result():
    env = gs.make("yard", plugins=[toy_scopes], auto_reset=True)
    gs.rollout(env, record="obs")
    tracemalloc.start()
    try:
        obs = gs.rollout(env, n_envs=2, n_steps=150, record="obs").trajectory["obs"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * obs.nbytes


@EVERY_BACKEND
@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_stops_a_long_run_and_keeps_its_recording(backend, tmp_path):
    shown = []

    def interrupt(done, total):
        shown.append(done)
        if len(shown) == 2:
            signal.raise_signal(signal.SIGINT)

    env, path = make(backend, max_steps=10**6), tmp_path / "game"
    with pytest.raises(KeyboardInterrupt):
        gs.evaluate(env, "idle", episodes=1, record=path, progress=interrupt)
    (length,) = gs.load_recording(path, plugins=env.config.plugins).lengths
    assert 0 < shown[0] < shown[1] <= length < 10**5


def test_progress_is_shown_on_request(capsys):
    gs.rollout(make(), n_envs=4)
    assert capsys.readouterr() == ("", "")
    gs.rollout(make(), n_envs=4, n_steps=256, progress=True)
    assert capsys.readouterr() == ("", "".join(f"Playing {n}%\n" for n in (25, 50, 75, 100)))


@pytest.mark.jax
@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_inside_a_compiled_call_loses_no_recording(tmp_path, monkeypatch):
    from gridscope.backends.jax import executor as on_jax

    compile_, calls = on_jax._played, []

    def interrupted_on_return(*settings):
        compiled = compile_(*settings)

        def program(*arguments):
            calls.append(compiled(*arguments))
            if len(calls) == 2:
                signal.raise_signal(signal.SIGINT)
            return calls[-1]

        return program

    monkeypatch.setattr(on_jax, "_played", interrupted_on_return)
    env, path = make("jax", max_steps=10**6), tmp_path / "game"
    with pytest.raises(KeyboardInterrupt):
        gs.evaluate(env, "idle", episodes=1, record=path)
    assert gs.load_recording(path, plugins=env.config.plugins).lengths[0] > 0

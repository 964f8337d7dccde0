"""Threads take turns at an adapter."""

import contextlib
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from unittest import mock

import adapter_toys
import gridscope as gs
import numpy as np
import pytest

RACE = {"plugins": [adapter_toys], "n_agents": 1, "max_steps": 10**6}
WAITS = {gs.vector_env: np.zeros(1, int), gs.parallel_env: {"agent_0": 0}, gs.gymnasium_env: 0}
each_adapter = pytest.mark.parametrize("make", WAITS)


def started(make, **settings):
    env = make("race", **RACE, **settings)
    env.reset(seed=0)
    return env


@contextlib.contextmanager
def in_mid_step(env, actions):
    """Hold another thread inside a step."""
    inside, go_on = threading.Event(), threading.Event()
    runner = env._games
    step = runner.step

    def pause(actions):
        del runner.step
        inside.set()
        go_on.wait(60)
        return step(actions)

    runner.step = pause
    # A thread's first call takes the lock, and its steps after that do not.
    thread = threading.Thread(target=lambda: (env.action_masks(), env.step(actions)))
    thread.start()
    assert inside.wait(60)
    try:
        yield
    finally:
        go_on.set()
        thread.join()


@each_adapter
def test_no_step_of_two_threads_is_lost(make, every_backend):
    env, interval = started(make, backend=every_backend), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda _: [env.step(WAITS[make]) for _ in range(100)], range(2)))
    finally:
        sys.setswitchinterval(interval)
    assert env.functional_state.time == 200


@each_adapter
def test_no_step_comes_between_a_saved_state_and_its_settings(make, tmp_path):
    env = started(make)
    held = env
    settings, times = type(held).resume_settings.fget, []

    with ThreadPoolExecutor(1) as pool:

        def after_inviting_a_step(self):
            wait([pool.submit(env.step, WAITS[make])], timeout=0.05)
            times.append(int(np.sum(env.functional_state.time)))
            return settings(self)

        with mock.patch.object(type(held), "resume_settings", property(after_inviting_a_step)):
            gs.save(tmp_path / "run", env)
    assert times == [0]
    assert env.functional_state.time == 1


@each_adapter
def test_every_use_waits_for_a_step_under_way(make):
    env = started(make)
    state = env.functional_state
    uses = [
        lambda: env.step(WAITS[make]),
        lambda: env.functional_state,
        lambda: setattr(env, "functional_state", state),
        lambda: env.resume_settings,
        lambda: pickle.dumps(env),
        env.reset,
        env.action_masks,
        env.close,
    ]
    with ThreadPoolExecutor(len(uses)) as pool:
        with in_mid_step(env, WAITS[make]):
            pending = [pool.submit(use) for use in uses]
            assert not wait(pending, 0.05).done
        assert [each.exception(60) for each in pending] == [None] * len(uses)


@each_adapter
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_in_another_threads_step_can_step(make):
    env = started(make)
    child = multiprocessing.get_context("fork").Process(target=env.step, args=(WAITS[make],))
    with in_mid_step(env, WAITS[make]):
        child.start()
    child.join(20)
    code = child.exitcode
    child.kill()
    assert code == 0


@each_adapter
def test_an_interrupted_step_leaves_the_env_free(make):
    env = started(make)
    runner = env._games
    with (
        mock.patch.object(runner, "step", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        env.step(WAITS[make])
    thread = threading.Thread(target=env.step, args=(WAITS[make],), daemon=True)
    thread.start()
    thread.join(20)
    assert not thread.is_alive()
    assert env.functional_state.time == 1


@each_adapter
def test_a_copy_does_not_wait_for_its_original(make):
    env = started(make)
    twin = pickle.loads(pickle.dumps(env))
    with ThreadPoolExecutor(1) as pool, in_mid_step(env, WAITS[make]):
        pool.submit(twin.step, WAITS[make]).result(20)
    assert twin.functional_state.time == 1


def test_a_step_can_use_its_own_env_while_another_thread_waits():
    """As a signal's handler that saves the env does."""
    env, seen = started(gs.vector_env), []
    step = env._games.step
    waiting = threading.Thread(target=env.observations, daemon=True)

    def look_and_step(actions):
        waiting.start()
        waiting.join(0.05)
        seen.append((waiting.is_alive(), env.functional_state.time.tolist()))
        return step(actions)

    env._games.step = look_and_step
    stepping = threading.Thread(target=lambda: (env.observations(), env.step([0])), daemon=True)
    stepping.start()
    stepping.join(20)
    waiting.join(20)
    assert seen == [(True, [0])]
    assert not waiting.is_alive()

"""Envs and configs are values, and every form of a seed starts the same episode."""

import copy
import dataclasses
import json
import os
import pickle
import subprocess
import sys

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from stepping import assert_same, play

CHANGES = [
    {},
    {"layout": "open"},
    {"layouts": ["small", "open"]},
    {"n_agents": 3},
    {"max_steps": 7},
    {"features": ["agent_dir", "agent_pos"]},
    {"features": ["agent_pos", "agent_dir"]},
    {"rewards": {"exit": 0.1}},
    {"auto_reset": True},
    {"checks": False},
    {"action_set": "rotation"},
]


def make(id="yard", **settings):
    return gs.make(id, plugins=[toy_scopes], **settings)


@pytest.mark.parametrize("settings", CHANGES, ids=str)
def test_an_env_survives_every_round_trip(settings):
    env = make(**settings)
    text = env.config.to_json()
    assert json.loads(text)["scope"] == "yard"
    for twin in (
        make(**settings),
        gs.make(env.config),
        gs.make(gs.Config.from_json(text, plugins=[toy_scopes])),
        gs.make(pickle.loads(pickle.dumps(env.config))),
        pickle.loads(pickle.dumps(env)),
        copy.deepcopy(env),
    ):
        assert (twin, twin.config, hash(twin)) == (env, env.config, hash(env))
        state = pickle.loads(pickle.dumps(env.reset(3)[0]))
        actions = env.sample_actions(1)
        assert_same(twin.step(state, actions), env.step(twin.reset(3)[0], actions))


def test_every_setting_makes_a_different_env():
    assert len({make(**settings) for settings in CHANGES}) == len(CHANGES)


def test_the_spelling_of_a_setting_makes_no_difference(tmp_path):
    path = tmp_path / "room.txt"
    path.write_text(toy_scopes.YARD)
    spellings = [make(), make("yard/small"), make(layout=toy_scopes.YARD), make(layout=path)]
    spellings += [make(rewards={"moved": -0.125, "exit": 1}), make(max_steps=np.int64(50))]
    path.unlink()
    assert {gs.make(env.config) for env in spellings} == {make()}


def test_passed_plugins_compare_by_identity():
    def offering():
        @gs.hookimpl
        def gridscope_layouts():
            yield gs.Layout("extra", ["++"])

        return gridscope_layouts

    one, other = offering(), offering()
    envs = [gs.make("yard", plugins=[toy_scopes, plugin]) for plugin in (one, one, other)]
    assert envs[0] == envs[1] != envs[2]


def test_an_env_and_its_config_are_immutable():
    env = make()
    for target in (env, env.config):
        with pytest.raises(dataclasses.FrozenInstanceError):
            target.n_agents = 3
    with pytest.raises(TypeError):
        env.config.rewards["exit"] = 3


@pytest.mark.jax
def test_equal_envs_and_configs_are_static_arguments_that_compile_once():
    import jax

    traced = []

    def total(either, seed):
        traced.append(either)
        env = gs.make(either) if isinstance(either, gs.Config) else either
        return env.reset(seed)[0].total

    jitted = jax.jit(total, static_argnums=0)
    for seed, goal in enumerate([5, 5, 6, 5]):
        env = make("tally", goal=goal, backend="jax")
        expected = make("tally").reset(seed)[0].total
        for either in (env, env.config, pickle.loads(pickle.dumps(env))):
            assert_same(jitted(either, seed), expected)
    assert len(traced) == 4


@pytest.mark.jax
def test_a_step_s_own_output_does_not_compile_it_again():
    import jax

    env, traced = make("tally", backend="jax", auto_reset=True, max_steps=2), []
    step = jax.jit(lambda state: traced.append(1) or env.step(state, [1]).state)
    for seed in range(2):
        step(step(step(env.reset(seed)[0])))
    assert len(traced) == 1


@pytest.mark.jax
def test_backends_and_scopes_live_side_by_side():
    import jax

    before = play(make(), make().reset(0)[0], "right down")
    tally = make("tally", backend="jax")
    assert isinstance(tally.reset(0)[1], jax.Array)
    after = play(make(), make().reset(0)[0], "right down")
    assert isinstance(after.obs, np.ndarray)
    assert_same(after, before)


@pytest.mark.parametrize("n", [0, 7, 2**31, 2**32 - 1])
def test_every_form_of_a_seed_starts_the_same_episode(n, backend):
    env = make("tally", n_agents=8, backend=backend)
    forms = [n, np.uint32(n), np.int64(n), [0, n], (0, n), np.array([0, n], np.uint32)]
    if backend == "jax":
        import jax

        forms += [jax.random.key(n), jax.random.PRNGKey(n)]
    for form in forms:
        assert_same(env.reset(form), make("tally", n_agents=8).reset(n))


def test_an_episode_is_the_same_in_another_process():
    code = (
        "import pickle, sys; env = pickle.load(sys.stdin.buffer); state = env.reset(5)[0]\n"
        "pickle.dump(env.step(state, env.sample_actions(5)), sys.stdout.buffer)"
    )
    env = make(n_agents=5)
    variables = {"PYTHONHASHSEED": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output(
        [sys.executable, "-c", code], input=pickle.dumps(env), env=os.environ | variables
    )
    assert_same(pickle.loads(output), env.step(env.reset(5)[0], env.sample_actions(5)))

"""The published JaxMARL's wrappers, and what its training scripts do, on `gs.jaxmarl_env`."""

import subprocess
import sys

import gridscope as gs
import numpy as np
import pytest
from PIL import Image

pytest.importorskip("gridscope_overcooked")
pytestmark = pytest.mark.peers


def test_jaxmarls_log_wrapper_reports_our_episodes():
    import jax
    from jaxmarl.wrappers.baselines import LogWrapper

    inner = gs.jaxmarl_env("overcooked_ai/cramped_room", max_steps=60, rewards={"shaping": 1})
    env, n_envs = LogWrapper(inner), 32

    def step(state, key):
        keys = jax.random.split(key, env.num_agents + 1)
        actions = {a: env.action_space(a).sample(keys[i]) for i, a in enumerate(env.agents)}
        _, state, rewards, dones, info = env.step(keys[-1], state, actions)
        return state, (rewards, dones, info)

    def play(key):
        return jax.lax.scan(step, env.reset(key)[1], jax.random.split(key, 120))[1]

    rewards, dones, info = jax.jit(jax.vmap(play))(jax.random.split(jax.random.key(0), n_envs))
    assert np.flatnonzero(dones["__all__"].any(axis=0)).tolist() == [59, 119]
    assert (info["returned_episode_lengths"][:, 59::60] == 60).all()
    for number, agent in enumerate(env.agents):
        returns = rewards[agent].reshape(n_envs, 2, 60).sum(axis=2)
        assert returns.any()
        np.testing.assert_allclose(info["returned_episode_returns"][:, 59::60, number], returns)
        np.testing.assert_array_equal(info["shaped_reward"][agent], rewards[agent])


@pytest.mark.parametrize("name", ["MPELogWrapper", "SMAXLogWrapper"])
def test_the_other_log_wrappers_take_a_step(name):
    import jax
    from jaxmarl.wrappers import baselines

    env, key = getattr(baselines, name)(gs.jaxmarl_env("overcooked_v1")), jax.random.key(0)
    info = jax.eval_shape(
        lambda: env.step(key, env.reset(key)[1], dict.fromkeys(env.agents, np.int32(0)))
    )[4]
    assert info["returned_episode_returns"].shape == (2,)


def test_the_v2_log_wrapper_files_each_return_under_its_recipe(tmp_path):
    import jax
    import jaxmarl
    from jaxmarl.wrappers.baselines import OvercookedV2LogWrapper

    settings = {"layout": "demo_cook_simple", "max_steps": 40}
    inner = gs.jaxmarl_env("overcooked_v2", rewards={"shaping": 1}, **settings)
    env = OvercookedV2LogWrapper(inner)
    theirs = OvercookedV2LogWrapper(jaxmarl.make("overcooked_v2", **settings))
    assert env.recipe_dict == theirs.recipe_dict

    def step(state, key):
        keys = dict(zip(env.agents, jax.random.split(key), strict=True))
        actions = {agent: env.action_space(agent).sample(keys[agent]) for agent in env.agents}
        _, after, _, _, info = env.step(key, state, actions)
        return after, (state, info)

    def play(key):
        return jax.lax.scan(step, env.reset(key)[1], jax.random.split(key, 40))[1]

    states, info = jax.jit(jax.vmap(play))(jax.random.split(jax.random.key(0), 256))
    names = np.array(["_".join(map(str, row)) for row in np.asarray(states.env_state.recipe)[:, 0]])
    returns = info["returned_episode_returns"][:, -1]
    for name, filed in info["returned_episode_recipe_returns"].items():
        assert filed[:, -1].any()
        np.testing.assert_array_equal(filed[:, -1], returns * (names == name)[:, None])

    gs.save_gif(tmp_path / "run.gif", env, jax.tree.map(lambda leaf: leaf[0, :5], states))
    assert Image.open(tmp_path / "run.gif").n_frames > 1


def test_the_rollout_manager_takes_an_env_made_before_it_was_imported():
    script = """
import gridscope as gs, jax
inner = gs.jaxmarl_env("overcooked_v1")
from jaxmarl.wrappers.baselines import CTRolloutManager, LogWrapper
env, key = CTRolloutManager(LogWrapper(inner), batch_size=4), jax.random.PRNGKey(0)
_, state = env.batch_reset(key)
actions = {agent: env.batch_sample(key, agent) for agent in env.agents}
obs, state, rewards, _, _ = env.batch_step(key, state, actions)
print(obs["agent_0"].shape, obs["__all__"].shape, env.get_valid_actions(state)["agent_1"].shape)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["(4, 522) (4, 1040) (4, 6)"], done.stderr


@pytest.mark.parametrize(
    ("theirs", "ours"), [("overcooked", "overcooked_v1"), ("overcooked_v2",) * 2]
)
def test_a_script_sees_the_same_attributes_and_the_same_trees(theirs, ours):
    import jax
    import jaxmarl
    from jaxmarl.environments.overcooked import overcooked_layouts

    layout = overcooked_layouts["coord_ring"] if ours != theirs else "coord_ring"
    pair = jaxmarl.make(theirs, layout=layout), gs.jaxmarl_env(ours, layout=layout)
    names = "agents num_agents num_actions max_steps height width obs_shape action_set"
    for name in [*names.split(), "agent_view_size"]:
        np.testing.assert_array_equal(*(getattr(env, name) for env in pair), err_msg=name)

    def results(env):
        def step(key):
            actions = {agent: env.action_space(agent).sample(key) for agent in env.agents}
            obs, _, *rest = env.step(key, env.reset(key)[1], actions)
            return obs, *rest

        shapes = jax.eval_shape(jax.vmap(step), jax.random.split(jax.random.key(0), 3))
        return jax.tree.map(lambda leaf: leaf.shape, shapes)

    assert results(pair[0]) == results(pair[1])

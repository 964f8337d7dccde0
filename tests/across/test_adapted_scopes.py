"""The adapters on real scopes: structured actions, and JaxMARL's published wrappers."""

import gridscope as gs
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

pytest.importorskip("gridscope_overcooked")
arc = pytest.importorskip("gridscope_arc")

SMALL_ARC = {
    "tasks": {
        "flip": {split: [{"input": [[1, 2]], "output": [[2, 1]]}] for split in ("train", "test")}
    }
}
FLIP, SUBMIT = 26, 34


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("id", "settings"),
    [
        *(("arc", {"selection_format": form}) for form in ("point", "bbox", "mask", "flat")),
        ("overcooked", {"layout": ["CUC", "O+=", "C@C"]}),
    ],
)
def test_one_agent_scopes_pass_gymnasiums_checker(id, settings, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_env(gs.gymnasium_env(id, **settings))


@pytest.mark.parametrize("form", ["point", "bbox", "mask", "flat"])
@pytest.mark.parametrize("agent_axis", [False, True])
def test_a_vector_env_takes_its_own_samples(form, agent_axis):
    envs = gs.vector_env("arc", 2, selection_format=form, agent_axis=agent_axis)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    assert all(envs.step(envs.action_space.sample())[0] in envs.observation_space for _ in range(3))


def test_a_vector_env_takes_structured_actions(backend):
    envs = gs.vector_env("arc", 2, backend=backend, **SMALL_ARC)
    envs.reset(seed=0)
    box = [0, 0], [0, 0], [0, 0], [1, 1]
    with pytest.raises(gs.StepError, match=r"At batch index 1: .*35"):
        envs.step(([FLIP, 35], *box))
    with pytest.raises(gs.StepError, match="tuple of 5 arrays"):
        envs.step(np.zeros((2, 5), int))
    obs, _, terminated, _, info = envs.step(arc.BboxAction([FLIP, SUBMIT], *box))
    assert obs[1, 0, :3].tolist() == [1, 2, -1]
    assert terminated[1]
    assert info["reward_terms/similarity"][0] > 0


@pytest.mark.jax
def test_jaxmarls_interface_takes_structured_actions():
    import jax

    env, key = gs.jaxmarl_env("arc", **SMALL_ARC), jax.random.key(0)
    _, state = env.reset(key)
    assert env.step_env(key, state, {"agent_0": (FLIP, 0, 0, 0, 1)})[0]["agent_0"][0, 0] == 2
    traced = jax.eval_shape(
        lambda key: env.step_env(key, state, {"agent_0": env.action_space().sample(key)}), key
    )
    assert traced[0]["agent_0"].shape == env.observation_space().shape


@pytest.mark.peers
@pytest.mark.parametrize("id", ["overcooked_ai", "overcooked_v2"])
def test_jaxmarls_log_wrapper_reports_our_episodes(id):
    import jax
    from jaxmarl.wrappers.baselines import LogWrapper

    inner = gs.jaxmarl_env(f"{id}/cramped_room", max_steps=60, rewards={"shaping": 1})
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


@pytest.mark.peers
def test_jaxmarls_rollout_manager_accepts_our_spaces():
    import jax
    from jaxmarl.wrappers.baselines import CTRolloutManager, LogWrapper

    env = CTRolloutManager(LogWrapper(gs.jaxmarl_env("overcooked_ai/cramped_room")), batch_size=4)
    key = jax.random.PRNGKey(0)
    _, state = env.batch_reset(key)
    actions = {agent: env.batch_sample(key, agent) for agent in env.agents}
    obs, _, rewards, _, _ = env.batch_step(key, state, actions)
    assert obs["agent_0"].shape == (4, env.obs_size)
    assert rewards["__all__"].shape == (4,)

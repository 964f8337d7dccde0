"""The manual's claims about PyTorch's libraries. `run_all.sh tests` runs these."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
import supersuit
import torch
import torchrl_rollout
from gymnasium.wrappers import DtypeObservation
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, VecNormalize

MANUAL = Path(__file__).parents[2] / "docs" / "adapters.md"
KITCHEN = "overcooked_ai/cramped_room"
# The first agent starts beside a goal. The second is walled in, so it plays until the time limit.
ROOMS = {"layout": ["######", "#+B#+#", "######"], "max_steps": 6}

torch.set_num_threads(1)


def test_the_manuals_block_runs():
    (block,) = re.findall(
        r"<!-- not run: needs PyTorch.*\n```python\n((?s:.*?))```", MANUAL.read_text()
    )
    names = {}
    exec(block, names)
    assert isinstance(names["envs"], VecEnv)
    assert (names["envs"].num_envs, names["model"].num_timesteps) == (32, 4096)


@pytest.mark.parametrize("copy", [True, False])
def test_it_plays_as_the_librarys_own_vectoriser(copy):
    settings = {**ROOMS, "partners": {"agent_1": "random"}}
    ours = gs.sb3_env("goal_seeking", 3, backend="native", copy=copy, **settings)
    theirs = DummyVecEnv([lambda: gs.gymnasium_env("goal_seeking", **settings)] * 3)
    assert ours.seed(2**32 - 5) == theirs.seed(2**32 - 5)
    np.testing.assert_equal(ours.reset(), theirs.reset())
    draws = np.random.default_rng(0).integers(ours.action_space.n, size=(40, 3))
    found, wanted = ([envs.step(actions) for actions in draws] for envs in (ours, theirs))
    np.testing.assert_equal(found, wanted)
    np.testing.assert_equal(ours.reset_infos, theirs.reset_infos)
    ends = [info for *_, infos in found for info in infos if "terminal_observation" in info]
    assert {info["TimeLimit.truncated"] for info in ends} == {True, False}


def test_an_agent_that_finishes_early_ends_once_and_is_not_bootstrapped():
    envs = VecMonitor(gs.sb3_env("goal_seeking", **ROOMS))
    envs.reset()
    right = envs.functional.action_names.index("right")
    steps = [envs.step(np.array([right, right])) for _ in range(6)]
    assert [dones.tolist() for _, _, dones, _ in steps] == [[False, False]] * 5 + [[True, True]]
    assert [info["TimeLimit.truncated"] for info in steps[-1][3]] == [False, True]


def test_one_seed_trains_one_policy():
    def weights(seed):
        envs = VecNormalize(gs.sb3_env(KITCHEN, 2, max_steps=10))
        model = PPO("MlpPolicy", envs, n_steps=16, n_epochs=1, seed=seed).learn(64)
        return torch.nn.utils.parameters_to_vector(model.policy.parameters())

    assert torch.equal(weights(0), weights(0))
    assert not torch.equal(weights(0), weights(1))


def as_floats():
    env = gs.gymnasium_env(KITCHEN, max_steps=10, partners={"agent_1": "random"})
    return DtypeObservation(env, np.float32)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gs.sb3_env(KITCHEN, max_steps=10),
        lambda: gs.sb3_env("overcooked", max_steps=10, backend="native", copy=False),
        lambda: DummyVecEnv([as_floats]),
    ],
)
def test_normalised_observations_are_stored_whole(make):
    model = PPO("MlpPolicy", VecNormalize(make()), n_steps=16, batch_size=16, n_epochs=1).learn(16)
    stored = model.rollout_buffer.observations
    assert (stored != np.round(stored)).any()


@pytest.mark.parametrize(("features", "dtype"), [(None, np.float32), (["pixels"], np.uint8)])
def test_only_an_image_stays_bytes(features, dtype):
    envs = gs.sb3_env(KITCHEN, max_steps=1, features=features)
    first = envs.reset()
    obs, _, _, infos = envs.step(np.zeros(2, int))
    shown = [first, obs, infos[0]["terminal_observation"], *envs.env_method("observations")]
    spaces = [envs.observation_space, *envs.get_attr("observation_space")]
    assert {each.dtype for each in shown + spaces} == {np.dtype(dtype)}
    assert (obs == envs.vector.observations()).all()


def test_each_thread_steps_with_its_own_actions():
    envs, twin = (gs.sb3_env(KITCHEN) for _ in range(2))
    for each in (envs, twin):
        each.seed(0), each.reset()
    mine, theirs = np.array([0, 1]), np.array([2, 3])
    with ThreadPoolExecutor(1) as pool:
        envs.step_async(mine)
        pool.submit(envs.step_async, theirs).result()
        np.testing.assert_equal(envs.step_wait(), twin.step(mine))
        np.testing.assert_equal(pool.submit(envs.step_wait).result(), twin.step(theirs))
    with pytest.raises(gs.StepError, match="step_async"):
        envs.step_wait()


def test_off_policy_learning_and_scoring_work():
    envs = VecMonitor(gs.sb3_env(KITCHEN, 2, max_steps=10))
    model = DQN("MlpPolicy", envs, buffer_size=200, learning_starts=40, seed=0).learn(80)
    assert evaluate_policy(model, envs, 4, return_episode_rewards=True)[1] == [10] * 4


def test_masked_ppo_never_takes_a_masked_action():
    envs = gs.sb3_env("foraging/8x8-2p-2f-coop", 2)
    model = MaskablePPO("MlpPolicy", envs, n_steps=64, n_epochs=1, seed=0).learn(256)
    actions, masks = model.rollout_buffer.actions, model.rollout_buffer.action_masks
    assert not masks.all()
    assert np.take_along_axis(masks, actions.astype(int), axis=-1).all()


def test_options_weights_frames_and_files(tmp_path):
    layouts = {"layouts": ["cramped_room", "coordination_ring"], "layout_weights": [1, 0]}
    envs = gs.sb3_env("overcooked_ai", 2, render_mode="rgb_array", **layouts)
    envs.set_options([{"layout_index": index} for index in (0, 0, 1, 1)])
    envs.reset()
    assert [info["layout_index"] for info in envs.reset_infos] == [0, 0, 1, 1]
    envs.env_method("set_layout_weights", [0, 1])
    obs = envs.reset()
    assert [info["layout_index"] for info in envs.reset_infos] == [1] * 4
    assert envs.render().ndim == 3
    gs.save(tmp_path / "run.ckpt", envs)
    assert (gs.load(tmp_path / "run.ckpt").vector_env().observations() == obs).all()
    actions = np.arange(4)
    np.testing.assert_equal(pickle.loads(pickle.dumps(envs)).step(actions), envs.step(actions))


def test_one_learner_passes_the_librarys_checker_and_trains():
    env = gs.gymnasium_env(KITCHEN, max_steps=10, partners={"agent_1": "greedy"})
    check_env(env, warn=False)
    model = PPO("MlpPolicy", Monitor(env), n_steps=64, n_epochs=1, seed=0).learn(64)
    assert [episode["l"] for episode in model.ep_info_buffer] == [10] * 6


def test_supersuits_route_to_the_library_still_works():
    envs = supersuit.pettingzoo_env_to_vec_env_v1(gs.parallel_env(KITCHEN, max_steps=10))
    envs = supersuit.concat_vec_envs_v1(envs, 2, num_cpus=0, base_class="stable_baselines3")
    model = PPO("MlpPolicy", VecMonitor(envs), n_steps=16, n_epochs=1).learn(64)
    assert [episode["l"] for episode in model.ep_info_buffer] == [10] * 4


@pytest.mark.filterwarnings("error")
def test_tensors_go_in_and_come_out():
    envs, pz, env = gs.vector_env(KITCHEN, 2), gs.parallel_env(KITCHEN), gs.make(KITCHEN)
    envs.reset(seed=0), pz.reset(seed=0)
    actions = torch.tensor([[0, 2], [1, 3]])
    wanted = env.step(env.reset(0)[0], actions[0]).obs
    assert torch.equal(torch.from_numpy(envs.step(actions)[0][0]), torch.from_numpy(wanted))
    assert (pz.step(dict(zip(pz.agents, actions[0], strict=True)))[0]["agent_1"] == wanted[1]).all()
    for bad in (actions.float(), actions.bool(), actions.float().requires_grad_()):
        with pytest.raises(gs.StepError):
            envs.step(bad)
        with pytest.raises(gs.StepError):
            pz.step(dict(zip(pz.agents, bad[0], strict=True)))


def test_torchrl_collects_an_episode_in_which_one_agent_finishes_early(capsys):
    torchrl_rollout.main()
    assert "agent_1 played 60 steps" in capsys.readouterr().out

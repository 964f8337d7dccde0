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
import torchrl_mappo
import torchrl_rollout
from gymnasium.wrappers import DtypeObservation
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, VecNormalize
from torchrl.envs import ActionMask, GymEnv, GymWrapper, RewardSum, check_env_specs

MANUAL = Path(__file__).parents[2] / "docs" / "adapters.md"
KITCHEN = "overcooked_ai/cramped_room"
# The first agent starts beside a goal. The second is walled in, so it plays until the time limit.
ROOMS = {"layout": ["######", "#+B#+#", "######"], "max_steps": 6}

torch.set_num_threads(1)


def test_the_manuals_blocks_run():
    names = {}
    pattern = r"<!-- not run: needs PyTorch.*\n```python\n((?s:.*?))```"
    for block in re.findall(pattern, MANUAL.read_text()):
        exec(block, names)
    assert names["played"]["next", "agents", "reward"].shape == (64, 100, 2, 1)
    assert isinstance(names["envs"], VecEnv)
    assert (names["envs"].num_envs, names["model"].num_timesteps) == (32, 4096)


def test_it_plays_as_the_librarys_own_vectoriser():
    settings = {**ROOMS, "partners": {"agent_1": "random"}}
    ours = gs.sb3_env("goal_seeking", 3, backend="native", **settings)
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
        lambda: gs.sb3_env("overcooked", max_steps=10, backend="native"),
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


def test_sb3s_infos_follow_the_batch_and_are_each_the_callers_own():
    settings = {"max_steps": 7, "events": True}
    ours = gs.sb3_env("foraging/5x5-2p-1f", 4, **settings)
    plain = gs.vector_env("foraging/5x5-2p-1f", 4, agents_as_envs=True, **settings)
    ours.seed(0), ours.reset(), plain.reset(seed=0)
    kept = []
    for actions in np.random.default_rng(0).integers(6, size=(60, 8)):
        (*_, dones, infos), info = ours.step(actions), plain.step(actions)[4]
        for index, own in enumerate(infos):
            source = info["final_info"] if dones[index] else info
            kept += [(own.pop(key), source[key][index]) for key in source if key[0] not in "_f"]
            assert own.pop("TimeLimit.truncated") in {False, dones[index]}
            assert [*own] == ["terminal_observation"] * int(dones[index])
    np.testing.assert_equal(*zip(*kept, strict=True))
    assert ours.get_attr("max_steps") == [7] * 8
    for name in ("max_steps", "gravity"):
        with pytest.raises(gs.ConfigError, match=name):
            ours.set_attr(name, 9)


@pytest.mark.parametrize(
    ("id", "settings"),
    [
        ("Foraging-8x8-2p-2f-v3", {"events": True}),
        ("overcooked_ai", {"layouts": ["cramped_room", "coordination_ring"], "device": "cpu"}),
        ("goal_seeking", {**ROOMS, "partners": {"agent_0": "random"}}),
        ("overcooked", {"features": {"view": "local_view", "self": ["agent_pos", "agent_dir"]}}),
        ("arc", {}),
        ("arc", {"selection_format": "mask"}),
    ],
)
def test_the_torchrl_env_passes_the_librarys_checker(id, settings):
    check_env_specs(
        gs.torchrl_env(id, 3, **settings | {"max_steps": 2}), break_when_any_done="both"
    )


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_the_torchrl_env_plays_as_the_vector_env_and_restarts_each_world_alone(backend):
    torch.manual_seed(0)
    settings = {"layout": ["#######", "#B+#+B#", "#######"], "max_steps": 12}
    env = gs.torchrl_env("goal_seeking", 5, backend=backend, **settings)
    plain = gs.vector_env("goal_seeking", 5, autoreset_mode="disabled", **settings)
    env.set_seed(3)
    played, (obs, _) = env.rollout(40, break_when_any_done=False), plain.reset(seed=3)
    for step in played.unbind(1):
        np.testing.assert_equal(step["agents", "observation"].numpy(), obs)
        state = plain.functional_state
        np.testing.assert_equal(step["agents", "mask"].numpy(), ~state.terminated)
        after, (obs, *results, info) = step["next"], plain.step(step["agents", "action"])
        found = [after["agents", key][..., 0] for key in ("reward", "terminated", "truncated")]
        found += [after["agents", "observation"], after["state"], after["agents", "action_mask"]]
        wanted = [*results, obs, plain.global_state(), info["action_mask"]]
        np.testing.assert_equal([tensor.numpy() for tensor in found], wanted)
        done = (results[1] | results[2]).all(axis=1)
        np.testing.assert_equal(after["done"][:, 0].numpy(), done)
        np.testing.assert_equal(after["truncated"][:, 0].numpy(), results[2].any(axis=1))
        obs, _ = plain.reset(options={"reset_mask": done})
    done = played["next", "done"]
    assert (done.any(0) & ~done.all(0)).any()
    assert played["next", "truncated"].any()
    copy = pickle.loads(pickle.dumps(env))
    assert (copy.reset() == env.reset()).all()
    assert not played["agents", "mask"].all()


def test_torchrls_transforms_read_the_masks_and_rewards():
    env = gs.torchrl_env("foraging/5x5-2p-1f", 4, max_steps=10)
    env = env.append_transform(ActionMask(env.action_key, ("agents", "action_mask")))
    env = env.append_transform(RewardSum([env.reward_key], reset_keys=["_reset"]))
    played = env.rollout(10, break_when_any_done=False)
    masks = played["agents", "action_mask"]
    assert not masks.all()
    assert masks.gather(-1, played["agents", "action"][..., None]).all()
    assert played["next", "agents", "episode_reward"].shape == (4, 10, 2, 1)


def test_mappo_takes_its_updates():
    (_, first), (steps, _) = torchrl_mappo.train(2, seed=0)
    assert (0 < first < 0.5, steps) == (True, 25_600)


@pytest.mark.parametrize("mode", ["same_step", "disabled"])
def test_torchrls_gym_wrapper_takes_a_batch(mode):
    envs = gs.vector_env(KITCHEN, 3, agents_as_envs=True, max_steps=3, autoreset_mode=mode)
    wrapped = GymWrapper(envs, categorical_action_encoding=True)
    played = wrapped.rollout(7, break_when_any_done=False)
    assert played["next", "truncated"][..., 0].tolist() == [[0, 0, 1, 0, 0, 1, 0]] * 6
    assert torch.equal(played["observation"][:, 3], played["observation"][:, 0])
    assert not torch.equal(played["observation"][:, 3], played["next", "observation"][:, 2])


@pytest.mark.parametrize("frame_skip", [1, 2])
def test_torchrls_gym_env_makes_one_learner(frame_skip):
    settings = {"partners": {"agent_1": "random"}, "max_steps": 6, "frame_skip": frame_skip}
    env = GymEnv("gridscope.gym:gridscope/Foraging-8x8-2p-2f-coop-v3", **settings)
    check_env_specs(env)
    assert len(env.rollout(20)) == 6 // frame_skip


def test_the_torchrl_env_takes_reset_choices_and_is_saved_by_its_vector_env(tmp_path):
    env = gs.torchrl_env("overcooked_ai", 2, layouts=["cramped_room", "coordination_ring"])
    first = env.reset(layout_index=[1, 0])
    assert first["layout_index"].tolist() == [1, 0]
    gs.save(tmp_path / "run.ckpt", env.vector)
    shown = gs.load(tmp_path / "run.ckpt").vector_env().observations()
    np.testing.assert_equal(shown, first["agents", "observation"].numpy())
    with pytest.raises(gs.StepError, match="no actions"):
        env.step(first)


def test_arcs_flat_actions_suit_a_library_without_tuples():
    envs = gs.sb3_env("arc", 2, selection_format="flat", max_steps=4)
    assert PPO("MlpPolicy", envs, n_steps=4, n_epochs=1, batch_size=8).learn(8).num_timesteps == 8


def test_a_torch_network_is_a_batched_partner_and_is_scored():
    env, calls = gs.make(KITCHEN, max_steps=20, backend="native"), []
    torch.manual_seed(0)
    layer = torch.nn.Linear(int(np.prod(env.observation_space.shape)), 6)

    def act(obs):
        calls.append(len(obs))
        return layer(torch.tensor(obs, dtype=torch.float32).flatten(2)).argmax(-1)

    policy = gs.Policy("torch", act, batched=True)
    result = gs.evaluate(env, policy, episodes=4, record=["actions"])
    assert calls == [4] * 20
    first = act(env.reset(0)[1][None])[0].tolist()
    assert result.trajectory["actions"][0].tolist() == [first] * 4

    calls.clear()
    envs = gs.sb3_env(env, 8, partners={"agent_1": policy})
    PPO("MlpPolicy", envs, n_steps=8, n_epochs=1).learn(64)
    assert calls == [8] * 8

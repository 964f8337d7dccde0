"""Observations in parts, through every interface."""

import gridscope as gs
import numpy as np
import pytest
from gridscope import testing
from gridscope.arrays.tree import tree_index, tree_stack
from gymnasium import spaces
from stepping import assert_same

PARTS = {"view": "local_view", "self": ["agent_pos", "agent_dir"]}


@gs.hookimpl
def gridscope_scopes():
    yield gs.GridScope(
        "yard",
        preset=None,
        layouts={"a": ["+  ", " #+"]},
        max_steps=3,
        features=PARTS,
        options=[gs.Option("view_radius", 1)],
    )


def arguments(**changes):
    return {"id": "yard", "plugins": [gridscope_scopes], "backend": "numpy"} | changes


def apart(make, use, **changes):
    """Return what `use` gives for each part, when that part is the whole observation."""
    return {n: use(make(**arguments(features=f, **changes))) for n, f in PARTS.items()}


def test_each_part_is_what_its_features_give_alone(every_backend):
    def last_step(env):
        state, _ = env.reset(1)
        for number in range(3):
            state, obs, *_, info = env.step(state, env.sample_actions(number))
        return obs, info["final_obs"]

    env = gs.make(**arguments(backend=every_backend, auto_reset=True))
    alone = apart(gs.make, last_step, auto_reset=True)
    for place, found in enumerate(last_step(env)):
        assert_same(found, {name: each[place] for name, each in alone.items()})
    assert env.observation_space == spaces.Dict(apart(gs.make, lambda e: e.observation_space))
    assert env.feature_slices["agent_dir"] == slice(2, 6)


def test_a_config_keeps_its_parts_as_json_whatever_their_order():
    env = gs.make(**arguments())
    assert gs.make(gs.Config.from_json(env.config.to_json(), plugins=env.config.plugins)) == env
    assert gs.make(env, features=dict(reversed(PARTS.items()))) == env
    assert env.config.feature_names == ("agent_pos", "agent_dir", "local_view")
    assert gs.make(env, features=["map"]).reset(0)[0].world_id == env.reset(0)[0].world_id


@pytest.mark.parametrize(
    ("features", "words"),
    [
        ({}, "at least one"),
        ({"a": []}, r"features\['a'\]"),
        ({"a": {"b": "map"}}, "list of names"),
        ({"a.b": "map"}, "cannot name a part"),
        ({1: "map", "a": "map"}, "cannot name a part"),
        ({"a": "mop"}, "map"),
    ],
)
def test_bad_parts_are_refused(features, words):
    with pytest.raises(gs.ConfigError, match=words):
        gs.make(**arguments(features=features))


@pytest.mark.parametrize(
    "form", [{}, {"agents_as_envs": True}, {"partners": {"agent_0": "random"}}]
)
def test_a_vector_env_shows_the_parts(form):
    def played(envs):
        seen = [envs.reset(seed=0)[0]]
        envs.action_space.seed(0)
        for _ in range(3):
            obs, *_, info = envs.step(envs.action_space.sample())
            assert obs in envs.observation_space
        last = tree_stack(list(info["final_obs"]))
        return [*seen, obs, last, envs.observations(), envs.call("observations")[1]]

    alone = apart(gs.vector_env, played, num_envs=2, **form)
    for place, found in enumerate(played(gs.vector_env(**arguments(num_envs=2, **form)))):
        assert_same(found, {name: each[place] for name, each in alone.items()})


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.native)])
def test_pettingzoo_shows_parts_that_the_next_step_leaves_alone(backend):
    def played(env):
        env.reset(seed=0)
        return [env.step(dict.fromkeys(env.agents, move))[0]["agent_1"] for move in (0, 2)]

    alone = apart(gs.parallel_env, played)
    for place, found in enumerate(played(gs.parallel_env(**arguments(backend=backend)))):
        assert_same(found, {name: each[place] for name, each in alone.items()})


def test_gymnasium_shows_the_parts_to_one_agent_and_to_a_team():
    for form in {"n_agents": 1}, {"agent_axis": True}:
        env = gs.gymnasium_env(**arguments(**form))
        assert env.reset(seed=0)[0] in env.observation_space
        assert env.step(env.action_space.sample())[0] in env.observation_space


@pytest.mark.jax
def test_jaxmarl_shows_the_parts():
    env = gs.jaxmarl_env(**arguments(backend="jax"))
    obs, state = env.reset(0)
    assert_same(obs["agent_1"], tree_index(gs.make(**arguments()).observe(state), 1))
    assert env.observation_space("agent_1").contains(obs["agent_1"])
    assert env.observation_space().spaces["self"].shape == (6,)


def test_rollouts_recordings_and_checkpoints_keep_the_parts(tmp_path):
    def policy(obs, key):
        return obs["self"][:, 0].astype(np.int32) + 1

    env = gs.make(**arguments(auto_reset=True))
    first = gs.rollout(env, policy, n_envs=3, n_steps=3, record=True)
    seen = first.trajectory["obs"]
    np.testing.assert_array_equal(first.trajectory["actions"], seen["self"][..., 0] + 1)
    assert gs.rollout(env, policy, n_steps=2, resume=first).obs["self"].shape == (3, 2, 6)
    gs.rollout(env, policy, n_envs=3, n_steps=3, record=tmp_path / "played.rec")
    arrays = gs.load_recording(tmp_path / "played.rec", plugins=env.config.plugins).arrays()
    assert_same(tree_index(arrays["obs"], slice(3)), tree_index(seen, np.s_[:, 0]))
    gs.save(tmp_path / "saved", env, first.state)
    assert gs.load(tmp_path / "saved", plugins=env.config.plugins).env == env


def network_of(entry, output):
    """Its logits are `output` times one entry of the observation."""
    weights = {"first": [[1]], "second": [[1]], "output": [output]}
    weights |= {f"{name}_bias": np.zeros(len(each[0])) for name, each in weights.items()}
    return gs.PolicyNetwork(
        entry=np.array([entry], np.int32),
        is_one_hot=np.zeros(1, bool),
        value=np.zeros(1, np.float32),
        span=np.ones(1, np.float32),
        weights={name: np.array(each, np.float32) for name, each in weights.items()},
    )


def test_a_trained_policy_reads_the_parts_in_order_of_name(tmp_path):
    env = gs.make(**arguments())
    gs.TrainedPolicy(env, network_of(0, np.eye(7)[6])).save(tmp_path)
    played = gs.rollout(env, f"{tmp_path}:deterministic=true", n_steps=1, record=["actions"])
    assert played.trajectory["actions"].tolist() == [[[0, 6]]]
    with pytest.raises(gs.ConfigError, match="features"):
        gs.rollout(gs.make(env, features={"self": "agent_pos", "view": "local_view"}), tmp_path)


def test_the_checks_name_the_part_that_is_out_of_bounds():
    @gs.hookimpl
    def gridscope_feature_extractors(world):
        yield gs.FeatureExtractor("clock", lambda state: state.time[None], high=1, shared=True)

    plugins = [gridscope_scopes, gridscope_feature_extractors]
    testing.check("yard/a", plugins=plugins, only=["spaces", "pettingzoo", "shapes"], episodes=1)
    with pytest.raises(testing.CheckError, match=r"obs\.late.*'clock'"):
        testing.check(
            "yard/a", plugins=plugins, only=["spaces"], features={"a": "map", "late": "clock"}
        )

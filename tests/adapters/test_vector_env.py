"""`gs.vector_env`, held against Gymnasium's own vectoriser and against single envs."""

import functools
import pickle

import gridscope as gs
import gymnasium
import numpy as np
import pytest
import toy_scopes
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv

SIZE = 3


@functools.cache
def tally(backend="numpy", n_agents=2):
    return gs.make("tally", backend=backend, n_agents=n_agents, max_steps=5, plugins=[toy_scopes])


def started(backend="numpy", **settings):
    envs = gs.vector_env(tally(backend), SIZE, **settings)
    envs.reset(seed=0)
    return envs


def assert_equal_values(ours, theirs):
    """Gymnasium's vectoriser widens floats, and ours does not."""
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = list(ours.values()), [theirs[key] for key in ours]
    if isinstance(ours, tuple | list) or getattr(ours, "dtype", None) == np.dtype(object):
        for pair in zip(ours, theirs, strict=True):
            assert_equal_values(*pair)
    else:
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_one_agent_matches_gymnasiums_vectoriser(backend, mode):
    ours = gs.vector_env(tally(backend, 1), SIZE, autoreset_mode=mode)
    theirs = SyncVectorEnv(
        [lambda: gs.gymnasium_env(tally("numpy", 1))] * SIZE, autoreset_mode=mode
    )
    assert ours.metadata["autoreset_mode"] == mode
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert_equal_values(ours.reset(seed=7), theirs.reset(seed=7))
    ours.action_space.seed(0)
    ends = np.zeros(2, int)
    for _ in range(40):
        actions = ours.action_space.sample()
        found, wanted = ours.step(actions), theirs.step(actions)
        if "final_info" in wanted[4]:
            # Ours keeps the terms of the step beside its rewards, rather than the reset's zeros.
            wanted[4]["reward_terms/added"] += wanted[4]["final_info"]["reward_terms/added"]
        assert_equal_values(found, wanted)
        ended = found[2] | found[3]
        ends += found[2].sum(), found[3].sum()
        if mode == AutoresetMode.DISABLED and ended.any():
            assert_equal_values(*(e.reset(options={"reset_mask": ended}) for e in (ours, theirs)))
    assert ends.all()


def test_several_agents_match_single_envs(backend):
    envs, single = gs.vector_env(tally(backend), SIZE), gs.make(tally().config, auto_reset=True)
    obs, _ = envs.reset(seed=[5, 2**32 - 1, 5])
    states = [single.reset(seed)[0] for seed in (5, 2**32 - 1, 5)]
    envs.action_space.seed(1)
    finished_early = restarted = 0
    for _ in range(30):
        actions = envs.action_space.sample()
        obs, rewards, terminated, truncated, info = envs.step(actions)
        assert obs in envs.observation_space
        assert all(array.flags.writeable for array in (obs, rewards, terminated, truncated))
        for i in range(SIZE):
            states[i], *wanted, done, flags = single.step(states[i], actions[i])
            wanted += flags["terminated"], flags["truncated"]
            assert data_equivalence([obs[i], rewards[i], terminated[i], truncated[i]], wanted)
            assert done == ("final_obs" in info and info["_final_obs"][i])
            if done:
                assert data_equivalence(info["final_obs"][i], flags["final_obs"])
                info["final_obs"][i][...] = 99
            restarted += done
            finished_early += terminated[i].any() and not done
        # Nothing that the caller writes may reach the next step.
        obs[...], rewards[...], terminated[...], truncated[...] = 99, 99, True, True
    assert finished_early
    assert restarted


def test_next_step_mode_waits_for_the_last_agent():
    envs = started(autoreset_mode="next_step")
    flags = [np.logical_or(*envs.step([[1, 0]] * SIZE)[2:4]) for _ in range(6)]
    assert not np.any([flag.all(axis=1) for flag in flags[:4]])
    assert flags[4].all()
    assert not flags[5].any()


def test_gymnasiums_wrappers_count_episodes():
    envs = gs.vector_env(tally("numpy", 1), SIZE, autoreset_mode="next_step")
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
    first, _ = envs.reset(seed=0)
    info = {}
    while "episode" not in info:
        info = envs.step(np.ones(SIZE, int))[4]
    ended = info["_episode"]
    assert (info["episode"]["l"][ended] == 5 - first[ended, 0]).all()
    assert (info["episode"]["r"][ended] == 0.5 * info["episode"]["l"][ended]).all()


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([[0, 0], [0, 0], [0, 2]], "At batch index 2: Agent 1 was given action 2"),
        ([[0, 0], [-1, 0], [0, 2]], "At batch index 1: Agent 0 was given action -1"),
        ([[2**32, 0], [0, 0], [0, 0]], "At batch index 0: Agent 0"),
        (np.full((3, 2), 2**63, np.uint64), "At batch index 0: Agent 0"),
        (np.zeros((2, 3), int), r"needs \(3, 2\): \(num_envs, n_agents\)"),
        (np.zeros((3, 2)), "must be integers"),
        (np.zeros((3, 2), bool), "must be integers"),
        ([[0, 0], [0], [0, 0]], "cannot be read"),
        (None, "needs"),
    ],
)
def test_bad_actions_are_refused_and_change_nothing(backend, actions, message):
    envs, untouched = started(backend), started(backend)
    with pytest.raises(gs.StepError, match=message):
        envs.step(actions)
    good = np.ones((SIZE, 2), np.uint8)
    assert_equal_values(envs.step(good), untouched.step(good))


def test_a_state_never_holds_the_callers_array():
    @gs.hookimpl
    def gridscope_interaction_handlers():
        yield gs.InteractionHandler("set", lambda state, actions: state.replace(total=actions))

    @gs.hookimpl
    def gridscope_scopes():
        yield gs.Scope(
            "echo",
            actions=gs.ActionSet("echo", ["no", "yes"], idle="no"),
            start=toy_scopes.start_tally,
            features=["total"],
        )

    @gs.hookimpl
    def gridscope_feature_extractors():
        yield gs.FeatureExtractor("total", lambda state: state.total, low=0, high=2)

    hooks = [gridscope_interaction_handlers, gridscope_scopes, gridscope_feature_extractors]
    envs, actions = gs.vector_env("echo", 2, plugins=hooks), np.ones(2, np.int32)
    envs.reset(seed=0)
    envs.step(actions)
    actions[:] = 0
    assert envs.observations().tolist() == [1, 1]


def test_without_checks_a_bad_action_does_nothing(backend):
    envs = started(backend, checks=False)
    assert envs.step([[9, 1]] * SIZE)[1].tolist() == [[0, 0.5]] * SIZE


def test_a_check_in_the_rules_raises_our_error(backend):
    @gs.hookimpl
    def gridscope_reward_terms(world):
        yield gs.RewardTerm("wild", lambda _, __, actions: world.xp.where(actions, np.nan, 0.0))

    plugins = [toy_scopes, gridscope_reward_terms]
    envs = gs.vector_env(
        "tally", 2, backend=backend, rewards={"wild": 1}, plugins=plugins, n_agents=1
    )
    envs.reset(seed=0)
    with pytest.raises(gs.StepError, match="At batch index 1: Reward term 'wild' gave nan"):
        envs.step([0, 1])
    assert envs.step([0, 0])[1].tolist() == [0, 0]


def test_reset_takes_the_envs_choices(backend):
    settings = {"layouts": [["+ ", " +"], ["+#", "#+"]], "features": ["can_move_direction"]}
    envs = gs.vector_env("yard", SIZE, backend=backend, plugins=[toy_scopes], **settings)
    assert not envs.reset(options={"layout_index": 1})[0].any()
    with pytest.raises(gs.GridscopeError, match="layout_index"):
        envs.reset(options={"layout_index": 2})


def test_unseeded_envs_differ_and_a_missing_seed_goes_on():
    def keys(envs):
        return envs.functional_state.rng_key.tolist()

    first, second = gs.vector_env(tally(), SIZE), gs.vector_env(tally(), SIZE)
    first.reset(), second.reset()
    assert len({tuple(key) for key in keys(first) + keys(second)}) == 2 * SIZE
    first.reset(seed=[1, None, 3]), second.reset(seed=[1, None, 3])
    assert [a == b for a, b in zip(keys(first), keys(second), strict=True)] == [True, False, True]


def test_it_renders_and_pickles(backend):
    envs = gs.vector_env(tally(backend), SIZE, render_mode="ansi")
    obs, _ = envs.reset(seed=0)
    assert envs.render() == tuple(f"totals {totals[:, 0].tolist()}" for totals in obs)
    copy, actions = pickle.loads(pickle.dumps(envs)), np.ones((SIZE, 2), int)
    assert_equal_values(copy.step(actions), envs.step(actions))


def test_human_mode_shows_the_first_env(monkeypatch):
    shown = []
    monkeypatch.setattr("gridscope.viewing.viewer.Viewer.show", lambda _, e, s: shown.append(s))
    envs = started(render_mode="human")
    obs = envs.step([[1, 0], [0, 0], [0, 0]])[0]
    envs.close()
    assert [int(state.time) for state in shown] == [0, 1]
    assert shown[1].total.tolist() == obs[0, :, 0].tolist()


def test_one_agent_can_keep_its_axis():
    envs = gs.vector_env(tally("numpy", 1), SIZE, agent_axis=True)
    envs.reset(seed=0)
    obs, *rest, _ = envs.step(envs.action_space.sample())
    assert [part.shape for part in (obs, *rest)] == [(SIZE, 1, 1), *[(SIZE, 1)] * 3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_envs": 0}, "from 1 to"),
        ({"num_envs": 10**12}, "from 1 to"),
        ({"num_envs": 2.0}, "an integer from 1"),
        ({"n_envs": 2}, "num_envs"),
        ({"autoreset_mode": "samestep"}, "Did you mean 'same_step'"),
        ({"auto_reset": False}, "autoreset_mode"),
        ({"agent_axis": False}, "this env has 2"),
        ({"render_mode": "rgb"}, "no render mode"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(gs.ConfigError, match=message):
        gs.vector_env(tally(), **settings)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed": -1}, "not a seed"),
        ({"seed": 1.5}, "not a seed"),
        ({"seed": [1, 2]}, "list of 3 seeds"),
        ({"options": {"reset_msk": 1}}, "Did you mean 'reset_mask'"),
        ({"options": {"reset_mask": [0, 1, 2]}}, "3 booleans"),
        ({"options": {"reset_mask": [True, False, True]}}, "before a partial reset"),
    ],
)
def test_bad_resets_are_refused(arguments, message):
    envs = gs.vector_env(tally(), SIZE)
    with pytest.raises(gs.GridscopeError, match=message):
        envs.reset(**arguments)
    with pytest.raises(gs.StepError, match="Call `reset`"):
        envs.step(np.zeros((SIZE, 2), int))


def test_attributes_and_methods_come_for_each_env():
    envs = started(agents_as_envs=True, render_mode="ansi")
    assert envs.autoreset_mode == AutoresetMode.SAME_STEP
    assert envs.get_attr("max_steps") == (5,) * 6
    assert envs.get_attr("action_space") == (envs.single_action_space,) * 6
    assert envs.call("render") == envs.render()
    np.testing.assert_equal(np.stack(envs.call("global_state")), envs.global_state())
    keys = [state.rng_key for state in envs.get_attr("functional_state")]
    np.testing.assert_equal(np.stack(keys), envs.functional_state.rng_key.repeat(2, axis=0))
    with pytest.raises(AttributeError):
        envs.get_attr("gravity")
    with pytest.raises(gs.ConfigError, match="itself"):
        envs.call("reset")


def test_setting_an_attribute_takes_effect_or_is_refused():
    envs, one = started(), gs.gymnasium_env(tally("numpy", 1))
    envs.set_attr("render_mode", ["ansi"] * SIZE)
    one.render_mode = "ansi"
    one.reset(seed=0)
    assert {*map(type, [*envs.render(), one.render()])} == {str}
    for name in ("max_steps", "goal", "autoreset_mode", "num_envs"):
        for assign in (envs.set_attr, functools.partial(setattr, envs)):
            with pytest.raises(gs.ConfigError, match=name):
                assign(name, 2)
    for name, value in [
        ("gravity", 1),
        ("render_mode", "x"),
        ("render_mode", ["ansi", None, None]),
    ]:
        with pytest.raises(gs.ConfigError):
            envs.set_attr(name, value)
    with pytest.raises(gs.ConfigError, match="max_steps"):
        one.max_steps = 2


@pytest.mark.parametrize("partners", [None, {"agent_1": lambda obs, key: (obs[:, 0] > 0) * 1}])
def test_a_partial_reset_in_mid_run_is_the_same_on_every_backend(every_backend, partners):
    both = [
        started(b, autoreset_mode="disabled", partners=partners) for b in (every_backend, "numpy")
    ]
    actions = np.ones(both[0].action_space.shape, int)
    for seed, mask in [(None, [1, 0, 0]), (4, [0, 1, 1]), (None, [0, 0, 0]), (None, [0, 1, 0])]:
        options = {"reset_mask": np.array(mask, bool)}
        found, wanted = (
            (e.step(actions), e.reset(seed=seed, options=options), e.global_state()) for e in both
        )
        assert_equal_values(found, wanted)
        assert ((both[0].functional_state.time == 0) == options["reset_mask"]).all()


def test_the_info_has_events_if_asked(every_backend, tmp_path):
    pytest.importorskip("gridscope_foraging")
    env = gs.make("foraging/4x4-2p-1f-ind", backend=every_backend)
    envs, plain = gs.vector_env(env, 8, events=True), gs.vector_env(env, 8)
    assert not envs.reset(seed=0)[1]["events/loaded"].any()
    assert not any("events" in key for key in plain.reset(seed=0)[1])
    # The only food ends the episode, and the step that restarts it still tells who lifted it.
    _, rewards, *_, info = envs.step(np.full((8, 2), 5))
    assert rewards.any()
    assert (info["events/loaded"] == (rewards > 0)).all()
    gs.save(tmp_path / "run.ckpt", envs)
    assert "events/loaded" in gs.load(tmp_path / "run.ckpt").vector_env().reset()[1]
    seed = int(rewards.any(axis=1).argmax())
    pz, team = (
        gs.parallel_env(env, events=True),
        gs.gymnasium_env(env, agent_axis=True, events=True),
    )
    pz.reset(seed=seed), team.reset(seed=seed)
    each = [own["events/loaded"] for own in pz.step(dict.fromkeys(pz.agents, 5))[4].values()]
    assert each == team.step([5, 5])[4]["events/loaded"].tolist() == [*info["events/loaded"][seed]]


def test_a_tuple_of_integers_is_read_exactly(every_backend):
    pytest.importorskip("gridscope_arc")
    env = gs.make("arc", backend=every_backend)
    envs, one, action = gs.vector_env(env, 2), gs.gymnasium_env(env), (7, 0, 1, 1, 1)
    envs.reset(seed=[0, 0]), one.reset(seed=0)
    for bad in (2**32 + 7, 2**70, True, 7.0):
        with pytest.raises(gs.StepError):
            one.step((bad, *action[1:]))
        with pytest.raises(gs.StepError):
            envs.step(tuple(np.array([part] * 2) for part in (bad, *action[1:])))
    state, first = env.reset(0)
    wanted = env.step(state, tuple([part] for part in action)).obs[0]
    assert (wanted != first[0]).any()
    assert (one.step(action)[0] == wanted).all()
    assert (envs.step(tuple(np.array([part] * 2) for part in action))[0] == wanted).all()

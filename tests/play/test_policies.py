"""Policies as parts: finding them, their settings, and teams of them."""

import functools
import pickle

import gridscope as gs
import numpy as np
import pytest
import scripted_players
import toy_scopes
from stepping import assert_same


@functools.cache
def make(scope="tally", **settings):
    settings = {"n_agents": 2, "auto_reset": True, "max_steps": 7} | settings
    return gs.make(scope, plugins=[toy_scopes, scripted_players], **settings)


def played(env, policy, **arguments):
    arguments = {"n_envs": 2, "n_steps": 16, "record": ["state", "actions"]} | arguments
    return gs.rollout(env, policy, **arguments).trajectory


def test_random_is_the_default_and_idle_does_nothing():
    env = make("yard")
    usual = played(env, lambda obs, key: env.sample_actions(key))
    for same in (None, "random", ["random"], ["random", "random"], gs.Team(env, "random")):
        assert_same(played(env, same), usual)
    assert set(played(env, "idle")["actions"].ravel()) == {env.action_names.index("noop")}


def test_random_draws_each_allowed_action_equally_often():
    mask = np.array([[False, True, False, True], [True] * 4, [False] * 4])

    @gs.hookimpl
    def gridscope_scopes():
        actions = gs.ActionSet("four", list("abcd"), idle="c")
        yield gs.Scope(
            "masked", actions=actions, n_agents=3, features=["time"], action_mask=lambda w, s: mask
        )

    @gs.hookimpl
    def gridscope_feature_extractors():
        yield gs.FeatureExtractor("time", lambda state: state.time[None], shared=True)

    env = gs.make("masked", plugins=[gridscope_scopes, gridscope_feature_extractors])
    actions = played(env, None, n_envs=1, n_steps=600)["actions"][:, 0]
    shares = [np.bincount(own, minlength=4) / 600 for own in actions.T]
    np.testing.assert_allclose(shares, [[0, 0.5, 0, 0.5], [0.25] * 4, [0, 0, 1, 0]], atol=0.06)
    assert not shares[0][[0, 2]].any()


def test_idle_exists_where_a_scope_refuses_its_idle_action_from_callers():
    pytest.importorskip("gridscope_arc")
    env = gs.make("arc", max_steps=3)
    with pytest.raises(gs.StepError):
        env.step(env.reset(0)[0], env.world.actions.idle())
    assert gs.evaluate(env, "idle", episodes=2).lengths.tolist() == [3, 3]


def test_each_seat_plays_its_own_policy_whose_memory_starts_afresh():
    seen = played(make(), ["late:steps=3", "late"])
    assert np.sum(seen["state"].time == 0) > 4
    np.testing.assert_array_equal(seen["actions"], seen["state"].time[..., None] >= [3, 2])


def test_a_scripted_policy_reads_the_state_and_its_settings():
    for text, is_flipped in (("lowest", False), ("lowest:noise=1", True)):
        seen = played(make(), text)
        totals = seen["state"].total
        expected = (totals == totals.min(-1, keepdims=True)) ^ is_flipped
        np.testing.assert_array_equal(seen["actions"], expected)
    assert_same(played(make(), "scripted_players:lowest:noise=1"), seen)


def test_two_policies_of_a_team_draw_different_numbers():
    env = make()

    def coin():
        return lambda obs, key: env.world.random.randint(key, 0, 2).repeat(2)

    actions = played(env, [coin(), coin()])["actions"]
    assert 0.2 < np.mean(actions[..., 0] == actions[..., 1]) < 0.8


def test_a_team_fills_only_its_seats():
    env = make(n_agents=3)
    team, (state, obs) = gs.Team(env, {2: "late:steps=0", 0: "idle"}), env.reset(0)
    assert (team.seats, team.labels) == ((0, 2), ("idle", "late:steps=0"))
    given = np.array([1, 1, 0], np.int32)
    assert team.act(state, obs, state.rng_key, team.first_memory, given)[0].tolist() == [0, 1, 1]
    assert team.act(state, obs, state.rng_key, team.first_memory)[0].tolist() == [0, 0, 1]
    with pytest.raises(gs.StepError, match="first_memory"):
        team.act(state, obs, state.rng_key, None)
    assert pickle.loads(pickle.dumps(team)) == team != gs.Team(env, {2: "late", 0: "idle"})


def test_a_part_can_be_passed_itself():
    part = gs.Policy("flip", lambda memory: (memory, 1 - memory), memory=np.array([0, 1]))
    assert played(make(), part)["actions"][:3, 0].tolist() == [[0, 1], [1, 0], [0, 1]]


def test_a_name_wins_over_a_folder_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "late").mkdir()
    assert gs.Team(make(), "late").first_memory == (0,)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("lowets", "Did you mean 'lowest'"),
        ("radnom", "Did you mean 'random'"),
        ("", "no policy ''"),
        ("runs/missing", "no trained policy at runs/missing"),
        ("lowest:nose=0.1", "Did you mean 'noise'"),
        ("lowest:noise=2", "above the limit"),
        ("lowest:noise=much", "not a number"),
        ("lowest:noise=0,noise=1", "each setting once"),
        ("nobody:lowest", "package 'nobody'"),
        (["idle"] * 3, "3 policies, but n_agents is 2"),
        ([], "0 policies"),
        (["idle", None], "must be a function"),
        (["idle", lambda obs: 0], r"policy\(obs, key\)"),
        (["idle", lambda obs, key: 0], "Policy '<lambda>': .* shape"),
        ({0: "idle"}, "Seat 1 has no policy"),
        ({"agent_0": "idle"}, "no seat 'agent_0'"),
    ],
)
def test_a_wrong_policy_is_explained(policy, message):
    with pytest.raises(gs.GridscopeError, match=message):
        gs.rollout(make(), policy)


@pytest.mark.parametrize(
    ("fn", "settings", "message"),
    [
        (lambda stat: 0, {}, "Did you mean 'state'"),
        (lambda memory: 0, {}, "both `memory=`"),
        (lambda obs: 0, {"memory": 0}, "both `memory=`"),
        (lambda obs: 0, {"options": {"noise": 0}}, "list of gs.Option"),
        (lambda key: 0, {"options": [gs.Option("key", 0)]}, "names other than"),
    ],
)
def test_a_faulty_part_is_refused_when_it_is_made(fn, settings, message):
    with pytest.raises(gs.PluginError, match=message):
        gs.Policy("mine", fn, **settings)

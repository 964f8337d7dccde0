"""`gs.gymnasium_env` on toy scopes."""

import pickle

import gridscope as gs
import gymnasium
import pytest
import toy_scopes
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence


def tally(**settings):
    return gs.gymnasium_env("tally", **{"n_agents": 1, "plugins": [toy_scopes], **settings})


@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_passes_without_a_warning(backend, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_env(tally(backend=backend))


def test_an_episode_is_the_functional_envs():
    env = tally()
    obs, _ = env.reset(seed=4)
    state, first = env.functional.reset(4)
    assert data_equivalence(obs, first[0])
    done = False
    while not done:
        state, obs, rewards, done, _ = env.functional.step(state, [1])
        wanted = obs[0], float(rewards[0]), bool(done), False, {"reward_terms/added": 0.5}
        assert data_equivalence(env.step(1), wanted)
    with pytest.raises(gs.StepError, match="The episode is over"):
        env.step(1)


def test_copies_and_specs_give_the_same_env():
    env = tally(goal=9)
    env.reset(seed=0)
    copy, remade = pickle.loads(pickle.dumps(env)), gymnasium.make(env.spec).unwrapped
    remade.functional_state = env.functional_state
    result = env.step(1)
    assert data_equivalence(copy.step(1), result)
    assert data_equivalence(remade.step(1), result)


def test_mistakes_are_named():
    with pytest.raises(gs.ConfigError, match="n_agents=1"):
        tally(n_agents=2)
    with pytest.raises(gs.ConfigError, match="never resets by itself"):
        tally(auto_reset=True)
    env = tally()
    with pytest.raises(gs.StepError, match="before `reset`"):
        env.step(0)
    with pytest.raises(gs.ConfigError, match="no option 'level'"):
        env.reset(options={"level": 1})
    env.reset(seed=0)
    for action in (2, 0.5, [0, 1]):
        with pytest.raises(gs.StepError):
            env.step(action)


def test_a_team_plays_on_until_its_last_agent_finishes():
    env = tally(n_agents=2, agent_axis=True)
    env.reset(seed=0)
    state, done, finished_early = env.functional.reset(0)[0], False, False
    for bad in ([1], {0: 1, 1: 1}, 1, "11"):
        with pytest.raises(gs.StepError, match="list of 2 actions"):
            env.step(bad)
    while not done:
        finished_early |= state.terminated.any()
        state, obs, rewards, done, _ = env.functional.step(state, [1, 0])
        flags = bool(state.terminated.all()), bool(state.truncated.any())
        assert data_equivalence(env.step([1, 0]), (tuple(obs), rewards.tolist(), *flags, {}))
    assert finished_early


def test_a_limit_from_make_keeps_the_entry_points_partners_and_weights():
    def entry_point():
        layouts = {"layouts": ["cramped_room", "coordination_ring"], "layout_weights": [1, 0]}
        env = gs.gymnasium_env("overcooked_ai", partners={"agent_1": "idle"}, **layouts)
        env.set_layout_weights([0, 1])
        return env

    env = gymnasium.make(EnvSpec("Own-v0", entry_point), max_episode_steps=2).unwrapped
    assert env.reset(seed=0)[1]["layout_index"] == 1
    assert [env.step(0)[3] for _ in range(2)] == [False, True]
    assert env.resume_settings["partners"] == {"agent_1": "idle"}

"""Registered ids and specs, through Gymnasium's own `make` and `make_vec`."""

import dataclasses
import functools

import gridscope as gs
import gymnasium
import numpy as np
import pytest
import toy_scopes
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

pytest.importorskip("gridscope_search_rescue")

ID = "gridscope.gym:gridscope/search_rescue"
ALONE = {"layout": "random", "n_agents": 1, "n_red": 0, "max_steps": 3}


def test_a_registered_id_takes_options_and_states_their_time_limit():
    env = gymnasium.make(ID, **ALONE)
    assert env.spec.max_episode_steps == 3
    direct = gs.gymnasium_env("search_rescue", **ALONE)
    assert data_equivalence(env.reset(seed=1), direct.reset(seed=1))
    assert [env.step(0)[3] for _ in range(3)] == [False, False, True]


def test_an_id_with_several_agents_says_what_to_do():
    with pytest.raises(gs.ConfigError, match="partners="):
        gymnasium.make(ID)


@pytest.mark.parametrize("make", [lambda **k: gymnasium.make(ID, **k), None], ids=["id", "direct"])
def test_a_spec_survives_json_with_its_partners(make):
    settings = {"max_steps": 7, "partners": {"agent_0": "random"}}
    env = make(**settings) if make else gs.gymnasium_env("search_rescue", **settings)
    again = gymnasium.make(EnvSpec.from_json(env.spec.to_json()))
    assert again.unwrapped.functional == env.unwrapped.functional
    assert again.spec.max_episode_steps == 7
    assert data_equivalence(*((each.reset(seed=2), each.step(1)) for each in (env, again)))


@pytest.mark.parametrize("mode", ["rgb_array", "ansi"])
def test_list_render_modes_collect_frames(mode):
    spec = gs.gymnasium_env("search_rescue", **ALONE).spec
    for source, settings in [(ID, ALONE), (spec, {})]:
        env = gymnasium.make(source, render_mode=f"{mode}_list", **settings)
        env.reset(seed=0)
        env.step(1)
        frames, inner = env.render(), env.unwrapped
        assert len(frames) == 2
        assert np.array_equal(frames[1], inner.functional.render(inner.functional_state, mode))


def test_make_vec_gives_our_batch_which_plays_as_gymnasiums_own():
    spec = gs.gymnasium_env("tally", plugins=[toy_scopes], max_steps=3).spec
    ours, theirs = (gymnasium.make_vec(spec, 2, mode) for mode in (None, "sync"))
    assert ours.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP
    assert ours.functional.config.max_steps == 3
    np.testing.assert_equal(ours.reset(seed=5), theirs.reset(seed=5))
    for _ in range(9):
        np.testing.assert_equal(*(envs.step(np.array([1, 0])) for envs in (ours, theirs)))


def test_make_vec_takes_several_agents_and_a_time_limit():
    envs = gymnasium.make_vec(ID, 3, agents_as_envs=True, max_episode_steps=9)
    assert (envs.num_envs, envs.functional.config.max_steps) == (6, 9)
    assert gymnasium.make_vec(EnvSpec.from_json(envs.spec.to_json())).num_envs == 6


def length(envs):
    """Return how long an idle episode lasts, in one env or in a batch."""
    envs.reset(seed=0)
    idle = np.zeros(envs.action_space.shape, int)[()]
    found = next(n for n in range(1, 30) if np.any(envs.step(idle)[3]))
    envs.close()
    return found


ROUTES = {
    "make": gymnasium.make,
    **{
        mode: functools.partial(gymnasium.make_vec, num_envs=1, vectorization_mode=mode)
        for mode in ("vector_entry_point", "sync", "async")
    },
}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("limit", [2, 9])
@pytest.mark.parametrize("make", ROUTES.values(), ids=ROUTES)
def test_gymnasiums_limit_is_the_limit_in_every_route(make, limit):
    for envs in (
        make(ID, **ALONE, max_episode_steps=limit),
        make(dataclasses.replace(gymnasium.make(ID, **ALONE).spec, max_episode_steps=limit)),
    ):
        again = make(EnvSpec.from_json(envs.spec.to_json()))
        assert envs.spec.max_episode_steps == again.spec.max_episode_steps == limit
        assert length(envs) == length(again) == limit


def test_the_rules_know_gymnasiums_limit():
    env = gymnasium.make(ID, **ALONE, max_episode_steps=2, render_mode="ansi").unwrapped
    assert env.functional == gs.make("search_rescue", **ALONE | {"max_steps": 2})
    assert (env.spec.max_episode_steps, env.render_mode) == (2, "ansi")


@pytest.mark.parametrize("route", ["make", "vector_entry_point", "sync"])
def test_a_limit_of_minus_one_is_none(route):
    envs = ROUTES[route](ID, **ALONE, max_episode_steps=-1)
    assert envs.spec.max_episode_steps == 2**31 - 1
    with pytest.raises(StopIteration):
        length(envs)


def test_max_steps_overrides_a_specs_limit_or_is_refused():
    spec = gs.gymnasium_env("search_rescue", **ALONE).spec
    for route in ("vector_entry_point", "sync"):
        envs = ROUTES[route](spec, max_steps=7)
        assert envs.spec.max_episode_steps == length(envs) == 7
    with pytest.raises(gs.ConfigError, match="Pass max_episode_steps=7"):
        gymnasium.make(spec, max_steps=7)
    assert spec.max_episode_steps == 3


@pytest.mark.parametrize("route", ["make", "sync"])
@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.wrappers.FlattenObservation])
def test_a_users_registration_sets_the_limit(wrap, route, monkeypatch):
    def entry_point(max_steps):
        return wrap(gs.gymnasium_env("search_rescue", **ALONE | {"max_steps": max_steps}))

    spec = EnvSpec("mine-v0", entry_point, kwargs={"max_steps": 3}, max_episode_steps=8)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    envs = ROUTES[route](spec.id)
    assert envs.spec.max_episode_steps == length(envs) == 8

"""Registered ids and specs, through Gymnasium's own `make` and `make_vec`."""

import dataclasses
import functools
import multiprocessing
import subprocess
import sys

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


def test_several_agents_are_a_team_through_gymnasium_or_if_asked_for():
    with pytest.raises(gs.ConfigError, match="partners="):
        gs.gymnasium_env("search_rescue")
    team = gs.gymnasium_env("search_rescue", agent_axis=True)
    for other in (gymnasium.make(ID), gymnasium.make(EnvSpec.from_json(team.spec.to_json()))):
        assert other.observation_space == team.observation_space
        assert data_equivalence(other.reset(seed=0), team.reset(seed=0))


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


def test_a_registration_that_passes_id_is_vectorised_after_only_importing_gridscope():
    program = """if True:
        import gridscope, gymnasium
        kwargs = {"id": "search_rescue", "n_agents": 1, "layout": "random", "n_red": 0}
        gymnasium.register("mine-v0", "gridscope:gymnasium_env", kwargs=kwargs)
        for source in ("mine-v0", gymnasium.make("mine-v0").spec):
            assert len(gymnasium.make_vec(source, 3).reset(seed=0)[0]) == 3
        assert gymnasium.spec("mine-v0").kwargs == kwargs
        import copy, pickle
        from gymnasium.envs.registration import registry
        for duplicate in (copy.copy, copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))):
            assert duplicate(registry).keys() == gymnasium.registry.keys()
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_keyword_that_torchrl_offers_is_refused_in_the_words_that_it_reads():
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'"):
        gymnasium.make(ID, frameskip=1)


class Flattened(gymnasium.ObservationWrapper):
    """EPyMARL flattens each agent's observation by the space that it finds for it."""

    def observation(self, observation):
        return tuple(map(gymnasium.spaces.flatten, self.env.observation_space, observation))


def as_epymarl_plays(key, limit):
    """Return what its runner reads in two episodes: observations, summed rewards, and flags."""
    env = Flattened(gymnasium.wrappers.TimeLimit(gymnasium.make(key), limit))
    sizes = [space.n for space in env.action_space]
    assert len(sizes) == env.unwrapped.n_agents
    env.unwrapped.seed(3)
    rng, steps = np.random.default_rng(0), []
    for _ in range(2):
        env.reset(seed=None, options=None)
        terminated = truncated = False
        while not (terminated or truncated):
            obs, rewards, terminated, truncated, info = env.step(rng.integers(sizes).tolist())
            assert (type(rewards), type(terminated), type(truncated), info) == (
                list,
                bool,
                bool,
                {},
            )
            steps.append([np.concatenate(obs).tolist(), sum(rewards), terminated, truncated])
    return steps


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("id", "limit"), [("Foraging-grid-2s-5x5-2p-1f-v2", 50), ("rware-tiny-1ag-v2", 5)]
)
def test_a_published_id_runs_under_epymarls_wrappers_and_in_forked_workers(id, limit):
    pytest.importorskip("gridscope_foraging"), pytest.importorskip("gridscope_warehouse")
    arguments = f"gridscope.gym:gridscope/{id}", limit
    steps = as_epymarl_plays(*arguments)
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    worker = context.Process(target=lambda: theirs.send(as_epymarl_plays(*arguments)))
    worker.start()
    assert ours.poll(60)
    assert ours.recv() == steps
    worker.join()

    plain, rng = gs.parallel_env(id, max_steps=limit), np.random.default_rng(0)
    plain.reset(seed=3), plain.reset()
    for obs, reward, *flags in steps:
        draws = rng.integers([plain.action_space(agent).n for agent in plain.agents])
        seen, paid, ended, cut, _ = plain.step(dict(zip(plain.agents, draws, strict=True)))
        assert (np.ravel([*seen.values()]).tolist(), sum(paid.values())) == (obs, reward)
        assert flags == [ended["agent_0"], cut["agent_0"]]
        if not plain.agents:
            plain.reset()


def test_published_ids_have_specs_and_batches_and_other_versions_are_refused():
    pytest.importorskip("gridscope_warehouse")
    envs = gymnasium.make_vec(gymnasium.spec("gridscope/rware-tiny-3ag-v2"), 2)
    assert (envs.reset(seed=0)[0].shape, envs.spec.max_episode_steps) == ((2, 3, 71), 500)
    with pytest.raises(gs.ConfigError, match="rware-tiny-3ag-v2"):
        gymnasium.make("gridscope/rware-tiny-3ag-v1")
    with pytest.raises(gymnasium.error.Error):
        gymnasium.make("gridscope/nothing-v1")


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "key", ["lbforaging:Foraging-8x8-2p-2f-coop-v3", "rware:rware-tiny-4ag-v2"]
)
def test_a_team_has_the_published_form(key):
    def form(env):
        results = *env.reset(seed=0), *env.step([1] * env.unwrapped.n_agents)
        arrays = [(own.shape, own.dtype) for own in results[2]]
        shapes = [space.shape for space in env.observation_space]
        return [*map(type, results)], arrays, shapes, env.action_space, len(results[3])

    ours, theirs = map(form, map(gymnasium.make, (f"gridscope/{key.split(':')[1]}", key)))
    assert ours[1:] == theirs[1:]
    assert ours[0] == [tuple, dict, tuple, list, bool, bool, dict]

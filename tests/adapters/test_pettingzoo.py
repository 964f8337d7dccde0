import copy
import pickle
import warnings
from typing import NamedTuple

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from gymnasium import spaces
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
from pettingzoo.utils import parallel_to_aec
from stepping import assert_same


def yard(backend="numpy", **settings):
    return gs.parallel_env("yard", backend=backend, plugins=[toy_scopes], **settings)


def tally(backend="numpy", **settings):
    return gs.parallel_env("tally", backend=backend, plugins=[toy_scopes], n_agents=2, **settings)


def both(action):
    return {"agent_0": action, "agent_1": action}


def test_passes_pettingzoos_own_tests(backend):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        parallel_api_test(yard(backend), num_cycles=60)
        parallel_seed_test(lambda: yard(backend), num_cycles=20)
        api_test(parallel_to_aec(yard(backend)), num_cycles=60)


def test_follows_the_functional_env(backend):
    pz, env = yard(backend), gs.make("yard", plugins=[toy_scopes])
    observations, _ = pz.reset(seed=5)
    state, obs = env.reset(5)
    for key in range(20):
        assert_same(observations, {name: obs[int(name[-1])] for name in observations})
        actions, live = env.sample_actions(key), pz.agents
        observations, rewards, ended, _, infos = pz.step({a: actions[int(a[-1])] for a in live})
        state, obs, paid, _, info = env.step(state, actions)
        for name in live:
            i = int(name[-1])
            assert (rewards[name], ended[name]) == (paid[i], info["terminated"][i])
            assert infos[name]["reward_terms/moved"] == info["reward_terms"]["moved"][i]
            assert observations[name].flags.writeable
        assert pz.state() in pz.state_space
    assert_same(pz.functional_state, state)


def test_agents_leave_one_by_one_and_the_end_needs_a_reset():
    pz = tally()
    _, first_infos = pz.reset(seed=0)
    while len(pz.agents) == 2:
        *_, ended, _, infos = pz.step({"agent_0": 1, "agent_1": 0})
    assert (pz.agents, ended) == (["agent_1"], {"agent_0": True, "agent_1": False})
    assert infos["agent_0"].keys() == first_infos["agent_0"].keys()
    while pz.agents:
        observations, *_, cut, _ = pz.step({"agent_0": None, "agent_1": 0})
        assert list(observations) == ["agent_1"]
    assert cut == {"agent_1": True}
    assert pz.step({}) == ({}, {}, {}, {}, {})
    with pytest.raises(gs.StepError, match="episode is over"):
        pz.step(both(0))


def test_auto_reset_does_not_hide_the_last_step():
    pz = tally(auto_reset=True, max_steps=1)
    pz.reset(seed=0)
    pz.step(both(1))
    assert (pz.agents, pz.functional_state.time) == ([], 1)


def test_an_unseeded_reset_continues_the_stream(backend):
    def keys(pz, seed):
        found = []
        for each in (seed, None, None):
            pz.reset(seed=each)
            found.append(tuple(np.asarray(pz.functional_state.rng_key)))
        return found

    assert keys(yard(backend), 3) == keys(yard(), 3)
    assert len(set(keys(yard(backend), 3))) == 3
    assert keys(yard(backend), None) != keys(yard(backend), None)


def test_reset_passes_on_choices_and_ignores_pettingzoo_s_probe():
    pz = yard(layouts=["small", "open"])
    for index in (0, 1):
        pz.reset(seed=0, options={"layout_index": index, "options": 1})
        assert pz.functional_state.layout_index == index


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (both(99), "Agent 0 was given action 99, but valid actions are 0 to"),
        ({"agent_0": 0, "agent_1": -1}, "Agent 1 was given action -1"),
        (both(2**32), "far outside"),
        (both(1.5), "agent_0 was given 1.5 where"),
        (both(True), "agent_0 was given True where"),
        (both("up"), "one integer"),
        (both(np.array([1, 2])), "one integer"),
        ({"agent_0": 0}, "no action for agent_1"),
        ({"agent_0": 0, "agent1": 0}, "Did you mean 'agent_1'"),
        (both(0) | {"agent_2": 0}, "'agent_2', which is not an agent"),
        ([0, 0], "takes a dict"),
    ],
)
def test_a_bad_step_is_refused_and_changes_nothing(backend, actions, message):
    pz = yard(backend)
    pz.reset(seed=0)
    before = pz.functional_state
    with pytest.raises(gs.StepError, match=message):
        pz.step(actions)
    assert pz.functional_state is before
    assert pz.agents == pz.possible_agents


def test_a_check_in_the_rules_arrives_as_our_error(backend):
    @gs.hookimpl
    def gridscope_reward_terms(world):
        yield gs.RewardTerm("odd", lambda _, state, a: world.xp.where(a == 1, np.nan, 0.0))

    plugins = [toy_scopes, gridscope_reward_terms]
    pz = gs.parallel_env("tally", backend=backend, plugins=plugins, rewards={"odd": 1})
    pz.reset(seed=0)
    pz.step({"agent_0": 0})
    with pytest.raises(gs.StepError, match="'odd' gave nan"):
        pz.step({"agent_0": 1})
    assert pz.functional_state.time == 1


def test_misuse_is_explained():
    pz = yard(render_mode="ansi")
    for call in (lambda: pz.step(both(0)), pz.state, pz.render):
        with pytest.raises(gs.StepError, match="before `reset`"):
            call()
    with pytest.raises(gs.ConfigError, match="not a seed"):
        pz.reset(seed=-1)
    with pytest.raises(gs.ConfigError, match="backend='jax'"):
        _ = pz.jax_step
    with pytest.raises(gs.ConfigError, match="Did you mean 'rgb_array'"):
        yard(render_mode="rgb-array")


def test_copies_go_on_alike_and_share_no_space(backend):
    pz = yard(backend)
    pz.reset(seed=1)
    pz.step(both(1))
    twins = [pickle.loads(pickle.dumps(pz)), copy.deepcopy(pz)]
    expected = pz.step(both(2))
    for twin in twins:
        assert_same(twin.step(both(2)), expected)
    others = [*twins, gs.parallel_env(pz.functional), gs.parallel_env(pz.functional.config), pz]
    assert len({id(env.action_space(a)) for env in others for a in pz.possible_agents}) == 10


def test_renders():
    for mode in ("ansi", "rgb_array"):
        pz = yard(render_mode=mode)
        pz.reset(seed=0)
        assert np.array_equal(pz.render(), pz.functional.render(pz.functional_state, mode))


def test_human_mode_shows_the_reset_and_each_step(monkeypatch):
    from gridscope.viewing.viewer import Viewer

    shown = []
    monkeypatch.setattr(Viewer, "show", lambda self, env, state: shown.append(int(state.time)))
    pz = yard(render_mode="human")
    pz.reset(seed=0)
    pickle.loads(pickle.dumps(pz)).step(both(0))
    pz.close()
    assert shown == [0, 1]


@pytest.mark.jax
def test_compiles_once_and_offers_the_functional_pair():
    import jax

    traces = []

    @gs.hookimpl
    def gridscope_feature_extractors(world):
        yield gs.FeatureExtractor("spy", lambda state: traces.append(1) or state.total)

    plugins = [toy_scopes, gridscope_feature_extractors]
    pz = gs.parallel_env("tally", backend="jax", plugins=plugins, features=["spy"])
    traces.clear()
    for seed in (0, None, 2**32 - 1):
        pz.reset(seed=seed)
        pz.step({"agent_0": 1})
        pz.step({"agent_0": np.int64(0)})
    assert len(traces) == 2

    states, _ = jax.vmap(pz.jax_reset)(jax.random.split(jax.random.key(0), 3))
    after = jax.vmap(pz.jax_step)(states, np.ones((3, 1), int)).state
    assert np.array_equal(after.total, states.total + 1)


class Stamp(NamedTuple):
    amount: gs.Array
    mask: gs.Array


class StampActions(gs.Actions):
    names = ()

    def space(self):
        return spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)])

    def coerce(self, actions):
        return Stamp(self.integers(actions[0]), self.world.xp.asarray(actions[1]).astype(bool))

    def faults(self, actions):
        yield gs.ActionFault(actions.amount > 2, "{amount} is too much", {"amount": actions.amount})

    def idle(self):
        n = self.world.n_agents
        return Stamp(self.world.xp.zeros(n, np.int32), self.world.xp.zeros((n, 2), bool))

    def sample(self, key):
        return self.idle()


class Stamps:
    @gs.hookimpl
    def gridscope_scopes(self):
        yield gs.Scope(
            "stamps", actions=StampActions, start=toy_scopes.start_tally, features=["total"]
        )

    @gs.hookimpl
    def gridscope_interaction_handlers(self):
        yield gs.InteractionHandler(
            "stamp", lambda s, a: s.replace(total=a.amount * a.mask.sum(axis=1))
        )

    @gs.hookimpl
    def gridscope_feature_extractors(self):
        yield gs.FeatureExtractor("total", lambda state: state.total, low=0, high=4)


def test_structured_actions(backend):
    pz = gs.parallel_env("stamps", backend=backend, n_agents=2, plugins=[Stamps])
    parallel_api_test(pz, num_cycles=5)
    pz.reset(seed=0)
    observations, *_ = pz.step({"agent_0": (2, [1, 1]), "agent_1": Stamp(1, np.array([0, 1]))})
    assert observations == {"agent_0": 4, "agent_1": 1}
    for action, message in [
        ((3, [1, 1]), "3 is too much"),
        ((1,), r"2 parts: \(amount, mask\)"),
        (1, "2 parts"),
        ((0.5, [1, 1]), "one integer"),
        ((1, [1, 1, 1]), r"shape \(2,\)"),
    ]:
        with pytest.raises(gs.StepError, match=message):
            pz.step(both(action))


@pytest.mark.peers
def test_supersuits_wrappers_find_the_generator():
    supersuit = pytest.importorskip("supersuit")
    pz = supersuit.frame_skip_v0(yard(), (2, 2))
    pz.reset(seed=0)
    pz.step(both(0))
    assert pz.unwrapped.functional_state.time == 2


def test_without_copies_writing_to_results_harms_no_later_step():
    pz, twin = tally(copy=False, backend="numpy"), tally()
    for env in (pz, twin):
        env.reset(seed=0)
    for _ in range(2):
        results = pz.step(both(0))
        assert_same(results, twin.step(both(0)))
        results[0]["agent_0"][...] = 7
        results[-1]["agent_0"]["action_mask"][...] = 0

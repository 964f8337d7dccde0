"""An env keeps the rules that it was made with, and a policy plays with its present weights."""

import os
import pickle
import sys
import types

import gridscope as gs
import numpy as np
import pytest
import toy_scopes

COMPILED = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("jax", "native")]


class Wages:
    wage, move = 1.0, 0

    @gs.hookimpl
    def gridscope_reward_terms(self, world):
        wage = self.wage
        yield gs.RewardTerm("wage", lambda *_: world.xp.full(world.n_agents, wage, "float32"))

    @gs.hookimpl
    def gridscope_policies(self, world):
        move = self.move
        yield gs.Policy("fixed", lambda: world.xp.full(world.n_agents, move, "int32"))


def make(plugin, backend="auto", **settings):
    settings = {"max_steps": 1, "n_agents": 2, "rewards": {"wage": 1}} | settings
    return gs.make("tally", backend=backend, plugins=[toy_scopes, plugin], **settings)


def by_vector_env(env):
    envs = gs.vector_env(env, 2)
    envs.reset(seed=0)
    return envs.step(np.zeros((2, 2), int))[1][0, 0]


def by_parallel_env(env):
    parallel = gs.parallel_env(env, partners={"agent_1": "random"})
    parallel.reset(seed=0)
    return parallel.step({"agent_0": 0})[1]["agent_0"]


ROUTES = {
    "step": lambda env: env.step(env.reset(0)[0], [0, 0]).rewards[0],
    "vector": by_vector_env,
    "parallel": by_parallel_env,
    "rollout": lambda env: gs.rollout(env).mean_return[0],
    "evaluate": lambda env: gs.evaluate(env, episodes=2).mean_return[0],
    "cross_play": lambda env: gs.cross_play(env, ["idle"], episodes=2).mean[0, 0],
    "remade": lambda env: gs.rollout(gs.make(env, backend="numpy", max_steps=1)).mean_return[0],
}


@pytest.mark.parametrize("route", ROUTES)
def test_each_env_of_a_sweep_has_its_own_rules(route, every_backend):
    plugin = Wages()
    envs = [make(plugin, every_backend, auto_reset=True) for plugin.wage in (1.0, 5.0)]
    plugin.wage = 9.0
    assert [ROUTES[route](env) for env in envs] == [1, 5]


@pytest.mark.parametrize("backend", COMPILED)
def test_a_setting_that_no_snapshot_sees_still_counts(backend, monkeypatch):
    @gs.hookimpl
    def gridscope_reward_terms(world):
        wage = float(os.environ["WAGE"])
        yield gs.RewardTerm("wage", lambda *_: world.xp.full(world.n_agents, wage, "float32"))

    for wage in (2, 3):
        monkeypatch.setenv("WAGE", str(wage))
        env = make(gridscope_reward_terms, backend)
        assert by_vector_env(env) == ROUTES["evaluate"](env) == wage


def test_a_named_policy_is_that_of_its_env(every_backend):
    plugin = Wages()
    for plugin.move in (0, 1):
        result = gs.rollout(make(plugin, every_backend), "fixed", record=["actions"])
        assert (result.trajectory["actions"] == plugin.move).all()


@pytest.mark.jax
def test_jit_tells_a_sweep_s_envs_apart():
    import jax

    paid, plugin = jax.jit(ROUTES["step"], static_argnums=0), Wages()
    assert [paid(make(plugin, "jax")) for plugin.wage in (1.0, 5.0, 1.0)] == [1, 5, 1]
    assert make(plugin, "jax") == make(plugin, "jax")


def test_a_pickled_env_has_the_rules_that_it_was_made_with(monkeypatch):
    module = types.ModuleType("wages")
    monkeypatch.setitem(sys.modules, "wages", module)
    module.Wages = type("Wages", (Wages,), {"__module__": "wages"})
    env = make(plugin := module.Wages())
    plugin.wage = 7.0
    assert ROUTES["step"](pickle.loads(pickle.dumps(env))) == 1


def test_rules_that_cannot_be_built_again_are_refused():
    wages = {"now": 1.0}

    @gs.hookimpl
    def gridscope_reward_terms(world):
        wage = wages["now"]
        yield gs.RewardTerm("wage", lambda *_: world.xp.full(world.n_agents, wage, "float32"))

    env = make(gridscope_reward_terms)
    wages["now"] = 2.0
    with pytest.raises(gs.ConfigError, match="`now` is different"):
        gs.make(env, max_steps=2)


@pytest.mark.parametrize("as_part", [False, True])
def test_scoring_uses_a_policy_s_present_weights(every_backend, as_part):
    env, weights = make(Wages(), every_backend), np.zeros(2, np.int32)

    def policy(obs, key):
        return weights + 0 * key.astype("int32")

    policy = gs.Policy("mine", policy) if as_part else policy
    for weights[:] in (0, 1, 0):
        played = gs.evaluate(env, policy, episodes=2, record=["actions"]).trajectory
        assert (played["actions"] == weights).all()


@pytest.mark.parametrize("as_part", [False, True])
def test_a_partner_uses_its_present_weights(every_backend, as_part):
    weights = np.zeros(2, np.int32)

    def policy(obs, key):
        return weights + 0 * key.astype("int32")

    partners = {"agent_1": gs.Policy("mine", policy) if as_part else policy}
    env = make(Wages(), every_backend, max_steps=50, goal=99)
    envs = gs.vector_env(env, 2, partners=partners)
    envs.reset(seed=0)
    for weights[:] in (0, 0, 1, 0, 1):
        before = envs.functional_state.total
        envs.step(np.zeros(2, int))
        assert (envs.functional_state.total - before)[:, 1].tolist() == [weights[1]] * 2


@pytest.mark.native
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("id", ["search_rescue", "overcooked_ai"])
def test_a_rule_that_logs_its_calls_is_still_compiled_in_long_use(id):
    calls = []

    @gs.hookimpl
    def gridscope_reward_terms(world):
        yield gs.RewardTerm("wage", lambda *_: calls.append(1) or world.xp.ones(world.n_agents))

    env = gs.make(id, plugins=[gridscope_reward_terms], rewards={"wage": 1}, max_steps=5)
    gs.evaluate(env, episodes=2)
    assert gs.evaluate(env, episodes=1000).mean_return.tolist() == [5, 5]
    assert len(calls) < 50


def test_a_table_that_is_first_needed_in_a_trial_is_built_in_full(every_backend):
    def table(world):
        return world.backend.while_loop(lambda n: n < 5, lambda n: n + 1, np.int32(0))

    @gs.hookimpl
    def gridscope_reward_terms(world):
        yield gs.RewardTerm("wage", lambda *_: world.xp.full(2, world.cached(table), "float32"))

    assert ROUTES["step"](make(gridscope_reward_terms, every_backend)) == 5

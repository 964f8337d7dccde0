"""Policies that Python calls between steps, and the default backend's change-over."""

import functools
import inspect
import subprocess
import sys
import warnings

import gridscope as gs
import numpy as np
import pytest
import scripted_players
import toy_scopes
from gridscope.backends import auto
from stepping import assert_same

JAX, NATIVE = pytest.mark.jax, pytest.mark.native
BACKENDS = [
    "numpy",
    pytest.param("jax", marks=[JAX, pytest.mark.slow]),
    pytest.param("native", marks=NATIVE),
]


def fresh(backend, **settings):
    settings = {"n_agents": 2, "max_steps": 5, "backend": backend} | settings
    return gs.make("yard", plugins=[toy_scopes, scripted_players], **settings)


make = functools.cache(fresh)


class Tensor:
    """Like PyTorch's, it is no array while it has a gradient or is on another device."""

    def __init__(self, values, bars=("detach", "cpu")):
        self.values, self.bars = values, {*bars}

    def detach(self):
        return Tensor(self.values, self.bars - {"detach"})

    def cpu(self):
        return Tensor(self.values, self.bars - {"cpu"})

    def __array__(self, dtype=None, copy=None):
        if self.bars:
            raise RuntimeError(f"Call {self.bars} first.")
        return np.asarray(self.values, dtype)


def counting(obs, mask, key, memory):
    """It works on one env or on many."""
    seen = obs.reshape(*mask.shape[:-1], -1).astype(np.int32).sum(-1) + memory["sum"]
    wish = (seen + (key[..., :1] % 7).astype(np.int32)) % mask.shape[-1]
    return ((wish[..., None] <= np.arange(mask.shape[-1])) & mask).argmax(-1), {"sum": seen % 11}


def as_tensors(obs, mask, key, memory):
    assert mask.ndim == 3
    return gs.tree_map(Tensor, counting(obs, mask, key, memory))


FIRST = {"sum": np.zeros(2, np.int32)}
ONE_BY_ONE = gs.Policy("counting", counting, memory=FIRST)
BATCHED = gs.Policy("counting", as_tensors, memory=FIRST, batched=True)


def in_rollouts(env, policy):
    result = None
    for _ in range(3):
        result = gs.rollout(env, ["late", policy], n_envs=2, n_steps=2, record=True, resume=result)
        yield result.trajectory


def in_scores(env, policy):
    yield gs.evaluate(env, policy, episodes=2, record=["actions"]).trajectory
    yield [
        each.events for each in gs.cross_play(env, ["late"], [policy], episodes=2).evaluations[0]
    ]


def in_a_vector_env(env, policy):
    envs = gs.vector_env(env, 2, partners={"agent_1": policy})
    yield envs.reset(seed=0)[0]
    for step in range(12):
        yield (
            envs.step(np.full(envs.action_space.shape, step % 4))[:4],
            envs.functional_state.agent_pos,
        )


def in_pettingzoo(env, policy):
    game = gs.parallel_env(env, partners={"agent_1": policy})
    for seed in range(2):
        yield game.reset(seed=seed)[0]
        while game.agents:
            yield game.step({"agent_0": 1})[:2], game.functional_state.agent_pos


def in_gymnasium(env, policy):
    game = gs.gymnasium_env(env, partners={"agent_0": policy})
    for seed in range(2):
        yield game.reset(seed=seed)[0]
        for _ in range(5):
            yield game.step(2)[:2], game.unwrapped.functional_state.agent_pos


def in_a_team(env, policy):
    team, (state, obs) = gs.Team(env, {0: "late", 1: policy}), env.reset(0)
    memory = team.first_memory
    for _ in range(5):
        actions, memory = team.act(state, obs, state.rng_key, memory)
        state, obs, *_ = env.step(state, actions)
        yield actions, obs


INTERFACES = [in_rollouts, in_scores, in_a_vector_env, in_pettingzoo, in_gymnasium, in_a_team]


def seen(play, env, policy):
    return gs.tree_map(np.array, [*play(env, policy)])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("play", INTERFACES)
def test_a_batched_policy_plays_as_it_would_one_env_at_a_time(play, backend):
    assert_same(seen(play, make(backend), BATCHED), seen(play, make("numpy"), ONE_BY_ONE))


@NATIVE
@pytest.mark.parametrize("play", INTERFACES)
def test_the_default_backend_changes_over_within_an_episode(play, monkeypatch):
    from gridscope.engine.env import executor_of

    monkeypatch.setattr(auto, "STEPS_BEFORE_COMPILING", 7)
    env, pool = fresh("auto"), gs.Pool([BATCHED, "late"])
    assert_same(seen(play, env, pool), seen(play, make("numpy"), pool))
    assert executor_of(env).is_settled
    assert executor_of(env).chosen(0).compiles


def test_a_batched_policy_is_called_once_a_step():
    sizes = []

    def stay(obs):
        sizes.append(len(obs))
        return np.zeros((len(obs), 2), np.uint8)

    gs.rollout(make("numpy"), gs.Policy("stay", stay, batched=True), n_envs=3, n_steps=4)
    assert sizes == [3] * 4


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda memory: np.zeros((3, 2), int), r"must return \(actions, memory\)"),
        (lambda memory: (np.zeros(2, int), memory), "first axis for the 3 envs"),
        (lambda memory: (np.zeros((3, 2)), memory), "float"),
        (lambda memory: (np.zeros((3, 2), int), memory + 0.5), "Start `memory=` with floats"),
        (lambda memory: (np.zeros((3, 2), int), memory[:, None]), "Keep its structure"),
        (lambda memory: ([[0, 0], [0, 2**32], [0, 0]], memory), "At batch index 1"),
    ],
)
def test_a_wrong_batch_is_explained(result, message):
    with pytest.raises(gs.StepError, match=message):
        gs.rollout(make("numpy"), gs.Policy("bad", result, memory=0, batched=True), n_envs=3)


@NATIVE
def test_a_policy_that_closes_over_its_env_is_compiled_and_follows_changes():
    env = fresh("native")
    xp, shift = env.world.xp, np.zeros((), np.int32)

    def draw(key):
        return env.world.random.randint(key, 0, 2, env.n_agents)

    def part(key):
        return xp.maximum(draw(key), env.sample_actions(key) % 2) + shift

    def function(obs, key):
        return part(key)

    def played(policy):
        shift[...] = 0
        for step, result in enumerate(in_a_vector_env(env, policy)):
            shift[...] = 2 * (step > 3)
            yield result

    with warnings.catch_warnings(action="error"):
        assert_same([*played(gs.Policy("part", part))], [*played(function)])


@NATIVE
@pytest.mark.parametrize("is_named", [False, True])
def test_a_policy_that_cannot_be_compiled_warns_once_and_goes_on(is_named, monkeypatch):
    def branchy(state):
        return [1 if state.time > 2 else 0] * 2

    @gs.hookimpl
    def gridscope_policies():
        yield gs.Policy("mine", branchy)

    monkeypatch.setattr(auto, "STEPS_BEFORE_COMPILING", 7)
    env = gs.make("yard", n_agents=2, max_steps=5, plugins=[toy_scopes, gridscope_policies])
    line = inspect.getsourcelines(branchy)[1] + 1
    with pytest.warns(gs.PluginWarning, match=f"line {line} of .*test_python_policies") as caught:
        got = seen(in_a_vector_env, env, "mine" if is_named else gs.Policy("mine", branchy))
    assert len(caught) == 1
    assert_same(got, seen(in_a_vector_env, make("numpy"), gs.Policy("mine", branchy)))


@NATIVE
def test_a_rule_that_cannot_be_compiled_warns_once_and_goes_on(monkeypatch):
    def pay(state):
        return np.full(2, 1.0 if state.time > 2 else 0.0, np.float32)

    @gs.hookimpl
    def gridscope_reward_terms():
        yield gs.RewardTerm("late", lambda previous, state, actions: pay(state))

    monkeypatch.setattr(auto, "STEPS_BEFORE_COMPILING", 7)
    settings = {"n_agents": 2, "max_steps": 5, "rewards": {"late": 1}}
    envs = [
        gs.make("yard", plugins=[toy_scopes, gridscope_reward_terms], backend=name, **settings)
        for name in ("auto", "numpy")
    ]
    line = inspect.getsourcelines(pay)[1] + 1
    with pytest.warns(gs.PluginWarning, match=f"line {line} of .*test_python_policies") as caught:
        assert_same(*(seen(in_a_vector_env, env, "random") for env in envs))
    assert len(caught) == 1


def test_short_use_imports_no_jax():
    script = """if True:
        import sys, gridscope as gs
        env = gs.make("search_rescue", max_steps=3)
        pool = gs.Pool(["random", gs.Policy("part", lambda key: env.sample_actions(key))])
        gs.cross_play(env, [pool, "idle"], episodes=2).mean
        envs = gs.vector_env(env, 2, partners={"agent_1": pool})
        envs.reset(seed=0), envs.step(envs.action_space.sample())
        sys.exit("jax" in sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)

"""`gs.jaxmarl_env` on a toy scope."""

import functools
import pickle

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from gymnasium import spaces
from stepping import assert_same

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.jax

ADD_AND_WAIT = {"agent_0": 1, "agent_1": 0}


@functools.cache
def tally(shaped_reward="added"):
    settings = {"n_agents": 2, "max_steps": 6, "rewards": {}, "plugins": [toy_scopes]}
    return gs.jaxmarl_env("tally", shaped_reward=shaped_reward, **settings)


def last_state(env):
    return env.reset(jax.random.key(0))[1].replace(time=5)


def test_an_episode_in_dicts():
    env = tally()
    obs, state = env.reset(jax.random.PRNGKey(0))
    assert_same(env.get_obs(state), obs)
    needed = 5 - int(obs["agent_0"][0])
    for time in range(1, 7):
        obs, state, rewards, dones, info = env.step(jax.random.key(time), state, ADD_AND_WAIT)
        assert dones == {"agent_0": time >= needed, "agent_1": time == 6, "__all__": time == 6}
        assert info == {"shaped_reward": {"agent_0": 0.5 * (time <= needed), "agent_1": 0}}
        assert rewards == {"agent_0": 0, "agent_1": 0}
        assert state.time == time % 6
        assert_same(env.get_obs(state), obs)


def test_step_env_does_not_restart_and_a_reset_state_is_used():
    env, key = tally(), jax.random.key(1)
    state = last_state(env)
    assert env.step_env(key, state, ADD_AND_WAIT)[1].time == 6
    chosen = state.replace(time=2, total=[4, 3])
    obs, restarted, *_ = env.step(key, state, ADD_AND_WAIT, chosen)
    assert_same(restarted, chosen)
    assert obs == {"agent_0": 4, "agent_1": 3}
    assert env.step(key, state.replace(time=0), ADD_AND_WAIT, chosen)[1].time == 1


def test_a_batch_draws_from_the_keys_of_the_step():
    env = tally()

    def restart(key):
        # This is the shape that scripts give an action when they unbatch their actors.
        actions = {agent: env.action_space(agent).sample(key)[None] for agent in env.agents}
        return env.step(key, last_state(env), actions)[0]["agent_0"]

    totals = jax.jit(jax.vmap(restart))(jax.random.split(jax.random.key(0), 32))
    assert set(np.ravel(totals)) == {0, 1, 2}


def test_the_info_is_empty_without_a_shaping_term():
    assert tally("shaping").functional == tally(None).functional
    env = tally("shaping")
    assert jax.eval_shape(env.step, jax.random.key(0), last_state(tally()), ADD_AND_WAIT)[4] == {}


def test_it_describes_itself_and_pickles():
    env = pickle.loads(pickle.dumps(tally()))
    assert (env.agents, env.num_agents, env.max_steps) == (["agent_0", "agent_1"], 2, 6)
    assert (env.action_space().n, env.observation_space("agent_1").shape) == (2, (1,))
    assert env.get_avail_actions(last_state(env))["agent_1"].tolist() == [True, True]


def test_spaces_hold_their_samples():
    from gridscope.adapters.jaxmarl_game import KeyedSpace

    parts = spaces.Discrete(3), spaces.MultiBinary(2), spaces.Box(0, 255, (2,), np.uint8)
    space = spaces.Tuple([*parts, spaces.Box(-np.inf, np.inf, (2,))])
    keyed = KeyedSpace(space)
    samples = jax.jit(jax.vmap(keyed.sample))(jax.random.split(jax.random.key(0), 32))
    samples = [np.asarray(part) for part in samples]
    assert set(samples[0]) == {0, 1, 2}
    assert np.isfinite(samples[3]).all()
    assert all(sample in space for sample in zip(*samples, strict=True))
    _, *rest = next(zip(*samples, strict=True))
    assert [bool(keyed.contains((first, *rest))) for first in (2, 3)] == [True, False]


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"agent_0": 0}, "no action for agent_1"),
        ({**ADD_AND_WAIT, "agent_2": 0}, "not an agent"),
        ({"agent_0": 0.5, "agent_1": 0}, "integer"),
        ({"agent_0": 2**32, "agent_1": 0}, "outside"),
        ([0, 0], "takes a dict"),
        ({"agent_0": 0, "agent_1": 2}, "^Agent 1 was given action 2"),
    ],
)
def test_bad_actions_are_refused(actions, message):
    with pytest.raises(gs.StepError, match=message):
        tally().step(jax.random.key(0), last_state(tally()), actions)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backend": "numpy"}, "JAX only"),
        ({"auto_reset": False}, "step_env"),
        ({"shaped_reward": "adde"}, "Did you mean 'added'"),
        ({"shaped_reward": True}, "name or None"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(gs.ConfigError, match=message):
        gs.jaxmarl_env("tally", plugins=[toy_scopes], **settings)


def viewed_as(view):
    class Plugin:
        @gs.hookimpl
        def gridscope_scopes(self):
            yield gs.GridScope("namesake", layouts={"one": ["+ "]}, adapters={"jaxmarl": view})

    return gs.jaxmarl_env("namesake", plugins=[Plugin(), toy_scopes])


def test_a_scope_can_leave_its_name_to_another():
    assert viewed_as(gs.JaxMarlView(instead="tally")).functional.config.scope == "tally"
    with pytest.raises(gs.PluginError, match="the JaxMarlView itself"):
        viewed_as(lambda world: gs.JaxMarlView(instead="tally"))


def test_a_space_draws_and_contains_only_the_actions_that_are_allowed():
    pytest.importorskip("gridscope_arc")
    space = gs.jaxmarl_env("arc", allowed_operations=[3, 34]).action_space()
    drawn = jax.vmap(space.sample)(jax.random.split(jax.random.key(0), 40))
    assert set(drawn[0].tolist()) == {3, 34}
    assert [bool(space.contains((n, *[0] * len(drawn[1:])))) for n in (3, 4)] == [True, False]

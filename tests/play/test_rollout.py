import dataclasses
import functools
import pickle

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from stepping import as_numpy, assert_same

EVERYTHING = ["state", "obs", "actions", "rewards", "done", "terminated", "reward_terms"]


@functools.cache
def make(scope="tally", backend="numpy", **settings):
    settings = {"auto_reset": True, "max_steps": 7} | settings
    return gs.make(scope, backend=backend, plugins=[toy_scopes], n_agents=2, **settings)


def pick(tree, *index):
    return gs.tree_map(lambda leaf: np.asarray(leaf)[index], tree)


def statistics(result):
    return result.n_episodes, result.mean_length, result.mean_return, result.mean_reward_terms


def outcome(result):
    return result.trajectory, result.state, result.obs, result.memory, statistics(result)


def add_after(obs, key, params, memory):
    """Wait for `params["steps"]` steps of each episode, then add."""
    xp = gs.backend_of(obs).xp
    return xp.where(memory["age"] >= params["steps"], 1, xp.zeros(2, int)), {
        "age": memory["age"] + 1
    }


def counting(env, steps, **arguments):
    arguments = {"n_envs": 3, "n_steps": 9, "record": EVERYTHING} | arguments
    return gs.rollout(env, add_after, params={"steps": steps}, memory={"age": 0}, **arguments)


@pytest.mark.parametrize("auto_reset", [True, False])
def test_a_trajectory_is_what_stepping_by_hand_gives(auto_reset):
    env = make("yard", auto_reset=auto_reset)
    result = gs.rollout(env, n_envs=2, n_steps=16, record=EVERYTHING)
    for index in range(2):
        state = pick(result.trajectory["state"], 0, index)
        for time in range(16):
            seen = pick(result.trajectory, time, index)
            step = env.step(state, seen["actions"])
            expected = {"state": state, "obs": env.observe(state), "actions": seen["actions"]}
            expected |= {"rewards": step.rewards, "done": step.done}
            expected |= {name: step.info[name] for name in ("terminated", "reward_terms")}
            assert_same(seen, expected)
            state = step.state
        assert_same(pick((result.state, result.obs), index), (state, step.obs))


def test_statistics_cover_exactly_the_finished_episodes():
    result = gs.rollout(make("yard", max_steps=12), n_envs=4, n_steps=31, record=True)
    seen, episodes = result.trajectory, []
    for index in range(4):
        ends = np.flatnonzero(seen["done"][:, index]) + 1
        episodes += [(slice(a, b), index) for a, b in zip([0, *ends], ends, strict=False)]
    assert result.n_episodes == len(episodes) >= 8
    assert result.mean_length == np.mean([steps.stop - steps.start for steps, _ in episodes])
    for mean, values in [
        (result.mean_return, seen["rewards"]),
        (result.mean_reward_terms["moved"], seen["reward_terms"]["moved"]),
    ]:
        np.testing.assert_allclose(mean, np.mean([values[e].sum(0) for e in episodes], axis=0))


def test_without_auto_reset_each_env_plays_one_episode():
    result = gs.rollout(make(auto_reset=False), n_envs=5, n_steps=30)
    assert result.n_episodes == 5
    assert result.mean_length == result.state.time.mean()
    assert result.trajectory == {}


def test_statistics_are_nan_before_any_episode_ends():
    result = gs.rollout(make(), n_steps=1)
    assert result.n_episodes == 0
    assert np.isnan([result.mean_length, *result.mean_return]).all()


def test_an_env_depends_on_the_seed_and_its_index_alone():
    def actions(seed, n_envs):
        result = gs.rollout(make("yard"), n_envs=n_envs, seed=seed, record="actions")
        return result.trajectory["actions"]

    np.testing.assert_array_equal(actions(0, 4)[:, :2], actions(0, 2))
    drawn = np.concatenate([actions(0, 4), actions(1, 4)], axis=1)
    assert len({drawn[:, index].tobytes() for index in range(8)}) == 8
    assert set(drawn.ravel()) == set(range(make("yard").action_space.n))


def test_memory_starts_afresh_with_each_episode():
    seen = counting(make(), 2, n_steps=20).trajectory
    assert seen["done"].sum() >= 6
    np.testing.assert_array_equal(seen["actions"][..., 0], seen["state"].time >= 2)


def test_a_policy_that_writes_in_place_spoils_nothing():
    actions = np.zeros(2, np.int32)

    def careless(obs, key, memory):
        actions[:] = memory[0] >= 2
        obs[:] = 0
        memory += 1
        return actions, memory

    result = gs.rollout(make(), careless, n_envs=3, n_steps=9, memory=np.zeros(1), record=True)
    assert_same(result.trajectory, counting(make(), 2, record=True).trajectory)


def test_resuming_equals_one_long_call(backend):
    env = make(backend=backend)
    first = pickle.loads(pickle.dumps(as_numpy(counting(env, 1))))
    second = counting(env, 1, resume=first)
    whole = counting(make(), 1, n_steps=18)
    joined = gs.tree_map(lambda *x: np.concatenate(x), first.trajectory, second.trajectory)
    assert_same((joined, *outcome(second)[1:]), outcome(whole))


@pytest.mark.parametrize(("auto_reset", "times"), [(True, range(7)), (False, range(8))])
def test_an_episode_is_one_envs_states_up_to_its_end(auto_reset, times):
    result = counting(make(auto_reset=auto_reset), 99, n_steps=12)
    assert [state.time for state in result.episode(2)] == list(times)
    assert_same(result.episode(2)[3], pick(result.trajectory["state"], 3, 2))


def test_an_unfinished_episode_ends_with_the_last_state():
    result = counting(make(), 99, n_steps=3)
    assert [state.time for state in result.episode()] == [0, 1, 2, 3]
    with pytest.raises(gs.ConfigError, match="0 to 2"):
        result.episode(3)
    with pytest.raises(gs.ConfigError, match=r"record=\['state'\]"):
        gs.rollout(make()).episode()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_envs": 0}, "n_envs must be an integer"),
        ({"n_envs": True}, "n_envs must be an integer"),
        ({"n_steps": 1e3}, "n_steps must be an integer"),
        ({"seed": -1}, "not a seed"),
        ({"record": ["states"]}, "Did you mean 'state'"),
        ({"record": 1}, "list of names"),
        ({"record": ["final_obs"]}, "auto_reset=True"),
        ({"policy": 64}, "must be a function"),
        ({"policy": lambda obs: 0}, r"policy\(obs, key\)"),
        ({"policy": lambda obs, key: 0, "params": 1}, r"policy\(obs, key, params\)"),
        ({"params": 1}, "none was given"),
        ({"policy": lambda o, k, m: np.zeros(2, int), "memory": 0}, r"\(actions, memory\)"),
        ({"policy": lambda o, k, m: ([0, 0], (m, m)), "memory": 0}, "Keep its structure"),
        ({"policy": lambda o, k, m: ([0, 0], m + 0.5), "memory": 0}, "with floats"),
        ({"policy": lambda o, k, m: ([0, 0], m), "memory": "text"}, "arrays and numbers"),
        ({"policy": lambda obs, key: [0, 2]}, "batch index 0: Agent 1 was given action 2"),
        ({"resume": 3}, "result of gs.rollout"),
        ({"devices": []}, "backend='jax'"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(gs.GridscopeError, match=message):
        gs.rollout(make(auto_reset=False), **arguments)


def test_resuming_with_other_settings_is_refused():
    result = counting(make(), 1)
    with pytest.raises(gs.ConfigError, match="differs in max_steps"):
        counting(make(max_steps=8), 1, resume=result)
    with pytest.raises(gs.ConfigError, match="has 3 envs"):
        counting(make(), 1, resume=result, n_envs=4)
    with pytest.raises(gs.ConfigError, match="same `memory=`"):
        gs.rollout(make(), resume=result)


@pytest.mark.jax
def test_random_play_is_the_same_on_both_backends():
    arguments = {"n_envs": 3, "n_steps": 16, "seed": 5, "record": [*EVERYTHING, "final_obs"]}
    on_jax = gs.rollout(make("yard", "jax"), **arguments)
    assert_same(outcome(on_jax), outcome(gs.rollout(make("yard"), **arguments)))


@pytest.mark.jax
def test_equal_calls_compile_nothing(caplog):
    import jax

    result = counting(make(backend="jax"), 1)
    twin = gs.make(make(backend="jax").config)
    with jax.log_compiles():
        counting(twin, 1, resume=result)
        other = counting(twin, 4, seed=9)
        assert "Compiling" not in caplog.text
        counting(twin, 4, n_steps=2, record=False)
        assert "Compiling" in caplog.text
    assert_same(outcome(other), outcome(counting(make(), 4, seed=9)))


@pytest.mark.jax
def test_a_module_is_a_policy_whose_weights_may_change(caplog):
    import equinox as eqx
    import jax

    class Biased(eqx.Module):
        logits: jax.Array
        n_agents: int

        def __call__(self, obs, key):
            return jax.random.categorical(key, self.logits, shape=(self.n_agents,))

    for favourite in (0, 1):
        policy = Biased(99 * jax.nn.one_hot(favourite, 2), 2)
        with jax.log_compiles(bool(favourite)):
            result = gs.rollout(make(backend="jax"), policy, n_envs=3, record=["actions"])
        assert np.all(result.trajectory["actions"] == favourite)
    assert "Compiling" not in caplog.text


@pytest.mark.jax
def test_a_rollout_runs_inside_jit_with_an_unhashable_policy():
    import jax

    @dataclasses.dataclass
    class Always:
        action: int

        def __call__(self, obs, key):
            return np.full(2, self.action)

    def play(seed, backend="jax"):
        return gs.rollout(make(backend=backend), Always(1), n_envs=3, seed=seed)

    assert_same(outcome(jax.jit(play)(4)), outcome(play(4, "numpy")))


@pytest.mark.jax
@pytest.mark.parametrize("devices", [[], 2, ["cpu"]])
def test_devices_must_be_devices(devices):
    with pytest.raises(gs.ConfigError, match="list of different JAX devices"):
        gs.rollout(make(backend="jax"), devices=devices)

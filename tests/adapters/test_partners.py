"""`partners=` in every adapter."""

import pickle

import adapter_toys
import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import SyncVectorEnv

RACE = gs.make("race", plugins=[adapter_toys])
LIMP = {"agent_0": "limp"}
LEVEL = {"head_start": 0}


def partners_places(envs, steps):
    places = []
    for _ in range(steps):
        envs.step(np.zeros(envs.num_envs, int))
        places.append(envs.functional_state.place[:, 0].tolist())
    return places


def test_a_partner_keeps_its_memory_until_the_episode_ends(every_backend):
    envs = gs.vector_env(RACE, 2, backend=every_backend, partners=LIMP, max_steps=3)
    obs, info = envs.reset(seed=0, options=LEVEL)
    assert (obs.shape, info["action_mask"].shape) == ((2, 1), (2, 3))
    places = np.array(partners_places(envs, 5))
    assert places[:2].tolist() == [[0, 0], [1, 1]]
    assert np.diff(places[2:], axis=0).tolist() == [[0, 0], [1, 1]]


def test_a_partner_draws_anew_at_each_step(every_backend):
    env = gs.make("tally", plugins=[toy_scopes], n_agents=2, goal=50, max_steps=50)
    envs = gs.vector_env(env, 2, backend=every_backend, partners={"agent_0": "random"})
    envs.reset(seed=0)
    totals = []
    for _ in range(16):
        envs.step(np.zeros(2, int))
        totals.append(envs.functional_state.total[:, 0].tolist())
    first, second = np.diff(totals, axis=0).T
    assert set(first) == set(second) == {0, 1}
    assert (first != second).any()


def test_pettingzoo_shows_only_the_learners():
    pz = gs.parallel_env(RACE, n_agents=3, partners={"agent_1": "limp"})
    assert list(pz.reset(seed=0, options=LEVEL)[0]) == pz.agents == ["agent_0", "agent_2"]
    with pytest.raises(gs.StepError, match="not an agent that you play"):
        pz.step(dict.fromkeys(["agent_0", "agent_1", "agent_2"], 0))
    for _ in range(2):
        obs, rewards, *_ = pz.step({"agent_0": 0, "agent_2": 2})
    assert pz.functional_state.place.tolist() == [0, 1, 4]
    assert (obs, rewards) == ({"agent_0": 0, "agent_2": 4}, {"agent_0": 0, "agent_2": 2})


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_an_episode_ends_with_the_learner_in_a_batch_as_alone(mode):
    settings = {"partners": {"agent_1": "random"}}
    ours = gs.vector_env(RACE, 2, autoreset_mode=mode, **settings)
    theirs = SyncVectorEnv([lambda: gs.gymnasium_env(RACE, **settings)] * 2, autoreset_mode=mode)
    ours.reset(seed=1), theirs.reset(seed=1)
    ends = 0
    for _ in range(12):
        found, wanted = (envs.step(np.array([2, 1])) for envs in (ours, theirs))
        np.testing.assert_equal(found[:4], wanted[:4])
        np.testing.assert_equal(found[4]["action_mask"], wanted[4]["action_mask"])
        for index, single in enumerate(theirs.envs):
            assert (ours.functional_state.place[index] == single.functional_state.place).all()
        ends += found[2].sum()
    assert ends > 4


@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_passes_beside_a_random_partner():
    check_env(gs.gymnasium_env(RACE, partners={"agent_0": "random"}), skip_render_check=True)


def test_a_function_is_a_partner_too(every_backend):
    def copy_the_other(obs, key):
        return (obs[::-1, 0] > obs[:, 0]) * 1

    env = gs.gymnasium_env(RACE, backend=every_backend, partners={"agent_1": copy_the_other})
    env.reset(seed=0, options=LEVEL)
    env.step(2), env.step(0), env.step(0)
    assert env.functional_state.place.tolist() == [2, 2]


def test_copies_and_checkpoints_keep_partners_and_their_memory(tmp_path):
    envs = gs.vector_env(RACE, 2, partners=LIMP, autoreset_mode="next_step")
    pz = gs.parallel_env(RACE, partners=LIMP)
    for env, action, kind in [(envs, [0, 0], "vector_env"), (pz, {"agent_1": 0}, "parallel_env")]:
        env.reset(seed=0)
        env.step(action)
        gs.save(tmp_path / "run.ckpt", env)
        loaded = getattr(gs.load(tmp_path / "run.ckpt", plugins=[adapter_toys]), kind)()
        twins = [loaded, pickle.loads(pickle.dumps(env))]
        for _ in range(8 if env is envs else 4):
            wanted = env.step(action), env.functional_state.place
            for twin in twins:
                assert data_equivalence((twin.step(action), twin.functional_state.place), wanted)


def test_a_checkpoint_asks_for_a_partner_that_it_could_not_hold(tmp_path):
    partners = {"agent_0": lambda obs, key: np.ones(2, int)}
    envs = gs.vector_env(RACE, 2, partners=partners)
    envs.reset(seed=0, options=LEVEL)
    gs.save(tmp_path / "run.ckpt", envs)
    checkpoint = gs.load(tmp_path / "run.ckpt", plugins=[adapter_toys])
    with pytest.raises(gs.ConfigError, match="`partners=` again, for agent_0"):
        checkpoint.vector_env()
    assert partners_places(checkpoint.vector_env(partners=partners), 1) == [[1, 1]]


@pytest.mark.jax
def test_jaxmarls_interface_carries_the_partners_memory():
    import jax

    env, key = gs.jaxmarl_env(RACE, partners=LIMP), jax.random.key(0)
    assert (env.agents, env.num_agents) == (["agent_1"], 1)

    def step(state, action):
        _, state, _, dones, _ = env.step(key, state, {"agent_1": action})
        return state, (state.env_state.place[0], dones["__all__"])

    _, state = env.reset(key)
    state = state._replace(env_state=state.env_state.replace(place=[0, 0]))
    places, dones = jax.lax.scan(step, state, np.array([1, 1, 2, 0, 0]))[1]
    assert dones.tolist() == [False, False, True, False, False]
    assert (places[:2].tolist(), np.diff(places[2:]).tolist()) == ([0, 1], [0, 1])


@pytest.mark.parametrize(
    ("partners", "message"),
    [
        ("limp", "dict from agent to policy"),
        ({"agent1": "limp"}, "Did you mean 'agent_1'"),
        ({1: "limp"}, "not an agent"),
        ({"agent_1": "limb"}, "Did you mean 'limp'"),
        ({"agent_0": "idle", "agent_1": "idle"}, "fills every seat"),
    ],
)
def test_bad_partners_are_refused(partners, message):
    with pytest.raises(gs.ConfigError, match=message):
        gs.parallel_env(RACE, partners=partners)


@pytest.mark.parametrize("make", [gs.parallel_env, gs.vector_env, gs.gymnasium_env])
def test_a_scopes_option_of_an_adapters_name_is_given_to_make(make):
    own = {"threads": 0, "copy": "twice", "partners": 3}

    @gs.hookimpl
    def gridscope_scopes():
        options = [gs.Option("threads", 5), gs.Option("copy", "once"), gs.Option("partners", 1)]
        yield gs.GridScope("loom", layouts={"room": ["+ "]}, options=options)

    env = make(gs.make("loom", plugins=[gridscope_scopes], **own), copy=False)
    assert own.items() <= dict(env.functional.config.options).items()
    env.reset(seed=0)

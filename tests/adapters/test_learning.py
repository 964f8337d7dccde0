"""What learners ask of the adapters: masks, global states, curricula and agents as envs."""

import functools
import multiprocessing
import pickle

import adapter_toys
import gridscope as gs
import gymnasium
import numpy as np
import pytest
import toy_scopes
from gridscope.arrays.tree import tree_index
from gymnasium.wrappers import vector as wrappers
from stepping import assert_same

RACE = gs.make("race", plugins=[adapter_toys])
ROOMS = {"layouts": [["+ ", " +"], ["+#", "#+"], ["++", "  "]], "plugins": [toy_scopes]}
SIZE = 3


def play(envs, steps=12):
    """Return copies of all that a seeded run gives."""
    envs.action_space.seed(0)
    results = [envs.reset(seed=0)]
    for _ in range(steps):
        results.append(pickle.loads(pickle.dumps(envs.step(envs.action_space.sample()))))
        results[-1][4]["final_obs"] = list(results[-1][4].get("final_obs", ()))
    return results


def test_a_batch_shows_each_envs_mask_and_global_state(every_backend):
    envs = gs.vector_env(RACE, SIZE, backend=every_backend)
    _, info = envs.reset(seed=0)
    masked = 0
    for _ in range(8):
        states = [tree_index(envs.functional_state, index) for index in range(SIZE)]
        assert_same(info["action_mask"], np.stack([*map(RACE.action_mask, states)]))
        assert_same(envs.action_masks(), info["action_mask"])
        assert_same(envs.global_state(), np.stack([*map(RACE.global_state, states)]))
        assert envs.global_state() in envs.global_state_space
        masked += (~info["action_mask"]).sum()
        info = envs.step(np.ones((SIZE, 2), int))[4]
    assert masked


def test_a_scope_without_a_mask_allows_everything(every_backend):
    envs = gs.vector_env("tally", SIZE, n_agents=2, backend=every_backend, plugins=[toy_scopes])
    envs.reset(seed=0)[1]["action_mask"][...] = False
    for _ in range(2):
        mask = envs.step(np.zeros((SIZE, 2), int))[4]["action_mask"]
        assert_same(mask, np.ones((SIZE, 2, 2), bool))
        mask[...] = False


def test_pettingzoos_masks_fit_its_spaces():
    pz = gs.parallel_env(RACE)
    _, infos = pz.reset(seed=0, options={"head_start": 1})
    draws = {pz.action_space("agent_0").sample(infos["agent_0"]["action_mask"]) for _ in range(50)}
    assert draws == {0, 1}
    infos = pz.step({"agent_0": 1, "agent_1": 0})[4]
    assert [info["action_mask"].tolist() for info in infos.values()] == [[1, 1, 1], [1, 1, 0]]
    assert_same(pz.state(), RACE.global_state(pz.functional_state))


@pytest.mark.jax
def test_jaxmarls_interface_has_the_mask_and_the_global_state():
    env, state = gs.jaxmarl_env(RACE), RACE.reset(0)[0].replace(place=[1, 2])
    assert [mask.tolist() for mask in env.get_avail_actions(state).values()] == [
        [True, True, False],
        [True, True, True],
    ]
    assert_same(env.global_state(state), RACE.global_state(state))
    assert env.global_state_space.contains(env.global_state(state))


@pytest.mark.parametrize("settings", [{}, {"threads": 2}, {"copy": False}], ids=str)
def test_backends_threads_and_views_give_the_same_results(every_backend, settings):
    if "threads" in settings and every_backend != "native":
        env = gs.make(RACE, backend=every_backend)
        for call in (gs.vector_env, gs.rollout, gs.evaluate):
            with pytest.raises(gs.ConfigError, match="More threads than 1 need"):
                call(env, **settings)
        return
    envs = gs.vector_env(RACE, SIZE, backend=every_backend, **settings)
    assert_same(play(envs), play(gs.vector_env(RACE, SIZE)))


def test_a_large_batch_restarts_every_env_and_its_results_last(every_backend):
    def run(backend):
        envs = gs.vector_env(RACE, 40, backend=backend, max_steps=2)
        envs.reset(seed=0)
        return [envs.step(np.full((40, 2), action))[:4] for action in range(3)]

    assert_same(run(every_backend), run("numpy"))


@pytest.mark.native
def test_native_views_are_overwritten_by_the_next_step():
    envs = gs.vector_env(RACE, SIZE, backend="native", copy=False)
    envs.reset(seed=0, options={"head_start": 0})
    first = envs.step(np.ones((SIZE, 2), int))[0]
    envs.step(np.ones((SIZE, 2), int))
    assert (first == 2).all()


def test_agents_as_envs_is_the_same_batch_with_each_episode_ending_once():
    plain, flat = gs.vector_env(RACE, SIZE), gs.vector_env(RACE, SIZE, agents_as_envs=True)
    assert (flat.num_envs, flat.single_action_space) == (2 * SIZE, RACE.action_space)
    assert_same(flat.reset(seed=0)[0], plain.reset(seed=0)[0].reshape(-1, 1))
    waited = 0
    for _ in range(12):
        obs, rewards, terminated, truncated, info = flat.step(np.tile([2, 0], SIZE))
        wanted = plain.step([[2, 0]] * SIZE)
        over = np.repeat((wanted[2] | wanted[3]).all(axis=1), 2)
        assert_same([obs.ravel(), rewards], [wanted[0].ravel(), wanted[1].ravel()])
        assert_same([terminated, truncated], [flag.ravel() & over for flag in wanted[2:4]])
        assert_same(info["playing"], over | ~wanted[2].ravel())
        if over.any():
            assert_same(np.stack(info["final_obs"]), np.concatenate(wanted[4]["final_obs"]))
        waited += (~info["playing"]).sum()
    assert waited
    assert_same(flat.global_state(), plain.global_state().repeat(2, axis=0))


@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_gymnasiums_vector_wrappers_work_on_agents_as_envs(mode):
    envs = gs.vector_env(RACE, SIZE, agents_as_envs=True, autoreset_mode=mode)
    envs = wrappers.RecordEpisodeStatistics(envs)
    if mode == "next_step":
        envs = wrappers.NormalizeObservation(wrappers.FlattenObservation(envs))
    envs = wrappers.DictInfoToList(wrappers.NormalizeReward(envs))
    envs.reset(seed=0, options={"head_start": 0})
    episodes = []
    for _ in range(7):
        infos = envs.step(np.tile([2, 0], SIZE))[4]
        episodes += [(i["episode"]["r"], i["episode"]["l"]) for i in infos if "episode" in i]
    assert episodes == [(4, 6), (0, 6)] * SIZE


@pytest.mark.parametrize(
    ("options", "places"),
    [
        ({"head_start": 3}, [3, 3, 3]),
        ({"head_start": [1, 2, 3]}, [1, 2, 3]),
        ({"head_start": np.array([1, 2, 3]), "track": "long"}, [-9, -8, -7]),
        ({"head_start": 0, "track": ["long", None, "short"]}, [-10, 0, 0]),
        ([{"head_start": 1}, {"head_start": 2, "track": "long"}, {"head_start": 3}], [1, -8, 3]),
    ],
)
def test_a_reset_takes_choices_for_all_envs_or_for_each(every_backend, options, places):
    obs, _ = gs.vector_env(RACE, SIZE, backend=every_backend).reset(seed=0, options=options)
    assert obs[:, 0, 0].tolist() == places


def test_a_list_that_one_env_can_take_is_for_all():
    obs, _ = gs.vector_env(RACE, 2).reset(options={"head_start": np.array([1, 3])})
    assert obs[..., 0].tolist() == [[1, 3], [1, 3]]


def test_agents_of_a_world_start_together():
    envs = gs.vector_env(RACE, 2, agents_as_envs=True)
    envs.reset(seed=[0, 1, 2, 3], options={"head_start": [1, 1, 2, 2]})
    obs, _ = envs.reset(options={"head_start": 0, "reset_mask": np.array([0, 0, 1, 1], bool)})
    assert obs.ravel().tolist() == [1, 1, 0, 0]
    with pytest.raises(gs.ConfigError, match="world 1 start together"):
        envs.reset(options={"reset_mask": np.array([0, 0, 1, 0], bool)})


@pytest.mark.jax
@pytest.mark.slow
def test_new_choices_and_weights_compile_nothing(caplog):
    import jax

    def run(envs, index):
        envs.reset(options={"layout_index": index})
        envs.set_layout_weights(np.arange(3) + index)
        envs.reset(options={"layout_index": [index, 0, 1]})
        envs.step(np.zeros((SIZE, 2), int))

    envs = gs.vector_env("yard", SIZE, backend="jax", layout_weights=[1, 1, 1], **ROOMS)
    with jax.log_compiles():
        run(envs, 0), run(envs, 1)
        assert "Compiling" in caplog.text
        caplog.clear()
        run(envs, 2)
    assert "Compiling" not in caplog.text


def test_the_info_names_the_layout_that_ended_and_the_one_that_began():
    envs = gs.vector_env("yard", SIZE, max_steps=1, layout_weights=[1, 0, 0], **ROOMS)
    assert envs.reset(options={"layout_index": [2, 1, 0]})[1]["layout_index"].tolist() == [2, 1, 0]
    envs.set_layout_weights([0, 5, 0])
    info = envs.step(np.zeros((SIZE, 2), int))[4]
    assert info["final_info"]["layout_index"].tolist() == [2, 1, 0]
    assert info["layout_index"].tolist() == envs.reset()[1]["layout_index"].tolist() == [1, 1, 1]


def test_weights_hold_for_later_resets_and_come_with_a_state():
    make = functools.partial(gs.parallel_env, "yard", layout_weights=[1, 0, 0], **ROOMS)
    pz, resumed = make(), make()
    pz.set_layout_weights([0, 0, 1])
    with pytest.raises(gs.ConfigError, match="layout_weights"):
        pz.set_layout_weights([1, 2])
    assert pz.reset()[1]["agent_1"]["layout_index"] == 2
    resumed.functional_state = pz.functional_state
    assert resumed.reset()[1]["agent_1"]["layout_index"] == 2
    with pytest.raises(gs.ConfigError, match="make it with `layouts=` and `layout_weights=`"):
        gs.vector_env("yard", **ROOMS).set_layout_weights([1, 1, 1])


def test_pettingzoo_refuses_unknown_options_but_for_its_own_probe(recwarn):
    pz = gs.parallel_env("yard", **ROOMS)
    pz.reset(options={"options": 1})
    assert not recwarn
    with pytest.raises(gs.ConfigError, match="Did you mean 'layout_index'"):
        pz.reset(options={"layout_idx": 1})
    with pytest.raises(gs.ConfigError, match="no option 'map'"):
        pz.reset(options={"map": 1})


@pytest.mark.parametrize("mode", ["same_step", "next_step", "disabled"])
def test_gymnasiums_statistics_count_every_step_of_every_episode(mode):
    envs = gs.vector_env("race", 2, plugins=[adapter_toys], n_agents=1, autoreset_mode=mode)
    envs, found, wanted = wrappers.RecordEpisodeStatistics(envs), [], []
    starts, speeds = envs.reset(seed=0)[0][:, 0], np.array([1, 2])
    for _ in range(20):
        obs, _, terminated, _, info = envs.step(speeds)
        for index in np.flatnonzero(terminated):
            steps = -(-(4 - starts[index]) // speeds[index])
            wanted.append((steps * speeds[index], steps, True))
            episode = info["episode"]
            found.append((episode["r"][index], episode["l"][index], info["_episode"][index]))
        if mode == "disabled" and terminated.any():
            obs = envs.reset(options={"reset_mask": terminated})[0]
        is_new = envs.unwrapped.functional_state.time == 0
        starts[is_new] = obs[is_new, 0]
    assert len(found) > 8
    assert found == wanted


def test_a_saved_batch_resumes_on_any_backend(every_backend, tmp_path):
    envs = gs.vector_env(RACE, SIZE, agents_as_envs=True, autoreset_mode="next_step")
    play(envs, steps=4)
    gs.save(tmp_path / "run.ckpt", envs)
    resumed = gs.load(
        tmp_path / "run.ckpt", backend=every_backend, plugins=[adapter_toys]
    ).vector_env()
    assert_same(resumed.observations(), envs.observations())
    for _ in range(8):
        assert_same(*(each.step(np.ones(2 * SIZE, int)) for each in (resumed, envs)))


def test_only_a_fitting_batch_can_be_assigned():
    envs, other = gs.vector_env(RACE, SIZE), gs.vector_env(RACE, SIZE, n_agents=3)
    other.reset(seed=0)
    for states, message in [
        (RACE.reset(0)[0], "each of the 3 worlds"),
        (other.functional_state, "another env"),
        (None, "batch of states"),
    ]:
        with pytest.raises(gs.StepError, match=message):
            envs.functional_state = states


class Tensor:
    """Like PyTorch's: NumPy can read it, but its dtype is not one of NumPy's."""

    dtype = "torch.int64"

    def __init__(self, values):
        self.values, self.shape = values, np.shape(values)

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values)


def test_tensors_are_actions():
    envs, pz = gs.vector_env(RACE, 2), gs.parallel_env(RACE)
    envs.reset(seed=0), pz.reset(seed=0)
    assert envs.step(Tensor([[0, 1], [2, 0]]))[1].tolist() == [[0, 1], [2, 0]]
    assert pz.step({"agent_0": Tensor(2), "agent_1": Tensor(1)})[1] == {"agent_0": 2, "agent_1": 1}


def test_an_error_names_the_env_the_agent_and_the_step(every_backend):
    envs = gs.vector_env(RACE, SIZE, backend=every_backend)
    envs.reset(seed=0)
    envs.step(np.zeros((SIZE, 2), int))
    with pytest.raises(gs.StepError) as caught:
        envs.step(np.array([[0, 0], [0, 2**32], [0, 0]]))
    assert str(caught.value).startswith("At batch index 1: Agent 1 was given action")
    assert str(caught.value).endswith("This was step 2 of the episode.")
    assert envs.functional_state.time.tolist() == [1, 1, 1]


@pytest.mark.slow
@pytest.mark.native
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "context", sorted({*multiprocessing.get_all_start_methods()} - {"forkserver"})
)
def test_native_envs_work_in_workers(context):
    pytest.importorskip("gridscope_search_rescue")
    env = gs.gymnasium_env("search_rescue", backend="native", partners={"agent_0": "random"})
    env.reset(seed=0), env.step(0)
    copies = [functools.partial(pickle.loads, pickle.dumps(env))] * 2
    workers = gymnasium.vector.AsyncVectorEnv(copies, context=context)
    try:
        assert_same(play(workers), play(gymnasium.vector.SyncVectorEnv(copies)))
    finally:
        workers.close(terminate=True)


@pytest.mark.jax
def test_the_jax_adapters_compile_no_callback(monkeypatch):
    monkeypatch.setattr("jax.pure_callback", lambda *_, **__: pytest.fail("A callback was traced."))
    env = gs.make(RACE.config, backend="jax", n_agents=1, max_steps=17)
    envs, theirs = gs.vector_env(env, 2), gs.jaxmarl_env(env)
    envs.reset(seed=0)
    with pytest.raises(gs.StepError, match="At batch index 1: Agent 0 was given action 3"):
        envs.step([0, 3])
    with pytest.raises(gs.StepError, match="Agent 0 was given action 3"):
        theirs.step(0, theirs.reset(0)[1], {"agent_0": 3})

"""PPO's targets, on a toy scope where they can be worked out by hand."""

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from gridscope_train import Settings, inputs

jax = pytest.importorskip("jax")
pytest.importorskip("optax")

from gridscope_train import learner, playing, ppo  # noqa: E402

pytestmark = pytest.mark.jax


def reading(entry, output, output_bias):
    """A network whose outputs are `output` times one entry of what it sees, plus a bias."""
    network = inputs.blank(1, len(output), recurrent=False)
    one = np.ones((1, 1), np.float32)
    weights = {"first": one, "second": one, "output": [output], "output_bias": output_bias}
    return network.replace(entry=[entry], span=[1], weights=network.weights | weights)


def played(networks, **settings):
    """Six steps of two agents, who start with totals of 3 and 0 and finish at 5."""
    options = {"n_agents": 2, "max_steps": 4, "rewards": {"added": 0}, "auto_reset": True}
    env = gs.make("tally", plugins=[toy_scopes], **options)
    state = gs.make(env.config, backend="numpy").reset(0)[0].replace(total=[3, 0])
    memory = np.zeros((1, 2, networks["actor"].memory_size), np.float32)
    envs = playing.Envs(gs.tree_map(lambda x: x[None], state), np.float32([0]), memory, None)
    task = playing.TrainingTask(env, Settings(**{"shaping": "added"} | settings), None)
    collect = jax.jit(lambda envs: playing.collect(task, networks, envs, 2, np.uint32([0, 0]), 6))
    return jax.device_get(collect(envs)[1])


@pytest.fixture(scope="module")
def batch():
    """Both always add, and each point of an agent's total has a value of 10."""
    return played({"actor": reading(0, [0, 0, 10], [-99, 0, 0])}, shaping_share=0)


def test_only_a_time_limit_is_bootstrapped_and_from_the_final_observation(batch):
    assert batch.rewards[:4, 0].T.tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]
    assert batch.forgone[:4, 0].T.tolist() == [[0, 0, 0, 0], [0, 0, 0, 40]]
    settings = Settings(discount=0.5, trace_decay=1)
    targets = ppo.estimate_advantages(settings, batch, np.float32([[99, 99]])) + batch.values
    assert targets[:2, 0, 0].tolist() == [1.5, 1]
    assert targets[:4, 0, 1].tolist() == [4.375, 6.75, 11.5, 21]


def test_a_finished_agent_does_not_count_in_the_loss(batch):
    assert batch.active[:5, 0].T.tolist() == [[1, 1, 0, 0, 1], [1, 1, 1, 1, 1]]

    @jax.jit
    def loss(advantages):
        log_probs = np.full((6, 1, 2, 2), np.log(0.5))
        return ppo.loss(Settings(), batch, advantages, log_probs, batch.values, 0.1)[0]

    advantages = np.arange(12.0).reshape(6, 1, 2)
    assert loss(np.where(batch.active, advantages, 1000)) == loss(advantages)
    assert loss(np.where(batch.active, advantages + 1, advantages)) != loss(advantages)


def test_a_term_of_weight_0_is_not_learnt_from_unless_it_is_named(batch):
    unnamed = played({"actor": reading(0, [0, 0, 10], [-99, 0, 0])}, shaping=Settings().shaping)
    assert batch.rewards.any()
    assert not unnamed.rewards.any()


def test_the_entropy_bonus_favours_the_less_certain_policy(batch):
    def loss(chances, weight):
        log_probs = np.broadcast_to(np.log(chances), (6, 1, 2, 2))
        return ppo.loss(Settings(), batch, np.zeros((6, 1, 2)), log_probs, batch.values, weight)[0]

    assert loss([0.5, 0.5], 0.1) == pytest.approx(-0.1 * np.log(2))
    assert loss([0.5, 0.5], 0.1) < loss([0.9, 0.1], 0.1) < loss([0.9, 0.1], 0) == 0


def test_the_logged_figures_are_those_of_the_field(batch):
    """Every action had a chance of 1, and now has one of a half."""
    log_probs, advantages = np.full((6, 1, 2, 2), np.log(0.5)), np.full((6, 1, 2), 3.0)
    _, figures = ppo.loss(Settings(), batch, advantages, log_probs, batch.values, 0.1)
    expected = {"value_loss": 4.5, "entropy": np.log(2), "approx_kl": np.log(2) - 0.5}
    assert figures == pytest.approx(expected | {"clipfrac": 1, "policy_loss": 0}, abs=1e-5)


def test_each_episode_draws_the_learners_seat_and_keeps_it_to_its_end():
    env = gs.make("tally", plugins=[toy_scopes], n_agents=3, max_steps=3, auto_reset=True)
    task = playing.TrainingTask(env, Settings(n_envs=8, partner="idle"), gs.Team(env, "idle"))
    networks, key = {"actor": reading(0, [0, 0, 0], [-99, 0, 0])}, np.uint32([0, 0])
    collect = jax.jit(lambda: playing.collect(task, networks, playing.begin(task, key), 0, key, 12))
    _, batch, _, log = jax.device_get(collect())
    assert (log.actions.sum(axis=-1) == 1).all()
    seats = log.actions.argmax(axis=-1).reshape(4, 3, 8)
    assert (seats == seats[:, :1]).all()
    assert set(seats[0].flat) == {0, 1, 2}
    assert (seats[1:] != seats[0]).any(axis=(0, 1)).sum() >= 6
    # Only the learner adds, so it sees and earns this only if all is read from its own seat.
    assert np.diff(batch.inputs["actor"].reshape(4, 3, 8), axis=1).tolist() == [[[1] * 8] * 2] * 4
    assert (batch.rewards > 0).all()


def test_a_partner_draws_anew_at_each_step_and_in_each_env():
    env = gs.make("tally", plugins=[toy_scopes], n_agents=2, auto_reset=True)
    task = playing.TrainingTask(
        env, Settings(n_envs=2, partner="random", seat=0), gs.Team(env, {1: "random"})
    )
    networks, key = {"actor": inputs.blank(1, 3, recurrent=False)}, np.uint32([0, 0])
    collect = jax.jit(lambda: playing.collect(task, networks, playing.begin(task, key), 0, key, 16))
    first, second = np.asarray(collect()[-1].actions)[..., 1].T
    assert set(first) == set(second) == {0, 1}
    assert (first != second).any()


@pytest.mark.slow
def test_a_centralised_critic_values_the_global_state_to_its_last_step_and_shaping_is_shared():
    env = gs.make("tally", plugins=[toy_scopes], n_agents=2)
    one, other = (env.global_state(env.reset(0)[0].replace(total=[0, n])) for n in (0, 1))
    (second_total,) = np.flatnonzero(one != other)
    networks = {"actor": reading(0, [0, 0, 0], [-99, 0, 0])}
    batch = played(networks | {"critic": reading(1 + second_total, [10], [0])})
    assert batch.values[:4, 0].T.tolist() == [[0, 10, 20, 30]] * 2
    assert batch.forgone[3, 0].tolist() == [0, 40]
    assert batch.rewards[:4, 0, 1].tolist() == [2, 2, 1, 1]


@pytest.mark.slow
def test_a_recurrent_network_gives_in_training_what_it_gave_in_play_across_episodes():
    blank = {"actor": inputs.blank(4, 3, recurrent=True)}
    first = learner.surveyed(blank, {"actor": np.arange(6)[:, None]})
    actor = learner.randomised(first, 0).networks["actor"]
    networks = {"actor": actor.replace(weights=gs.tree_map(lambda w: 5 * w, actor.weights))}
    batch = played(networks)
    assert not batch.goes_on[:5].all()
    replay = jax.jit(lambda memory: ppo.replay(networks, batch, memory))
    log_probs, values = replay(np.zeros((1, 2, 4), np.float32))
    np.testing.assert_allclose(playing.chosen(log_probs, batch.actions), batch.log_probs, atol=1e-5)
    np.testing.assert_allclose(values, batch.values, atol=1e-5)
    assert not np.allclose(replay(np.ones((1, 2, 4), np.float32))[1], batch.values, atol=1e-3)

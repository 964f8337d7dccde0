"""States that users change by hand are understood, or refused with the cause."""

import dataclasses
import json

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from stepping import assert_same, numbers


def yard(**settings):
    env = gs.make("yard", plugins=[toy_scopes], **settings)
    return env, env.reset(0)[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agent_pos": [[1, 7], [2, 3]]}, "agent_pos has 7"),
        ({"agent_pos": [[-1, 1], [2, 3]]}, "agent_pos has -1"),
        ({"agent_pos": [[1.5, 1], [2, 3]]}, "dtype float"),
        ({"agent_pos": [[1, 1], [2]]}, "not an array"),
        ({"agent_pos": [[1, 1]]}, r"shape \(1, 2\)"),
        ({"agent_dir": [0, 4]}, "agent_dir has 4"),
        ({"agent_dir": ["up", "down"]}, "gs.arrange"),
    ],
)
def test_impossible_values_are_refused(changes, message, backend):
    env, state = yard(backend=backend)
    with pytest.raises(gs.StepError, match=message):
        env.observe(state.replace(**changes))


@pytest.mark.jax
def test_jax_arrays_and_keys_may_enter_a_numpy_state():
    import jax

    env, state = yard()
    ball, actions = env.world.ids["ball"], numbers(env, "pickup_drop", "pickup_drop")
    state = state.replace(agent_dir=[0, 0])
    mixed = state.replace(agent_inv=jax.numpy.array([ball, 0]), rng_key=jax.random.key(5))
    plain = state.replace(agent_inv=[ball, 0], rng_key=[0, 5])
    assert_same(env.step(mixed, actions), env.step(plain, actions))


@pytest.mark.jax
def test_a_list_of_traced_values_is_an_array():
    import jax

    env, state = yard(backend="jax", features=["agent_dir"])
    obs = jax.jit(lambda facing: env.observe(state.replace(agent_dir=[facing, 0])))(2)
    assert obs.tolist() == [[0, 0, 1, 0], [1, 0, 0, 0]]


def test_a_steps_arrays_can_be_changed_in_place_without_harm():
    env, state = yard(auto_reset=True)
    actions = numbers(env, "noop", "noop")
    expected = gs.tree_map(np.array, env.step(state, actions))
    result = env.step(state, actions)
    gs.tree_map(lambda array: array.fill(1), (result.obs, result.rewards))
    assert_same(result.info, expected.info)
    gs.tree_map(lambda array: array.fill(1), result.info)
    assert_same(result.state, expected.state)
    assert_same(env.step(state, actions), expected)


def test_a_built_world_cannot_change():
    with pytest.raises(dataclasses.FrozenInstanceError):
        yard()[0].world.max_steps = 1


def test_a_config_keeps_no_path_and_rebuilds_from_a_dict(tmp_path):
    (tmp_path / "mine.txt").write_text(toy_scopes.YARD)
    env, _ = yard(layout=tmp_path / "mine.txt")
    assert tmp_path.name not in env.config.to_json() + repr(env.config)
    assert gs.make(json.loads(env.config.to_json()), plugins=[toy_scopes]) == env

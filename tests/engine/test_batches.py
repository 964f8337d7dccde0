"""Large batches, and many layouts under one compilation."""

import itertools

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from gridscope.arrays.tree import named_leaves
from stepping import as_numpy, assert_same, play

THREE = ["small", "open", ["+*b", "*+K"]]


def make(**settings):
    return gs.make("yard", plugins=[toy_scopes], **settings)


def rooms(count):
    fillings = itertools.islice(itertools.product(" #bCK", repeat=5), count)
    return [["++   ", "".join(filling)] for filling in fillings]


@pytest.mark.jax
def test_1024_envs_on_three_layouts_scan_as_single_numpy_envs_step():
    import jax

    env = make(layouts=THREE, max_steps=5, auto_reset=True, backend="jax")
    single = gs.make(env.config, backend="numpy")
    keys = jax.random.split(jax.random.key(0), 1024)
    plan = np.random.default_rng(0).integers(7, size=(12, 1024, 2), dtype=np.int32)

    def advance(states, actions):
        result = jax.vmap(env.step)(states, actions)
        return result.state, result

    run = jax.jit(lambda keys, plan: jax.lax.scan(advance, jax.vmap(env.reset)(keys)[0], plan))
    states, results = as_numpy(run(keys, plan))
    assert results.obs.shape == results.info["final_obs"].shape == (12, 1024, 2, 443)
    assert (results.rewards.shape, results.done.shape) == ((12, 1024, 2), (12, 1024))
    assert {leaf.shape[0] for _, leaf in named_leaves(states)} == {1024}
    statics = states.n_agents, states.height, states.width, states.action_set
    assert [(type(v), v) for v in statics] == [(int, 2), (int, 7), (int, 7), (str, "cardinal")]
    assert np.bincount(states.layout_index).min() > 280

    out_of_step = np.flatnonzero(results.done[:4].any(axis=0))
    assert len(out_of_step)
    for index in (0, 1, 2, 511, 1023, *out_of_step[:5]):
        state, _ = single.reset(keys[index])
        for step, actions in enumerate(plan[:, index]):
            expected = single.step(state, actions)
            assert_same(gs.tree_map(lambda leaf, at=(step, index): leaf[at], results), expected)
            state = expected.state


def test_smaller_layouts_are_padded_with_wall():
    env = make(layouts=[["+ +"], ["+", "b", "+"]])
    maps = [env.reset(0, layout_index=index)[0] for index in range(2)]
    assert maps[0].object_type_map.tolist() == [[0, 0, 0], [6, 6, 6], [6, 6, 6]]
    assert maps[1].object_type_map.tolist() == [[0, 6, 6], [7, 6, 6], [0, 6, 6]]
    assert np.array_equal(maps[1].wall_map, maps[1].object_type_map == 6)
    assert play(env, maps[0], "down down").state.agent_pos.tolist() == [[0, 0], [0, 2]]


@pytest.mark.parametrize(("resample", "seen"), [(True, {0, 1, 2}), (False, {1})])
def test_an_automatic_reset_keeps_or_redraws_the_layout(resample, seen):
    env = make(layouts=THREE, max_steps=1, auto_reset=True, resample_layout=resample)
    state, _ = env.reset(0, layout_index=1)
    states = [state := play(env, state, "noop noop").state for _ in range(30)]
    assert {int(state.layout_index) for state in states} == seen
    for state in states:
        assert np.array_equal(state.object_type_map, env.world.layout_maps[state.layout_index])


def test_layouts_must_agree_on_the_number_of_agents():
    with pytest.raises(gs.ConfigError, match="must agree on n_agents"):
        make(layouts=[["++"], ["+++"]])


def test_the_state_does_not_grow_with_the_number_of_layouts():
    states = [make(layouts=rooms(count)).reset(0)[0] for count in (2, 1000)]
    few, many = (sum(leaf.nbytes for _, leaf in named_leaves(state)) for state in states)
    assert few == many


def operations(jaxpr):
    """Count the equations of a program, with those of its loops and branches."""
    import jax.extend

    inner = (j for eqn in jaxpr.eqns for j in jax.extend.core.jaxprs_in_params(eqn.params))
    return len(jaxpr.eqns) + sum(map(operations, inner))


def batched_program(env, n_envs):
    import jax

    states, _ = jax.eval_shape(jax.vmap(env.reset), np.zeros((n_envs, 2), np.uint32))
    return jax.make_jaxpr(jax.vmap(env.step))(states, np.zeros((n_envs, env.n_agents), np.int32))


@pytest.mark.jax
def test_the_program_does_not_grow_with_the_number_of_layouts():
    few, many = (
        batched_program(make(layouts=rooms(count), auto_reset=True, backend="jax"), n_envs=77)
        for count in (10, 1000)
    )
    assert operations(few.jaxpr) == operations(many.jaxpr)
    assert "[1000," in str(many)
    assert "[77,1000" not in str(many), "the table of layouts is copied to each env"

"""Drawing layouts by weight, and naming the scope that a refused layout is for."""

import gridscope as gs
import numpy as np
import pytest
from small_grids import grid

LAYOUTS = [["+"], ["+ "], ["+  "]]


def weighted(weights, **settings):
    settings |= {"layouts": LAYOUTS, "layout_weights": weights, "auto_reset": True, "max_steps": 1}
    return grid(["+"], make=settings)


def drawn(env, state, count):
    indices = []
    for _ in range(count):
        state = env.step(state, [0]).state
        indices.append(state.layout_index)
    return np.bincount(indices, minlength=3)


def test_layouts_are_drawn_in_proportion_and_never_at_weight_zero():
    env = weighted([3, 0, 1])
    counts = drawn(env, env.reset(0)[0], 400)
    assert counts[1] == 0
    assert 265 < counts[0] < 335


def test_new_weights_last_through_automatic_resets():
    env = weighted([1, 0, 0])
    assert drawn(env, env.world.weigh_layouts(env.reset(0)[0], [0, 2, 0]), 5).tolist() == [0, 5, 0]
    state, _ = env.reset(0, layout_weights=[0, 0, 0.5])
    assert (state.layout_index, drawn(env, state, 5).tolist()) == (2, [0, 0, 5])


@pytest.mark.jax
def test_a_batch_takes_new_weights_without_compiling_again():
    import jax

    env, traces = weighted([1, 0, 0], backend="jax"), []

    @jax.jit
    def advance(states):
        traces.append(1)
        return jax.vmap(env.step)(states, np.zeros((4, 1), np.int32)).state

    states = advance(jax.jit(jax.vmap(env.reset))(np.arange(4))[0])
    assert states.layout_index.tolist() == [0] * 4
    assert advance(env.world.weigh_layouts(states, [0, 0, 1])).layout_index.tolist() == [2] * 4
    assert len(traces) == 1


@pytest.mark.parametrize(
    "weights", [[1, 1], [0, 0, 0], [1, -1, 1], [1, np.nan, 1], "abc", 3, [[1] * 3]]
)
def test_impossible_weights_are_refused(weights):
    with pytest.raises(gs.ConfigError, match="layout_weights"):
        weighted(weights)
    env = weighted([1, 1, 1])
    with pytest.raises(gs.ConfigError, match="layout_weights"):
        env.world.weigh_layouts(env.reset(0)[0], weights)


def test_an_env_without_weights_carries_none():
    env = weighted(None)
    state, _ = env.reset(0)
    assert (state.memory, env.reset_choices) == ({}, ("layout_index",))
    assert "layout_weights" not in env.config.options
    with pytest.raises(gs.ConfigError, match="make the env with"):
        env.world.weigh_layouts(state, [1, 1, 1])


@pytest.mark.parametrize(
    ("id", "arguments", "scope"),
    [
        ("overcooked", {"layout": ["XXPXX", "O1 2O", "XDXSX"]}, "overcooked_ai"),
        ("search_rescue", {"layouts": ["x.x\n.g."]}, "warehouse"),
        ("warehouse/8x8-2p-2f", {}, "foraging"),
    ],
)
def test_a_refused_layout_names_the_scope_that_takes_it(id, arguments, scope):
    with pytest.raises(gs.ConfigError, match=f"is a layout for the scope .*'{scope}'"):
        gs.make(id, **arguments)


def test_other_errors_name_no_scope():
    with pytest.raises(gs.ConfigError) as caught:
        gs.make("overcooked_ai/cramped_room", max_steps=0)
    assert "is a layout for" not in str(caught.value)


def test_among_hundreds_of_layouts_only_those_with_weight_are_drawn():
    chosen = [0, 127, 128, 299]
    layouts = [["+" + " " * (n % 15), *[" " * (1 + n % 15)] * (n // 15)] for n in range(300)]
    weights = np.isin(np.arange(300), chosen).astype(float)
    env = grid(["+"], make={"layouts": layouts, "layout_weights": weights})
    assert sorted({int(env.reset(seed)[0].layout_index) for seed in range(40)}) == chosen

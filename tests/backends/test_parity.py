"""Laws of the engine over generated layouts, 1 to 8 agents, seeds and actions."""

import contextlib
import functools
from collections import Counter

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from gridscope import testing
from hypothesis import given, settings
from hypothesis import strategies as st
from stepping import as_numpy, assert_same

SCOPES = ["yard", "yard_everyone_stays", "yard_involved_stay"]
ACTION_SETS = ["cardinal", "rotation"]
CANVAS = [" " * 6] * 6
MAP_FIELDS = ("agent_pos", "agent_dir", "wall_map", "object_type_map", "object_state_map")


def make(scope, **settings):
    return gs.make(scope, plugins=[toy_scopes], **settings)


@functools.cache
def layouts(n_agents):
    return testing.layouts("yard", n_agents=n_agents, max_side=4, plugins=[toy_scopes])


def busy_actions(env, seed, length=30):
    """Hypothesis prefers idling, so some steps are drawn uniformly."""
    return [env.sample_actions((step, seed)) for step in range(length)]


def items(env, state):
    ids = env.world.ids
    on_counters = state.object_state_map[state.object_type_map == ids["counter"]]
    found = Counter([*state.object_type_map.ravel(), *on_counters, *state.agent_inv])
    return {name: found[number] for name, number in ids.items() if name != "empty"}


@pytest.mark.parametrize("n_agents", range(1, 9))
@settings(max_examples=8)
@given(
    data=st.data(),
    scope=st.sampled_from(SCOPES),
    action_set=st.sampled_from(ACTION_SETS),
    seed=testing.seeds(),
)
def test_cells_are_never_shared_items_are_conserved_and_inputs_are_unchanged(
    n_agents, data, scope, action_set, seed
):
    # A box makes new items, so it gives way to one more counter.
    rows = [row.replace("B", "C") for row in data.draw(layouts(n_agents))]
    env = make(scope, layout=rows, action_set=action_set)
    state, _ = env.reset(seed)
    state = state.replace(agent_inv=np.resize([env.world.ids["key"], 0], n_agents))
    at_first = items(env, state)
    for actions in data.draw(testing.action_sequences(env, max_size=8)) + busy_actions(env, seed):
        previous = gs.tree_map(np.array, state)
        gs.tree_map(lambda leaf: leaf.setflags(write=False), (previous, actions))
        state = env.step(previous, actions).state
        assert len(set(map(tuple, state.agent_pos.tolist()))) == n_agents
        assert np.abs(state.agent_pos - previous.agent_pos).sum(axis=1).max() <= 1
        assert env.world.can_enter(state, env.world.agent_cells(state)).all()
        assert items(env, state) == at_first


def case(n_agents, scope, action_set, *, x64, eager=False, slow=False):
    label = f"{n_agents}-{scope}-{action_set}{'-x64' * x64}{'-eager' * eager}"
    marks = [pytest.mark.slow] * slow
    return pytest.param(n_agents, scope, action_set, x64, eager, id=label, marks=marks)


@pytest.mark.jax
@pytest.mark.parametrize(
    ("n_agents", "scope", "action_set", "x64", "eager"),
    [
        case(2, "yard_everyone_stays", "cardinal", x64=False, eager=True),
        case(5, "yard_involved_stay", "rotation", x64=True),
        case(8, "yard", "cardinal", x64=False),
        case(1, "yard", "rotation", x64=False, slow=True),
        case(3, "yard", "cardinal", x64=True, eager=True, slow=True),
        case(4, "yard_involved_stay", "cardinal", x64=False, slow=True),
        case(6, "yard_everyone_stays", "rotation", x64=True, slow=True),
        case(7, "yard", "rotation", x64=True, slow=True),
    ],
)
def test_numpy_eager_jax_and_jitted_jax_agree(n_agents, scope, action_set, x64, eager):
    import jax

    common = {"n_agents": n_agents, "action_set": action_set, "max_steps": 25}
    reference = make(scope, layout=CANVAS, **common)

    # Each layout is copied into a state of one env, since a new env would be compiled anew.
    @settings(max_examples=10)
    @given(rows=layouts(n_agents), plan=testing.action_sequences(reference), seed=testing.seeds())
    def agree(rows, plan, seed):
        padded, _ = make(scope, layouts=[rows, CANVAS], **common).reset(seed, layout_index=0)
        fields = {name: getattr(padded, name) for name in MAP_FIELDS}
        state = jax_state = reference.reset(seed)[0].replace(**fields)
        for step, actions in enumerate([*plan[:8], *busy_actions(reference, seed, 26)]):
            expected, result = reference.step(state, actions), jitted(jax_state, actions)
            assert_same(result, expected)
            if eager and step == seed % 25:
                assert_same(env.step(jax_state, actions), expected)
            state, jax_state = expected.state, as_numpy(result.state)

    with jax.enable_x64() if x64 else contextlib.nullcontext():
        env = make(scope, layout=CANVAS, backend="jax", **common)
        jitted = jax.jit(env.step)
        agree()


@pytest.mark.jax
@pytest.mark.parametrize("x64", [pytest.param(False, marks=pytest.mark.slow), True])
def test_resets_agree_on_drawn_layouts_and_unmarked_agents(x64):
    import jax

    common = {"layouts": [toy_scopes.YARD, ["+b ", " # ", "  K"], [" " * 5]], "n_agents": 4}
    reference = make("yard", **common)

    @given(seed=testing.seeds())
    def agree(seed):
        assert_same(jitted(np.uint32(seed)), reference.reset(seed))

    with jax.enable_x64() if x64 else contextlib.nullcontext():
        jitted = jax.jit(make("yard", backend="jax", **common).reset)
        agree()

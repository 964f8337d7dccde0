"""The example plugins, loaded as their entry points say."""

import functools
import importlib.machinery
import importlib.util
import re
import sys
import tomllib
import types
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
from gridscope import testing
from hypothesis import given
from running import numbers, play

EXAMPLES = Path(__file__).parents[2] / "examples"
IDS = {"goal_seeking": "goal_seeking", "gems": "gems", "kitchen_bin": "overcooked/bin_room"}
BRIEFLY = {"episodes": 1, "generated_layouts": 0, "max_steps": 40}


@functools.cache
def plugin(example):
    project = tomllib.loads((EXAMPLES / example / "pyproject.toml").read_text())["project"]
    [name] = project["entry-points"]["gridscope"].values()
    spec = importlib.machinery.PathFinder.find_spec(name, [str(EXAMPLES / example)])
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def start(example, layout=None, **arguments):
    id = IDS[example] if layout is None else IDS[example].partition("/")[0]
    env = gs.make(id, layout=layout, plugins=[plugin(example)], **arguments)
    return env, env.reset(0)[0]


@pytest.mark.parametrize("example", ["goal_seeking", "gems"])
def test_a_small_world_takes_at_most_40_lines(example):
    [path] = (EXAMPLES / example).rglob("*.py")
    source = path.read_text()
    assert len(source.splitlines()) <= 40
    assert [
        word for word in ("jax", "numpy", "backend", "noqa", "fmt:", ";") if word in source
    ] == []


@pytest.mark.parametrize("example", IDS)
def test_the_numpy_checks_of_the_kit_pass(example):
    only = testing.CHECKS.keys() - {"backends", "jit", "vmap"}
    assert testing.check(IDS[example], plugins=[plugin(example)], only=only, **BRIEFLY)


@pytest.mark.jax
@pytest.mark.parametrize("example", IDS)
def test_jax_can_trace_the_rules(example):
    env = gs.make(IDS[example], backend="jax", plugins=[plugin(example)])
    assert env.observation_space == start(example)[0].observation_space


@pytest.mark.slow
@pytest.mark.jax
@pytest.mark.parametrize("example", IDS)
def test_the_whole_kit_passes(example):
    results = testing.check(IDS[example], plugins=[plugin(example)], **BRIEFLY)
    assert len(results) == len(testing.CHECKS)


@pytest.mark.slow
@pytest.mark.jax
def test_the_first_three_blocks_of_the_tutorial_are_a_plugin_that_passes_the_kit(monkeypatch):
    page = (EXAMPLES.parent / "docs" / "tutorial.md").read_text(encoding="utf-8")
    monkeypatch.setitem(sys.modules, "orchard", module := types.ModuleType("orchard"))
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:3]), vars(module))
    assert len(testing.check("orchard", plugins=[module], **BRIEFLY)) == len(testing.CHECKS)


def test_the_goal_map_is_11x11_with_four_goals_worth_1_in_all():
    env, state = start("goal_seeking")
    goals = plugin("goal_seeking").GOALS
    assert (state.height, state.width, env.n_agents) == (11, 11, 2)
    assert [env.world.where(state, goal).sum() for goal in goals] == [1, 1, 1, 1]
    assert sum(goals.values()) == pytest.approx(1)


@pytest.mark.parametrize(("char", "value"), [("B", 0.1), ("G", 0.2), ("O", 0.3), ("P", 0.4)])
def test_a_goal_pays_is_used_up_and_ends_only_that_agent(char, value):
    env, state = start("goal_seeking", [f"+{char} ", "+ G"])
    first = play(env, state, "right right")
    assert first.rewards == pytest.approx([value - 0.01, -0.01])
    assert first.info["terminated"].tolist() == [True, False]
    assert first.state.object_type_map[0, 1] == env.world.ids["empty"]
    assert not first.done
    second = play(env, first.state, "right right")
    assert second.rewards == pytest.approx([0, 0.19])
    assert second.state.agent_pos.tolist() == [[0, 1], [1, 2]]
    assert second.done


def test_bumping_into_an_agent_costs_but_into_a_wall_does_not():
    env, state = start("goal_seeking", ["++#G"])
    assert play(env, state, "right right").rewards == pytest.approx([-0.06, -0.01])


def test_the_gems_need_one_agent_on_the_plate():
    env, state = start("gems")
    alone = play(env, state, "right noop", "down noop", *["right noop"] * 4)
    assert alone.state.agent_pos[0].tolist() == [1, 2]
    first = play(env, alone.state, "noop up", *["right noop"] * 4)
    assert (first.rewards.tolist(), first.done) == ([1, 1], False)
    last = play(env, first.state, "up down", "down noop", "down noop")
    assert last.rewards.tolist() == [1, 1]
    assert last.info["terminated"].all()


def test_the_gate_waits_for_the_agent_in_it_and_then_shuts():
    env, state = start("gems", ["+| *", "+_ #"])
    state = play(env, state, "noop right", "right left", "noop noop").state
    assert (state.agent_pos[0].tolist(), state.object_state_map[0, 1]) == ([0, 1], 1)
    state = play(env, state, "right noop", "left noop").state
    assert (state.agent_pos[0].tolist(), state.object_state_map[0, 1]) == ([0, 2], 0)


CROWDED, CROWDED_START = start("gems", ["+_|_#*", "+|+|##"])


@given(testing.action_sequences(CROWDED, min_size=30))
def test_a_gate_never_shuts_on_an_agent(actions):
    state, world = CROWDED_START, CROWDED.world
    for joint_action in actions:
        state = CROWDED.step(state, joint_action).state
        assert world.can_enter(state, world.agent_cells(state)).all()


def test_the_bin_swallows_five_items_and_the_smell_fades():
    env, state = start("kitchen_bin")
    state = gs.arrange(env, state, pos=[[2, 1], [1, 3]], dir=["left", "up"])
    assert play(env, state, "pickup_drop noop").rewards.tolist() == [0, 0]
    smell, left_in_hand = 0, []
    for thrown in [1, 1, 1, 1, 1, 0]:
        state = gs.arrange(env, state, held=["onion", None])
        state, obs, rewards, _, _ = env.step(state, numbers(env, "pickup_drop", "noop"))
        smell = 0.9 * smell + thrown
        assert rewards == pytest.approx([-0.1 * smell, 0])
        left_in_hand.append(bool(state.agent_inv[0]))
    assert left_in_hand == [False] * 5 + [True]
    assert state.memory["smell"].dtype == np.float32
    assert obs[:, env.feature_slices["bin_fullness"]].tolist() == [[1], [1]]


def test_the_spaces_follow_the_new_feature():
    env, _ = start("kitchen_bin")
    space = env.observation_space
    assert (space.shape, space.dtype) == ((4 + 7 * 7 * 5 + 1,), np.float32)
    assert (space.low[-1], space.high[-1]) == (0, 1)


def test_the_extension_leaves_plain_overcooked_as_it_was():
    plain, extended = gs.make("overcooked"), start("kitchen_bin", "cramped_room")[0]
    assert dict(extended.world.ids) == dict(plain.world.ids)
    assert np.array_equal(extended.reset(3)[1], plain.reset(3)[1])
    assert dict(plain.world.ids).items() < dict(start("kitchen_bin")[0].world.ids).items()

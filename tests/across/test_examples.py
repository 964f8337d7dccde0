"""The example plugins."""

import re
import sys
import types

import gridscope as gs
import numpy as np
import pytest
from example_plugins import EXAMPLES, GAMES, IDS, plugin
from gridscope import testing
from hypothesis import given
from stepping import numbers, play

BRIEFLY = {"episodes": 1, "generated_layouts": 0, "max_steps": 40}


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


@pytest.mark.parametrize("example", GAMES)
def test_a_game_of_the_field_fits_two_screens_and_leaves_no_phase_out(example):
    assert len((EXAMPLES / example / f"{example}.py").read_text().splitlines()) <= 90
    assert set(start(example)[0].definition.phases) == {"tick", "move", "interact"}


@pytest.mark.parametrize("example", IDS)
def test_the_numpy_checks_of_the_kit_pass(example):
    only = testing.CHECKS.keys() - {"backends", "jit", "vmap", "native"}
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


def cells_with(env, state, name):
    return np.flatnonzero(env.world.where(state, name)).tolist()


def test_a_box_pays_on_a_goal_costs_when_it_leaves_and_the_goal_stays():
    env, state = start("box_pushing", ["+b. ."])
    steps = [play(env, state, *["right"] * count) for count in (1, 2)]
    assert [step.rewards.tolist() for step in steps] == [[1], [-1]]
    assert [cells_with(env, steps[1].state, name) for name in ("box", "goal")] == [[3], [2, 4]]
    assert steps[1].state.agent_pos.tolist() == [[0, 2]]


def test_the_last_box_on_a_goal_ends_the_episode():
    assert play(*start("box_pushing", ["+b.*"]), "right").info["terminated"].all()


@pytest.mark.parametrize("row", ["+b#.+", "+bb.+", "+b+. ", "+ .+b"])
def test_a_box_with_no_room_behind_it_stays_and_stops_its_pusher(row):
    env, state = start("box_pushing", [row])
    after = play(env, state, "noop right" if row.endswith("b") else "right noop").state
    assert cells_with(env, after, "box") == cells_with(env, state, "box")
    assert np.array_equal(after.agent_pos, state.agent_pos)


STOREROOM, STOREROOM_START = start("box_pushing", ["+b b+", " b+b ", "+ . ."])


@given(testing.action_sequences(STOREROOM, min_size=20))
def test_no_box_is_made_lost_or_pushed_onto_an_agent(actions):
    state, world = STOREROOM_START, STOREROOM.world
    for joint_action in actions:
        state = STOREROOM.step(state, joint_action).state
        assert (world.where(state, "box") & ~world.occupied(state)).sum() == 4


def test_an_apple_pays_and_grows_back_only_beside_another():
    env, state = start("harvest", ["+a.  ", "    .", "   aa"])
    eaten = play(env, gs.arrange(env, state, dir=["down"]), "strafe_left")
    assert eaten.rewards.tolist() == [1]
    later = play(env, eaten.state, "strafe_right", *["noop"] * 500).state
    assert (cells_with(env, later, "core"), cells_with(env, later, "apple")) == (
        [1, 2],
        [9, 13, 14],
    )


def test_the_beam_sends_the_first_agent_in_it_away_for_25_steps():
    env, state = start("harvest", ["+ ++"], features=["pixels"])
    state = gs.arrange(env, state, dir=["right"] * 3)
    hit = play(env, state, "zap noop noop")
    assert env.world.on_map(hit.state).tolist() == [True, False, True]
    after = play(env, hit.state, "noop noop noop")
    assert (hit.obs != after.obs)[0].reshape(8, 4, -1).any(axis=(0, 2))[:2].tolist() == [
        False,
        True,
    ]
    waiting = play(env, hit.state, *["noop forward noop"] * 24).state
    assert not env.world.on_map(waiting)[1]
    back = play(env, waiting, "noop noop noop").state
    assert (env.world.on_map(back).all(), back.agent_pos[1].tolist()) == (True, [0, 2])


@pytest.mark.parametrize("row", ["+#+", "+     +"])
def test_the_beam_stops_at_a_wall_and_after_five_cells(row):
    env, state = start("harvest", [row])
    state = gs.arrange(env, state, dir=["right", "left"])
    assert env.world.on_map(play(env, state, "zap zap").state).all()


def test_it_takes_two_pursuers_to_catch_and_only_they_are_paid():
    env, state = start("pursuit", ["+ +#+"], evaders=1)
    caught = play(env, state, "noop noop noop")
    assert (caught.rewards.tolist(), caught.done) == ([5, 5, 0], True)
    env, state = start("pursuit", ["+ #+"], evaders=1)
    assert cells_with(env, play(env, state, "noop noop").state, "evader") == [1]


def test_evaders_start_anywhere_wander_and_are_seen():
    env, state = start("pursuit", ["+    ", "     "], evaders=3, view_radius=[1, 1, 0, 4])
    places = set()
    for _ in range(30):
        state, obs, *_ = play(env, state, "noop")
        assert np.flatnonzero(obs[0, 1:, :, 2]).tolist() == cells_with(env, state, "evader")
        assert obs[0].sum(axis=(0, 1)).tolist() == [5, 1, 3]
        places.add(tuple(cells_with(env, state, "evader")))
    assert len(places) > 10


def test_the_beam_cleans_the_first_waste_in_three_lanes_and_apples_need_a_clean_river():
    env, state = start("clean_up", ["  ww", "+ ~w", "  w~", ".www"])
    state = play(env, gs.arrange(env, state, dir=["right"]), *["noop"] * 60).state
    assert cells_with(env, state, "apple") == []
    assert cells_with(env, play(env, state, "clean").state, "waste") == [3, 13, 14, 15]
    env, state = start("clean_up", ["+.~~~~~~~~~", "..........~"])
    assert cells_with(env, play(env, state, *["noop"] * 10).state, "apple")


def test_a_fine_costs_the_shooter_1_and_each_agent_hit_50():
    env, state = start("clean_up", ["  +", "+  ", " ++"])
    state = gs.arrange(env, state, dir=["right"] * 4)
    assert play(env, state, "noop fine noop noop").rewards.tolist() == [-50, -1, -50, 0]


def test_only_enemies_are_hurt_and_the_fallen_share_the_win():
    env, state = start("battle", ["01 ", "23 "])
    state = gs.arrange(env, state, attributes={"health": [3, 2, 1, 3]})
    state = gs.arrange(env, state, dir=["right", "down", "right", "left"])
    first = play(env, state, "strike noop strike shoot")
    assert gs.describe(env, first.state)["attributes"]["health"] == [3, 0, 0, 1]
    assert not first.info["terminated"].any()
    last = play(env, first.state, "strike noop noop noop")
    assert last.rewards == pytest.approx([1.1, 0, 1, 0])
    assert last.done


def test_only_a_knight_leaps_a_wall():
    env, state = start("battle", ["0#  1", "2#  3"])
    state = play(env, gs.arrange(env, state, dir=["right"] * 4), "leap noop leap noop").state
    assert state.agent_pos[::2].tolist() == [[0, 2], [1, 0]]


@pytest.mark.parametrize("seed", range(3))
def test_only_the_right_key_opens_the_way_to_the_ball_of_the_mission(seed):
    env = start("key_corridor")[0]
    world, state = env.world, env.reset(seed)[0]

    def use(state, cell, action):
        is_open = world.can_enter(state, np.arange(world.n_cells)).reshape(10, 11)
        steps, sides = world.distances(world.occupied(state), is_open), np.arange(4)
        beside = world.neighbours(cell, sides)
        side = world.at(steps, beside).argmin()
        assert world.at(steps, beside[side]) < gs.FAR
        pos, facing = world.positions(beside[side : side + 1]), gs.DIRECTIONS[(side + 2) % 4]
        return play(env, gs.arrange(env, state, pos=pos, dir=[facing]), action)

    colours = world.attribute(state, "colour").ravel()
    balls, doors, keys = (cells_with(env, state, name) for name in ("ball", "door", "key"))
    room = colours[balls].tolist().index(world.attribute(state, "mission")[0])
    for key in sorted(keys, key=lambda key: colours[key] == colours[doors[room]]):
        tried = use(use(state, key, "pickup_drop").state, doors[room], "toggle").state
        assert world.attribute(tried, "open").sum() == (colours[key] == colours[doors[room]])
    last = use(use(tried, key, "pickup_drop").state, balls[room], "pickup_drop")
    assert (last.rewards.tolist(), last.done) == ([1], True)

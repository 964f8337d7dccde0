"""Turning, walking, carrying, doors and the standard features, on a toy scope."""

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from stepping import play

RIGHT, DOWN, LEFT, UP = range(4)


def start(*rows, facing=RIGHT, holding=None, **settings):
    env = gs.make("yard", layout=rows, plugins=[toy_scopes], **settings)
    state, _ = env.reset(0)
    held = [env.world.ids[name] for name in holding or ["empty"] * env.n_agents]
    return env, state.replace(agent_dir=np.broadcast_to(facing, env.n_agents), agent_inv=held)


def names(env, ids):
    return [env.world.objects[number].name for number in np.ravel(ids)]


def test_the_action_sets_and_directions_have_their_order():
    cardinal = ("up", "down", "left", "right", "pickup_drop", "toggle", "noop")
    rotation = ("forward", "pickup_drop", "toggle", "noop", "rotate_left", "rotate_right")
    assert start("+")[0].action_names == cardinal
    assert start("+", action_set="rotation")[0].action_names == rotation
    assert gs.DIRECTIONS == ("right", "down", "left", "up")


def test_common_types_come_first_then_the_scope_s_by_name_then_facings():
    env, _ = start("+")
    assert " ".join(names(env, range(14))) == (
        "empty unused counter door floor key wall ball ball_box exit "
        "agent_up agent_right agent_down agent_left"
    )


@pytest.mark.parametrize(
    ("action", "cell"), [("right", [1, 2]), ("down", [2, 1]), ("left", [1, 0]), ("up", [0, 1])]
)
def test_a_cardinal_move_turns_the_agent_even_if_it_is_blocked(action, cell):
    facing = gs.DIRECTIONS.index(action)
    for rows, end in (
        (["   ", " + ", "   "], cell),
        (["###", "#+#", "###"], [1, 1]),
        ("+", [0, 0]),
    ):
        state = play(*start(*rows, facing=(facing + 1) % 4), action).state
        assert (state.agent_pos.tolist(), state.agent_dir.tolist()) == ([end], [facing])


@pytest.mark.parametrize("char", "#CKDbB")
def test_objects_and_loose_items_block(char):
    assert play(*start("+" + char), "right").state.agent_pos.tolist() == [[0, 0]]


@pytest.mark.parametrize(("facing", "ahead"), [*enumerate([[1, 2], [2, 1], [1, 0], [0, 1]])])
def test_rotation_actions_turn_on_the_spot_and_walk_ahead(facing, ahead):
    env, state = start("   ", " + ", "   ", facing=facing, action_set="rotation")
    expected = {
        "rotate_left": ([1, 1], (facing + 3) % 4),
        "rotate_right": ([1, 1], (facing + 1) % 4),
        "forward": (ahead, facing),
        "noop": ([1, 1], facing),
    }
    for action, outcome in expected.items():
        after = play(env, state, action).state
        assert (after.agent_pos[0].tolist(), after.agent_dir[0]) == outcome


@pytest.mark.parametrize("action_set", ["cardinal", "rotation"])
@pytest.mark.parametrize(
    ("char", "on_it", "held", "outcome"),
    [
        ("b", "empty", "empty", "empty empty ball"),
        ("b", "empty", "key", "ball empty key"),
        ("B", "empty", "empty", "ball_box empty ball"),
        ("B", "empty", "ball", "ball_box empty ball"),
        ("B", "empty", "key", "ball_box empty key"),
        (" ", "empty", "key", "key empty empty"),
        (" ", "empty", "empty", "empty empty empty"),
        ("C", "empty", "key", "counter key empty"),
        ("C", "key", "empty", "counter empty key"),
        ("C", "key", "ball", "counter key ball"),
        ("C", "empty", "empty", "counter empty empty"),
        ("#", "empty", "key", "wall empty key"),
        ("*", "empty", "key", "exit empty key"),
        ("D", "empty", "key", "door empty key"),
    ],
)
def test_pickup_drop_applies_the_one_rule_that_fits(char, on_it, held, outcome, action_set):
    env, state = start("+" + char, holding=[held], action_set=action_set)
    state = state.replace(object_state_map=[[0, env.world.ids[on_it]]])
    state = play(env, state, "pickup_drop").state
    found = state.object_type_map[0, 1], state.object_state_map[0, 1], state.agent_inv[0]
    assert names(env, found) == outcome.split()


@pytest.mark.parametrize("facing", range(4))
def test_dropping_off_the_edge_does_nothing(facing):
    env, state = start("+", facing=facing, holding=["key"])
    state = play(env, state, "pickup_drop").state
    assert names(env, [state.agent_inv[0], state.object_type_map[0, 0]]) == ["key", "empty"]


def test_nothing_is_passed_to_or_dropped_under_an_agent():
    env, state = start("++", facing=[RIGHT, LEFT], holding=["key", "empty"])
    state = play(env, state, "pickup_drop pickup_drop").state
    assert names(env, state.agent_inv) == ["key", "empty"]
    assert not state.object_type_map.any()


@pytest.mark.parametrize(
    ("holding", "after", "on_counter"),
    [(["key", "empty"], ["empty", "key"], "empty"), (["empty", "key"], ["empty", "empty"], "key")],
)
def test_agents_interact_in_index_order(holding, after, on_counter):
    env, state = start("+C+", facing=[RIGHT, LEFT], holding=holding)
    state = play(env, state, "pickup_drop pickup_drop").state
    assert names(env, [*state.agent_inv, state.object_state_map[0, 1]]) == [*after, on_counter]


def test_of_two_who_reach_for_one_item_the_first_gets_it():
    env, state = start("+b+", facing=[RIGHT, LEFT])
    assert names(env, play(env, state, "pickup_drop pickup_drop").state.agent_inv) == [
        "ball",
        "empty",
    ]


def test_interaction_comes_after_all_movement():
    env, state = start("+ +", holding=["key", "empty"])
    state = play(env, state, "pickup_drop left").state
    assert state.agent_pos[1].tolist() == [0, 1]
    assert names(env, state.agent_inv) == ["key", "empty"]


def test_a_door_needs_a_key_once_and_never_locks_again():
    env, state = start("K+D ")
    story = [
        (["toggle", "right"], 0, 1),
        (["left", "pickup_drop", "right"], 0, 1),
        (["toggle"], 2, 1),
        (["left", "left", "right", "left", "right"], 2, 1),
        (["toggle", "right"], 1, 1),
        (["toggle", "right", "right"], 2, 3),
    ]
    for actions, door, column in story:
        state = play(env, state, *actions).state
        assert (state.object_state_map[0, 2], state.agent_pos[0, 1]) == (door, column)
    assert names(env, state.agent_inv) == ["key"]


def test_an_unlocked_door_needs_no_key_and_does_not_shut_on_an_agent():
    env, state = start("+D+", facing=[RIGHT, LEFT])
    state = play(env, state.replace(object_state_map=[[0, 1, 0]]), "toggle noop").state
    assert state.object_state_map[0, 1] == 2
    assert play(env, state, "toggle left").state.object_state_map[0, 1] == 2


def test_agents_take_the_marks_in_reading_order_and_the_rest_take_free_floor():
    env, _ = start("b+ ", "+#K", "  *", n_agents=4)
    starts = [env.reset(seed)[0] for seed in range(300)]
    assert {str(state.agent_pos[:2].tolist()) for state in starts} == {"[[0, 1], [1, 0]]"}
    pairs, counts = np.unique(
        [s.agent_pos[2:] @ [3, 1] for s in starts], axis=0, return_counts=True
    )
    assert pairs.tolist() == [[2, 6], [2, 7], [6, 2], [6, 7], [7, 2], [7, 6]]
    assert counts.min() > 25
    assert np.bincount(np.ravel([state.agent_dir for state in starts])).min() > 250
    assert not any(state.agent_inv.any() or state.time for state in starts)


def test_the_five_standard_features():
    env, state = start("#C# ", " +D+", facing=[UP, LEFT], holding=["key", "empty"])
    state = state.replace(object_state_map=[[0, 7, 0, 0], [0, 0, 2, 0]])
    obs = np.asarray(env.observe(state))
    assert (obs.shape, obs.dtype) == ((2, 443), np.int32)
    assert [part.start for part in env.feature_slices.values()] == [0, 2, 6, 438, 442]
    assert obs[:, :6].tolist() == [[1, 1, 0, 0, 0, 1], [1, 3, 0, 0, 1, 0]]
    assert obs[:, 438:].tolist() == [[1, 1, 0, 0, 6], [0, 1, 0, 1, 0]]
    expected = np.zeros((12, 12, 3), int)
    expected[:2, :4, 0] = [[6, 2, 6, 0], [0, 10, 3, 13]]
    expected[:2, :4, 2] = [[0, 7, 0, 0], [0, 5, 2, 0]]
    assert obs[:, 6:438].tolist() == [expected.ravel().tolist()] * 2


def test_can_move_direction_ignores_agents():
    env, state = start("++", features=["can_move_direction"])
    assert env.observe(state).tolist() == [[1, 0, 0, 0], [0, 1, 0, 0]]


@pytest.mark.parametrize(
    ("feature", "shape", "dtype"),
    [
        ("agent_pos", (2,), np.int32),
        ("agent_dir", (4,), np.int32),
        ("full_map_encoding", (12, 15, 3), np.int8),
        ("can_move_direction", (4,), np.int32),
        ("inventory", (1,), np.int32),
    ],
)
def test_a_lone_feature_keeps_its_shape_and_dtype_and_the_map_grows(feature, shape, dtype):
    env, state = start("+" + " " * 13 + "+", features=[feature])
    obs = env.observe(state)
    assert (obs.shape, obs.dtype) == ((2, *shape), dtype)
    assert all(map(env.observation_space.contains, obs))

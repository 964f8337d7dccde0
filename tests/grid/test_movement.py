"""A scope's own moves, passability and collision rule, and agents that leave the map."""

import gridscope as gs
import numpy as np
import pytest
from small_grids import after, grid
from stepping import numbers

SIDEWAYS = gs.ActionSet("sideways", ["noop", "back", "left", "right", "backward"], idle="noop")
MOVES = {"back": "backward", "left": "strafe_left", "right": "strafe_right"}


@pytest.mark.parametrize(
    ("facing", "action", "cell"),
    [
        ("up", "back", [2, 1]),
        ("up", "left", [1, 0]),
        ("up", "right", [1, 2]),
        ("right", "back", [1, 0]),
        ("right", "left", [0, 1]),
        ("down", "right", [1, 0]),
        ("up", "backward", [2, 1]),
    ],
)
def test_strafing_and_backing_up_keep_the_facing(facing, action, cell):
    env = grid(["   ", " + ", "   "], actions=SIDEWAYS, moves=MOVES)
    words = gs.describe(env, after(env, action, dir=[facing]))
    assert (words["pos"], words["dir"]) == ([cell], [facing])


@pytest.mark.parametrize(("moves", "cell"), [({}, [0, 0]), ({"backward": None}, [0, 1])])
def test_with_the_preset_too_an_action_makes_the_move_of_its_name(moves, cell):
    env = grid([" +"], actions=SIDEWAYS, preset="cogrid", moves=moves)
    assert after(env, "backward", dir=["right"]).agent_pos.tolist() == [cell]


def test_agents_without_a_facing_only_walk():
    env = grid(["+ "], facing=False)
    assert env.action_names == ("up", "down", "left", "right", "noop")
    state = after(env, "right")
    assert (state.agent_pos.tolist(), state.agent_dir.tolist()) == ([[0, 1]], [1])


def test_passability_may_depend_on_the_mover():
    def passable(world, state, cells):
        is_water = world.at(state.object_type_map, cells) == world.ids["water"]
        return world.can_enter(state, cells) | (is_water & (np.arange(2) == 1))

    env = grid(["+~", "+~"], objects=[gs.ObjectType("water", char="~")], passable=passable)
    assert env.world.can_move(after(env), gs.DIRECTIONS.index("right")).tolist() == [False, True]
    assert after(env, "right right").agent_pos.tolist() == [[0, 0], [1, 1]]


def test_an_own_collision_rule_keeps_the_events_and_the_enter_handlers():
    def first_only(world, state, here, wanted, key):
        return world.xp.where(np.arange(2) == 0, wanted, here)

    ring = gs.InteractionHandler(
        "ring", lambda s, c: c.record(rang=1), on="empty", action="enter", events=["rang"]
    )
    state = after(grid(["+ + "], collisions=first_only, handlers=[ring]), "right right")
    events = {name: counts.tolist() for name, counts in state.events.items()}
    assert events == {"moved": [1, 0], "collided": [0, 1], "rang": [1, 0]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"moves": {"jump": "forward"}}, "no such action"),
        ({"moves": {"up": "north"}}, "'north' in moves"),
        ({"moves": ["backward"]}, "must be a dict"),
        ({"facing": False, "moves": {"up": "forward"}}, "needs a facing"),
        ({"facing": False, "start_facing": "up"}, "Give only one"),
        ({"collisions": "swap"}, "swaps_allowed"),
        ({"collisions": None}, "in collisions"),
        ({"collisions": lambda world, state, here, wanted, key: here[0]}, "one cell for each"),
        ({"passable": lambda world, state, cells: cells}, "one bool for each"),
        ({"passable": True}, "must be a function"),
        ({"respawn": lambda world, state: state.wall_map}, "agents_leave"),
        ({"agents_leave": True, "respawn": lambda world, state: state.agent_dir}, "mask of shape"),
        ({"preset": "minigrid"}, "cogrid"),
    ],
)
def test_faulty_rules_of_movement_are_refused_when_the_env_is_built(settings, message):
    with pytest.raises(gs.PluginError, match=message):
        grid(["+ +"], **settings)


def leaving(rows, steps, **settings):
    """An agent that toggles leaves the map."""

    def handlers(world):
        def leave(state, actions):
            return world.remove_agents(state, actions == world.actions.index("toggle"), steps)

        yield gs.InteractionHandler("leave", leave)

    return grid(rows, handlers=handlers, agents_leave=True, **settings)


@pytest.mark.parametrize("collisions", ["random_priority", "everyone_stays", "longest_queue"])
def test_an_agent_that_left_for_good_blocks_nothing_and_does_nothing(collisions):
    env = leaving(["++ "], None, collisions=collisions)
    state = after(env, "noop toggle", "right right", "right left")
    assert state.agent_pos.tolist() == [[0, 2], [0, 1]]
    assert state.agent_dir.tolist() == [0, 0]
    assert env.world.occupied(state).tolist() == [[False, False, True]]
    assert gs.describe(env, state)["away"] == [False, True]


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_an_agent_misses_just_that_many_steps_and_returns_to_a_start(steps):
    env = leaving(["+  "], steps)
    state, present = after(env, "right", "right"), []
    for action in ["toggle"] * (steps + 1):
        state = env.step(state, numbers(env, action)).state
        present += env.world.on_map(state).tolist()
    assert present == [False] * steps + [True]
    assert state.agent_pos.tolist() == [[0, 0]]


def test_returning_agents_take_turns_for_the_cells_that_respawn_allows():
    pad = gs.ObjectType("pad", char="p", can_overlap=True)
    env = leaving(["++p "], 0, objects=[pad], respawn=lambda w, state: w.where(state, "pad"))
    state = after(env, "toggle toggle")
    assert gs.describe(env, state)["away"] == [False, 0]
    assert after(env, "toggle toggle", "right noop").agent_pos.tolist() == [[0, 3], [0, 2]]


def test_absence_survives_words():
    env = leaving(["+++"], 5)
    state = after(env, away=[True, 3, False], pos=[[0, 0]] * 3)
    assert gs.describe(env, gs.arrange(env, after(env), **gs.describe(env, state))) == (
        gs.describe(env, state)
    )


def test_only_a_scope_that_asks_can_remove_agents_or_carries_their_counts():
    env = grid(["+"])
    assert after(env).memory == {}
    with pytest.raises(gs.PluginError, match="agents_leave=True"):
        env.world.remove_agents(after(env), np.array([True]))

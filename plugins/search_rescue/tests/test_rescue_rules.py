"""The rules of search and rescue, one at a time."""

import gridscope as gs
import numpy as np
import pytest


class Game:
    """An episode on a small map, with its agents facing and holding what a test says."""

    def __init__(self, rows, facing, held=None, **arguments):
        self.env = gs.make("search_rescue", layout=rows, **arguments)
        start, _ = self.env.reset(0)
        self.state = gs.arrange(self.env, start, dir=facing.split(), held=held)

    def play(self, *joint_actions):
        """Step through strings such as "toggle noop", and return the last rewards."""
        for names in joint_actions:
            actions = np.array([self.env.action_names.index(name) for name in names.split()])
            self.state, _, rewards, self.done, self.info = self.env.step(self.state, actions)
        return rewards.tolist()

    def at(self, row, column):
        kind = self.env.world.objects[self.state.object_type_map[row, column]]
        return kind.name, int(self.state.object_state_map[row, column])


def red_game(**arguments):
    return Game(["+R+", "  G"], "right left", **arguments)


@pytest.mark.parametrize(
    ("char", "role", "held", "reward"),
    [
        ("G", None, None, 1),
        ("G", "engineer", "key", 1),
        ("P", None, None, 2),
        ("Y", "medic", None, 2),
        ("Y", None, "medkit", 2),
        ("Y", "engineer", "medkit", 2),
        ("X", "engineer", None, 0),
        ("X", None, "pickaxe", 0),
    ],
)
def test_a_toggle_clears_the_cell_pays_everyone_and_keeps_the_tool(char, role, held, reward):
    game = Game([f"+{char}G+"], "right right", [held, None], roles=[role, None])
    assert game.play("toggle noop") == [reward, reward]
    assert game.at(0, 1) == ("empty", 0)
    assert gs.describe(game.env, game.state)["held"] == [held, None]
    assert game.play("toggle noop") == [0, 0]


@pytest.mark.parametrize(
    ("char", "role", "held"),
    [
        *((char, None, None) for char in "YRXMTK"),
        *((char, "engineer", "pickaxe") for char in "YR"),
        ("X", "medic", "medkit"),
    ],
)
def test_a_toggle_without_the_means_does_nothing(char, role, held):
    game = Game([f"+{char}G"], "right", [held], roles=[role])
    before = game.at(0, 1)
    assert game.play("toggle") == [0]
    assert game.at(0, 1) == before


@pytest.mark.parametrize("char", "GYRPXMTKD")
def test_everything_blocks_and_only_tools_can_be_carried(char):
    game = Game([f"+{char}G"], "right")
    game.play("right", "pickup_drop")
    assert game.state.agent_pos.tolist() == [[0, 0]]
    assert bool(game.state.agent_inv[0]) == (char in "MTK")


def test_a_key_opens_a_door_that_can_then_be_entered():
    game = Game(["K+DG"], "right")
    game.play("toggle", "right")
    assert game.at(0, 2) == ("door", 0)
    assert game.play("left", "pickup_drop", "right", "toggle", "right", "toggle") == [1]


def test_two_agents_at_one_victim_are_paid_once():
    assert Game(["+G+", "  G"], "right left").play("toggle toggle") == [1, 1]


@pytest.mark.parametrize("means", [{"roles": ["medic", None]}, {"held": ["medkit", None]}])
@pytest.mark.parametrize(("delay", "reward"), [(1, 3), (29, 3), (30, 0)])
def test_the_red_window_lasts_29_steps(means, delay, reward):
    game = red_game(**means)
    assert game.play("toggle noop") == [0, 0]
    assert game.at(0, 1) == ("red_victim", 30)
    assert game.play(*["noop noop"] * (delay - 1), "noop toggle") == [reward, reward]
    assert game.at(0, 1) == ("empty" if reward else "red_victim", 0)


def test_in_the_starting_step_only_a_later_agent_can_help():
    assert red_game(roles=["medic", None]).play("toggle toggle") == [3, 3]
    assert red_game(roles=[None, "medic"]).play("toggle toggle") == [0, 0]


def test_the_starter_can_neither_finish_nor_refresh_but_may_walk_away():
    game = red_game(roles=[None, "medic"])
    assert game.play(*["noop toggle"] * 3) == [0, 0]
    assert game.at(0, 1) == ("red_victim", 28)
    game = red_game(roles=["medic", None])
    assert game.play("toggle noop", "down noop", "noop toggle") == [3, 3]


def test_a_lapsed_countdown_starts_again_with_its_new_starter():
    game = red_game(roles=["medic", "medic"])
    assert game.play("toggle noop", *["noop noop"] * 29, "noop toggle") == [0, 0]
    assert game.at(0, 1) == ("red_victim", 30)
    assert game.play("noop toggle") == [0, 0]
    assert game.play("toggle noop") == [3, 3]


def test_each_red_victim_has_its_own_countdown_and_starter():
    game = Game(["R+R+R"], "left right", roles=["medic", "medic"])
    game.play("toggle noop", "noop toggle", "right left", "noop toggle")
    assert [game.at(0, column)[1] for column in (0, 2, 4)] == [27, 30, 28]
    assert game.play("left right", "toggle toggle") == [0, 0]
    assert game.play("right noop", "toggle noop") == [3, 3]


def test_the_countdown_leaves_doors_and_counters_alone():
    game = Game(["D+C", " G "], "left", ["key"])
    game.play("toggle", "right", "pickup_drop", "noop", "noop")
    assert (game.at(0, 0), game.at(0, 2)) == (("door", 2), ("counter", game.env.world.ids["key"]))


def test_the_last_victim_ends_everyone_and_purple_counts():
    game = Game(["+GX", "+P "], "right right")
    game.play("toggle noop")
    assert not game.done
    assert game.play("noop toggle") == [2, 2]
    assert game.info["terminated"].all()
    assert not game.info["truncated"].any()


def test_clearing_rubble_can_be_rewarded():
    game = Game(["+XG+"], "right right", roles="engineer,none", rewards={"rubble_cleared": 0.5})
    assert game.play("toggle noop") == [0.5, 0.5]


def test_defaults():
    env = gs.make("search_rescue")
    assert env == gs.make("search_rescue/search_rescue_test")
    assert (env.n_agents, env.config.max_steps, dict(env.config.rewards)) == (
        2,
        1000,
        {"rescue": 1},
    )
    assert env.observation_space.shape == (7, 7, 5)
    names = ["green_victim", "medkit", "pickaxe", "purple_victim", "red_victim", "rubble"]
    assert [kind.name for kind in env.world.objects[7:14]] == [*names, "yellow_victim"]


MEDIC, ENGINEER, NEITHER = [1, 0], [0, 1], [0, 0]


@pytest.mark.parametrize(
    ("layout", "arguments", "expected"),
    [
        ("search_rescue_test", {}, [NEITHER, NEITHER]),
        ("m3minimap_reduced", {}, [MEDIC, ENGINEER]),
        ("m3minimap", {"n_agents": 3}, [MEDIC, ENGINEER, MEDIC]),
        ("m3minimap", {"roles": None}, [NEITHER, NEITHER]),
        ("m3minimap", {"roles": ["engineer", "none"]}, [ENGINEER, NEITHER]),
    ],
)
def test_roles(layout, arguments, expected):
    env = gs.make(f"search_rescue/{layout}", features=["role"], **arguments)
    assert env.reset(0)[1].tolist() == expected
    assert gs.make(env.config) == env


def test_each_of_several_layouts_keeps_its_roles():
    env = gs.make("search_rescue", layouts=["search_rescue_test", "m3minimap"], features=["role"])
    roles = [env.reset(0, layout_index=index)[1].tolist() for index in (0, 1)]
    assert roles == [[NEITHER, NEITHER], [MEDIC, ENGINEER]]


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        (["medic", "enginer"], "engineer"),
        (["medic"], "1 entries, but there are 2 agents"),
        ([["medic"], None], "no role"),
        ({"medic": 0}, "not a list"),
    ],
)
def test_bad_roles_are_refused(roles, message):
    with pytest.raises(gs.ConfigError, match=message):
        gs.make("search_rescue", roles=roles)

"""How `overcooked_ai` reads settings: zeros, options over files, the 2019 game, random starts."""

import json
import tracemalloc

import gridscope as gs
import numpy as np
import pytest
from gridscope_overcooked import build_state, describe_state
from stepping import play

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

GRID = "XXPXX\nO1 2T\nXDXSX"
ONIONS, MIXED = ["onion"] * 3, ["onion", "onion", "tomato"]


def file(**keys):
    return repr({"grid": GRID, **keys}) + "\n"


def old_file(**keys):
    usual = {"start_order_list": None, "cook_time": 20, "num_items_for_soup": 3}
    return file(**usual | keys)


def serve(env, state, soup):
    held = [None, "soup:" + ",".join(soup)]
    state = build_state(env, state, pos=[[1, 2], [1, 3]], dir=["up", "down"], held=held)
    return play(env, state, "stay interact")


def pay_and_time(env, soup=ONIONS):
    """Return what a soup pays, and its steps left after the step in which it starts."""
    state = serve(env, build_state(env), soup)
    started = build_state(env, state.state, pots=[[0, 2, soup]])
    left = describe_state(env, play(env, started, "interact stay").state)["pots"][0][4]
    return state.rewards[0], left


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"delivery_reward": 0}, (0, 19)),
        ({"cook_time": 0}, (20, 0)),
        ({"onion_value": 0, "tomato_value": 7, "onion_time": 4, "tomato_time": 0}, (7, 7)),
        ({"start_all_orders": [MIXED], "recipe_values": [0], "recipe_times": [0]}, (0, 0)),
        ({"start_bonus_orders": [MIXED], "order_bonus": 0}, (0, 19)),
        ({"delivery_reward": 0, "literal_zeros": False}, (20, 19)),
    ],
)
def test_a_zero_counts_and_survives_a_config(options, expected):
    env = gs.make("overcooked_ai", layout=GRID, **options)
    assert pay_and_time(env, MIXED) == expected
    assert gs.make(gs.Config.from_json(env.config.to_json())) == env


def test_a_zero_in_one_file_of_a_batch_counts():
    env = gs.make("overcooked_ai", layouts=[file(), file(delivery_reward=0)])
    env = gs.make(gs.Config.from_json(env.config.to_json()))
    states = [env.reset(0, layout_index=index)[0] for index in range(2)]
    assert [serve(env, state, ONIONS).rewards[0] for state in states] == [20, 0]


def test_a_config_of_the_first_release_keeps_its_reading_of_zero():
    stored = gs.make("overcooked_ai", layout=GRID).config.to_dict()
    assert not stored["options"].keys() & {"literal_zeros", "random_reset", "start_order_list"}
    stored["options"] |= {"delivery_reward": 0.0, "onion_time": 0, "tomato_time": 5}
    with pytest.warns(UserWarning, match="as gridscope 0.1 read it"):
        env = gs.make(stored)
    assert pay_and_time(env, MIXED) == pay_and_time(gs.make(env.config), MIXED) == (20, 19)


def test_a_zero_beside_another_way_gives_way_with_a_warning():
    with pytest.warns(UserWarning, match="onion_time is used"):
        env = gs.make("overcooked_ai", layout=file(cook_time=0, onion_time=2, tomato_time=1))
    assert pay_and_time(env) == (20, 5)


BY_INGREDIENT = {"onion_time": 15, "tomato_time": 7, "onion_value": 1, "tomato_value": 2}
BY_RECIPE = {"start_all_orders": [MIXED, ONIONS], "recipe_values": [3, 4], "recipe_times": [5, 6]}
PLAYERS = [{"position": [x, 1], "orientation": [0, -1]} for x in (1, 3)]


@pytest.mark.parametrize(
    ("keys", "options", "expected"),
    [
        (BY_INGREDIENT, {"cook_time": 5}, (3, 4)),
        (BY_INGREDIENT, {"delivery_reward": 9, "onion_time": 2}, (9, 5)),
        (BY_INGREDIENT, {"onion_time": None}, (3, 19)),
        (BY_RECIPE, {"onion_value": 2, "tomato_value": 1, "cook_time": 0}, (6, 0)),
        (BY_RECIPE | {"start_bonus_orders": [MIXED]}, {"start_all_orders": [ONIONS]}, (4, 5)),
        ({"start_state": {"players": PLAYERS}}, {"start_all_orders": [MIXED]}, (0, 19)),
    ],
)
def test_an_option_wins_over_the_related_keys_of_a_file(keys, options, expected):
    assert pay_and_time(gs.make("overcooked_ai", layout=file(**keys), **options)) == expected


@pytest.mark.parametrize("grid", [GRID, GRID.split("\n")])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_file_written_by_json_dump_loads(grid, indent, tmp_path):
    keys = {"rew_shaping_params": None, "old_dynamics": False, "order_bonus": float("inf")}
    path = tmp_path / "mine.layout"
    path.write_text(json.dumps({"grid": grid, **keys}, indent=indent))
    env = gs.make("overcooked_ai", layout=path)
    assert env == gs.make("overcooked_ai", layout=file(**keys))
    assert env == gs.make("overcooked_ai", layout={"grid": grid, **keys})


def test_slow_soups_take_little_memory_and_show_their_time():
    tracemalloc.start()
    try:
        env = gs.make("overcooked_ai", max_num_ingredients=8, onion_time=10_000, tomato_time=9999)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * 2**20
    assert env.observe(build_state(env, pots=[[0, 2, ["onion"] * 8, "cooking"]])).max() == 80_000


@pytest.mark.parametrize("feature", ["lossless", "jaxmarl_v1"])
def test_long_and_short_cooking_times_are_encoded_alike(feature):
    layouts = ["asymmetric_advantages", "cramped_room"]
    envs = [
        gs.make("overcooked_ai", layouts=layouts, features=[feature], cook_time=n) for n in (9, 99)
    ]
    two = [[2, 4, ONIONS, "ready"], [3, 4, MIXED, "cooking", 7]]
    for index, pots in ((0, two), (1, [[0, 2, MIXED, "cooking", 2]]), (1, [[0, 2, MIXED]])):
        states = [build_state(env, env.reset(0, layout_index=index)[0], pots=pots) for env in envs]
        np.testing.assert_array_equal(*(e.observe(s) for e, s in zip(envs, states, strict=True)))


def test_the_sample_files_of_2019_load_and_are_cooked_in(reference_data):
    paths = sorted((reference_data / "samples" / "overcooked_layouts_2019").glob("*.layout"))
    assert paths
    for path in paths:
        env = gs.make("overcooked_ai", layout=path, old_dynamics=True)
        assert gs.make(gs.Config.from_json(env.config.to_json())) == env, path.name
        played = gs.rollout(env, "greedy", n_steps=120, record=["rewards"])
        assert played.trajectory["rewards"].max() == 20, path.name


@pytest.mark.parametrize(("layout", "size"), [(GRID, 3), (old_file(num_items_for_soup=2), 2)])
def test_with_old_dynamics_a_full_pot_starts_by_itself(layout, size):
    env = gs.make("overcooked_ai", layout=layout, old_dynamics=True)
    cook = {"pos": [[1, 2], [1, 3]], "held": ["onion", None]}
    state = build_state(env, pots=[[0, 2, ONIONS[: size - 1]]], **cook)
    pots = describe_state(env, play(env, state, "interact stay").state)["pots"]
    assert pots == [[0, 2, ONIONS[:size], "cooking", 19]]
    assert serve(env, state, ONIONS[:size]).rewards.tolist() == [20, 20]


@pytest.mark.parametrize("orders", [None, ["onion", "any"]])
def test_an_old_file_has_the_rules_of_2019_unless_the_caller_says_otherwise(orders):
    text = old_file(start_order_list=orders)
    for layout in (text, {"grid": GRID, "start_order_list": orders}):
        env = gs.make("overcooked_ai", layout=layout)
        assert env == gs.make("overcooked_ai", layout=layout, old_dynamics=True)
    env = gs.make(gs.make("overcooked_ai", layout=text, old_dynamics=False).config)
    assert env == gs.make("overcooked_ai", layout=GRID, cook_time=20, num_items_for_soup=3)


def test_files_of_two_games_do_not_share_a_batch_unasked():
    with pytest.raises(gs.ConfigError, match="agree on old_dynamics"):
        gs.make("overcooked_ai", layouts=[old_file(), file()])


@pytest.mark.parametrize("columns", [[2], [3, 1], [1, 3, 2]])
def test_a_start_state_stands_in_for_a_map_s_digits(columns):
    start = {"players": [{"position": [x, 1], "orientation": [0, 1]} for x in columns]}
    bare = "XXPXX\nO   T\nXDXSX"
    for given in (
        {"layout": bare, "start_state": start},
        {"layout": file(grid=bare, start_state=start)},
    ):
        env = gs.make(gs.make("overcooked_ai", **given).config.to_dict())
        assert env.reset(0)[0].agent_pos.tolist() == [[1, x] for x in columns]


@pytest.mark.parametrize("text", ['["onion", "onion"]', '["onion"] * 2', '"onion, onion"'])
def test_an_order_list_is_served_in_turn_and_ends_the_episode(text):
    layouts = [old_file(start_order_list="?").replace("'?'", text), old_file()]
    env = gs.make(gs.make("overcooked_ai", layouts=layouts, old_dynamics=True).config)
    for index, pay, ends in ((0, [0, 20, 20], True), (1, [20, 20, 20], False)):
        state, steps = env.reset(0, layout_index=index)[0], []
        for soup in (MIXED, ONIONS, ONIONS):
            steps.append(serve(env, state, soup))
            state = steps[-1].state
        assert [(step.rewards[0], step.done) for step in steps] == [
            *zip(pay, [False, False, ends], strict=True)
        ]
        assert state.terminated.tolist() == [ends] * 2


@pytest.mark.parametrize(
    ("soup", "pot"),
    [
        (["onion", 3, 6], [ONIONS, "cooking", 14]),
        (["onion", 3, 0], [ONIONS, "idle", 0]),
        (["onion", 3, 20], [ONIONS, "ready", 0]),
        (["tomato", 2, 5], [["tomato"] * 2, "idle", 0]),
    ],
)
def test_soups_in_the_state_format_of_2019(soup, pot):
    holder = PLAYERS[1] | {"held_object": {"name": "soup", "state": ["onion", 3, 20]}}
    objects = [{"name": "soup", "position": [2, 0], "state": soup}]
    start = {"players": [PLAYERS[0], holder], "objects": objects, "order_list": None}
    env = gs.make("overcooked_ai", layout=GRID, start_state=start, old_dynamics=True)
    seen = describe_state(env, env.reset(0)[0])
    assert (seen["pots"], seen["held"][1]) == ([[0, 2, *pot]], "soup:onion,onion,onion")


def test_random_starts_keep_each_cook_in_its_room():
    env = gs.make("overcooked_ai/forced_coordination", random_agent_positions=True)
    starts = [describe_state(env, env.reset(seed)[0]) for seed in range(60)]
    for agent, column in enumerate([3, 1]):
        assert {tuple(s["pos"][agent]) for s in starts} == {(row, column) for row in (1, 2, 3)}
        assert {s["dir"][agent] for s in starts} == set(gs.DIRECTIONS)
    assert not any(s["pots"] or any(s["held"]) for s in starts)


def test_a_random_reset_starts_on_the_way_to_an_order():
    env = gs.make(
        "overcooked_ai", layout=GRID, start_all_orders=[MIXED], cook_time=2, random_reset=True
    )
    starts = [describe_state(env, env.reset(seed)[0]) for seed in range(80)]
    hands = {item for start in starts for item in start["held"]}
    assert hands == {None, "onion", "tomato", "dish", "soup:onion,onion,tomato"}
    assert {(tuple(pot[2]), *pot[3:]) for start in starts for pot in start["pots"]} == {
        *((tuple(MIXED[:size]), "idle", 0) for size in (1, 2, 3)),
        (tuple(MIXED), "cooking", 1),
        (tuple(MIXED), "ready", 0),
    }

"""The scope `overcooked_v2`: its random draws, and the input that upstream lets pass."""

import collections

import gridscope as gs
import numpy as np
import pytest
from gridscope_overcooked import build_state, describe_state
from stepping import play


def starts(id, count, **options):
    env = gs.make(id, **options)
    return [describe_state(env, env.reset(seed)[0]) for seed in range(count)]


def shares(values):
    counts = collections.Counter(values)
    return {value: count / counts.total() for value, count in counts.items()}


def form(item):
    return item and item.partition(":")[0]


def test_all_23_layouts_have_their_channels():
    layouts = gs.make("overcooked_v2").definition.layouts
    assert len(layouts) == 23
    for layout in layouts:
        kinds = 1 + max(int(c) for c in "".join(layout.rows).replace("O", "0") if c.isdigit())
        obs = gs.make(f"overcooked_v2/{layout.name}").reset(0)[1]
        assert obs.shape[1:] == (len(layout.rows), len(layout.rows[0]), 25 + 5 * kinds)
        assert obs.dtype == np.int32


@pytest.mark.slow
def test_a_random_reset_has_the_published_odds():
    seen = starts("overcooked_v2/fun_coordination", 1500, random_reset=True)
    hands = shares(form(item) for start in seen for item in start["held"])
    expected = {None: 0.5, "plate": 0.1, "ingredient": 0.25, "soup": 0.15}
    assert hands == pytest.approx(expected, abs=0.03)

    items = [item[2] for start in seen for item in start["items"]]
    assert len(items) / len(seen) == pytest.approx(0.5 * 19, abs=0.3)
    expected = {"plate": 0.2, "ingredient": 0.6, "soup": 0.2}
    assert shares(map(form, items)) == pytest.approx(expected, abs=0.02)
    assert {item for item in items if form(item) == "soup"} == {"soup:0,0,2", "soup:1,1,3"}

    pots = [pot for start in seen for pot in start["pots"]]
    assert len(pots) / len(seen) == pytest.approx(0.6, abs=0.04)
    expected = {"idle": 35 / 60, "cooking": 15 / 60, "ready": 10 / 60}
    assert shares(pot[3] for pot in pots) == pytest.approx(expected, abs=0.05)
    assert {len(pot[2]) for pot in pots if pot[3] == "idle"} == {1, 2, 3}
    assert {len(pot[2]) for pot in pots if pot[3] != "idle"} == {3}
    assert {pot[4] for pot in pots if pot[3] == "cooking"} == set(range(1, 21))


def test_random_positions_are_uniform_in_each_cooks_own_room():
    seen = starts("overcooked_v2/forced_coord", 600, random_agent_positions=True)
    for agent, column in enumerate((3, 1)):
        expected = {(row, column): 1 / 3 for row in (1, 2, 3)}
        assert shares(tuple(s["pos"][agent]) for s in seen) == pytest.approx(expected, abs=0.06)
    assert {facing for start in seen for facing in start["dir"]} == set(gs.DIRECTIONS)


def test_each_cook_gets_its_own_shuffle_of_the_listed_kinds():
    seen = starts("overcooked_v2/fun_symmetries", 600, op_ingredient_permutations=[0, 2])
    orders = (0, 1, 2), (2, 1, 0)
    expected = {(first, second): 0.25 for first in orders for second in orders}
    drawn = shares(tuple(map(tuple, start["permutations"])) for start in seen)
    assert drawn == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize(("soup", "recipes"), [("soup:0,0,1", 4), ("soup:1,1,1", 1)])
def test_only_a_right_delivery_redraws_the_recipe(soup, recipes):
    env, drawn = gs.make("overcooked_v2/cramped_room_v2", sample_recipe_on_delivery=True), set()
    parts = {
        "pos": [[2, 3], [1, 1]],
        "dir": ["down"] * 2,
        "held": [soup, None],
        "recipe": [1, 0, 0],
    }
    for seed in range(30):
        state = build_state(env, env.reset(seed)[0], **parts)
        drawn.add(tuple(play(env, state, "interact stay").state.recipe.tolist()))
    assert len(drawn) == recipes


def test_the_small_encoding_has_the_same_values():
    wide, narrow = (
        gs.make("overcooked_v2/test_time_wide", random_reset=True, features=[name]).reset(5)[1]
        for name in ("channels", "channels_uint8")
    )
    assert narrow.dtype == np.uint8
    np.testing.assert_array_equal(narrow, wide)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layout": ["WWPWW", "0A wR", "WBWXW"]}, "row 1, column 3.*unknown character 'w'"),
        ({"layout": ["WWPWW", "0A R", "WBWXW"]}, "row 1, column 4.*ragged"),
        ({"layout": ["WWPWW", "0A  L", "WBWXW"]}, "no recipe indicator"),
        ({"possible_recipes": [[0, 0]]}, "exactly three"),
        ({"possible_recipes": [[0, 0, 1]]}, "highest pile"),
        ({"op_ingredient_permutations": [0, 0]}, "twice"),
        ({"agent_view_size": 0}, "below the least"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(gs.ConfigError, match=message):
        gs.make("overcooked_v2", **settings)

"""The scope `overcooked_v1`: its layouts, starts and useful dish."""

import collections
import json

import gridscope as gs
import numpy as np
import pytest
from gridscope_overcooked import build_state, describe_state
from stepping import play

ROWS = ("WWPWW", "OA AB", "WWWXW")
INDICES = {
    "height": 3,
    "width": 5,
    "wall_idx": np.array([0, 1, 2, 3, 4, 5, 9, 10, 11, 12, 13, 14]),
    "agent_idx": np.array([6, 8]),
    "goal_idx": np.array([13]),
    "plate_pile_idx": np.array([9]),
    "onion_pile_idx": np.array([5]),
    "pot_idx": np.array([2]),
}


def starts(env, count):
    return [describe_state(env, env.reset(seed)[0]) for seed in range(count)]


def test_rows_a_dict_and_its_json_are_one_kitchen(tmp_path):
    path = tmp_path / "mine.json"
    path.write_text(json.dumps(INDICES, default=np.ndarray.tolist))
    env = gs.make("overcooked_v1", layout=ROWS)
    assert env == gs.make("overcooked_v1", layout=INDICES) == gs.make("overcooked_v1", layout=path)
    assert (env.observation_space.shape, env.observation_space.dtype) == ((3, 5, 26), np.uint8)


def test_each_dict_of_a_batch_keeps_its_order_of_agents():
    env = gs.make("overcooked_v1", layouts=[INDICES, INDICES | {"agent_idx": [8, 6]}])
    columns = [env.reset(0, layout_index=index)[0].agent_pos[:, 1].tolist() for index in (0, 1)]
    assert columns == [[1, 3], [3, 1]]


def test_facings_are_random_and_so_are_starts_without_agent_idx():
    marked = starts(gs.make("overcooked_v1", layout=INDICES), 40)
    assert {start["dir"][1] for start in marked} == set(gs.DIRECTIONS)
    unmarked = {key: value for key, value in INDICES.items() if key != "agent_idx"}
    places = {str(start["pos"]) for start in starts(gs.make("overcooked_v1", layout=unmarked), 40)}
    assert len(places) == 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"height": 0}, "height must be from 1"),
        ({"width": "5"}, "width must be from 1"),
        ({"pot_idx": [15]}, "pot_idx has 15, but a cell is"),
        ({"pot_idx": [-1]}, "pot_idx has -1"),
        ({"pot_idx": [[0, 2]]}, r"pot_idx has \[0, 2\]"),
        ({"pot_idx": 2}, "pot_idx must be a list"),
        ({"pot_idx": [5]}, "where another station is"),
        ({"agent_idx": [6, 6]}, "two different floor cells"),
        ({"agent_idx": [6, 0]}, "two different floor cells"),
    ],
)
def test_a_faulty_dict_is_refused_with_the_cause(changes, message):
    with pytest.raises(gs.ConfigError, match=message):
        gs.make("overcooked_v1", layout=INDICES | changes)


def test_a_station_that_wall_idx_lacks_is_reported():
    with pytest.warns(UserWarning, match="wall_idx lacks a cell of pot_idx"):
        gs.make("overcooked_v1", layout=INDICES | {"pot_idx": [7]})


def test_random_reset_draws_rooms_hands_and_pots_evenly():
    drawn = starts(gs.make("overcooked_v1/forced_coord", random_reset=True), 600)
    assert {(start["pos"][0][1], start["pos"][1][1]) for start in drawn} == {
        (first, second) for first in (1, 3) for second in (1, 3)
    }
    assert not any(start["items"] for start in drawn)
    hands = collections.Counter(item for start in drawn for item in start["held"])
    assert hands.keys() == {None, "onion", "dish", "soup:onion,onion,onion"}
    assert all(250 < count < 350 for count in hands.values())
    pots = collections.Counter((len(p[2]), *p[3:]) for start in drawn for p in start["pots"])
    idle = [(size, "idle", 0) for size in (1, 2, 3)]
    assert pots.keys() == {*idle, *((3, "cooking", n) for n in range(1, 20)), (3, "ready", 0)}
    assert all(25 < count < 75 for count in [*pots.values(), 1200 - pots.total()])


@pytest.mark.parametrize(
    ("held", "pot", "original", "ported"),
    [("onion", [[]], 0, 3), ("dish", [["onion"] * 3, "ready"], 3, 0)],
)
def test_a_useful_dish_counts_the_pots_after_the_first_cook(held, pot, original, ported):
    def paid(env):
        parts = {"pos": [[1, 2], [1, 3]], "dir": ["up", "right"], "held": [held, None]}
        state = build_state(env, pots=[[0, 2, *pot]], **parts)
        return play(env, state, "interact interact").info["reward_terms"]["shaping"][1]

    assert paid(gs.make("overcooked_ai", layout=["XXPXX", "O1 2D", "XXXSX"])) == original
    assert paid(gs.make("overcooked_v1", layout=ROWS)) == ported

"""The scope `overcooked`, above all where CoGrid itself goes wrong."""

import gridscope as gs
import numpy as np
import pytest
from gridscope_overcooked import build_state, describe_state
from stepping import play

SHARED_POT = ["CCCCC", "@+U+=", "COCTC"]
AT_THE_POT = {"pos": [[1, 1], [1, 3]], "dir": ["right", "left"]}
BOTH = "pickup_drop pickup_drop"


def shared_pot(options=None, **parts):
    env = gs.make("overcooked", layout=SHARED_POT, **(options or {}))
    return env, build_state(env, **AT_THE_POT | parts)


@pytest.mark.parametrize("layout", [each.name for each in gs.make("overcooked").definition.layouts])
def test_every_layout_gives_443_values(layout):
    obs = gs.make(f"overcooked/{layout}").reset(0)[1]
    assert (obs.shape, obs.dtype) == ((2, 443), np.int32)


def test_the_observation_has_early_cogrids_ids():
    rows = ["#######", "#CCUCC#", "#O   O#", "#C   C#", "#C=C@C#", "#######"]
    env = gs.make("overcooked", layout=rows)
    state = build_state(
        env,
        pos=[[2, 3], [3, 2]],
        dir=["up", "left"],
        held=[None, "plate"],
        pots=[[1, 3, ["onion"]]],
    )
    obs = env.observe(state)
    picture = obs[0, env.feature_slices["full_map_encoding"]].reshape(12, 12, 3)
    assert obs[0, :6].tolist() == [2, 3, 0, 0, 0, 1]
    assert obs[:, -5:].tolist() == [[1, 1, 1, 0, 0], [1, 0, 0, 1, 12]]
    assert picture[1, :, 0].tolist() == [6, 2, 2, 13, 2, 2, 6, 0, 0, 0, 0, 0]
    assert picture[[1, 2, 3], [3, 3, 2]].tolist() == [[13, 0, 31], [17, 0, 0], [20, 0, 11]]


def test_a_pot_shows_on_the_map_one_step_late_and_never_overflows():
    env, state = shared_pot({"cook_time": 100}, held=["onion", None], pots=[[1, 2, ["onion"] * 2]])
    shown = []
    for actions in ("pickup_drop noop", "noop noop"):
        state, obs, *_ = play(env, state, actions)
        shown.append(obs[0, 6 + (1 * 12 + 2) * 3 + 2])
    assert shown == [2 * 101, 3 * 100]


def test_plating_works_and_pays_from_exactly_thirty_steps_on():
    env, state = shared_pot(held=["onion", "plate"], pots=[[1, 2, ["onion"] * 2]])
    early = play(env, state, "pickup_drop noop", *["noop pickup_drop"] * 29)
    assert describe_state(env, early.state)["held"] == [None, "plate"]
    on_time = play(env, early.state, "noop pickup_drop")
    assert describe_state(env, on_time.state)["held"] == [None, "onion_soup"]
    assert on_time.rewards.tolist() == [5, 5]


@pytest.mark.parametrize(
    ("held", "pot", "paid"),
    [
        (["onion", "onion"], [["onion"] * 2], 3),
        (["plate", "plate"], [["onion"] * 3, "ready"], 5),
        (["plate", "onion"], [["onion"] * 3, "ready"], 8),
        (["onion", "onion"], [["tomato"]], 0),
        (["tomato", None], [["tomato"]], 0),
    ],
)
def test_shaping_pays_for_what_happens_not_for_attempts(held, pot, paid):
    env, state = shared_pot(held=held, pots=[[1, 2, *pot]])
    assert play(env, state, BOTH).rewards.tolist() == [paid, paid]


def test_the_masks_have_no_ghost_items():
    env, state = shared_pot({"features": ["object_type_masks"]}, dir=["left", "left"])
    clean = env.observe(state)
    state = build_state(env, state, held=["onion_soup", None], pots=[[1, 2, ["onion"] * 3]])
    for _ in range(32):
        state, obs, *_ = play(env, state, "pickup_drop noop")
        np.testing.assert_array_equal(obs, clean)


def test_a_wrong_soup_and_an_expiry_in_one_step_cost_forty():
    orders = [["tomato_soup", 1], ["tomato_soup", 50]]
    env, state = shared_pot(
        {"orders": True}, dir=["left"] * 2, held=["onion_soup", None], orders=orders
    )
    assert play(env, state, "pickup_drop noop").rewards.tolist() == [-40, -40]


def test_a_delivery_fills_the_lowest_matching_order():
    orders = [["onion_soup", 90], ["onion_soup", 50]]
    env, state = shared_pot(
        {"orders": True}, dir=["left"] * 2, held=["onion_soup", None], orders=orders
    )
    result = play(env, state, "pickup_drop noop")
    assert result.rewards.tolist() == [20, 20]
    assert describe_state(env, result.state)["orders"] == [None, ["onion_soup", 49]]


@pytest.mark.parametrize(("item", "paid"), [("tomato", 3), ("onion", 0)])
def test_an_ingredient_pays_only_while_its_soup_is_on_order(item, paid):
    env, state = shared_pot({"orders": True}, held=[item, None], orders=[["tomato_soup", 9], None])
    assert play(env, state, "pickup_drop noop").rewards.tolist() == [paid, paid]


def test_each_kind_of_order_arrives_two_times_in_a_hundred():
    env, state = shared_pot({"orders": True})
    keys = np.arange(8000, dtype=np.uint32).reshape(-1, 2)
    ticked = [env.phases["tick"](state.replace(rng_key=key), [6, 6]) for key in keys]
    soups = np.array([each.order_soup for each in ticked])
    for name in ("onion_soup", "tomato_soup"):
        assert np.mean(soups == env.world.ids[name]) == pytest.approx(0.02, abs=0.005)
    assert {int(timer) for each in ticked for timer in each.order_timer} == {0, 100}


@pytest.mark.parametrize("rows", [["+O@"], ["C" * 14, "U+" + " " * 11 + "@", "C" * 14]])
def test_one_cook_no_pot_and_a_wide_map_all_work(rows):
    env = gs.make("overcooked", layout=rows, features=["cogrid"])
    obs = play(env, env.reset(0)[0], "right", "pickup_drop").obs
    assert obs.shape == (1, 59 + 10 * 7 * max(11, len(rows[0])))
    assert env.observation_space.contains(obs[0])

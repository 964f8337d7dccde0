"""The policy `greedy` makes soup, with any partner and in any kitchen."""

import gridscope as gs
import numpy as np
import pytest
from gridscope_overcooked import generate_kitchens


def played(env, team, steps):
    return gs.rollout(env, team, n_steps=steps, record=["rewards", "events", "actions"]).trajectory


def soups(env, team="greedy", steps=100):
    return np.count_nonzero(played(env, team, steps)["events"]["delivered"])


def test_a_pair_scores_well_on_the_cramped_room_and_noise_weakens_it():
    env = gs.make("overcooked_ai/cramped_room", old_dynamics=True)
    assert soups(env, steps=400) * 20 >= 200
    assert 0 < soups(env, "greedy:noise=0.5", 200) < 5


@pytest.mark.parametrize(
    "name",
    [
        "asymmetric_advantages",
        "coordination_ring",
        "forced_coordination",
        "counter_circuit_o_1order",
    ],
)
def test_a_pair_delivers_on_the_other_layouts_of_the_paper(name):
    assert soups(gs.make(f"overcooked_ai/{name}", old_dynamics=True), steps=120) >= 2


@pytest.mark.parametrize("partner", ["idle", "random"])
@pytest.mark.parametrize("seat", [0, 1])
def test_it_cooks_alone_from_either_seat_round_the_other_cook(seat, partner):
    # Each cook stands on the other's shortest way from the onions to the pot.
    env = gs.make(
        "overcooked_ai",
        layout=["XXXXXXX", "O 1 2 P", "X XXX X", "D     S", "XXXXXXX"],
        cook_time=1,
        start_all_orders=[["onion"]],
    )
    team = [partner, partner]
    team[seat] = "greedy"
    assert soups(env, team) >= 2


@pytest.mark.parametrize(
    "rows",
    [
        ["XXXXPXX", "O 1X2 X", "X  X  D", "XSXXXXX"],
        ["XXPXXX", "O1  2D", "XXXSXX"],
        ["XPXXXX", "D1  2O", "XXXXSX"],
        ["XXXXXXX", "P2   1O", "XXX XXX", "XXD SXX", "XXXXXXX"],
    ],
    ids=["passing both ways", "no room to pass", "the same, and passing", "dead ends"],
)
def test_a_pair_shares_an_awkward_kitchen(rows):
    assert soups(gs.make("overcooked_ai", layout=rows, old_dynamics=True), steps=130) >= 2


@pytest.mark.parametrize(
    ("id", "options"),
    [
        ("overcooked/cramped_mixed_kitchen", {"cook_time": 5}),
        ("overcooked/cramped_room", {"action_set": "rotation", "cook_time": 5}),
        ("overcooked_v1/forced_coord", {"random_reset": True}),
        ("overcooked_v2/two_rooms", {"negative_rewards": True, "start_cooking_interaction": True}),
        (
            "overcooked_ai",
            {"layout": ["XXPXX", "O1 2T", "XDXSX"], "start_all_orders": [["onion", "tomato"]]},
        ),
    ],
)
def test_it_serves_what_each_game_pays_for(id, options):
    env = gs.make(id, rewards={"delivery": 1}, **options)
    trajectory = played(env, "greedy", 120)
    paid = np.count_nonzero(trajectory["rewards"][..., 0] > 0)
    assert paid == np.count_nonzero(trajectory["events"]["delivered"]) > 0


def test_four_cooks_make_room_for_each_other_in_turn():
    rows = ["XXXXXPXX", "X4XX3 OX", "X P X DX", "X     TX", "XX12XSXX", "XXXXXXXX"]
    assert soups(gs.make("overcooked_ai", layout=rows), steps=90) >= 2


def test_it_waits_where_nothing_can_be_cooked():
    env = gs.make("overcooked", layout=["CCCC", "O++=", "C@CC"])
    assert (played(env, "greedy", 3)["actions"] == env.action_names.index("noop")).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "backend", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("jax", "native")]
)
def test_it_plays_the_same_on_every_backend(backend):
    layouts = generate_kitchens("overcooked_v2", 3, crowding=0.4, ingredients=2)
    env = gs.make("overcooked_v2", layouts=layouts, max_steps=50, auto_reset=True)
    expected = played(env, "greedy:noise=0.1", 150)["actions"]
    found = played(gs.make(env.config, backend=backend), "greedy:noise=0.1", 150)["actions"]
    np.testing.assert_array_equal(found, expected)

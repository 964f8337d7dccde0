"""Every scope can be shown, run, played and drawn, and its pictures tell states apart."""

import runpy
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
from command_line import gridscope
from gridscope_overcooked import build_state
from PIL import Image

SCOPES = ["overcooked", "overcooked_ai", "overcooked_v2", "search_rescue", "arc"]
SCOPES += ["foraging", "warehouse", "pathfinding"]
ROOT = Path(__file__).parents[2]
SIDE = 64


def look(env, state, row, column):
    return env.render(state)[row * SIDE :, column * SIDE :][:SIDE, :SIDE].tobytes()


@pytest.mark.parametrize("scope", SCOPES)
def test_the_commands_work_for_every_scope(scope, tmp_path):
    assert f"\n{scope}\n" in "\n" + gridscope("list").out
    shown = gridscope("show", scope)
    assert (shown.code, shown.err) == (0, "")
    assert all(f"* {name} " in shown.out for name in gs.make(scope).config.rewards)
    ran = gridscope("run", scope, "--set", "max_steps=4", "--gif", tmp_path / "a.gif")
    assert ran.number("episodes") >= 1
    assert Image.open(tmp_path / "a.gif").n_frames > 1
    action = "0 0 0 0 0\n" if scope == "arc" else "0\n"
    assert gridscope("play", scope, "--typed", stdin=action * 2).out.endswith("after 2 steps.\n")


def test_an_arc_task_is_edited_by_typing():
    out = gridscope("play", "arc", stdin="\nfill_7 0 0\nfill_7 0 0 29 29\nsubmit 0 0 0 0\n").out
    assert out.count("too short. Type OPERATION R1 C1 R2 C2") == 2
    assert "waits" not in out
    assert " 777" in out
    assert "The episode is over" in out


def test_a_name_is_not_taken_for_a_flat_action():
    out = gridscope("play", "arc", "--set", "selection_format=flat", stdin="submit\n").out
    assert out.endswith("after 0 steps.\n")


def test_a_pot_shows_its_contents_and_every_step_of_its_progress():
    env = gs.make("overcooked_ai/cramped_room", cook_time=6)
    full = ["onion"] * 3
    pots = [[[]], [["onion"]], [["tomato"]], [["onion", "tomato"]], [full], [full, "ready"]]
    pots += [[full, "cooking", left] for left in range(1, 7)]
    looks = {look(env, build_state(env, pots=[[0, 2, *pot]]), 0, 2) for pot in pots}
    assert len(looks) == len(pots)


def test_everything_that_a_cook_can_hold_looks_different():
    env = gs.make("overcooked_v2", layout=["0123456789", "PA       R", "WBXWWWWWWW"])
    names = [kind.name for kind in env.world.objects if kind.can_pick_up]
    names = [name for name in names if name.count(",") == 0] + ["soup:0,0,1", "soup:0,1,1", None]
    state, _ = env.reset(0)
    looks = {look(env, build_state(env, state, held=[name]), 1, 1) for name in names}
    assert len(looks) == len(names) > 20


def test_the_recipe_shows_on_its_board_and_on_a_button_only_while_lit():
    env = gs.make("overcooked_v2/grounded_coord_simple")

    def looks(cell, buttons):
        states = (build_state(env, recipe=[kind] * 3, buttons=buttons) for kind in (0, 1))
        return len({look(env, state, *cell) for state in states})

    assert [looks((2, 0), []), looks((2, 3), []), looks((2, 3), [[2, 3, 5]])] == [2, 1, 2]


def test_orders_and_deliveries_show_at_the_window():
    env = gs.make("overcooked/cramped_mixed_kitchen")
    orders = [None, ["onion_soup", 90], ["onion_soup", 10], ["tomato_soup", 90]]
    cook = {"pos": [[2, 2], [1, 3]], "dir": ["down", "up"], "held": ["onion_soup", None]}
    states = [build_state(env, orders=[order, None], **cook) for order in orders]
    states.append(env.step(states[0], [env.action_names.index("pickup_drop")] * 2).state)
    assert len({look(env, state, 3, 2) for state in states}) == 5
    assert "orders: tomato_soup (90)" in env.render(states[3], "ansi")


def test_each_victim_is_mostly_of_its_own_colour():
    env = gs.make("search_rescue", layout=["RYGP  ", "      ", "++    "])
    picture = Image.fromarray(env.render(env.reset(0)[0])).convert("HSV")
    for column, degrees in enumerate([0, 50, 130, 270]):
        hue, saturation, _ = np.asarray(picture)[:SIDE, column * SIDE :][:, :SIDE].T
        assert np.median(hue[saturation > 128]) * 360 / 255 == pytest.approx(degrees, abs=15)


def test_each_role_has_its_own_look():
    envs = [gs.make("search_rescue", roles=[role, None]) for role in (None, "medic", "engineer")]
    assert len({look(env, env.reset(0)[0], 1, 1) for env in envs}) == 3


@pytest.mark.parametrize("scope", ["overcooked", "overcooked_v2/cramped_room_v2", "search_rescue"])
def test_every_object_can_be_drawn_on_the_smallest_tiles(scope):
    start = gs.make(scope).config.layouts[0].rows
    env = gs.make(scope.partition("/")[0], layout=[row.ljust(140, start[0][0]) for row in start])
    state, _ = env.reset(0)
    types = state.object_type_map.copy()
    types[0, -len(env.world.objects) :] = range(len(env.world.objects))
    assert env.render(state.replace(object_type_map=types)).shape[1] == 140 * 8


@pytest.mark.parametrize("scope", [*(s for s in SCOPES if s != "arc"), "overcooked_v1"])
def test_every_grid_scope_has_pixels_that_follow_its_state(scope):
    env = gs.make(scope, features=["pixels"], n_agents=2)
    state, obs = env.reset(0)
    assert (obs.dtype, obs.shape[1:]) == (np.uint8, (8 * state.height, 8 * state.width, 3))
    assert not np.array_equal(env.observe(state.replace(agent_pos=state.agent_pos[::-1])), obs)


def test_the_script_makes_the_manuals_pictures(tmp_path):
    runpy.run_path(str(ROOT / "scripts" / "make_pictures.py"))["main"](tmp_path)
    made = {path.name for path in tmp_path.iterdir()}
    assert made == {"overcooked.gif", "worlds.png", *(f"{scope}.png" for scope in SCOPES)}
    for name in made:
        assert Image.open(tmp_path / name).size == Image.open(ROOT / "docs/images" / name).size
    assert (tmp_path / "overcooked.gif").stat().st_size < 300_000

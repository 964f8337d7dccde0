"""The features `pixels` and `local_pixels`, and decals."""

import gridscope as gs
import numpy as np
import pytest
from small_worlds import GEM, small_world
from stepping import assert_same


def seen(rows, feature="pixels", make=None, **fields):
    return small_world(rows, make={"features": [feature], **(make or {})}, **fields)


def stripe(pen, look):
    pen.rectangle((0, 0, 1, look / 4), "#0000ff80")


def stripes(world):
    yield gs.Decal(stripe, 4, lambda state: state.time.repeat(2), world.agent_cells)
    yield gs.Decal(stripe, 2, lambda state: world.where(state, "pad"))


def test_pixels_are_the_picture_at_its_own_tile_size():
    settings = {"preset": "cogrid", "facing": False, "decals": stripes, "make": {"tile_size": 64}}
    env, state = seen(["+_bC", "#Dg+"], **settings)
    state = gs.arrange(env, state, time=3, held=["gem", None], items=[[0, 3, "key"]])
    obs, picture = env.observe(state), env.render(state)[:128]
    assert (obs.dtype, obs.shape) == (np.uint8, (2, 128, 256, 3))
    assert env.observation_space.contains(obs[0])
    # They differ only where the edges of two layers fall in one pixel.
    assert np.abs(obs.astype(int) - picture).mean() < 0.5


@pytest.mark.parametrize("tile_size", [4, 8])
def test_every_agent_facing_and_held_item_looks_different_on_small_tiles(tile_size):
    env, state = seen(["++"], preset="cogrid", make={"tile_size": tile_size})
    looks = {
        env.observe(gs.arrange(env, state, pos=pos, dir=[facing] * 2, held=[held] * 2)).tobytes()
        for pos in ([[0, 0], [0, 1]], [[0, 1], [0, 0]])
        for facing in gs.DIRECTIONS
        for held in (None, "key", "gem")
    }
    assert len(looks) == 2 * 4 * 3


def test_the_state_of_an_object_without_a_sprite_shows():
    env, state = seen(["+t"], objects=[gs.ObjectType("tree", char="t", max_state=5)])
    states = [env.world.put(state, 1, "tree", fruit) for fruit in range(6)]
    assert len({env.observe(each).tobytes() for each in states}) == 6


def test_a_sprite_that_ignores_its_state_is_drawn_only_a_few_times():
    calls = []
    clock = gs.ObjectType("clock", char="c", max_state=30_000, sprite=lambda *_: calls.append(1))
    env, state = seen(["+c"], objects=[clock])
    assert_same(env.observe(env.world.put(state, 1, "clock", 29_999)), env.observe(state))
    assert len(calls) < 20


@pytest.mark.parametrize("facing", range(4))
def test_local_pixels_are_a_turned_cut_of_the_whole(facing):
    rows = ["g_b#g", "# _ g", "gb+_#", "_ g b", "##g_g"]
    view = {"view_radius": [2, 0, 1, 1], "view_rotation": True}
    env, state = seen(rows)
    state = state.replace(agent_dir=[facing])
    local = gs.make(env.config, features=["local_pixels"], **view).observe(state)
    assert_same(local[0], np.rot90(env.observe(state)[0], facing + 1)[:24, 8:32])


def test_local_pixels_have_wall_beyond_the_map_and_black_out_of_sight():
    view = {"view_radius": [0, 0, 1, 2], "view_occlusion": "line"}
    env, state = seen(["+#g"], "local_pixels", view)
    beyond, _, wall, hidden = np.split(env.observe(state)[0], 4, axis=1)
    assert_same(beyond, wall)
    assert wall.all()
    assert not hidden.any()


def test_the_tile_size_is_in_no_config_that_leaves_it_out_and_in_no_world_id():
    env, state = seen(["+ "])
    larger = gs.make(env.config, tile_size=12)
    assert "tile_size" not in env.config.options
    assert gs.make(larger.config).observe(state).shape == (1, 12, 24, 3)


def test_a_scope_s_own_tile_size_is_a_default_with_the_standard_limit():
    env, state = seen(["+ "], options=[gs.Option("tile_size", 4)])
    assert env.observe(state).shape == (1, 4, 8, 3)
    assert env.config.options["tile_size"] == 4
    with pytest.raises(gs.ConfigError, match="limit of 128"):
        seen(["+ "], options=[gs.Option("tile_size", 500)])


def test_an_overlay_that_pixels_cannot_show_is_warned_of():
    with pytest.warns(gs.PluginWarning, match="decals"):
        seen(["+ "], overlay=lambda world, state, pen_at: None)


@pytest.mark.parametrize("tile_size", [0, 129, 8.0, "8", None])
def test_a_bad_tile_size_is_refused(tile_size):
    with pytest.raises(gs.ConfigError, match="Invalid tile_size"):
        seen(["+ "], make={"tile_size": tile_size})


def test_too_many_pixels_or_tiles_are_refused_before_any_is_drawn():
    undrawable = [gs.ObjectType("bomb", sprite=lambda pen, state: 1 / 0), GEM]
    with pytest.raises(gs.ConfigError, match="past the limit"):
        seen([" " * 60] * 60, objects=undrawable, make={"tile_size": 128, "n_agents": 2})
    with pytest.raises(gs.ConfigError, match="65,536 tiles"):
        seen(["+ "], objects=undrawable, decals=lambda world: [gs.Decal(stripe, 10**6, abs)])


@pytest.mark.parametrize("feature", ["pixels", "map"])
@pytest.mark.parametrize(
    ("decals", "words"),
    [
        (lambda world: [stripe], "must give gs.Decal"),
        (lambda world: [gs.Decal(4, stripe, abs)], "Call it as"),
        (lambda world: [gs.Decal(stripe, 4, lambda state: state.agent_dir)], r"shape \(1, 2\)"),
        (lambda world: [gs.Decal(stripe, 1, world.occupied)], "'stripe' must be from 0 to 0"),
        (
            lambda world: [gs.Decal(stripe, 2, world.on_map, lambda s: s.agent_pos[:, 0] - 1)],
            "cells",
        ),
    ],
)
def test_a_faulty_decal_is_named_by_pixels_and_by_the_picture(feature, decals, words):
    def draw():
        env, state = seen(["+ "], feature, decals=decals)
        return feature == "map" and env.render(state)

    with pytest.raises(gs.PluginError, match=words):
        draw()

"""A scene shows what a picture shows, and to one agent only what it sees."""

import gridscope as gs
import numpy as np
import pytest
from small_grids import grid


def assembled(scenes, scene):
    blank = np.zeros((96, 96, 3), np.uint8)
    tiles = np.array([blank if cell is None else scenes.picture(cell) for cell in scene.cells])
    return np.hstack(np.hstack(tiles.reshape(*scene.shape, 96, 96, 3)))


def test_a_scene_is_the_picture_with_its_decals_and_overlay(monkeypatch):
    def overlay(world, state, pen_at):
        pen_at(0, 1).within((0, 0, 0.5, 0.5)).text((0.5, 0.5), str(state.time), "red", size=0.9)
        pen_at(0, 1).line([(0, 0), (1, 1)], "blue")

    def decals(world):
        yield gs.Decal(
            lambda pen, look: pen.circle((0.5, 0.5), look / 9, "green"),
            3,
            lambda state: 1 + state.agent_pos[:, 1] % 2,
            world.agent_cells,
        )

    monkeypatch.setattr("gridscope.grid.render._LARGEST_TILE", 96)
    drawn = {"overlay": overlay, "decals": decals, "caption": lambda world, state: "a note"}
    env = grid(["+  #", "#  +"], facing=False, **drawn)
    scenes, state = gs.Scenes(env), env.reset(0)[0]
    for _ in range(2):
        scene = scenes(state)
        assert np.array_equal(assembled(scenes, scene), env.render(state)[: 2 * 96])
        assert scene.notes == ["a note"]
        assert [*scene.agents.values()] == [*map(tuple, state.agent_pos.tolist())]
        state = env.step(state, [env.action_names.index("right")] * 2).state


@pytest.mark.parametrize(
    ("id", "settings", "shape"),
    [
        ("overcooked_ai", {}, None),
        ("overcooked_v2", {"agent_view_size": 1}, (3, 3)),
        ("foraging", {}, None),
        ("foraging", {"sight": 2}, (5, 5)),
        ("warehouse", {}, (3, 3)),
        ("search_rescue", {"features": ["local_view"], "view_radius": [2, 0, 1, 1]}, (3, 3)),
        ("search_rescue", {"features": ["map"], "view_radius": 1}, None),
    ],
)
def test_the_view_is_that_of_the_chosen_features(id, settings, shape):
    view = gs.Scenes(gs.make(id, **settings)).views[0]
    assert (view and view.shape) == shape


def test_each_role_is_shown_what_its_own_features_show():
    hidden = {"guide": [], "scout": ["map"], "runner": ["map", "local_view"]}
    roles = [gs.Role(name, hidden=names) for name, names in hidden.items()]
    env = grid(["+++"], features={"all": "map", "near": ["local_view", "agent_pos"]}, roles=roles)
    assert [view and view.shape for view in gs.Scenes(env).views] == [None, (7, 7), (1, 1)]


def test_what_is_hidden_changes_nothing_that_an_agent_is_shown():
    env = grid(
        ["+#   ", " #  +"],
        features=["local_view"],
        caption=lambda world, state: str(state.agent_pos),
        make={"view_occlusion": "line"},
    )
    scenes, start = gs.Scenes(env), env.reset(0)[0]
    near, far = (start.replace(agent_pos=np.array([[0, 0], [0, x]], np.int32)) for x in (2, 4))
    assert scenes(near, 0) == scenes(far, 0)
    assert None in scenes(near, 0).cells
    assert scenes(near) != scenes(far)
    assert scenes(start.replace(agent_pos=np.array([[0, 0], [1, 0]], np.int32)), 0).agents == {
        0: (3, 3),
        1: (4, 3),
    }


def test_in_a_view_that_turns_the_agent_faces_up():
    env = grid(["+ #"], features=["local_view"], make={"view_rotation": True, "n_agents": 1})
    scene = gs.Scenes(env)(env.reset(0)[0], 0)
    # It faces right, which a quarter turn anticlockwise makes up.
    assert (scene.turns, scene.marks[0][1:]) == (1, (2.46, 3))


@pytest.mark.parametrize("agent", [-1, 2, "agent_0"])
def test_an_agent_that_the_env_lacks_is_refused(agent):
    env = grid(["+ +"])
    with pytest.raises(gs.ConfigError, match="The agents are 0 to 1"):
        gs.Scenes(env)(env.reset(0)[0], agent)


def test_what_is_not_a_state_of_the_env_is_refused():
    scenes = gs.Scenes(grid(["+ +"]))
    with pytest.raises(gs.StepError, match="Expected a state, but got int"):
        scenes(3)
    with pytest.raises(gs.StepError, match="from another env"):
        scenes(grid(["+  +"]).reset(0)[0])


@pytest.mark.parametrize(
    "sprite", [999, None, (), "pointer", (99, 0, 0, 0), (0, 0, 0, 0, (9, 1)), ("pointer", 2, 0)]
)
def test_what_is_not_a_sprite_is_refused(sprite):
    with pytest.raises(gs.ConfigError, match="is no sprite of this env"):
        gs.Scenes(grid(["+ +"])).picture(sprite)

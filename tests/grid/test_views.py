"""`gs.View`, and how views, features, text and pictures show each kind of thing."""

import gridscope as gs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_worlds import small_world
from stepping import assert_same

OUTSIDE, HIDDEN = -1, -2
FIELD, START = small_world([" " * 9] * 7, make={"n_agents": 3})
NUMBERS = np.arange(63, dtype=np.int32).reshape(7, 9)
REACHES = st.tuples(*[st.integers(0, 4)] * 4)
SEEDS = st.integers(0, 2**32 - 1)


def walled(seed):
    state, _ = FIELD.reset(seed)
    walls = np.random.default_rng(seed).random((7, 9)) < 0.2
    return FIELD.world.put(state, walls & ~FIELD.world.occupied(state), "wall")


def window(state, agent, reach, rotation):
    """Cut the cells' numbers by padding, turning and slicing."""
    (row, column), (up, down, left, right) = state.agent_pos[agent], reach
    around = np.pad(NUMBERS, 4, constant_values=OUTSIDE)[row : row + 9, column : column + 9]
    around = np.rot90(around, (state.agent_dir[agent] + 1) * rotation)
    return around[4 - up : 5 + down, 4 - left : 5 + right]


def along_lines(opaque, origin):
    """Intersect many lines from the origin's middle with every cell's square."""
    angles = np.linspace(0.001, 2 * np.pi, 3000, endpoint=False)[:, None, None, None]
    offsets = np.moveaxis(np.indices(opaque.shape), 0, -1) - origin
    heading = np.concatenate([np.sin(angles), np.cos(angles)], axis=-1)
    near, far = (offsets - 0.5) / heading, (offsets + 0.5) / heading
    enters, leaves = np.minimum(near, far).max(axis=-1), np.maximum(near, far).min(axis=-1)
    crosses = (enters < leaves) & (leaves > 0)
    stops = np.where(crosses & opaque, enters, np.inf).min(axis=(1, 2), keepdims=True)
    return (crosses & (enters <= stops)).any(axis=0)


@given(
    reach=REACHES, rotation=st.booleans(), occlusion=st.sampled_from([False, "line"]), seed=SEEDS
)
def test_a_window_matches_its_model(reach, rotation, occlusion, seed):
    view, state = gs.View(FIELD.world, reach, rotation=rotation, occlusion=occlusion), walled(seed)
    for agent, seen in enumerate(view(state, NUMBERS, outside=OUTSIDE, hidden=HIDDEN)):
        expected = window(state, agent, reach, rotation)
        if occlusion:
            opaque = (expected == OUTSIDE) | state.wall_map.ravel()[expected]
            expected = np.where(along_lines(opaque, view.origin), expected, HIDDEN)
        assert_same(seen, expected)


@given(reach=REACHES, occlusion=st.sampled_from([True, "line"]), seed=SEEDS)
def test_no_hidden_cell_changes_what_is_seen(reach, occlusion, seed):
    view, state = gs.View(FIELD.world, reach, rotation=True, occlusion=occlusion), walled(seed)
    seen = view.cells(state)[0]
    changed = np.where(np.isin(NUMBERS, seen), state.object_type_map, ~state.wall_map)
    assert_same(view.cells(state.replace(object_type_map=changed))[0], seen)


@given(reach=REACHES, seed=SEEDS)
def test_spreading_sight_off_centre_is_a_cut_of_the_centred_one(reach, seed):
    (up, down, left, right), state = reach, walled(seed)
    whole, part = (gs.View(FIELD.world, r, occlusion=True).cells(state) for r in (4, reach))
    assert_same(part, whole[:, 4 - up : 5 + down, 4 - left : 5 + right])


@pytest.mark.parametrize(("occlusion", "is_seen"), [(True, True), ("line", False)])
def test_only_spreading_sight_bends_round_a_corner(occlusion, is_seen):
    settings = {"features": ["local_view"], "view_radius": 6, "view_occlusion": occlusion}
    env, state = small_world(["+ #####", "#  ####", "##    g"], make=settings)
    assert (env.world.ids["gem"] in env.observe(state)[0, ..., 0]) == is_seen
    assert env.config.to_dict()["options"]["view_occlusion"] is occlusion


@given(reach=REACHES, turned=st.booleans(), transposed=st.booleans(), seed=SEEDS)
def test_a_cell_image_shows_through_any_view(reach, turned, transposed, seed):
    world, state = FIELD.world, walled(seed)
    view = gs.View(world, reach, rotation=turned, occlusion="line")
    image = gs.CellImage(world, np.eye(5), view=view, outside=2, hidden=3, transposed=transposed)
    codes = state.wall_map.astype(np.int32)
    expected = np.eye(5, dtype=np.float32)[view(state, codes, outside=2, hidden=3)]
    expected[..., 4] = view(state, world.occupied(state))
    marked = image(state, codes, marks=np.full((3, 3, 1), 4))
    assert_same(marked.swapaxes(1, 2) if transposed else marked, expected)


def test_facings_turn_with_the_observer():
    state = START.replace(agent_dir=[0, 1, 3])
    turned = gs.View(FIELD.world, rotation=True).facings(state, state.agent_dir[None])
    assert turned.tolist() == [[3, 0, 2], [2, 3, 1], [0, 1, 3]]
    assert gs.View(FIELD.world).facings(state, state.agent_dir[None]).tolist() == [[0, 1, 3]] * 3


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda world: gs.View(3, world), "first argument"),
        (lambda world: gs.View(world, (1, 2)), "four of them"),
        (lambda world: gs.View(world, (1, 2, -1, 0)), "four of them"),
        (lambda world: gs.View(world, occlusion="lines"), "'line'"),
        (lambda world: gs.View(world, occlusion=1), "'line'"),
        (lambda world: gs.View(world, 200, occlusion="line"), "Lower view_radius"),
        (lambda world: gs.View(world)(START, np.zeros((9, 7))), r"\(7, 9\)"),
        (lambda world: gs.View.from_options(FIELD), "gs.GridWorld"),
        (lambda world: gs.View(world).cells(world), "gs.GridState"),
        (lambda world: gs.CellImage(world, np.eye(2))(NUMBERS, START), "gs.GridState"),
        (lambda world: gs.CellImage(np.eye(2), world), "first argument"),
        (lambda world: gs.CellImage(world, np.eye(2), view=3), "gs.View"),
        (lambda world: gs.CellImage(world, np.eye(2), radius=-1), "radius"),
        (lambda world: gs.CellImage(world, np.eye(2), hidden=2), "row of"),
    ],
)
def test_a_mistaken_argument_is_named(call, words):
    with pytest.raises(gs.GridscopeError, match=words):
        call(FIELD.world)


def test_a_world_without_the_preset_observes_little():
    env, state = small_world(["+ "], objects=[], start_facing="left")
    assert env.observe(state).tolist() == [[0, 0, 0, 0, 1, 0, 0, 0, 1, 3, 0, 0, 0, 0, 0, 0]]


def test_a_thing_on_top_shows_with_its_ground_and_blocks_sight():
    settings = {"features": ["local_view"], "view_radius": [0, 0, 0, 2], "view_occlusion": "line"}
    env, state = small_world(["+_g"], make=settings, facing=False)
    ids, covered = env.world.ids, env.world.put(state, 1, "box", 2)
    assert env.observe(covered)[0, 0].tolist() == [
        [0, 0, 1, 0, 0, 0, 0],
        [ids["pad"], 0, 0, 0, 0, ids["box"], 2],
        [len(ids), 0, 0, 0, 0, 0, 0],
    ]
    assert env.observation_space.contains(env.observe(covered)[0])
    assert env.render(covered, "ansi").splitlines() == ["@0_bg", "step 0", "agent 0 at (0, 0)"]
    states = [state, covered, env.world.put(state, 1, "box", 0)]
    assert len({env.render(each).tobytes() for each in states}) == 3


def test_cogrids_map_shows_the_topmost_thing():
    env, state = small_world(["+b"], preset="cogrid", make={"features": ["full_map_encoding"]})
    assert env.observe(state)[0, 0, 1, 0] == env.world.ids["box"]


@pytest.mark.parametrize(
    "feature", ["local_view", "map", "full_map_encoding", "pixels", "local_pixels"]
)
def test_an_agent_that_has_left_is_seen_nowhere(feature):
    fields = {"preset": "cogrid", "agents_leave": True, "make": {"features": [feature]}}
    env, state = small_world(["+ + "], **fields)
    gone = env.world.remove_agents(state, np.array([False, True]))
    elsewhere = gone.replace(agent_pos=[[0, 0], [0, 0]], agent_inv=[0, env.world.ids["gem"]])
    assert_same(env.observe(gone), env.observe(elsewhere))
    assert_same(env.render(gone), env.render(elsewhere))
    assert not np.array_equal(env.observe(gone)[0], env.observe(state)[0])


def test_an_agent_that_has_left_sees_nothing_and_knows_it():
    features = ["on_map", "can_move_direction", "local_view"]
    env, state = small_world(["+ + "], agents_leave=True, make={"features": features})
    gone = env.world.remove_agents(state, np.array([False, True]))
    present, absent = env.observe(gone)
    assert (present[:5].tolist(), absent[:5].tolist()) == ([1, 1, 0, 0, 0], [0] * 5)
    assert (absent[5:].reshape(-1, 7) == [len(env.world.objects), 0, 0, 0, 0, 0, 0]).all()
    assert env.render(gone, "ansi").splitlines()[-1] == "agent 1 off the map"

    image = gs.CellImage(env.world, np.eye(2, dtype=np.int32))
    codes, ones = np.zeros((1, 4), np.int32), np.ones((2, 2), np.int32)
    for drawn in (image(gone, codes, ones), image(gone, codes, marks=ones[..., None])):
        assert drawn[:, 0, :, 1].tolist() == [[1, 0, 0, 0]] * 2


def test_of_agents_that_share_a_cell_the_last_is_seen():
    env, state = small_world(["+++"], collisions="shared_cells", make={"features": ["map"]})
    crowd = state.replace(agent_pos=[[0, 1], [0, 1], [0, 0]])
    assert env.observe(crowd)[0, 0, :, 2].tolist() == [3, 2, 0]


def test_where_an_agent_can_move_follows_the_scopes_own_rule():
    def passable(world, state, cells):
        return world.can_enter(state, cells) | (np.arange(2) == 1)

    settings = {"features": ["can_move_direction"]}
    env, state = small_world(["+#+"], passable=passable, make=settings)
    assert env.observe(state).tolist() == [[0, 0, 0, 0], [0, 1, 0, 0]]


def test_without_a_facing_a_view_cannot_turn():
    settings = {"features": ["local_view"], "view_rotation": True}
    with pytest.raises(gs.ConfigError, match="no facing"):
        small_world(["+ "], facing=False, make=settings)


@pytest.mark.jax
@pytest.mark.parametrize("compiled", ["jax", pytest.param("native", marks=pytest.mark.slow)])
def test_compiled_views_and_pixels_agree_with_numpy(compiled):
    import jax

    settings = {"view_radius": [3, 1, 2, 0], "view_rotation": True, "view_occlusion": "line"}
    settings |= {"features": ["local_view", "local_pixels", "pixels"], "tile_size": 4}
    fields = {"agents_leave": True, "collisions": "shared_cells", "n_agents": 3}
    env, _ = small_world([" b# ", "_  g", " #b "], make=settings, **fields)
    states = [
        env.reset(seed)[0].replace(agent_inv=[0, env.world.ids["gem"], 0]) for seed in range(6)
    ]
    states.append(env.world.remove_agents(states[0], np.array([True, False, False])))
    states.append(states[1].replace(agent_pos=[[1, 1]] * 3))
    other = gs.make(env.config, backend=compiled)
    if compiled == "jax":
        seen = jax.jit(jax.vmap(other.observe))(gs.tree_map(lambda *all: np.stack(all), *states))
    else:
        seen = np.stack([other.observe(state) for state in states])
    assert_same(seen, np.stack([env.observe(state) for state in states]))


@pytest.mark.jax
def test_a_negative_mark_means_the_same_under_jit():
    import jax

    def marked(env, state, marks):
        return gs.CellImage(env.world, np.zeros((1, 3)))(state, np.zeros((1, 2)), marks=marks)

    env, state = small_world(["+ "])
    other, marks = gs.make(env.config, backend="jax"), np.full((1, 1, 1), -1, np.int32)
    expected = marked(env, state, marks)
    assert expected.ravel().tolist() == [0, 0, 0, 0, 0, 1]
    assert_same(jax.jit(marked, static_argnums=0)(other, state, marks), expected)


@pytest.mark.jax
def test_a_negative_state_has_the_same_properties_under_jit():
    import jax

    kinds, states = np.meshgrid(np.arange(-3, 9, dtype=np.int16), np.arange(-99, 3, dtype=np.int16))
    on_numpy, on_jax = (gs.make("overcooked", backend=name).world for name in ("numpy", "jax"))
    assert_same(jax.jit(on_jax.can_overlap)(kinds, states), on_numpy.can_overlap(kinds, states))

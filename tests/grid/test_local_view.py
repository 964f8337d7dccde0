"""The feature `local_view`, against a slow cell-by-cell model of it."""

import functools
import itertools

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from hypothesis import given
from hypothesis import strategies as st
from stepping import assert_same

WALL, HIDDEN = 6, 1
SWITCHES = list(itertools.product([False, True], repeat=2))


def make(layout, radius=3, rotation=False, occlusion=False, **arguments):
    return gs.make(
        "yard",
        layout=layout,
        features=["local_view"],
        view_radius=radius,
        view_rotation=rotation,
        view_occlusion=occlusion,
        plugins=[toy_scopes],
        **arguments,
    )


@functools.cache
def field(radius, rotation, occlusion, backend="numpy"):
    return make([" " * 9] * 7, radius, rotation, occlusion, n_agents=3, backend=backend)


def cluttered(env, seed):
    """Return a state with walls, doors, items and agents at random."""
    random, ids = np.random.default_rng(seed), env.world.ids
    state, _ = env.reset(seed)
    kinds = [ids[name] for name in ["empty"] * 6 + ["wall", "door", "ball", "exit"]]
    types = random.choice(kinds, (7, 9))
    types[tuple(state.agent_pos.T)] = random.choice([ids["empty"], ids["exit"]], 3)
    return state.replace(
        object_type_map=types,
        wall_map=types == WALL,
        object_state_map=(types == ids["door"]) * random.integers(0, 3, (7, 9)),
        agent_inv=random.choice([0, ids["key"], ids["ball"]], 3),
    )


def model(env, state, observer):
    """Return the observer's view, and the map's cells that it sees."""
    radius, rotation, occlusion = (
        env.world.options[f"view_{name}"] for name in ("radius", "rotation", "occlusion")
    )
    places = [tuple(place) for place in state.agent_pos.tolist()]
    row, column = places[observer]
    turns = (state.agent_dir[observer] + 1) % 4 if rotation else 0

    def look(down, right):
        cell = row + down, column + right
        if not (0 <= cell[0] < state.height and 0 <= cell[1] < state.width):
            return [WALL, 0, 0, 0, 0]
        there = [0, 0, 0]
        if cell in places:
            agent = places.index(cell)
            there = [agent + 1, (state.agent_dir[agent] - turns) % 4 + 1, state.agent_inv[agent]]
        return [state.object_type_map[cell], state.object_state_map[cell], *there]

    def is_clear(down, right):
        kind, cell_state = look(down, right)[:2]
        return kind != WALL and (kind != env.world.ids["door"] or cell_state == 2)

    @functools.cache
    def is_seen(down, right):
        if not occlusion or max(abs(down), abs(right)) <= 1:
            return True
        nearer = [(down - np.sign(down), right - np.sign(right))]
        if abs(down) > abs(right):
            nearer.append((down - np.sign(down), right))
        if abs(right) > abs(down):
            nearer.append((down, right - np.sign(right)))
        return any(is_seen(*cell) and is_clear(*cell) for cell in nearer)

    span = range(-radius, radius + 1)
    view = [[look(d, r) if is_seen(d, r) else [HIDDEN, 0, 0, 0, 0] for r in span] for d in span]
    seen = {(row + d, column + r) for d in span for r in span if is_seen(d, r)}
    return np.rot90(np.array(view, np.int8), turns), seen


@pytest.mark.parametrize(("rotation", "occlusion"), SWITCHES)
@given(radius=st.integers(0, 5), seed=st.integers(0, 2**32 - 1))
def test_the_view_matches_the_model(rotation, occlusion, radius, seed):
    env = field(radius, rotation, occlusion)
    state = cluttered(env, seed)
    for observer, view in enumerate(env.observe(state)):
        assert_same(view, model(env, state, observer)[0])
        assert env.observation_space.contains(view)


@pytest.mark.parametrize(("rotation", "occlusion"), SWITCHES)
@given(radius=st.integers(1, 4), seed=st.integers(0, 2**32 - 1))
def test_hidden_cells_and_agents_never_change_the_view(rotation, occlusion, radius, seed):
    env = field(radius, rotation, occlusion)
    state, other = cluttered(env, seed), cluttered(env, seed ^ 1)
    seen = model(env, state, 0)[1]
    hidden = np.array([[(r, c) not in seen for c in range(9)] for r in range(7)])
    unseen = hidden[tuple(state.agent_pos.T)]
    places = np.array(state.agent_pos)
    places[unseen] = np.argwhere(hidden)[: unseen.sum()]
    layers = ("object_type_map", "object_state_map", "wall_map")
    changed = state.replace(
        agent_pos=places,
        agent_dir=np.where(unseen, other.agent_dir, state.agent_dir),
        agent_inv=np.where(unseen, other.agent_inv, state.agent_inv),
        **{name: np.where(hidden, getattr(other, name), getattr(state, name)) for name in layers},
    )
    assert_same(env.observe(changed)[0], env.observe(state)[0])


def picture(env, view):
    chars = {env.world.ids[name]: char for char, name in env.world.legend.items()} | {HIDDEN: "?"}
    return ["".join("@" if cell[2] else chars[cell[0]] for cell in row) for row in view]


def test_walls_and_shut_doors_cast_shadows():
    rows = ["b  b  b", "       ", "#######", "   + Db", "       ", "   #   ", "   b   "]
    env = make(rows, occlusion=True)
    state, obs = env.reset(0)
    shadows = ["???????", "???????", "######?", "   @ D?", "       ", "   #   ", "   ?   "]
    assert picture(env, obs[0]) == shadows
    opened = state.replace(object_state_map=2 * env.world.where(state, "door"))
    assert picture(env, env.observe(opened)[0])[3] == "   @ Db"


@pytest.mark.parametrize(
    ("facing", "expected"),
    [
        ("up", [" K ", "*@b", " C "]),
        ("right", [" b ", "K@C", " * "]),
        ("down", [" C ", "b@*", " K "]),
        ("left", [" * ", "C@K", " b "]),
    ],
)
def test_rotation_puts_what_is_ahead_at_the_top(facing, expected):
    env = make([" K ", "*+b", " C "], radius=1, rotation=True)
    view = env.observe(gs.arrange(env, env.reset(0)[0], dir=[facing]))[0]
    assert picture(env, view) == expected
    assert view[1, 1, 3] == gs.DIRECTIONS.index("up") + 1


def test_without_a_radius_the_whole_map_is_in_view():
    env = make(["+  b"], radius=None)
    assert picture(env, env.reset(0)[1][0]) == ["#" * 7] * 3 + ["###@  b"] + ["#" * 7] * 3


def test_the_dtype_widens_for_many_agents():
    env = make([" " * 15] * 15, radius=0, n_agents=200)
    obs = env.reset(0)[1]
    assert obs.dtype == np.int16
    assert obs[:, 0, 0, 2].tolist() == list(range(1, 201))


def test_a_state_moves_between_envs_that_differ_only_in_the_view():
    state, _ = field(1, False, False).reset(0)
    assert field(2, True, True).observe(state).shape == (3, 5, 5, 5)


@pytest.mark.parametrize("radius", [-1, 1.5, "3", True, 10**6])
def test_a_bad_radius_is_refused(radius):
    with pytest.raises(gs.ConfigError, match="Invalid view_radius"):
        make(["+ "], radius)


def test_a_huge_view_is_refused_before_it_is_allocated():
    with pytest.raises(gs.ConfigError, match="Lower view_radius"):
        make([" " * 16] * 16, radius=256, n_agents=256)


@pytest.mark.jax
@pytest.mark.parametrize("settings", [(2, False, False), (3, True, True), (5, False, True)])
def test_jax_agrees_under_vmap(settings):
    import jax

    env = field(*settings)
    states = [cluttered(env, seed) for seed in range(12)]
    batch = gs.tree_map(lambda *leaves: np.stack(leaves), *states)
    views = jax.jit(jax.vmap(field(*settings, "jax").observe))(batch)
    assert_same(views, np.stack([env.observe(state) for state in states]))

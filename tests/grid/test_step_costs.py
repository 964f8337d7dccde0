"""A step costs what it touches. Sizes are counted here, and timed in benchmarks/costs.py."""

import math

import gridscope as gs
import numpy as np
import pytest
from gridscope.grid import steering
from gridscope.grid.map import cells as map_cells
from gridscope.grid.observe import view as views
from small_grids import grid


def room(side, clutter=0.0):
    walls = np.random.default_rng(0).random((side, side)) < clutter
    return ["".join(row) for row in np.where(walls, "#", " ")]


def entries_made(fn, *arguments):
    """Return the size of every array that a function computes, views of others aside."""
    import jax

    def sizes(jaxpr):
        for equation in jaxpr.eqns:
            if inner := list(jax.extend.core.jaxprs_in_params(equation.params)):
                yield from (size for each in inner for size in sizes(each))
            elif equation.primitive.name not in ("reshape", "stop_gradient", "copy"):
                yield from (math.prod(var.aval.shape) for var in equation.outvars)

    return list(sizes(jax.make_jaxpr(fn)(*arguments).jaxpr))


def episode(env, steps=12):
    state, obs = env.reset(0)
    seen = [obs]
    for seed in range(steps):
        state, obs, *_ = env.step(state, env.sample_actions(seed))
        seen.append(obs)
    return np.stack(seen)


@pytest.mark.jax
@pytest.mark.parametrize("feature", ["local_view", "local_pixels"])
def test_a_view_computes_no_more_on_a_larger_map(feature):
    import jax

    def work(side):
        make = {"backend": "jax", "view_occlusion": "line", "tile_size": 1}
        env = grid(room(side), n_agents=2, features=[feature], make=make)
        return sum(entries_made(env.observe, jax.eval_shape(env.reset, 0)[0]))

    assert work(128) == work(64)


@pytest.mark.jax
@pytest.mark.parametrize("rule", steering.RULES)
def test_a_crowd_makes_no_array_of_its_pairs(rule):
    import jax

    bump = gs.InteractionHandler(
        "bump", lambda state, c: c.record(bumps=1), on="agent", reach="bumped", events=["bumps"]
    )
    settings = {"collisions": rule, "handlers": [bump], "features": ["local_view"]}
    env = grid(room(24), n_agents=256, make={"backend": "jax", "view_radius": 1}, **settings)
    state = jax.eval_shape(env.reset, 0)[0]
    made = entries_made(env.reset, 0) + entries_made(env.step, state, np.zeros(256, np.int32))
    assert max(made) <= state.n_agents * 9 * 5


@pytest.mark.parametrize("rule", steering.RULES)
def test_numbering_a_crowds_cells_changes_no_move(rule, monkeypatch):
    def played():
        return episode(grid(room(6), n_agents=26, collisions=rule))

    numbered = played()
    monkeypatch.setattr(steering, "_LARGEST_SMALL_TEAM", 26)
    np.testing.assert_array_equal(numbered, played())
    assert (numbered[1:] != numbered[:-1]).any() or rule == "everyone_stays"


@pytest.mark.parametrize("feature", ["local_view", "local_pixels", "layer", "image"])
def test_cutting_the_windows_first_changes_no_observation(feature, monkeypatch):
    def own(env):
        world, state = env.world, env.reset(0)[0]
        view, marks = gs.View.from_options(world), np.arange(2, 22)
        if feature == "layer":
            return view(state, state.object_type_map, agents=marks, outside=30, hidden=31)
        image = gs.CellImage(world, np.eye(42, dtype=np.int8), view=view, outside=1, hidden=41)
        drawn = image(state, state.wall_map, marks + np.arange(20)[:, None])
        asked = image(
            state, lambda cells: world.at(state.wall_map, cells), marks + np.arange(20)[:, None]
        )
        np.testing.assert_array_equal(drawn, asked)
        return drawn

    def seen(least_saving):
        monkeypatch.setattr(views, "_LEAST_SAVING", least_saving)
        make = {"view_radius": 2, "view_rotation": True, "view_occlusion": "line", "tile_size": 2}
        features = [feature if feature.startswith("local") else "agent_pos"]
        env = grid(
            room(8, 0.2), n_agents=20, collisions="shared_cells", features=features, make=make
        )
        return episode(env) if feature.startswith("local") else own(env)

    np.testing.assert_array_equal(seen(0), seen(10**6))


def test_agent_at_gives_the_last_agent_in_a_cell_and_nobody_nowhere():
    env = grid(["+++"], collisions="shared_cells", agents_leave=True)
    state = env.reset(0)[0].replace(agent_pos=[(0, 0), (0, 0), (0, 2)])
    assert env.world.agent_at(state, np.arange(-1, 5)).tolist() == [-1, 1, -1, 2, -1, -1]
    state = env.world.remove_agents(state, np.array([False, True, True]))
    assert env.world.agent_at(state, np.arange(-1, 5)).tolist() == [-1, 0, -1, -1, -1, -1]


@pytest.mark.parametrize("backend", ["numpy", pytest.param("jax", marks=pytest.mark.jax)])
def test_a_vast_world_draws_its_cells_at_once_and_fairly(backend, monkeypatch):
    monkeypatch.setattr(map_cells, "_MOST_IN_TURN", 0)
    env = grid(["+ # ", " #  "], make={"backend": backend, "n_agents": 5})
    seeds = np.arange(500, dtype=np.uint32)

    def spawned(seed):
        return env.world.agent_cells(env.reset(seed)[0])

    if backend == "jax":
        import jax

        cells = np.asarray(jax.jit(jax.vmap(spawned))(seeds))
    else:
        cells = np.stack([spawned(seed) for seed in seeds])
    assert (cells[:, 0] == 0).all()
    assert all(len(set(row)) == 5 for row in cells.tolist())
    for own in cells.T[1:]:
        counts = np.bincount(own, minlength=8)
        assert (counts[[0, 2, 5]].sum(), counts[[1, 3, 4, 6, 7]].min() > 70) == (0, True)

"""Adding into cells, shifting maps and searching them, against plain Python."""

import heapq

import gridscope as gs
import numpy as np
import pytest
from small_grids import grid

SHAPE = 5, 7


class Blank:
    @gs.hookimpl
    def gridscope_scopes(self):
        yield gs.GridScope("blank", preset=None, layouts={"a": [" " * SHAPE[1]] * SHAPE[0]})


@pytest.fixture(scope="module", params=["numpy", pytest.param("jax", marks=pytest.mark.jax)])
def tool(request):
    world = gs.make("blank", plugins=[Blank()], backend=request.param).world
    if request.param == "numpy":
        return lambda name: getattr(world, name)
    import jax

    return lambda name: jax.jit(
        getattr(world, name), static_argnums=(1, 2) if name == "shift" else ()
    )


def dijkstra(starts, tolls):
    found = np.full(SHAPE, gs.FAR)
    queue = sorted((int(starts[at]), at) for at in np.ndindex(SHAPE))
    while queue:
        cost, (r, c) = heapq.heappop(queue)
        if cost < found[r, c]:
            found[r, c] = cost
            for at in ((r + 1, c), (r - 1, c), (r, c + 1), (r, c - 1)):
                if 0 <= at[0] < SHAPE[0] and 0 <= at[1] < SHAPE[1] and tolls[at]:
                    heapq.heappush(queue, (cost + int(tolls[at]), at))
    return found


def test_distances_are_those_of_the_cheapest_walks(tool):
    rng, distances = np.random.default_rng(0), tool("distances")
    for _ in range(20):
        goals, tolls = rng.random((3, *SHAPE)) < 0.05, rng.integers(0, 4, SHAPE, np.int32)
        starts = np.where(goals, rng.integers(0, 9, goals.shape), gs.FAR).astype(np.int32)
        assert np.array_equal(distances(starts, tolls), [dijkstra(own, tolls) for own in starts])
        steps = [dijkstra(~own * gs.FAR, tolls > 0) for own in goals]
        assert np.array_equal(distances(goals, tolls > 0), steps)


def test_many_searches_at_once_agree_with_each_alone(tool):
    goals, floor = np.eye(35, dtype=bool).reshape(-1, *SHAPE), np.arange(35).reshape(SHAPE) % 4 > 0
    steps = [dijkstra(~own * gs.FAR, floor) for own in goals]
    assert np.array_equal(tool("distances")(goals, floor), steps)


def test_a_region_is_numbered_by_its_first_cell(tool):
    rng, regions = np.random.default_rng(1), tool("regions")
    cells = np.arange(35).reshape(SHAPE)
    for mask in rng.random((10, *SHAPE)) < 0.6:
        firsts = [(dijkstra((cells != n) * gs.FAR, mask) < gs.FAR).argmax() for n in range(35)]
        assert np.array_equal(regions(mask), np.where(mask, np.reshape(firsts, SHAPE), 35))


def test_values_for_one_place_add_up_and_nowhere_gets_none(tool):
    places, values = np.int32([3, 3, -1, 35, 34, 3]), np.int32([1, 2, 9, 9, -4, 4])
    added = np.ravel(tool("add")(np.ones(SHAPE, np.int16), places, values))
    assert (added.dtype, added[3], added[34], added.sum()) == (np.int16, 8, -3, 38)
    assert tool("add")(np.zeros(2, np.float32), np.int32([1, 1]), 0.25).tolist() == [0, 0.5]


@pytest.mark.parametrize(("down", "right"), [(1, -2), (-3, 0), (9, 1)])
def test_a_shift_fills_what_moves_in(tool, down, right):
    layer = np.arange(35, dtype=np.int32).reshape(SHAPE)
    wanted = np.roll(np.pad(layer, 9, constant_values=-1), (down, right), (0, 1))[9:-9, 9:-9]
    assert np.array_equal(tool("shift")(layer, down, right, -1), wanted)


def test_a_map_of_another_shape_is_refused(tool):
    with pytest.raises(gs.PluginError, match=r"\(5, 7\)"):
        tool("regions")(np.zeros((2, 2), bool))


def test_a_mask_of_several_types_follows_the_map_and_is_the_callers_own():
    env = grid(["+K#"], preset="cogrid")
    world, state = env.world, env.reset(0)[0]
    world.where(state, "key", "wall")[:] = False
    assert world.where(state, "key", "wall").tolist() == [[False, True, True]]
    assert world.where(world.put(state, 1, "empty"), "key", "wall").tolist() == [[0, 0, 1]]
    batch = gs.tree_map(lambda leaf: leaf[None], state)
    assert world.where(batch, "key", "wall").tolist() == [[[0, 1, 1]]]

"""The published observation: the robot itself, then each cell of its window."""

from collections.abc import Iterator

import gridscope as gs
import numpy as np

from gridscope_warehouse.state import WarehouseState

_FACINGS = ("up", "down", "left", "right")
_ONE_HOT = np.array([[own == other for other in _FACINGS] for own in gs.DIRECTIONS], np.float32)
# A cell's code is its shelf's type id times this, plus 0 or a robot's facing from 1.
_ROBOT_CODES = len(_FACINGS) + 1
# NumPy combines two arrays sooner than an array and a Python number.
_STRIDE, _FIRST = np.array(_ROBOT_CODES, np.int16), np.array(1, np.int32)


def features(world: gs.GridWorld) -> Iterator[gs.FeatureExtractor[WarehouseState]]:
    backend, xp = world.backend, world.xp
    normalised = world.options["normalised_coordinates"]
    facings, looks = backend.constant(_ONE_HOT), backend.constant(_looks(world))
    view = gs.View(world, world.options["sensor_range"])

    def robot(state: WarehouseState) -> gs.Array:
        place = state.agent_pos.astype(np.float32)
        if normalised:
            place = place / xp.maximum(world.layout_size(state) - 1, 1).astype(np.float32)
        in_corridor = world.at(state.object_type_map, world.agent_cells(state)) != world.ids["rack"]
        facing = backend.take(facings, state.agent_dir)
        parts = [place[:, 1], place[:, 0], state.agent_inv != 0, facing, in_corridor]
        return backend.join(parts, np.float32, world.n_agents)

    def sensors(state: WarehouseState) -> gs.Array:
        cells, (shelves, _) = world.agent_cells(state), world.top_layer(state)
        shelf = xp.maximum(state.agent_inv, world.at(shelves, cells))
        robots = (shelf * _STRIDE + state.agent_dir + _FIRST).astype(shelves.dtype)
        seen = view(state, shelves * _STRIDE, agents=robots)
        # XLA is quickest on flat windows, and spares an unsigned index the count from the end.
        seen = seen.reshape(world.n_agents, -1).astype(np.uint32)
        rows = backend.materialize(backend.take(looks, backend.materialize(seen)))
        return rows.reshape(world.n_agents, *view.shape, -1)

    farthest = [1, 1] if normalised else [max(1, world.width - 1), max(1, world.height - 1)]
    yield gs.FeatureExtractor(
        "robot",
        robot,
        low=0,
        high=[*farthest, 1, 1, 1, 1, 1, 1],
        help="Column, row, whether it carries, its facing, and whether it is in a corridor.",
    )
    yield gs.FeatureExtractor(
        "sensors",
        sensors,
        low=0,
        high=1,
        help="For each cell in range: a robot, its facing, a shelf, and whether it is requested.",
    )


def _looks(world: gs.GridWorld) -> gs.Array:
    """Return the seven values of a cell for each code."""
    looks = np.zeros((len(world.objects), _ROBOT_CODES, 7), np.float32)
    # The published encoding gives a cell with no robot the first facing.
    looks[:, 0, 1] = looks[:, 1:, 0] = 1
    looks[:, 1:, 1:5] = _ONE_HOT
    looks[world.ids["shelf"], :, 5] = looks[world.ids["requested_shelf"], :, 5:] = 1
    return looks.reshape(-1, 7)

"""The published observations: the robot itself and each cell of its window, in several forms."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_warehouse.state import WarehouseState

_FACINGS = ("up", "down", "left", "right")
_ONE_HOT = np.array([[own == other for other in _FACINGS] for own in gs.DIRECTIONS], np.float32)
# A cell has no robot, which is 0, or one's facing from 1.
_ROBOT_CODES = len(_FACINGS) + 1
# NumPy combines two arrays sooner than an array and a Python number.
_FIRST = np.array(1, np.int32)
_NUMBERS = _ONE_HOT.argmax(axis=1).astype(np.int32)
_FACTS = ["location", "carrying_shelf", "direction", "on_highway"]
_FACTS += ["has_agent", "agent_direction", "has_shelf", "shelf_requested"]

Reading = Callable[[WarehouseState], gs.Array]


def default_features(options: Mapping[str, Any]) -> Any:
    facts = [*_FACTS, "local_message"] if options["msg_bits"] else _FACTS
    return {
        "flattened": ["robot", "sensors"],
        "dict": {name: name for name in facts},
        "image": ["image"],
        "image_dict": {"image": "image", "features": "bearing"},
    }[options["observation_type"]]


def features(world: gs.GridWorld) -> Iterator[gs.FeatureExtractor[WarehouseState]]:
    backend, xp = world.backend, world.xp
    normalised, bits = world.options["normalised_coordinates"], world.options["msg_bits"]
    facings, looks = backend.constant(_ONE_HOT), backend.constant(_looks(world))
    view = gs.View(world, world.options["sensor_range"])
    n_types = np.array(len(world.objects), np.int32)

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
        robots = (shelf + (state.agent_dir + _FIRST) * n_types).astype(shelves.dtype)
        seen = view(state, shelves, agents=robots)
        # XLA is quickest on flat windows, and spares an unsigned index the count from the end.
        seen = seen.reshape(world.n_agents, -1).astype(np.uint32)
        rows = backend.materialize(backend.take(looks, backend.materialize(seen)))
        return rows.reshape(world.n_agents, *view.shape, -1)

    def messages(state: WarehouseState) -> gs.Array:
        silence = xp.zeros((world.height, world.width, bits), np.int8)
        return view(state, silence, agents=state.memory["message"].astype(np.int8))

    def sensors_and_messages(state: WarehouseState) -> gs.Array:
        seen, heard = sensors(state), messages(state).astype(np.float32)
        return xp.concatenate([seen[..., :5], heard, seen[..., 5:]], axis=-1)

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
        sensors_and_messages if bits else sensors,
        low=0,
        high=1,
        help="For each cell in range: a robot, its facing, a shelf, and whether it is requested.",
    )
    yield from _facts(world, robot, sensors, farthest)
    yield _image(world)
    if bits:
        yield gs.FeatureExtractor(
            "local_message",
            lambda state: messages(state).reshape(world.n_agents, -1, bits),
            low=0,
            high=1,
            help="For each cell in range, its robot's last message.",
        )


def _facts(
    world: gs.GridWorld, robot: Reading, sensors: Reading, farthest: list[int]
) -> Iterator[gs.FeatureExtractor[WarehouseState]]:
    """Offer the values of `robot` and `sensors` apart."""
    xp = world.xp

    def cells(state: WarehouseState) -> gs.Array:
        return sensors(state).reshape(world.n_agents, -1, 7)

    def flag(
        name: str, source: Reading, at: slice, help: str
    ) -> gs.FeatureExtractor[WarehouseState]:
        return gs.FeatureExtractor(
            name, lambda state: source(state)[..., at] != 0, low=0, high=1, dtype=np.int8, help=help
        )

    def facing(
        name: str, source: Reading, at: slice, help: str
    ) -> gs.FeatureExtractor[WarehouseState]:
        return gs.FeatureExtractor(
            name,
            lambda state: xp.argmax(source(state)[..., at], axis=-1),
            low=0,
            high=3,
            dtype=np.int32,
            help=help,
        )

    yield gs.FeatureExtractor(
        "location", lambda state: robot(state)[:, :2], low=0, high=farthest, help="Column and row."
    )
    yield flag("carrying_shelf", robot, slice(2, 3), "Whether it is loaded.")
    yield facing("direction", robot, slice(3, 7), "Its facing: up, down, left or right, from 0.")
    yield flag("on_highway", robot, slice(7, 8), "Whether it is in a corridor.")
    yield flag("has_agent", cells, slice(0, 1), "For each cell in range, whether a robot is there.")
    yield facing(
        "agent_direction", cells, slice(1, 5), "For each cell in range, its robot's facing."
    )
    yield flag("has_shelf", cells, slice(5, 6), "For each cell in range, whether a shelf is there.")
    yield flag("shelf_requested", cells, slice(6, 7), "For each cell in range, a request.")
    yield gs.FeatureExtractor(
        "bearing",
        lambda state: xp.concatenate([robot(state)[:, 3:], robot(state)[:, 2:3]], axis=1),
        low=0,
        high=1,
        help="Its facing, whether it is in a corridor, and whether it is loaded.",
    )


def _image(world: gs.GridWorld) -> gs.FeatureExtractor[WarehouseState]:
    backend, xp, options = world.backend, world.xp, world.options
    view = gs.View(
        world, options["sensor_range"], rotation=options["image_observation_directional"]
    )
    # A cell's code counts through these, and the last stands for a cell off the map.
    shelf, robot, load, goal = np.indices((len(world.objects), _ROBOT_CODES, 2, 2)).reshape(4, -1)
    is_requested = shelf == world.ids["requested_shelf"]
    planes = {
        "shelves": is_requested | (shelf == world.ids["shelf"]),
        "requests": is_requested,
        "agents": robot > 0,
        "agent_direction": np.append(0, _NUMBERS + 1)[robot],
        "agent_load": load,
        "goals": goal,
        "accessible": robot == 0,
    }
    table = np.array([np.append(planes[n], 0) for n in options["image_observation_layers"]])
    looks, outside = backend.constant(table.T, np.float32), len(shelf)

    def image(state: WarehouseState) -> gs.Array:
        cells, shelves = world.agent_cells(state), world.top_layer(state)[0].astype(np.int32)
        goals, held = world.where(state, "goal"), state.agent_inv
        own = xp.maximum(held, world.at(shelves, cells)) * _ROBOT_CODES + state.agent_dir + 1
        robots = (own * 2 + (held != 0)) * 2 + world.at(goals, cells)
        bare = xp.where(state.wall_map, outside, shelves * (_ROBOT_CODES * 4) + goals)
        seen = view(state, bare, agents=robots, outside=outside)
        return xp.transpose(backend.take(looks, seen), (0, 3, 1, 2))

    return gs.FeatureExtractor(
        "image",
        image,
        low=0,
        high=table.max(axis=1)[:, None, None],
        help="The window as planes, which `image_observation_layers` names.",
    )


def _looks(world: gs.GridWorld) -> gs.Array:
    """Return the seven values of a cell for each robot's code and, within that, each type id."""
    looks = np.zeros((len(world.objects), _ROBOT_CODES, 7), np.float32)
    # The published encoding gives a cell with no robot the first facing.
    looks[:, 0, 1] = looks[:, 1:, 0] = 1
    looks[:, 1:, 1:5] = _ONE_HOT
    looks[world.ids["shelf"], :, 5] = looks[world.ids["requested_shelf"], :, 5:] = 1
    return looks.swapaxes(0, 1).reshape(-1, 7)

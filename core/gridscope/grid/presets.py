"""What a grid scope starts from: by default CoGrid's object types, ids, doors and features."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.engine.parts import FeatureExtractor
from gridscope.grid.contact.record import Contact, InteractionHandler
from gridscope.grid.draw import sprites
from gridscope.grid.objects import BARE_FLOOR, WALL_TYPE, ObjectType
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.world import GridWorld, shown_cells

DOOR_LOCKED, DOOR_CLOSED, DOOR_OPEN = 0, 1, 2
_LEAST_MAP_SIDE = 12


@dataclass(frozen=True)
class Preset:
    """What a grid scope has besides its own.

    Attributes:
        first_types: the object types before the scope's own. Their positions are their ids.
        last_types: those after the scope's own.
        features: the default observation.
        unseen: the type that stands for a cell out of view. By default, one id past the last.
        handlers: for each of its own, by name, the action that it needs and what makes it.
        extractors: what makes each of its own features, by name. They show the whole map.
        state_chars: for a type, the character that stands for each state in a picture in text.
    """

    first_types: tuple[ObjectType, ...]
    last_types: tuple[ObjectType, ...]
    features: tuple[str, ...]
    unseen: str | None = None
    handlers: Mapping[str, tuple[str, Callable[[GridWorld], InteractionHandler]]] = field(
        default_factory=dict
    )
    extractors: Mapping[str, Callable[[GridWorld], FeatureExtractor]] = field(default_factory=dict)
    state_chars: Mapping[str, Mapping[int, str]] = field(default_factory=dict)


def _is_open(state: int) -> bool:
    return state == DOOR_OPEN


def _door(world: GridWorld) -> InteractionHandler:
    def can_work(state: GridState, contact: Contact) -> Array:
        return (contact.object_state != DOOR_LOCKED) | (contact.held == world.ids["key"])

    def work(state: GridState, contact: Contact) -> Contact:
        is_open = contact.object_state == DOOR_OPEN
        return contact.replace(object_state=world.xp.where(is_open, DOOR_CLOSED, DOOR_OPEN))

    return InteractionHandler(
        "door",
        work,
        on="door",
        action="toggle",
        when=can_work,
        help="Open or close a door. A locked one needs a key, which is kept.",
    )


def _full_map_encoding(world: GridWorld) -> FeatureExtractor:
    """Each cell's type and state, or an agent's facing id and held id."""
    backend, xp, take = world.backend, world.xp, world.backend.raw_take
    facing_ids = backend.constant([world.ids[f"agent_{name}"] for name in DIRECTIONS], np.int16)
    high = max(len(world.objects) - 1, *(kind.max_state for kind in world.objects))
    dtype = np.int8 if high <= np.iinfo(np.int8).max else np.int16
    shape = max(_LEAST_MAP_SIDE, world.height), max(_LEAST_MAP_SIDE, world.width), 3
    blank, cells_of = np.zeros((world.height, world.width, 1), dtype), shown_cells(world)

    def full_map_encoding(state: GridState) -> Array:
        types, states = state.object_type_map, state.object_state_map
        if world.has_top:
            types, states = world.object_at(state, np.arange(world.n_cells).reshape(types.shape))
        cells = cells_of(state)
        types = backend.scatter(types, cells, take(facing_ids, state.agent_dir)).astype(dtype)
        states = backend.scatter(states.astype(dtype), cells, state.agent_inv.astype(dtype))
        channels = types[..., None], blank, states[..., None]
        rows = xp.concatenate(channels, axis=-1).reshape(world.height, -1)
        return backend.pad(rows, (shape[0], shape[1] * 3)).reshape(shape)

    return FeatureExtractor(
        "full_map_encoding",
        full_map_encoding,
        low=0,
        high=high,
        shared=True,
        help="The whole map, padded to 12x12: type id, zero, and cell state or held id.",
    )


_COGRID = Preset(
    # No layout of CoGrid's produces its ids 1 and 4.
    first_types=(
        BARE_FLOOR,
        ObjectType("unused"),
        ObjectType("counter", char="C", can_place_on=True, sprite=sprites.counter),
        ObjectType(
            "door",
            char="D",
            can_overlap=_is_open,
            see_through=_is_open,
            max_state=DOOR_OPEN,
            sprite=sprites.door,
        ),
        ObjectType("floor", can_overlap=True, sprite=sprites.nothing),
        ObjectType("key", char="K", can_pick_up=True, sprite=sprites.key),
        WALL_TYPE,
    ),
    # CoGrid's order, which differs from that of `DIRECTIONS`.
    last_types=tuple(ObjectType(f"agent_{name}") for name in ("up", "right", "down", "left")),
    features=("agent_pos", "agent_dir", "full_map_encoding", "can_move_direction", "inventory"),
    unseen="unused",
    handlers={"door": ("toggle", _door)},
    extractors={"full_map_encoding": _full_map_encoding},
    state_chars={"door": {DOOR_CLOSED: "-", DOOR_OPEN: "/"}},
)
DEFAULT = "cogrid"
PRESETS: dict[str | None, Preset] = {
    DEFAULT: _COGRID,
    None: Preset((BARE_FLOOR, WALL_TYPE), (), ("agent_pos", "agent_dir", "map")),
}

"""What a grid scope starts from: by default CoGrid's object types, ids, doors and features."""

from dataclasses import dataclass

from gridscope.grid.draw import sprites
from gridscope.grid.objects import BARE_FLOOR, WALL_TYPE, ObjectType

DOOR_LOCKED, DOOR_CLOSED, DOOR_OPEN = 0, 1, 2


def _is_open(state: int) -> bool:
    return state == DOOR_OPEN


@dataclass(frozen=True)
class Preset:
    """What a grid scope has besides its own.

    Attributes:
        first_types: the object types before the scope's own. Their positions are their ids.
        last_types: those after the scope's own.
        features: the default observation.
        unseen: the type that stands for a cell out of view. By default, one id past the last.
    """

    first_types: tuple[ObjectType, ...]
    last_types: tuple[ObjectType, ...]
    features: tuple[str, ...]
    unseen: str | None = None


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
)
DEFAULT = "cogrid"
PRESETS: dict[str | None, Preset] = {
    DEFAULT: _COGRID,
    None: Preset((BARE_FLOOR, WALL_TYPE), (), ("agent_pos", "agent_dir", "map")),
}

"""The preset "cogrid": CoGrid's object types under its ids, its features, and its doors."""

from gridscope.grid.draw import sprites
from gridscope.grid.objects import BARE_FLOOR, WALL_TYPE, ObjectType

DOOR_LOCKED, DOOR_CLOSED, DOOR_OPEN = 0, 1, 2


def _is_open(state: int) -> bool:
    return state == DOOR_OPEN


# Ids are positions in this list. No layout of CoGrid's produces its 1 and 4.
FIRST_TYPES = (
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
)
# These follow the scope's own types, in CoGrid's order, which differs from that of `DIRECTIONS`.
FACING_TYPES = tuple(ObjectType(f"agent_{name}") for name in ("up", "right", "down", "left"))
FEATURES = ("agent_pos", "agent_dir", "full_map_encoding", "can_move_direction", "inventory")

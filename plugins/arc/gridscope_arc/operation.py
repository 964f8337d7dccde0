"""The ids of the 35 operations."""

import enum

import gridscope as gs

N_COLORS = 10
# Stands in for invalid actions and those of a finished episode. No rule matches it.
IDLE = -1


class Operation(enum.IntEnum):
    """An operation's id. `FILL_0 + color` and `FLOOD_FILL_0 + color` give those of a colour."""

    FILL_0 = 0
    FILL_1 = 1
    FILL_2 = 2
    FILL_3 = 3
    FILL_4 = 4
    FILL_5 = 5
    FILL_6 = 6
    FILL_7 = 7
    FILL_8 = 8
    FILL_9 = 9
    FLOOD_FILL_0 = 10
    FLOOD_FILL_1 = 11
    FLOOD_FILL_2 = 12
    FLOOD_FILL_3 = 13
    FLOOD_FILL_4 = 14
    FLOOD_FILL_5 = 15
    FLOOD_FILL_6 = 16
    FLOOD_FILL_7 = 17
    FLOOD_FILL_8 = 18
    FLOOD_FILL_9 = 19
    MOVE_UP = 20
    MOVE_DOWN = 21
    MOVE_LEFT = 22
    MOVE_RIGHT = 23
    ROTATE_CLOCKWISE = 24
    ROTATE_ANTICLOCKWISE = 25
    FLIP_HORIZONTAL = 26
    FLIP_VERTICAL = 27
    COPY = 28
    PASTE = 29
    CUT = 30
    CLEAR = 31
    COPY_INPUT = 32
    RESIZE = 33
    SUBMIT = 34


NAMES = tuple(operation.name.lower() for operation in Operation)


def among(operation: gs.Array, first: int, last: int | None = None) -> gs.Array:
    """Tell whether `operation` is `first`, or lies from `first` to `last`."""
    # Plain integers, since NumPy and JAX would widen an enum member to 64 bits.
    if last is None:
        return operation == int(first)
    return (operation >= int(first)) & (operation <= int(last))


def parse_allowed(value: object) -> list[int] | None:
    """Return the sorted ids of a list of ids or names, or None if all are allowed."""
    if value is None:
        return None
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple | set | frozenset | range) or not value:
        raise ValueError(f"{value!r:.80} is not a list of one or more operations' ids or names")
    allowed = sorted({_id_of(item) for item in value})
    return None if len(allowed) == len(NAMES) else allowed


def _id_of(item: object) -> int:
    item = item.tolist() if hasattr(item, "tolist") else item
    if isinstance(item, str):
        if item not in NAMES:
            raise ValueError(f"there is no operation {item!r:.80}. {gs.suggest(item, NAMES)}")
        return NAMES.index(item)
    if isinstance(item, bool) or not isinstance(item, int) or not 0 <= item < len(NAMES):
        raise ValueError(f"{item!r:.80} is no operation. Give ids from 0 to 34, or names")
    return int(item)

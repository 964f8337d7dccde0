"""A picture of a grid world in characters."""

from collections.abc import Iterator

import numpy as np

from gridscope.grid.objects import DOOR_CLOSED, DOOR_OPEN, EMPTY
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.world import GridWorld

_ARROWS = ">v<^"
_DOORS = {DOOR_CLOSED: "-", DOOR_OPEN: "/"}
_MOST_PLACES = 8


def draw_text(world: GridWorld, state: GridState) -> str:
    """Show each cell as two characters: its type, then what lies on it. Words follow."""
    known = {name: char for char, name in reversed(list(world.legend.items()))}
    known |= {
        k.name: k.char for k in world.objects if k.char and world.legend.get(k.char) == k.name
    }
    chars = [known.get(kind.name, kind.name[0].lower()) for kind in world.objects]

    def cell_text(type_id: int, cell_state: int) -> str:
        kind = world.objects[type_id]
        if kind.can_place_on and cell_state != EMPTY:
            return chars[type_id] + chars[cell_state]
        return chars[type_id] + (_DOORS.get(cell_state, " ") if kind.name == "door" else " ")

    types, states = state.object_type_map.tolist(), state.object_state_map.tolist()
    cells = [list(map(cell_text, *row)) for row in zip(types, states, strict=True)]
    notes = [f"step {state.time}"]
    for agent, (row, column) in enumerate(state.agent_pos.tolist()):
        facing, held = state.agent_dir[agent], state.agent_inv[agent]
        cells[row][column] = _ARROWS[facing] + str(agent % 10)
        holding = f", holding {world.objects[held].name}" if held else ""
        done = ", finished" if state.terminated[agent] else ""
        notes.append(
            f"agent {agent} at ({row}, {column}), facing {DIRECTIONS[facing]}{holding}{done}"
        )
    notes += _unlisted_objects(world, state)
    if caption := world.definition.caption:
        lines = caption(world, state)
        notes += [lines] if isinstance(lines, str) else map(str, lines)
    return "\n".join([*("".join(row).rstrip() for row in cells), *notes])


def _unlisted_objects(world: GridWorld, state: GridState) -> Iterator[str]:
    """Name the objects that have no character of their own, since initials are ambiguous."""
    holds_an_item = np.array([kind.can_place_on for kind in world.objects])[state.object_type_map]
    items = np.where(holds_an_item, state.object_state_map, EMPTY)
    for type_id in np.union1d(state.object_type_map, items).tolist():
        name = world.objects[type_id].name
        if type_id != EMPTY and name not in world.legend.values():
            cells = np.argwhere((state.object_type_map == type_id) | (items == type_id)).tolist()
            places = ", ".join(f"({row}, {column})" for row, column in cells[:_MOST_PLACES])
            yield f"{name} at {places}{', ...' * (len(cells) > _MOST_PLACES)}"

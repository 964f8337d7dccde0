"""A picture of a grid world in characters."""

from gridscope.grid.objects import DOOR_CLOSED, DOOR_OPEN, EMPTY
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.world import GridWorld

_ARROWS = ">v<^"
_DOORS = {DOOR_CLOSED: "-", DOOR_OPEN: "/"}


def draw_text(world: GridWorld, state: GridState) -> str:
    """Show each cell as two characters: its type, then what lies on it. Words follow."""
    chars = {name: char for char, name in reversed(list(world.legend.items()))}

    def char_of(type_id: int) -> str:
        name = world.objects[type_id].name
        return chars.get(name, name[0].lower())

    def cell_text(type_id: int, cell_state: int) -> str:
        kind = world.objects[type_id]
        if kind.can_place_on and cell_state != EMPTY:
            return char_of(type_id) + char_of(cell_state)
        return char_of(type_id) + (_DOORS.get(cell_state, " ") if kind.name == "door" else " ")

    types, states = state.object_type_map.tolist(), state.object_state_map.tolist()
    cells = [list(map(cell_text, *row)) for row in zip(types, states, strict=True)]
    notes = [f"step {state.time}"]
    for agent, (row, column) in enumerate(state.agent_pos.tolist()):
        facing, held = state.agent_dir[agent], state.agent_inv[agent]
        cells[row][column] = _ARROWS[facing] + str(agent % 10)
        holding = f", holding {world.objects[held].name}" if held else ""
        notes.append(f"agent {agent} at ({row}, {column}), facing {DIRECTIONS[facing]}{holding}")
    if caption := world._definition.caption:
        lines = caption(world, state)
        notes += [lines] if isinstance(lines, str) else lines
    return "\n".join([*("".join(row).rstrip() for row in cells), *notes])

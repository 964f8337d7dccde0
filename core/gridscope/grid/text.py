"""A picture of a grid world in characters."""

from collections.abc import Iterator

import numpy as np

from gridscope.grid.cogrid import DOOR_CLOSED, DOOR_OPEN
from gridscope.grid.objects import EMPTY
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

    def cell_text(type_id: int, cell_state: int, top_id: int) -> str:
        kind = world.objects[type_id]
        if lying := top_id or cell_state * kind.can_place_on:
            return chars[type_id] + chars[lying] if type_id != EMPTY else chars[lying] + " "
        is_door = world.preset and kind.name == "door"
        return chars[type_id] + (_DOORS.get(cell_state, " ") if is_door else " ")

    layers = state.object_type_map, state.object_state_map, world.top_layer(state)[0]
    rows = zip(*(layer.tolist() for layer in layers), strict=True)
    cells = [list(map(cell_text, *row)) for row in rows]
    notes = [f"step {state.time}"]
    for agent, is_there in enumerate(world.on_map(state).tolist()):
        row, column = state.agent_pos[agent].tolist()
        facing, held = int(state.agent_dir[agent]), int(state.agent_inv[agent])
        facts = [f"at ({row}, {column})" if is_there else "off the map"]
        if is_there:
            cells[row][column] = (_ARROWS[facing] if world.has_facing else "@") + str(agent % 10)
            facts += [f"facing {DIRECTIONS[facing]}"] * world.has_facing
        facts += [f"holding {world.objects[held].name}"] if held else []
        facts += ["finished"] if state.terminated[agent] else []
        notes.append(f"agent {agent} {', '.join(facts)}")
    notes += _unlisted_objects(world, state)
    if caption := world.definition.caption:
        lines = caption(world, state)
        notes += [lines] if isinstance(lines, str) else map(str, lines)
    return "\n".join([*("".join(row).rstrip() for row in cells), *notes])


def _unlisted_objects(world: GridWorld, state: GridState) -> Iterator[str]:
    """Name the objects that have no character of their own, since initials are ambiguous."""
    holds_an_item = np.array([kind.can_place_on for kind in world.objects])[state.object_type_map]
    items = np.where(holds_an_item, state.object_state_map, EMPTY)
    layers = np.stack([state.object_type_map, items, world.top_layer(state)[0]])
    for type_id in np.unique(layers).tolist():
        name = world.objects[type_id].name
        if type_id != EMPTY and name not in world.legend.values():
            cells = np.argwhere((layers == type_id).any(axis=0)).tolist()
            places = ", ".join(f"({row}, {column})" for row, column in cells[:_MOST_PLACES])
            yield f"{name} at {places}{', ...' * (len(cells) > _MOST_PLACES)}"

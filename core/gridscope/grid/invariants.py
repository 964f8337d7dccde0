"""What must be true of every grid state: the range of each field, and the laws between them."""

from collections.abc import Iterator

import numpy as np

from gridscope.engine.scope import Bounds
from gridscope.errors import StepError
from gridscope.grid.map.attributes import Attributes
from gridscope.grid.objects import MAX_CELL_STATE, highest_state
from gridscope.grid.state import AWAY, CARRIED, DIRECTIONS, TOP_STATES, TOP_TYPES, GridState
from gridscope.grid.world import FOR_GOOD, GridWorld, fixtures_of, may_step_onto


def grid_bounds(world: GridWorld) -> Bounds:
    last_id, attributes = len(world.objects) - 1, world.cached(Attributes)
    packed = attributes.of_things | attributes.of_hands

    def last_state(on_top: bool) -> int:
        kinds = [kind for kind in world.objects if kind.on_top == on_top]
        return max((highest_state(kind, len(world.objects)) for kind in kinds), default=0)

    # No range is empty, so that a learner can divide by it.
    return {
        "agent_pos": (0, np.maximum([world.height - 1, world.width - 1], 1)),
        "agent_dir": (0, len(DIRECTIONS) - 1),
        "agent_inv": (0, last_id),
        "object_type_map": (0, last_id),
        "object_state_map": (0, max(1, last_state(on_top=False))),
        "layout_index": (0, max(1, len(world.layout_maps) - 1)),
        f"memory.{TOP_TYPES}": (0, last_id),
        f"memory.{TOP_STATES}": (0, last_state(on_top=True)),
        f"memory.{AWAY}": (FOR_GOOD, world.max_steps + 1),
        f"memory.{CARRIED}": (0, (last_id + 1) * (MAX_CELL_STATE + 1)),
        **{f"memory.{name}": (0, each.high) for name, each in attributes.of_agents.items()},
        **{f"attributes.{name}": (0, each.high) for name, each in packed.items()},
    }


def broken_invariants(world: GridWorld, state: GridState) -> list[str]:
    """Return a sentence for each thing that is impossible about a state of NumPy arrays."""
    if impossible := [*_out_of_range(world, state)]:
        return impossible
    # A scope that moves its agents itself may put them where the move phase would not.
    agents = misplaced_agents(world, state) if "move" in world.definition.phases else ()
    return [*_misplaced_objects(world, state), *agents]


def _out_of_range(world: GridWorld, state: GridState) -> Iterator[str]:
    for name, values, limit in (
        ("agent_pos", state.agent_pos, (world.height, world.width)),
        ("agent_dir", state.agent_dir, len(DIRECTIONS)),
        ("agent_inv", state.agent_inv, len(world.objects)),
        ("object_type_map", state.object_type_map, len(world.objects)),
        ("The top layer", world.top_layer(state)[0], len(world.objects)),
        ("layout_index", state.layout_index, len(world.layout_maps)),
    ):
        known = np.asarray(values)
        for value in known[(known < 0) | (known >= limit)][:1]:
            yield f"{name} has {value}, but must be at least 0 and below {limit}."


def _misplaced_objects(world: GridWorld, state: GridState) -> Iterator[str]:
    highest = np.array([highest_state(kind, len(world.objects)) for kind in world.objects])
    is_top = np.array([kind.on_top for kind in world.objects])
    ground = state.object_type_map, state.object_state_map
    for on_top, layer in enumerate((ground, world.top_layer(state))):
        types, states = map(np.asarray, layer)
        # A removed object may leave its state behind on the floor, where it means nothing.
        is_off = (types != 0) & ((states < 0) | (states > highest[types]))
        for row, column in np.argwhere(is_off)[:1].tolist():
            kind = world.objects[types[row, column]]
            yield (
                f"The {kind.name} at ({row}, {column}) has state {states[row, column]}, but its "
                f"max_state is {kind.max_state}. Raise that, or set the state with the type."
            )
        for row, column in np.argwhere((types != 0) & (is_top[types] != on_top))[:1].tolist():
            name = world.objects[types[row, column]].name
            yield f"The {name} at ({row}, {column}) is in the wrong layer. Use `world.put`."
    is_wall = np.asarray(state.object_type_map) == world.ids["wall"]
    # Rules may also set `wall_map` by itself, to bar a cell that never was a wall.
    matters = is_wall | (world.layout_maps[int(state.layout_index)] == world.ids["wall"])
    for row, column in np.argwhere(matters & (is_wall != np.asarray(state.wall_map)))[:1].tolist():
        yield f"wall_map and object_type_map disagree about a wall at ({row}, {column})."
    for fixtures in fixtures_of(world).values():
        try:
            fixtures.cells(state)
        except StepError as error:
            yield str(error)


def misplaced_agents(world: GridWorld, state: GridState) -> Iterator[str]:
    cells = world.agent_cells(state)
    can_stand = np.asarray(world.can_enter(state, cells) | may_step_onto(world, state, cells))
    kinds = np.asarray(world.object_at(state, cells)[0])
    taken: dict[int, int] = {}
    for agent in np.flatnonzero(world.on_map(state)).tolist():
        cell = int(cells[agent])
        place = divmod(cell, world.width)
        if not can_stand[agent]:
            there = world.objects[kinds[agent]].name
            yield f"Agent {agent} cannot stand at {place}, which has {there}."
        elif taken.setdefault(cell, agent) != agent and not world.agents_share_cells:
            yield f"Agents {taken[cell]} and {agent} cannot both stand at {place}."

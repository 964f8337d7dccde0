"""Write a mid-game state from words, and read one back."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.engine.env import Env, pipeline_of
from gridscope.errors import ConfigError, suggest
from gridscope.grid.objects import EMPTY
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.world import GridWorld

S = TypeVar("S", bound=GridState)


def describe(env: Env, state: GridState) -> dict[str, Any]:
    """Return `time`, `pos`, `dir`, `held` and `items` as plain data, which `arrange` accepts."""
    world, state = _grid_world(env), pipeline_of(env).admit(state)
    names = [kind.name for kind in world.objects]
    types, states = np.asarray(state.object_type_map), np.asarray(state.object_state_map)
    surfaces, loose = _surfaces_and_loose_items(world, types)
    items = np.where(loose, types, np.where(surfaces, states, EMPTY))
    return {
        "time": int(state.time),
        "pos": np.asarray(state.agent_pos).tolist(),
        "dir": [DIRECTIONS[facing] for facing in np.asarray(state.agent_dir)],
        "held": [names[held] if held else None for held in np.asarray(state.agent_inv)],
        "items": [[r, c, names[items[r, c]]] for r, c in np.argwhere(items).tolist()],
    }


def arrange(
    env: Env,
    state: S,
    *,
    time: int | None = None,
    pos: Sequence[Sequence[int]] | None = None,
    dir: Sequence[str] | None = None,
    held: Sequence[str | None] | None = None,
    items: Sequence[Sequence[Any]] | None = None,
) -> S:
    """Return `state` with the given parts replaced, after checking that they are possible.

    Args:
        pos, dir, held: for each agent, [row, column], a direction's name, and an item's or None.
        items: [row, column, name] for every item on a counter or the floor.
    """
    world, changes = _grid_world(env), dict[str, Any]()
    pipeline_of(env).admit(state)
    if time is not None:
        if not _is_integer(time) or not 0 <= time < 2**31:
            raise ConfigError(f"`time` must be a number of steps, not {time!r:.80}.")
        changes["time"] = time
    if items is not None:
        changes |= _maps_with(world, state, items)
    if pos is not None:
        changes["agent_pos"] = [_cell_of(world, each) for each in _per_agent(world, "pos", pos)]
    if dir is not None:
        changes["agent_dir"] = [_direction(name) for name in _per_agent(world, "dir", dir)]
    if held is not None:
        changes["agent_inv"] = [_item(world, name) for name in _per_agent(world, "held", held)]
    state = runtime_of(world.backend).admit(state.replace(**changes))
    _check_standing_room(world, state)
    return state


def _grid_world(env: Env) -> GridWorld:
    if not isinstance(world := getattr(env, "world", None), GridWorld):
        raise ConfigError(f"The first argument must be an env whose agents walk, not {env!r:.80}.")
    return world


def _cell_of(world: GridWorld, place: Any) -> tuple[int, int]:
    if np.shape(place) != (2,) or not all(map(_is_integer, place)):
        raise ConfigError(f"A position is [row, column], not {place!r:.80}.")
    row, column = int(place[0]), int(place[1])
    if not (0 <= row < world.height and 0 <= column < world.width):
        raise ConfigError(f"({row}, {column}) is outside the {world.height}x{world.width} map.")
    return row, column


def _is_integer(value: Any) -> bool:
    return np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iu"


def _per_agent(world: GridWorld, name: str, values: Any) -> Any:
    if isinstance(values, str) or not hasattr(values, "__len__") or len(values) != world.n_agents:
        raise ConfigError(
            f"`{name}` needs one entry for each of the {world.n_agents} agents, not {values!r:.80}."
        )
    return values


def _direction(name: Any) -> int:
    if not isinstance(name, str) or name not in DIRECTIONS:
        raise ConfigError(f"There is no direction {name!r}. {suggest(name, DIRECTIONS)}")
    return DIRECTIONS.index(name)


def _item(world: GridWorld, name: Any) -> int:
    if name is not None and name not in world.can_pick_up.names:
        raise ConfigError(f"There is no item {name!r}. {suggest(name, world.can_pick_up.names)}")
    return world.ids[name or "empty"]


def _surfaces_and_loose_items(world: GridWorld, types: Any) -> tuple[Any, Any]:
    surfaces = np.array([kind.can_place_on for kind in world.objects])[types]
    return surfaces, np.isin(types, [world.ids[name] for name in world.can_pick_up.names])


def _maps_with(world: GridWorld, state: GridState, items: Any) -> dict[str, Any]:
    types, states = np.array(state.object_type_map), np.array(state.object_state_map)
    surfaces, loose = _surfaces_and_loose_items(world, types)
    types[loose], states[loose | surfaces] = EMPTY, EMPTY
    floor_holds_items = "pick_up" in world.definition.standard_handlers
    for entry in items:
        if not isinstance(entry, list | tuple) or len(entry) != 3:
            raise ConfigError(f"An item is [row, column, name], not {entry!r:.80}.")
        cell, item = _cell_of(world, entry[:2]), _item(world, entry[2])
        if surfaces[cell] and states[cell] == EMPTY:
            states[cell] = item
        elif types[cell] == EMPTY and floor_holds_items:
            types[cell] = item
        else:
            there = world.objects[states[cell] if surfaces[cell] else types[cell]].name
            raise ConfigError(
                f"{entry[2]} cannot be put at {cell}, which has {there}. Choose a free counter."
            )
    return {"object_type_map": types, "object_state_map": states}


def _check_standing_room(world: GridWorld, state: GridState) -> None:
    cells = world.agent_cells(state)
    can_stand = np.asarray(world.can_enter(state, cells))
    taken: dict[int, int] = {}
    for agent, cell in enumerate(np.asarray(cells).tolist()):
        place = divmod(cell, world.width)
        if not can_stand[agent]:
            there = world.objects[int(np.asarray(state.object_type_map)[place])].name
            raise ConfigError(f"Agent {agent} cannot stand at {place}, which has {there}.")
        if taken.setdefault(cell, agent) != agent:
            raise ConfigError(f"Agents {taken[cell]} and {agent} cannot both stand at {place}.")

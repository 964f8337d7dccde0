"""Write a mid-game state from words, and read one back."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from gridscope.arrays.tree import Array, is_traced
from gridscope.engine.env import AnyEnv, Env, pipeline_of
from gridscope.engine.limits import MAX_STEPS
from gridscope.errors import ConfigError, suggest
from gridscope.grid.invariants import misplaced_agents
from gridscope.grid.objects import EMPTY
from gridscope.grid.state import AWAY, DIRECTIONS, GridState, S
from gridscope.grid.world import FOR_GOOD, GridWorld, layers_of

Places = Sequence[Sequence[int]]


def describe(env: AnyEnv, state: GridState) -> dict[str, Any]:
    """Return `time`, `pos`, `dir`, `held` and `items` as plain data, which `arrange` accepts.

    A scope with things on top also has `objects`, and one whose agents leave has `away`.
    """
    world, state = _grid_world(env), _known(env, state)
    names = [kind.name for kind in world.objects]
    types, states = np.asarray(state.object_type_map), np.asarray(state.object_state_map)
    surfaces, loose = _surfaces_and_loose_items(world, types)
    items = np.where(loose, types, np.where(surfaces, states, EMPTY))
    words: dict[str, Any] = {
        "time": int(state.time),
        "pos": np.asarray(state.agent_pos).tolist(),
        "dir": [DIRECTIONS[facing] for facing in np.asarray(state.agent_dir)],
        "held": [names[held] if held else None for held in np.asarray(state.agent_inv)],
        "items": [[r, c, names[items[r, c]]] for r, c in np.argwhere(items).tolist()],
    }
    if world.has_top:
        types, states = map(np.asarray, world.top_layer(state))
        words["objects"] = {
            kind.name: [[r, c, int(states[r, c])] for r, c in np.argwhere(types == number).tolist()]
            for number, kind in enumerate(world.objects)
            if kind.on_top
        }
    if world.agents_leave:
        counts = np.asarray(state.memory[AWAY]).tolist()
        words["away"] = [{0: False, FOR_GOOD: True}.get(count, count - 1) for count in counts]
    return words


def arrange(
    env: AnyEnv,
    state: S,
    *,
    time: int | None = None,
    pos: Places | None = None,
    dir: Sequence[str] | None = None,
    held: Sequence[str | None] | None = None,
    items: Sequence[Sequence[int | str]] | None = None,
    objects: Mapping[str, Places] | None = None,
    away: Sequence[bool | int] | None = None,
) -> S:
    """Return `state` with the given parts replaced, after checking that they are possible.

    Args:
        env: the env whose state it is.
        state: one state, not a batch.
        time: steps taken.
        pos: for each agent, [row, column].
        dir: for each agent, a direction's name.
        held: for each agent, an item's name or None.
        items: [row, column, name] for every item on a counter or the floor.
        objects: by type name, [row, column] or [row, column, state] for every object of that type.
        away: for each agent, False if it is on the map, True if it has left for good, or the
            number of steps that it has yet to miss.
    """
    world, state, changes = _grid_world(env), _known(env, state), dict[str, object]()
    if time is not None:
        changes["time"] = _count("time", time)
    if items is not None:
        changes |= _maps_with(world, state, _listed("items", items))
    if pos is not None:
        changes["agent_pos"] = [_cell_of(world, each) for each in _per_agent(world, "pos", pos)]
    if dir is not None:
        changes["agent_dir"] = [_direction(world, name) for name in _per_agent(world, "dir", dir)]
    if held is not None:
        changes["agent_inv"] = [_item(world, name) for name in _per_agent(world, "held", held)]
    if away is not None:
        if not world.agents_leave:
            raise ConfigError(f"The agents of scope {world.scope!r} never leave. Omit `away`.")
        changes["memory"] = state.memory | {AWAY: [*map(_absence, _per_agent(world, "away", away))]}
    state = world.backend.admit(state.replace(**changes))
    if objects is not None:
        state = _with_objects(world, state, objects)
    for problem in misplaced_agents(world, state):
        raise ConfigError(problem)
    return state


def _grid_world(env: AnyEnv) -> GridWorld:
    if not isinstance(env, Env) or not isinstance(world := env.world, GridWorld):
        raise ConfigError(f"The first argument must be an env whose agents walk, not {env!r:.80}.")
    return world


def _known(env: AnyEnv, state: S) -> S:
    if is_traced(state):
        raise ConfigError("Words cannot describe a state inside compiled code. Return it first.")
    return pipeline_of(env).admit(state)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _listed(name: str, values: Any) -> Any:
    if isinstance(values, str | Mapping) or not (
        _is_list(values) or isinstance(values, Iterator | Set)
    ):
        raise ConfigError(f"`{name}` must be a list, not {values!r:.80}.")
    return values


def _is_integer(value: object) -> bool:
    return not _is_list(value) and np.asarray(value).dtype.kind in "iu"


def _count(name: str, value: Any) -> int:
    if not _is_integer(value) or not 0 <= value < MAX_STEPS:
        raise ConfigError(f"`{name}` must be a number of steps, not {value!r:.80}.")
    return int(value)


def _absence(value: object) -> int:
    if isinstance(value, bool | np.bool_):
        return FOR_GOOD if value else 0
    return _count("away", value) + 1


def _cell_of(world: GridWorld, place: Any) -> tuple[int, int]:
    if not _is_list(place) or len(place) != 2 or not all(map(_is_integer, place)):
        raise ConfigError(f"A position is [row, column], not {place!r:.80}.")
    row, column = int(place[0]), int(place[1])
    if not (0 <= row < world.height and 0 <= column < world.width):
        raise ConfigError(f"({row}, {column}) is outside the {world.height}x{world.width} map.")
    return row, column


def _per_agent(world: GridWorld, name: str, values: Any) -> Any:
    is_list = _is_list(values) or (isinstance(values, Sequence) and not isinstance(values, str))
    if not is_list or len(values) != world.n_agents:
        raise ConfigError(
            f"`{name}` needs one entry for each of the {world.n_agents} agents, not {values!r:.80}."
        )
    return values


def _direction(world: GridWorld, name: object) -> int:
    if not isinstance(name, str) or name not in DIRECTIONS:
        raise ConfigError(f"There is no direction {name!r:.80}. {suggest(name, DIRECTIONS)}")
    if not world.has_facing and name != "down":
        raise ConfigError(f"The agents of scope {world.scope!r} have no facing. Omit `dir`.")
    return DIRECTIONS.index(name)


def _item(world: GridWorld, name: object) -> int:
    known = world.can_pick_up.names
    if name is not None and not (isinstance(name, str) and name in known):
        raise ConfigError(f"There is no item {name!r:.80}. {suggest(name, known)}")
    return world.ids[name or "empty"]


def _surfaces_and_loose_items(world: GridWorld, types: Array) -> tuple[Array, Array]:
    surfaces = np.array([kind.can_place_on for kind in world.objects])[types]
    return surfaces, np.isin(types, [world.ids[name] for name in world.can_pick_up.names])


def _maps_with(world: GridWorld, state: GridState, items: Any) -> dict[str, object]:
    types, states = np.array(state.object_type_map), np.array(state.object_state_map)
    surfaces, loose = _surfaces_and_loose_items(world, types)
    types[loose], states[loose | surfaces] = EMPTY, EMPTY
    floor_holds_items = "pick_up" in world.definition.standard_handlers
    for entry in items:
        if not isinstance(entry, list | tuple) or len(entry) != 3:
            raise ConfigError(f"An item is [row, column, name], not {entry!r:.80}.")
        cell, item = _cell_of(world, entry[:2]), _item(world, entry[2])
        if world.objects[item].on_top and not surfaces[cell]:
            raise ConfigError(f"{entry[2]} lies on top of the ground. Place it with `objects=`.")
        if surfaces[cell] and states[cell] == EMPTY:
            states[cell] = item
        elif types[cell] == EMPTY and floor_holds_items:
            types[cell], states[cell] = item, world.objects[item].start_state
        else:
            there = world.objects[states[cell] if surfaces[cell] else types[cell]].name
            raise ConfigError(
                f"{entry[2]} cannot be put at {cell}, which has {there}. Choose a free counter."
            )
    return {"object_type_map": types, "object_state_map": states}


def _with_objects(world: GridWorld, state: S, objects: object) -> S:
    if not isinstance(objects, Mapping):
        raise ConfigError(f"`objects` must be a dict of places by type name, not {objects!r:.80}.")
    for name in objects:
        if name == "empty":
            raise ConfigError(
                "`objects` cannot place 'empty'. To remove a type, give it no places."
            )
        state = layers_of(world).fill(
            state, world.where(state, name), EMPTY, 0, on_top=world.objects[world.ids[name]].on_top
        )
    for name, entries in objects.items():
        kind = world.objects[world.ids[name]]
        there = np.array(world.top_layer(state)[0] if kind.on_top else state.object_type_map)
        blocked = ~np.asarray(world.can_overlap(state.object_type_map, state.object_state_map))
        there = np.where(blocked & (there == EMPTY), state.object_type_map, there)
        mask, states = np.zeros(there.shape, bool), np.zeros(there.shape, np.int16)
        for entry in _listed(f"objects[{name!r}]", entries):
            has_state = _is_list(entry) and len(entry) == 3
            cell = _cell_of(world, entry[:2] if has_state else entry)
            own = entry[2] if has_state else kind.start_state
            if not _is_integer(own) or not 0 <= own <= kind.max_state:
                raise ConfigError(
                    f"The {name} at {cell} is given the state {own!r:.40}, but in this env it "
                    f"must be from 0 to {kind.max_state}."
                )
            if there[cell] != EMPTY:
                other = world.objects[there[cell]].name
                raise ConfigError(f"{name} cannot be put at {cell}, which has {other}.")
            there[cell], mask[cell], states[cell] = world.ids[name], True, own
        state = layers_of(world).fill(state, mask, world.ids[name], states, on_top=kind.on_top)
    return state

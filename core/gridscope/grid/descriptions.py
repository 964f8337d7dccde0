"""Write a mid-game state from words, and read one back."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from gridscope.arrays.tree import Array, is_traced
from gridscope.engine.env import AnyEnv, Env, pipeline_of
from gridscope.engine.limits import MAX_STEPS
from gridscope.errors import ConfigError, PluginError, suggest
from gridscope.grid.invariants import misplaced_agents
from gridscope.grid.map.attributes import Attributes
from gridscope.grid.map.cells import Layers
from gridscope.grid.objects import EMPTY, ObjectType
from gridscope.grid.state import AWAY, CARRIED, DIRECTIONS, GridState, S
from gridscope.grid.world import FOR_GOOD, GridWorld

Places = Sequence[Sequence[Any]]


def describe(env: AnyEnv, state: GridState) -> dict[str, Any]:
    """Return `time`, `pos`, `dir`, `held` and `items` as plain data, which `arrange` accepts.

    A scope with things on top, or fixed things with attributes, also has `objects`. One whose
    agents leave has `away`, and one whose agents have attributes has `attributes`.
    """
    world, state = _grid_world(env), _known(env, state)
    attributes, kinds = world.cached(Attributes), world.objects
    types, states = np.asarray(state.object_type_map), np.asarray(state.object_state_map)
    surfaces, loose = _surfaces_and_loose_items(world, types)
    items = np.where(loose, types, np.where(surfaces, states, EMPTY))
    places = world.n_agents + np.arange(world.n_cells, dtype=np.int32).reshape(types.shape)
    item_states = np.where(loose, states, attributes.carried(state, places, items))

    def item(type_id: int, own: int) -> list[Any]:
        kind = kinds[type_id]
        is_plain = own == kind.start_state and not kind.attributes
        return [kind.name] if is_plain else [kind.name, _in_words(kind, own)]

    held = [item(*pair) if pair[0] else [None] for pair in np.stack(attributes.held(state), 1)]
    words: dict[str, Any] = {
        "time": int(state.time),
        "pos": np.asarray(state.agent_pos).tolist(),
        "dir": [DIRECTIONS[facing] for facing in np.asarray(state.agent_dir)],
        "held": [each if len(each) > 1 else each[0] for each in held],
        "items": [
            [r, c, *item(items[r, c], item_states[r, c])] for r, c in np.argwhere(items).tolist()
        ],
    }
    for number, kind in enumerate(kinds):
        if kind.on_top or (kind.attributes and kind.name not in world.can_pick_up.names):
            there, own = map(np.asarray, world.top_layer(state) if kind.on_top else (types, states))
            words.setdefault("objects", {})[kind.name] = [
                [r, c, _in_words(kind, own[r, c])] for r, c in np.argwhere(there == number).tolist()
            ]
    for name, each in attributes.of_agents.items():
        words.setdefault("attributes", {})[name] = [*map(each.word, state.memory[name].tolist())]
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
    held: Sequence[Any] | None = None,
    items: Places | None = None,
    objects: Mapping[str, Places] | None = None,
    away: Sequence[bool | int] | None = None,
    attributes: Mapping[str, Sequence[int | str]] | None = None,
) -> S:
    """Return `state` with the given parts replaced, after checking that they are possible.

    The state of a type with attributes is a dict of them, such as `{"colour": "red"}`.

    Args:
        env: the env whose state it is.
        state: one state, not a batch.
        time: steps taken.
        pos: for each agent, [row, column].
        dir: for each agent, a direction's name.
        held: for each agent, an item's name, [name, state] or None.
        items: [row, column, name], and perhaps a state, for every item on a counter or the floor.
        objects: by type name, [row, column] or [row, column, state] for every object of that type.
        away: for each agent, False if it is on the map, True if it has left for good, or the
            number of steps that it has yet to miss.
        attributes: by name, a value for each agent.
    """
    world, state, changes = _grid_world(env), _known(env, state), dict[str, object]()
    memory, kept = dict(state.memory), world.cached(Attributes)
    # It is as long as that memory can be, and is cut to size below.
    carried = np.zeros(world.n_agents + world.n_cells, np.int32)
    if kept.are_carried:
        carried[: len(memory[CARRIED])] = memory[CARRIED]
    if time is not None:
        changes["time"] = _count("time", time)
    if items is not None:
        changes |= _maps_with(world, state, _listed("items", items), carried[world.n_agents :])
    if pos is not None:
        changes["agent_pos"] = [_cell_of(world, each) for each in _per_agent(world, "pos", pos)]
    if dir is not None:
        changes["agent_dir"] = [_direction(world, name) for name in _per_agent(world, "dir", dir)]
    if held is not None:
        given = (each if _is_list(each) else [each] for each in _per_agent(world, "held", held))
        changes["agent_inv"], states = zip(*(_carried(world, each) for each in given), strict=True)
        carried[: world.n_agents] = kept.entry(np.array(changes["agent_inv"]), np.array(states))
    if away is not None:
        if not world.agents_leave:
            raise ConfigError(f"The agents of scope {world.scope!r} never leave. Omit `away`.")
        memory[AWAY] = [*map(_absence, _per_agent(world, "away", away))]
    if not isinstance(attributes, Mapping | None):
        raise ConfigError(f"`attributes` must be a dict of lists by name, not {attributes!r:.80}.")
    for name, values in (attributes or {}).items():
        if name not in kept.of_agents:
            raise ConfigError(f"Agents have no attribute {name!r}. {suggest(name, kept.of_agents)}")
        number = kept.of_agents[name].number
        memory[name] = [_asking(number, value) for value in _per_agent(world, name, values)]
    if kept.are_carried:
        memory[CARRIED] = carried[: len(memory[CARRIED])]
    state = world.backend.admit(state.replace(**changes, memory=memory))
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


def _asking(read: Callable[[Any], int], value: object) -> int:
    try:
        return read(value)
    except PluginError as error:
        raise ConfigError(str(error)) from None


def _in_words(kind: ObjectType, own: int) -> Any:
    return kind.values_of(int(own))._asdict() if kind.attributes else int(own)


def _state_of(kind: ObjectType, given: Sequence[Any], where: str) -> int:
    """Read the state that ends an entry, if there is one."""
    own = given[0] if len(given) else kind.start_state
    if isinstance(own, Mapping):
        return _asking(kind.state_of, own)
    if len(given) > 1 or not _is_integer(own) or not 0 <= own <= kind.max_state:
        raise ConfigError(
            f"The {kind.name} {where} is given the state {own!r:.40}, but in this env it must be "
            f"from 0 to {kind.max_state}."
        )
    return int(own)


def _carried(world: GridWorld, entry: Sequence[Any]) -> tuple[int, int]:
    """Read [name] or [name, state] for an item in hands or on a counter."""
    kind = world.objects[item := _item(world, entry[0] if len(entry) else entry)]
    own = _state_of(kind, entry[1:], "that is carried")
    if own != kind.start_state and not world.cached(Attributes).are_carried:
        raise ConfigError(f"Items of scope {world.scope!r} keep no state while carried. Omit it.")
    return item, own


def _surfaces_and_loose_items(world: GridWorld, types: Array) -> tuple[Array, Array]:
    surfaces = np.array([kind.can_place_on for kind in world.objects])[types]
    return surfaces, np.isin(types, [world.ids[name] for name in world.can_pick_up.names])


def _maps_with(world: GridWorld, state: GridState, items: Any, carried: Array) -> dict[str, object]:
    carried[:] = 0
    types, states = np.array(state.object_type_map), np.array(state.object_state_map)
    surfaces, loose = _surfaces_and_loose_items(world, types)
    types[loose], states[loose | surfaces] = EMPTY, EMPTY
    floor_holds_items = "pick_up" in world.definition.standard_handlers
    for entry in items:
        if not isinstance(entry, list | tuple) or len(entry) not in (3, 4):
            raise ConfigError(f"An item is [row, column, name], not {entry!r:.80}.")
        cell, item = _cell_of(world, entry[:2]), _item(world, entry[2])
        if world.objects[item].on_top and not surfaces[cell]:
            raise ConfigError(f"{entry[2]} lies on top of the ground. Place it with `objects=`.")
        if surfaces[cell] and states[cell] == EMPTY:
            states[cell], own = _carried(world, entry[2:])
            carried.reshape(types.shape)[cell] = world.cached(Attributes).entry(item, own)
        elif types[cell] == EMPTY and floor_holds_items:
            types[cell], states[cell] = (
                item,
                _state_of(world.objects[item], entry[3:], f"at {cell}"),
            )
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
        state = world.cached(Layers).fill(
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
            own = _state_of(kind, entry[2:], f"at {cell}")
            if there[cell] != EMPTY:
                other = world.objects[there[cell]].name
                raise ConfigError(f"{name} cannot be put at {cell}, which has {other}.")
            there[cell], mask[cell], states[cell] = world.ids[name], True, own
        state = world.cached(Layers).fill(state, mask, world.ids[name], states, on_top=kind.on_top)
    return state

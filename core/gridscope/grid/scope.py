"""A scope in which agents walk on a map, and how it becomes a world, a start and phases."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from gridscope.arrays.tree import Array
from gridscope.engine.actions import ActionSet
from gridscope.engine.config import Config, Layout
from gridscope.engine.config.options import Option
from gridscope.engine.parts import FeatureExtractor, as_names
from gridscope.engine.plugins.hookspecs import hookimpl
from gridscope.engine.scope import Bounds, Features, Options, Phase
from gridscope.engine.state import State
from gridscope.engine.strategy import Strategy, strategy_of
from gridscope.engine.validation import blaming
from gridscope.engine.world import Setup, World
from gridscope.errors import ConfigError, GridscopeError
from gridscope.grid import movement
from gridscope.grid.contact.dispatch import ENTER, Dispatch, Occasion, occasion_of, try_handler
from gridscope.grid.contact.handlers import CARRYING, carrying_handlers, is_standard
from gridscope.grid.contact.record import InteractionHandler
from gridscope.grid.invariants import grid_bounds
from gridscope.grid.map import layouts
from gridscope.grid.map.attributes import Attributes
from gridscope.grid.map.contents import Contents
from gridscope.grid.map.layouts import read_layout
from gridscope.grid.map.tables import ObjectIds, legend_of, spawn_cells, unknown_characters
from gridscope.grid.movement import Absence, Spawner, warn_if_walled_in
from gridscope.grid.objects import ObjectType
from gridscope.grid.observe.features import VIEW_OPTIONS, label_features, standard_features
from gridscope.grid.observe.pixels import pixel_features
from gridscope.grid.presets import DEFAULT, PRESETS
from gridscope.grid.render import draw_picture, draw_text
from gridscope.grid.settings import GridSettings, LayoutSource
from gridscope.grid.state import CARRIED, LAYOUT_WEIGHTS, GridState, GridStateT
from gridscope.grid.steering import CARDINAL, ROTATION, WALKING, Steering, as_offset
from gridscope.grid.world import GridWorld

_MOST_STAND_INS = 256
_STANDARD_HANDLERS = (*CARRYING, *PRESETS[DEFAULT].handlers)

_ACTION_SETS = {each.name: each for each in (CARDINAL, ROTATION)}
_ACTION_SET = Option(
    "action_set", "cardinal", "Step in four directions, or turn and walk.", choices=[*_ACTION_SETS]
)
_STANDARD_OPTIONS = (
    Option(
        "resample_layout",
        True,
        "With several layouts, draw anew at each automatic reset.",
        start_only=True,
    ),
    layouts.WEIGHTS,
    *VIEW_OPTIONS,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class GridScope(GridSettings[GridStateT, GridWorld]):
    """A `Scope` with a map, objects and walking agents. Its hooks get a `GridWorld`.

    Args:
        preset: the default gives it counters, doors and keys, their type ids and an observation.
            With None it has only `empty`, `wall` and its own types.
        options: its own. One with a standard option's name, as in `gs.Option("view_radius", 2)`,
            changes that option's default.
        layouts: `{name: text, rows or Path}`, or `Layout` objects. The first is the default.
            A pair, (height, width), is that much bare floor.
        generate: `generate(world, state, key)` builds each episode's map on the layout. Agents
            without a mark are placed after it, and before `start`.
        attributes: each agent's, as a list of `gs.Attribute` or a function of the config.
        objects: its own object types, or a function of the config that returns them. They are
            numbered by name, after the preset's.
        extra_objects: types numbered after all others, so that adding one shifts no id.
        legend: `{character: type name}`, replacing the preset's characters. A name such as
            "box on goal" fills both layers of the cell.
        standard_handlers: which of pick_up, drop, dispense, counter and door apply.
        actions: an `ActionSet`, or a function of the world that gives one. By default the option
            `action_set` chooses a standard one.
        moves: `{action name: move}`. A move is up, down, left, right, forward, backward,
            strafe_left, strafe_right, rotate_left or rotate_right, or None for no move.
            An action with such a name makes that move. An offset, (down, right), as an agent that
            faces up has it, is a jump over whatever lies between.
        facing: whether agents have a facing.
        passable: `passable(world, state, cells)` tells whether each agent may step onto its entry
            of `cells`, ignoring other agents. By default it is `world.can_enter`.
        collisions: "random_priority", "everyone_stays", "involved_stay", "swaps_allowed",
            "longest_queue", "sole_claim", "shared_cells", "priority", "block_both" or "soft"; the
            name of an option that has some of these as its `choices`; or a function
            `collisions(world, state, here, wanted, key)` that returns each agent's final cell.
        spawn_marks: the character where agents start, in reading order; or one for each agent.
        spawn_on: the types on which agents without a mark may start.
        start_facing: a name from `gs.DIRECTIONS`. By default each facing is random.
        agents_leave: whether rules may call `world.remove_agents`.
        respawn: `respawn(world, state)` gives the mask of the cells where agents may return, or
            one for each agent. By default they return to any start mark, or else to any floor.
        parse_layout: `parse_layout(text, name)` reads a file format of the scope's own. It
            returns a `Layout`, or None for a plain map.
        convert_layout: `convert_layout(source, name)` does likewise for a layout that is given as
            neither text nor rows, such as another library's object.
        layout_named: `layout_named(name)` makes a layout for a name that is not listed, or None.
        settle_layout: `settle_layout(layout, given)` adapts each layout to the arguments that
            this call of `gs.make` was given.
        agent_sprite: `agent_sprite(pen, agent, direction)` draws an agent.
        decals: `decals(world)` yields a `Decal` for each thing to draw that the maps do not hold.
        overlay: `overlay(world, state, pen_at)` draws on pictures, but not on pixel observations,
            where `pen_at(row, column)` gives a cell's pen.
        caption: `caption(world, state)` gives lines to show under the picture.
        view: `view(world)` gives the `gs.View` to show a person who plays an agent, or None for
            the whole map. It is needed only if features limit sight without using a `gs.View`.
    """

    preset: str | None = DEFAULT
    features: Features | Callable[[Options], Features] = PRESETS[DEFAULT].features
    standard_handlers: Sequence[str] = _STANDARD_HANDLERS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_known("preset", [self.preset], [*filter(None, PRESETS)])
        wanted = as_names(self.standard_handlers)
        self._require_known("standard_handlers", wanted, _STANDARD_HANDLERS)
        if self.features is PRESETS[DEFAULT].features and self.preset != DEFAULT:
            names = [n for n in PRESETS[self.preset].features if self.facing or n != "agent_dir"]
            object.__setattr__(self, "features", tuple(names))


def build_world(
    scope: GridSettings[Any, Any],
    setup: Setup,
    choose: Callable[[GridWorld], list[InteractionHandler]],
) -> GridWorld:
    """Build a world that has the object types that its handlers add.

    Hooks and layouts may name those types already, so the hooks are asked about a world with a
    plain stand-in for each unknown name or character. Then the real types replace the stand-ins.
    """
    config, marks, preset = setup.config, scope.spawn_marks, PRESETS[scope.preset]
    if not config.layouts:
        raise ConfigError(f"Scope {scope.name!r} has no default layout. Pass `layout=`.")
    own = list(scope.objects(config) if callable(scope.objects) else scope.objects)

    def ids_with(added: Sequence[ObjectType]) -> ObjectIds:
        return ObjectIds(preset.first_types, own, preset.last_types, [*scope.extra_objects, *added])

    unknown = unknown_characters(
        config.layouts, legend_of(ids_with(()), scope.legend, marks), marks
    )
    stand_ins = [ObjectType(f"<{char}>", char=char) for char in unknown]
    while True:
        ids = ids_with(stand_ins)
        try:
            world = GridWorld(setup, ids)
            added = [kind for handler in choose(world) for kind in handler.objects]
            break
        except GridscopeError:
            missed = [name for name in ids.missed if name and isinstance(name, str)]
            if not missed or len(stand_ins) > _MOST_STAND_INS:
                # An unknown character is the likelier cause, unless the caller's handler adds it.
                if stand_ins and not config.handlers:
                    GridWorld(setup, ids_with(()))
                raise
            stand_ins += map(ObjectType, missed)
    world = GridWorld(setup, ids_with(added)) if added or stand_ins else world
    if any(world.objects[world.ids[name]].max_state for name in world.can_pick_up.names):
        picks_up = any(each.name == CARRIED and is_standard(each) for each in choose(world))
        world.cached(Attributes).are_carried |= picks_up
    return world


def _overridden(standard: Option, own: Option | None) -> Option:
    """A scope's option that gives only a default and help keeps the standard one's checks."""
    if own is None:
        return standard
    if own != Option(own.name, own.default, own.help):
        return own
    # A config records a scope's own default, which its next version may change.
    help = own.help or standard.help
    return replace(standard, default=own.default, help=help, omit_default=False)


def _steering(world: GridWorld) -> Steering:
    return Steering(world, world.definition.moves, has_facing=world.has_facing)


class _StandardParts:
    """What every grid scope gets, offered through the same hooks as anyone's parts."""

    @hookimpl
    def gridscope_interaction_handlers(self, world: GridWorld) -> list[InteractionHandler]:
        own = PRESETS[world.preset].handlers.values()
        return [*carrying_handlers(world), *(make(world) for _, make in own)]

    @hookimpl
    def gridscope_feature_extractors(self, world: GridWorld) -> list[FeatureExtractor]:
        return [*standard_features(world), *label_features(world), *pixel_features(world)]


class GridStrategy(Strategy):
    scope: GridScope[Any]

    standard_plugin: ClassVar[object] = _StandardParts()

    def options(self) -> dict[str, Option]:
        has_choice = self.scope.facing and not self.scope.actions
        standard = (*([_ACTION_SET] if has_choice else []), *_STANDARD_OPTIONS)
        own = super().options()
        return own | {each.name: _overridden(each, own.get(each.name)) for each in standard}

    def named_layouts(self) -> list[Layout]:
        if isinstance(self.scope.layouts, Mapping):
            return [self._named_layout(name, source) for name, source in self.scope.layouts.items()]
        return list(self.scope.layouts)

    def _named_layout(self, name: str, source: LayoutSource) -> Layout:
        if isinstance(source, os.PathLike):
            return replace(self.read_layout(source), name=name)
        if size := as_offset(source):
            return Layout(name, [" " * size[1]] * size[0])
        return Layout(name, source)  # type: ignore[arg-type]

    def read_layout(self, source: object) -> Layout:
        scope = self.scope
        return read_layout(
            source, f" {scope.spawn_marks}", scope.parse_layout, scope.convert_layout
        )

    def read_layouts(self, sources: Iterable[object], count: int) -> list[Layout]:
        return layouts.within_limit(map(self.read_layout, sources), count)

    def layout_named(self, name: str) -> Layout | None:
        return self.scope.layout_named(name) if self.scope.layout_named else None

    def settle_layout(self, layout: Layout, given: Mapping[str, object]) -> Layout:
        settled = self.scope.settle_layout(layout, given) if self.scope.settle_layout else layout
        return layout if settled is layout else self.read_layout(settled)

    def agents_in(self, layout: Layout) -> int:
        return len(spawn_cells(layout, self.scope.spawn_marks)) or self.scope.n_agents

    def actions(self, config: Config) -> ActionSet | Callable[[Any], ActionSet]:
        if self.scope.actions or not self.scope.facing:
            return self.scope.actions or WALKING
        return _ACTION_SETS[config.options["action_set"]]

    def world(self, setup: Setup, choose: Callable[[World], list[Any]]) -> World:
        return build_world(self.scope, setup, choose)

    def identity(self, world: GridWorld) -> object:
        types = [
            (kind.name, int(kind.max_state), bool(kind.on_top), bool(kind.can_place_on))
            for kind in world.objects
        ]
        scope, rule = self.scope, self.scope.collisions
        moving = None if callable(rule) else rule, dict(scope.moves), scope.facing
        owners = [
            *(kind.attributes for kind in world.objects),
            world.cached(Attributes).of_agents.values(),
        ]
        attributes = [(n, a.name, a.high) for n, own in enumerate(owners) for a in own]
        return types, dict(world.legend), world.actions.names, moving, *attributes

    def standard_handlers(self, world: GridWorld) -> Sequence[str]:
        """Return those that the scope wants, if it has their actions and its agents a facing."""
        needs = dict.fromkeys(CARRYING, world.actions.action_set.use)
        needs |= {name: action for name, (action, _) in PRESETS[world.preset].handlers.items()}
        wanted = as_names(self.scope.standard_handlers) if world.has_facing else ()
        return [name for name in needs if name in wanted and needs[name] in world.actions.names]

    def events(self) -> Sequence[str]:
        return (*self.scope.events, *movement.EVENTS)

    def state_bounds(self, world: GridWorld) -> Bounds:
        return {**super().state_bounds(world), **grid_bounds(world)}

    def derived_fields(self, world: GridWorld, state: GridState) -> dict[str, Array]:
        names = [*world.cached(Attributes).of_things, *world.cached(Attributes).of_hands]
        return {f"attributes.{name}": world.attribute(state, name) for name in names}

    def reset_choices(self, world: GridWorld) -> tuple[str, ...]:
        return (*_spawn_choices(world), *super().reset_choices(world))

    def kept_choices(self, world: GridWorld, state: GridState) -> dict[str, object]:
        kept: dict[str, object] = {}
        if len(world.layout_maps) > 1 and not world.options["resample_layout"]:
            kept["layout_index"] = state.layout_index
        if layouts.is_weighted(world):
            kept[LAYOUT_WEIGHTS] = layouts.Checked(state.memory[LAYOUT_WEIGHTS])
        return kept

    def start(self, world: GridWorld, state: State, key: Array, **choices: Any) -> State:
        map_key, own_key = world.random.split(key)
        chosen = {name: choices.pop(name, None) for name in _spawn_choices(world)}
        state = world.cached(Spawner)(state, map_key, **chosen)
        start = functools.partial(super().start, world, **choices)
        started = world.cached(Contents).guarded(start, "The start")(state, own_key)
        if started is not state and "move" in self.scope.phases:
            warn_if_walled_in(world, started)
        if world.cached(Attributes).of_agents and isinstance(started, GridState):
            return world.cached(Attributes).with_agents_checked(started)
        return started

    def phase_of(self, handler: Any) -> str:
        return "move" if handler.action == ENTER or handler.reach == "bumped" else "interact"

    def phases(self, world: GridWorld, handlers: Sequence[Any]) -> dict[str, list[Phase]]:
        steering = world.cached(_steering)
        groups: dict[Occasion, list[InteractionHandler]] = {}
        for handler in handlers:
            if handler.on:
                groups.setdefault(occasion_of(world, handler), []).append(handler)
        contacts: dict[object, list[Phase]] = {"bumped": [], ENTER: [], "others": []}
        for occasion, group in groups.items():
            contacts.get(occasion.reach, contacts["others"]).append(
                Dispatch(world, group, steering)
            )

        phases = super().phases(world, handlers)
        for name, culprit in (("tick", "The tick"), ("interact", "A handler")):
            phases[name] = [world.cached(Contents).guarded(rule, culprit) for rule in phases[name]]
        phases["move"] = [*contacts["bumped"], movement.Movement(world, steering), *contacts[ENTER]]
        phases["interact"][:0] = contacts["others"]
        if world.agents_leave and self.scope.phases:
            absence = world.cached(Absence)
            phases["interact"] = [absence.idling(rule) for rule in phases["interact"]]
            phases["move"] = [absence.idling(rule) for rule in phases["move"]]
            phases[self.scope.phases[0]].insert(0, absence.count_down)
            phases[self.scope.phases[-1]].append(absence.bring_back)
        if world.cached(Attributes).of_agents and self.scope.phases:
            phases[self.scope.phases[-1]].append(world.cached(Attributes).with_agents_checked)
        return phases

    def try_rules(self, world: GridWorld, example: GridState) -> None:
        world.cached(_steering)
        movement.try_moves(world, example)
        if self.scope.respawn:
            with blaming(f"The `respawn` of scope {self.scope.name!r}"):
                world.backend.probe(world.cached(Absence).homes, example)

    def try_contact(self, world: GridWorld, handler: Any, state: GridState) -> None:
        try_handler(world, handler, state)

    def draw(self, world: GridWorld, state: GridState) -> object:
        return (self.scope.draw or draw_picture)(world, state)

    def text(self, world: GridWorld, state: GridState) -> str:
        return (self.scope.text or draw_text)(world, state)


def _spawn_choices(world: GridWorld) -> tuple[str, ...]:
    return ("layout_index", LAYOUT_WEIGHTS) if layouts.is_weighted(world) else ("layout_index",)


strategy_of.register(GridScope, GridStrategy)

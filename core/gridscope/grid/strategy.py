"""The engine's side of a `GridScope`."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array
from gridscope.engine.actions import ActionSet
from gridscope.engine.config import Config
from gridscope.engine.declarations import as_names
from gridscope.engine.layout import Layout
from gridscope.engine.options import Option
from gridscope.engine.parts import InteractionHandler
from gridscope.engine.probe import blaming
from gridscope.engine.scope import Bounds
from gridscope.engine.state import State
from gridscope.engine.strategy import Phase, Strategy, strategy_of
from gridscope.engine.world import Setup, World
from gridscope.grid import layout_choice, movement, plugin
from gridscope.grid.absence import Absence
from gridscope.grid.bounds import grid_bounds
from gridscope.grid.building import build_world
from gridscope.grid.dispatch import ENTER, Dispatch, Occasion, occasion_of
from gridscope.grid.handlers import usable_standard_handlers
from gridscope.grid.layout_text import read_layout
from gridscope.grid.local_view import VIEW_OPTIONS
from gridscope.grid.maps import spawn_cells
from gridscope.grid.picture import draw_picture
from gridscope.grid.probing import probe_handler
from gridscope.grid.scope import GridScope
from gridscope.grid.settings import LayoutSource
from gridscope.grid.spawn import Spawner, warn_if_walled_in
from gridscope.grid.state import LAYOUT_WEIGHTS, GridState
from gridscope.grid.steering import CARDINAL, ROTATION, WALKING, Steering
from gridscope.grid.text import draw_text
from gridscope.grid.world import GridWorld, contents_of

_ACTION_SETS = {each.name: each for each in (CARDINAL, ROTATION)}
_ACTION_SET = Option(
    "action_set", "cardinal", "Step in four directions, or turn and walk.", choices=[*_ACTION_SETS]
)
_STANDARD_OPTIONS = (
    Option("resample_layout", True, "With several layouts, draw anew at each automatic reset."),
    layout_choice.WEIGHTS,
    *VIEW_OPTIONS,
)


def _overridden(standard: Option, own: Option | None) -> Option:
    """A scope's option that gives only a default and help keeps the standard one's checks.

    The options that configs omit are younger than some scopes, whose own of that name win wholly.
    """
    if own is None:
        return standard
    if standard.omit_default or own != Option(own.name, own.default, own.help):
        return own
    return replace(standard, default=own.default, help=own.help or standard.help)


def _steering(world: GridWorld) -> Steering:
    moves = world.definition.moves
    return Steering(world, moves, has_facing=world.has_facing, has_preset=bool(world.preset))


class GridStrategy(Strategy):
    scope: GridScope[Any]

    standard_plugin: ClassVar[object] = plugin
    yielding_names = ("pixels", "local_pixels", "map", "on_map")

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
        return Layout(name, source)

    def read_layout(self, source: object) -> Layout:
        scope = self.scope
        return read_layout(
            source, f" {scope.spawn_marks}", scope.parse_layout, scope.convert_layout
        )

    def layout_named(self, name: str) -> Layout | None:
        return self.scope.layout_named(name) if self.scope.layout_named else None

    def settle_layout(self, layout: Layout, given: Mapping[str, object]) -> Layout:
        settled = self.scope.settle_layout(layout, given) if self.scope.settle_layout else layout
        return layout if settled is layout else self.read_layout(settled)

    def agents_in(self, layout: Layout) -> int:
        return len(spawn_cells(layout, self.scope.spawn_marks)) or self.scope.n_agents

    def actions(self, config: Config) -> ActionSet:
        if self.scope.actions or not self.scope.facing:
            return self.scope.actions or WALKING
        return _ACTION_SETS[config.options["action_set"]]

    def world(self, setup: Setup, choose: Callable[[World], list[InteractionHandler]]) -> World:
        return build_world(self.scope, setup, choose)

    def identity(self, world: GridWorld) -> object:
        types = [
            (kind.name, int(kind.max_state), bool(kind.on_top), bool(kind.can_place_on))
            for kind in world.objects
        ]
        scope, rule = self.scope, self.scope.collisions
        moving = None if callable(rule) else rule, dict(scope.moves), scope.facing
        return types, dict(world.legend), world.actions.names, moving

    def standard_handlers(self, world: GridWorld) -> Sequence[str]:
        wanted = as_names(self.scope.standard_handlers)
        return [name for name in usable_standard_handlers(world) if name in wanted]

    def events(self) -> Sequence[str]:
        return (*self.scope.events, *movement.EVENTS)

    def state_bounds(self, world: GridWorld) -> Bounds:
        return {**super().state_bounds(world), **grid_bounds(world)}

    def reset_choices(self, world: GridWorld) -> tuple[str, ...]:
        return (*_spawn_choices(world), *super().reset_choices(world))

    def kept_choices(self, world: GridWorld, state: GridState) -> dict[str, object]:
        kept: dict[str, object] = {}
        if len(world.layout_maps) > 1 and not world.options["resample_layout"]:
            kept["layout_index"] = state.layout_index
        if layout_choice.is_weighted(world):
            kept[LAYOUT_WEIGHTS] = layout_choice.Checked(state.memory[LAYOUT_WEIGHTS])
        return kept

    def start(self, world: GridWorld, state: State, key: Array, **choices: object) -> State:
        map_key, own_key = world.random.split(key)
        chosen = {name: choices.pop(name, None) for name in _spawn_choices(world)}
        state = world.cached(Spawner)(state, map_key, **chosen)
        start = contents_of(world).guarded(functools.partial(super().start, world), "The start")
        started = start(state, own_key, **choices)
        if started is not state and "move" in self.scope.phases:
            warn_if_walled_in(world, started)
        return started

    def phase_of(self, handler: InteractionHandler) -> str:
        return "move" if handler.action == ENTER or handler.reach == "bumped" else "interact"

    def phases(
        self, world: GridWorld, handlers: Sequence[InteractionHandler]
    ) -> dict[str, list[Phase]]:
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
            phases[name] = [contents_of(world).guarded(rule, culprit) for rule in phases[name]]
        phases["move"] = [*contacts["bumped"], movement.Movement(world, steering), *contacts[ENTER]]
        phases["interact"][:0] = contacts["others"]
        if world.agents_leave and self.scope.phases:
            absence = world.cached(Absence)
            phases["interact"] = [absence.idling(rule) for rule in phases["interact"]]
            phases["move"] = [absence.idling(rule) for rule in phases["move"]]
            phases[self.scope.phases[0]].insert(0, absence.count_down)
            phases[self.scope.phases[-1]].append(absence.bring_back)
        return phases

    def probe_rules(self, world: GridWorld, example: GridState) -> None:
        world.cached(_steering)
        movement.probe_moves(world, example)
        if self.scope.respawn:
            with blaming(f"The `respawn` of scope {self.scope.name!r}"):
                runtime_of(world.backend).probe(world.cached(Absence).homes, example)

    def probe_contact(
        self, world: GridWorld, handler: InteractionHandler, state: GridState
    ) -> None:
        probe_handler(world, handler, world.cached(_steering), state)

    def draw(self, world: GridWorld, state: GridState) -> object:
        return (self.scope.draw or draw_picture)(world, state)

    def text(self, world: GridWorld, state: GridState) -> str:
        return (self.scope.text or draw_text)(world, state)


def _spawn_choices(world: GridWorld) -> tuple[str, ...]:
    return (
        ("layout_index", LAYOUT_WEIGHTS) if layout_choice.is_weighted(world) else ("layout_index",)
    )


strategy_of.register(GridScope, GridStrategy)

"""The engine's side of a `GridScope`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from gridscope.arrays.tree import Array
from gridscope.engine.actions import ActionSet
from gridscope.engine.config import Config
from gridscope.engine.layout import Layout
from gridscope.engine.options import Option
from gridscope.engine.parts import InteractionHandler, as_names
from gridscope.engine.state import State
from gridscope.engine.strategy import Phase, Strategy, strategy_of
from gridscope.engine.world import Setup, World
from gridscope.errors import ConfigError
from gridscope.grid import movement, plugin
from gridscope.grid.dispatch import ENTER, Dispatch, probe_handler
from gridscope.grid.handlers import usable_standard_handlers
from gridscope.grid.layout_text import read_layout
from gridscope.grid.local_view import VIEW_OPTIONS
from gridscope.grid.maps import spawn_cells
from gridscope.grid.picture import draw_picture
from gridscope.grid.scope import GridScope, LayoutSource
from gridscope.grid.spawn import Spawner
from gridscope.grid.text import draw_text
from gridscope.grid.world import GridWorld

if TYPE_CHECKING:
    pass

_ACTION_SETS = {each.name: each for each in (movement.CARDINAL, movement.ROTATION)}
_ACTION_SET = Option(
    "action_set", "cardinal", "Step in four directions, or turn and walk.", choices=[*_ACTION_SETS]
)
_STANDARD_OPTIONS = (
    Option("resample_layout", True, "With several layouts, draw anew at each automatic reset."),
    *VIEW_OPTIONS,
)


def _overridden(standard: Option, own: Option | None) -> Option:
    """A scope's option that gives only a default and help keeps the standard one's checks."""
    if own is None:
        return standard
    if own != Option(own.name, own.default, own.help):
        return own
    return replace(standard, default=own.default, help=own.help or standard.help)


class GridStrategy(Strategy):
    scope: GridScope

    standard_plugin: ClassVar[Any] = plugin

    def options(self) -> dict[str, Option]:
        standard = (*([] if self.scope.actions else [_ACTION_SET]), *_STANDARD_OPTIONS)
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

    def read_layout(self, source: Any) -> Layout:
        return read_layout(source, f" {self.scope.spawn_marks}", self.scope.parse_layout)

    def layout_named(self, name: str) -> Layout | None:
        return self.scope.layout_named(name) if self.scope.layout_named else None

    def settle_layout(self, layout: Layout, given: Mapping[str, object]) -> Layout:
        settled = self.scope.settle_layout(layout, given) if self.scope.settle_layout else layout
        return layout if settled is layout else self.read_layout(settled)

    def phase_of(self, handler: InteractionHandler) -> str:
        return "move" if handler.action == ENTER else "interact"

    def agents_in(self, layout: Layout) -> int:
        return len(spawn_cells(layout, self.scope.spawn_marks)) or self.scope.n_agents

    def actions(self, config: Config) -> ActionSet:
        return self.scope.actions or _ACTION_SETS[config.options["action_set"]]

    def world(self, setup: Setup, choose: Callable[[World], list[InteractionHandler]]) -> World:
        config = setup.config
        if not config.layouts:
            raise ConfigError(f"Scope {self.scope.name!r} has no default layout. Pass `layout=`.")
        draft = GridWorld(setup, (), lenient=True)
        try:
            added = [kind for handler in choose(draft) for kind in handler.objects]
        except ConfigError:
            # An unknown character, read as floor, is the likelier cause, unless a handler adds it.
            if draft._ids._guessed and not config.handlers:
                GridWorld(setup, (), lenient=False)
            raise
        if added or draft._ids._guessed:
            return GridWorld(setup, added, lenient=False)
        draft._ids._lenient = False
        return draft

    def standard_handlers(self, world: GridWorld) -> Sequence[str]:
        wanted = as_names(self.scope.standard_handlers)
        return [name for name in usable_standard_handlers(world) if name in wanted]

    def events(self) -> Sequence[str]:
        return (*self.scope.events, *movement.EVENTS)

    def reset_choices(self, world: GridWorld) -> tuple[str, ...]:
        return ("layout_index", *super().reset_choices(world))

    def kept_choices(self, world: GridWorld, state: Any) -> dict[str, Any]:
        is_kept = len(world.layout_maps) > 1 and not world.options["resample_layout"]
        return {"layout_index": state.layout_index} if is_kept else {}

    def start(self, world: GridWorld, state: State, key: Array, **choices: Any) -> State:
        map_key, own_key = world.random.split(key)
        state = world.cached(Spawner)(state, map_key, choices.pop("layout_index", None))
        return super().start(world, state, own_key, **choices)

    def phases(
        self, world: GridWorld, handlers: Sequence[InteractionHandler]
    ) -> dict[str, list[Phase]]:
        phases = super().phases(world, handlers)
        phases["move"] = [movement.Movement(world, self.scope.collisions)]
        if entered := [h for h in handlers if h.on and h.action == ENTER]:
            phases["move"].append(Dispatch(world, entered).on_entered_cells)
        if faced := [h for h in handlers if h.on and h.action != ENTER]:
            phases["interact"].insert(0, Dispatch(world, faced).on_faced_cells)
        return phases

    def probe_contact(self, world: GridWorld, handler: InteractionHandler, state: Any) -> None:
        probe_handler(world, handler, state)

    def draw(self, world: GridWorld, state: Any) -> Any:
        return (self.scope.draw or draw_picture)(world, state)

    def text(self, world: GridWorld, state: Any) -> str:
        return (self.scope.text or draw_text)(world, state)


strategy_of.register(GridScope, GridStrategy)

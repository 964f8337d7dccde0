"""A scope in which agents walk on a map."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from gridscope.arrays.tree import Array
from gridscope.engine.actions import ActionSet
from gridscope.engine.config import Config
from gridscope.engine.layout import Layout
from gridscope.engine.options import Option
from gridscope.engine.parts import InteractionHandler, as_names
from gridscope.engine.scope import Options, Phase, Scope
from gridscope.engine.state import State
from gridscope.engine.world import World
from gridscope.errors import ConfigError, PluginError, suggest
from gridscope.grid import collisions, movement, plugin
from gridscope.grid.dispatch import ENTER, Dispatch, probe_handler
from gridscope.grid.handlers import STANDARD_HANDLERS, usable_standard_handlers
from gridscope.grid.layout_text import read_layout
from gridscope.grid.local_view import VIEW_OPTIONS
from gridscope.grid.maps import spawn_cells
from gridscope.grid.objects import ObjectType
from gridscope.grid.picture import draw_picture
from gridscope.grid.spawn import Spawner
from gridscope.grid.state import DIRECTIONS
from gridscope.grid.text import draw_text
from gridscope.grid.world import GridWorld

if TYPE_CHECKING:
    from gridscope.grid.pen import Pen

_LayoutSource: TypeAlias = str | Sequence[str] | os.PathLike[str]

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


@dataclass(frozen=True, eq=False, kw_only=True)
class GridScope(Scope):
    """A `Scope` with a map, objects and walking agents. Its hooks get a `GridWorld`.

    Args:
        options: its own. One with a standard option's name, as in `gs.Option("view_radius", 2)`,
            changes that option's default.
        layouts: `{name: text, rows or Path}`, or `Layout` objects. The first is the default.
        objects: its own object types, or a function of the config that returns them. They are
            numbered by name, after the common ones.
        extra_objects: types numbered after all others, so that adding one shifts no id.
        actions: an `ActionSet`. By default the option `action_set` chooses a standard one.
        collisions: "random_priority", "everyone_stays" or "involved_stay".
        legend: `{character: type name}`, replacing the common `#`, `C`, `K` and `D`.
        spawn_marks: the character where agents start, in reading order; or one for each agent.
        start_facing: a name from `gs.DIRECTIONS`. By default each facing is random.
        standard_handlers: which of pick_up, drop, dispense, counter and door apply.
        parse_layout: `parse_layout(text, name)` reads a file format of the scope's own. It
            returns a `Layout`, or None for a plain map.
        agent_sprite: `agent_sprite(pen, agent, direction)` draws an agent.
        overlay: `overlay(world, state, pen_at)` draws what the maps do not hold, where
            `pen_at(row, column)` gives a cell's pen.
        caption: `caption(world, state)` gives lines to show under the picture.
    """

    layouts: Mapping[str, _LayoutSource] | Sequence[Layout] = field(default_factory=dict)
    objects: Sequence[ObjectType] | Callable[[Config], Sequence[ObjectType]] = ()
    extra_objects: Sequence[ObjectType] = ()
    actions: ActionSet | None = None
    features: Sequence[str] | Callable[[Options], Sequence[str]] = (
        "agent_pos",
        "agent_dir",
        "full_map_encoding",
        "can_move_direction",
        "inventory",
    )
    collisions: str = "random_priority"
    legend: Mapping[str, str] | None = None
    spawn_marks: str = "+"
    start_facing: str | None = None
    standard_handlers: Sequence[str] = STANDARD_HANDLERS
    parse_layout: Callable[[str, str], Layout | None] | None = None
    agent_sprite: Callable[[Pen, int, int], None] | None = None
    overlay: Callable[[Any, Any, Callable[[int, int], Pen]], None] | None = None
    caption: Callable[[Any, Any], Sequence[str]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for setting, values, known in (
            ("collisions", [self.collisions], collisions.RULES),
            ("start_facing", [self.start_facing or "up"], DIRECTIONS),
            ("standard_handlers", as_names(self.standard_handlers), STANDARD_HANDLERS),
        ):
            for value in set(values) - set(known):
                raise PluginError(
                    f"Scope {self.name!r} has {value!r} in {setting}. {suggest(value, known)}"
                )

    _standard_plugin: ClassVar[Any] = plugin

    def _all_options(self) -> dict[str, Option]:
        standard = (*([] if self.actions else [_ACTION_SET]), *_STANDARD_OPTIONS)
        own = super()._all_options()
        return own | {each.name: _overridden(each, own.get(each.name)) for each in standard}

    def _named_layouts(self) -> list[Layout]:
        if isinstance(self.layouts, Mapping):
            return [self._named_layout(name, source) for name, source in self.layouts.items()]
        return list(self.layouts)

    def _named_layout(self, name: str, source: _LayoutSource) -> Layout:
        if isinstance(source, os.PathLike):
            return replace(self._read_layout(source), name=name)
        return Layout(name, source)

    def _read_layout(self, source: Any) -> Layout:
        return read_layout(source, f" {self.spawn_marks}", self.parse_layout)

    def _agents_in(self, layout: Layout) -> int:
        return len(spawn_cells(layout, self.spawn_marks)) or self.n_agents

    def _actions(self, config: Config) -> ActionSet:
        return self.actions or _ACTION_SETS[config.options["action_set"]]

    def _world(self, config: Config, choose: Callable[[World], list[InteractionHandler]]) -> World:
        if not config.layouts:
            raise ConfigError(f"Scope {self.name!r} has no default layout. Pass `layout=`.")
        draft = GridWorld(self, config, (), lenient=True)
        try:
            added = [kind for handler in choose(draft) for kind in handler.objects]
        except ConfigError:
            # An unknown character, read as floor, is the likelier cause, unless a handler adds it.
            if draft._ids._guessed and not config.handlers:
                GridWorld(self, config, (), lenient=False)
            raise
        if added or draft._ids._guessed:
            return GridWorld(self, config, added, lenient=False)
        draft._ids._lenient = False
        return draft

    def _standard_handlers(self, world: GridWorld) -> Sequence[str]:
        wanted = as_names(self.standard_handlers)
        return [name for name in usable_standard_handlers(world) if name in wanted]

    def _all_events(self) -> Sequence[str]:
        return (*self.events, *movement.EVENTS)

    def _reset_choices(self) -> tuple[str, ...]:
        return ("layout_index", *super()._reset_choices())

    def _kept_choices(self, world: GridWorld, state: Any) -> dict[str, Any]:
        is_kept = len(world.layout_maps) > 1 and not world.options["resample_layout"]
        return {"layout_index": state.layout_index} if is_kept else {}

    def _start(self, world: GridWorld, state: State, key: Array, **choices: Any) -> State:
        map_key, own_key = world.random.split(key)
        state = world.cached(Spawner)(state, map_key, choices.pop("layout_index", None))
        return super()._start(world, state, own_key, **choices)

    def _phases(
        self, world: GridWorld, handlers: Sequence[InteractionHandler]
    ) -> dict[str, list[Phase]]:
        phases = super()._phases(world, handlers)
        phases["move"] = [movement.Movement(world, self.collisions)]
        if entered := [h for h in handlers if h.on and h.action == ENTER]:
            phases["move"].append(Dispatch(world, entered).on_entered_cells)
        if faced := [h for h in handlers if h.on and h.action != ENTER]:
            phases["interact"].insert(0, Dispatch(world, faced).on_faced_cells)
        return phases

    def _probe_contact(self, world: GridWorld, handler: InteractionHandler, state: Any) -> None:
        probe_handler(world, handler, state)

    def _draw(self, world: GridWorld, state: Any) -> Any:
        return (self.draw or draw_picture)(world, state)

    def _text(self, world: GridWorld, state: Any) -> str:
        return (self.text or draw_text)(world, state)

"""A scope in which agents walk on a map."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from gridscope.engine.actions import ActionSet
from gridscope.engine.config import Config
from gridscope.engine.layout import Layout
from gridscope.engine.parts import as_names
from gridscope.engine.scope import Options, Scope
from gridscope.errors import PluginError, suggest
from gridscope.grid import collisions
from gridscope.grid.handlers import STANDARD_HANDLERS
from gridscope.grid.objects import ObjectType
from gridscope.grid.state import DIRECTIONS
from gridscope.grid.world import GridWorld
from gridscope.typevars import StateT

if TYPE_CHECKING:
    from gridscope.grid.pen import Pen

LayoutSource: TypeAlias = str | Sequence[str] | os.PathLike[str]


@dataclass(frozen=True, eq=False, kw_only=True)
class GridScope(Scope[StateT, GridWorld]):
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
        layout_named: `layout_named(name)` makes a layout for a name that is not listed, or None.
        settle_layout: `settle_layout(layout, given)` adapts each layout to the arguments that
            this call of `gs.make` was given.
        agent_sprite: `agent_sprite(pen, agent, direction)` draws an agent.
        overlay: `overlay(world, state, pen_at)` draws what the maps do not hold, where
            `pen_at(row, column)` gives a cell's pen.
        caption: `caption(world, state)` gives lines to show under the picture.
    """

    layouts: Mapping[str, LayoutSource] | Sequence[Layout] = field(default_factory=dict)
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
    layout_named: Callable[[str], Layout | None] | None = None
    settle_layout: Callable[[Layout, Options], Layout] | None = None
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

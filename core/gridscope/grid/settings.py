"""The arguments that `GridScope` documents. They are apart so that a world can read them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from gridscope.arrays.tree import Array
from gridscope.engine.actions import ActionSet
from gridscope.engine.config import Config, Layout
from gridscope.engine.parts import check_fields
from gridscope.engine.scope import Options, Scope
from gridscope.engine.state import StateT
from gridscope.engine.world import WorldT
from gridscope.errors import PluginError, suggest
from gridscope.grid.draw.pen import Pen
from gridscope.grid.draw.sprites import Decal
from gridscope.grid.objects import Attribute, ObjectType, as_attributes
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.steering import MOVES, RULES, Offset, as_offset

LayoutSource: TypeAlias = str | Sequence[str] | os.PathLike[str] | tuple[int, int]


@dataclass(frozen=True, eq=False, kw_only=True)
class GridSettings(Scope[StateT, WorldT]):
    preset: str | None = None
    layouts: Mapping[str, LayoutSource] | Sequence[Layout] = field(default_factory=dict)
    objects: Sequence[ObjectType] | Callable[[Config], Sequence[ObjectType]] = ()
    extra_objects: Sequence[ObjectType] = ()
    attributes: Sequence[Attribute] | Callable[[Config], Sequence[Attribute]] = ()
    generate: Callable[[WorldT, GridState, Array], GridState] | None = None
    legend: Mapping[str, str] | None = None
    standard_handlers: Sequence[str] = ()

    actions: ActionSet | Callable[[WorldT], ActionSet] | None = None
    moves: Mapping[str, str | Offset | None] = field(default_factory=dict)
    facing: bool = True
    passable: Callable[[WorldT, StateT, Array], Array] | None = None
    collisions: str | Callable[[WorldT, StateT, Array, Array, Array], Array] = "random_priority"

    spawn_marks: str = "+"
    spawn_on: Sequence[str] = ("empty",)
    start_facing: str | None = None
    agents_leave: bool = False
    respawn: Callable[[WorldT, StateT], Array] | None = None

    parse_layout: Callable[[str, str], Layout | None] | None = None
    convert_layout: Callable[[Any, str], Layout | None] | None = None
    layout_named: Callable[[str], Layout | None] | None = None
    settle_layout: Callable[[Layout, Options], Layout] | None = None

    agent_sprite: Callable[[Pen, int, int], None] | None = None
    decals: Callable[[WorldT], Iterable[Decal[StateT]]] | None = None
    overlay: Callable[[WorldT, StateT, Callable[[int, int], Pen]], None] | None = None
    caption: Callable[[WorldT, StateT], Sequence[str]] | None = None
    view: Callable[[WorldT], Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_types()
        rules = [] if callable(self.collisions) else [self.collisions or ""]
        for option in self.options:
            if option.name == self.collisions:
                rules = [*map(str, option.choices or rules)]
        self._require_known("collisions", rules, RULES)
        self._require_known("start_facing", [self.start_facing or None], DIRECTIONS)
        self._require_known("moves", [m for m in self.moves.values() if not as_offset(m)], MOVES)
        if self.respawn and not self.agents_leave:
            raise self._fault("`respawn`, so it needs `agents_leave=True` too.")
        if self.start_facing and not self.facing:
            raise self._fault("both `start_facing` and `facing=False`. Give only one.")

    def _require_known(self, setting: str, values: Iterable[object], known: Sequence[str]) -> None:
        for value in values:
            if value is not None and not (isinstance(value, str) and value in known):
                raise self._fault(f"{value!r:.60} in {setting}. {suggest(value, known)}")

    def _check_types(self) -> None:
        functions = ("passable", "respawn", "agent_sprite", "decals", "overlay", "caption", "view")
        readers = ("parse_layout", "convert_layout", "layout_named", "settle_layout")
        check_fields(self, Callable, "a function", *functions, *readers, "generate")
        if not callable(self.attributes):
            as_attributes(self.attributes, f"Scope {self.name!r}")
        check_fields(self, str | Callable, "a name or a function", "collisions")
        check_fields(self, str, "text", "preset", "spawn_marks", "start_facing")
        check_fields(self, bool, "True or False", "facing", "agents_leave")
        if isinstance(self.actions, type):
            raise self._fault("a class in `actions`, which must be a gs.ActionSet or give one.")
        check_fields(self, Mapping, "a dict", "legend", "moves")
        check_fields(self, Iterable, "a dict or a list", "layouts", "extra_objects")
        check_fields(self, Iterable | Callable, "a list or a function", "objects")
        for name in ("layouts", "objects", "extra_objects", "moves", "spawn_marks"):
            if getattr(self, name) is None:
                raise self._fault(f"{name}=None. Leave it out, or give an empty one.")
        for char, name in (self.legend or {}).items():
            if not (isinstance(char, str) and len(char) == 1 and isinstance(name, str)):
                raise self._fault(
                    f"{char!r:.40}: {name!r:.40} in legend. Map one character to a name."
                )

    def _fault(self, problem: str) -> PluginError:
        return PluginError(f"Scope {self.name!r} has {problem}")

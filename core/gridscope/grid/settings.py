"""The arguments that `GridScope` documents. They are apart so that a world can read them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from gridscope.arrays.tree import Array
from gridscope.engine.actions import ActionSet
from gridscope.engine.config import Config
from gridscope.engine.layout import Layout
from gridscope.engine.parts import as_names
from gridscope.engine.scope import Options, Scope
from gridscope.errors import PluginError, suggest
from gridscope.grid import cogrid
from gridscope.grid.collisions import RULES
from gridscope.grid.decal import Decal
from gridscope.grid.objects import ObjectType
from gridscope.grid.pen import Pen
from gridscope.grid.state import DIRECTIONS
from gridscope.grid.steering import MOVES
from gridscope.typevars import StateT, WorldT

LayoutSource: TypeAlias = str | Sequence[str] | os.PathLike[str]

CARRYING = ("pick_up", "drop", "dispense", "counter")
STANDARD_HANDLERS = (*CARRYING, "door")
PRESETS = ("cogrid",)


@dataclass(frozen=True, eq=False, kw_only=True)
class GridSettings(Scope[StateT, WorldT]):
    preset: str | None = "cogrid"
    layouts: Mapping[str, LayoutSource] | Sequence[Layout] = field(default_factory=dict)
    objects: Sequence[ObjectType] | Callable[[Config], Sequence[ObjectType]] = ()
    extra_objects: Sequence[ObjectType] = ()
    legend: Mapping[str, str] | None = None
    features: Sequence[str] | Callable[[Options], Sequence[str]] = cogrid.FEATURES
    standard_handlers: Sequence[str] = STANDARD_HANDLERS

    actions: ActionSet | None = None
    moves: Mapping[str, str | None] = field(default_factory=dict)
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

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_types()
        for setting, values, known in (
            ("preset", [self.preset], PRESETS),
            ("collisions", [None if callable(self.collisions) else self.collisions or ""], RULES),
            ("start_facing", [self.start_facing or None], DIRECTIONS),
            ("standard_handlers", as_names(self.standard_handlers), STANDARD_HANDLERS),
            ("moves", self.moves.values(), MOVES),
        ):
            for value in values:
                if value is not None and not (isinstance(value, str) and value in known):
                    raise self._fault(f"{value!r:.60} in {setting}. {suggest(value, known)}")
        if self.respawn and not self.agents_leave:
            raise self._fault("`respawn`, so it needs `agents_leave=True` too.")
        if self.start_facing and not self.facing:
            raise self._fault("both `start_facing` and `facing=False`. Give only one.")
        if self.features is cogrid.FEATURES and not self.preset:
            facing = ("agent_dir",) if self.facing else ()
            object.__setattr__(self, "features", ("agent_pos", *facing, "map"))

    def _check_types(self) -> None:
        functions = ("passable", "respawn", "agent_sprite", "decals", "overlay", "caption")
        readers = ("parse_layout", "convert_layout", "layout_named", "settle_layout")
        expected: dict[str, tuple[Any, str]] = {
            "layouts": (Mapping | Iterable, "a dict of maps by name, or a list of gs.Layout"),
            "objects": (Iterable | Callable, "a list of gs.ObjectType, or a function"),
            "extra_objects": (Iterable, "a list of gs.ObjectType"),
            "legend": (Mapping | None, "a dict of type names by character"),
            "moves": (Mapping, "a dict of moves by action name"),
            "facing": (bool, "True or False"),
            "agents_leave": (bool, "True or False"),
            **dict.fromkeys((*functions, *readers), (Callable | None, "a function")),
        }
        for name, (kind, words) in expected.items():
            if not isinstance(value := getattr(self, name), kind) or isinstance(value, str):
                raise self._fault(f"{name}={value!r:.60}, but it must be {words}.")
        if not isinstance(self.spawn_marks, str):
            raise self._fault(f"spawn_marks={self.spawn_marks!r:.60}, but it must be text.")

    def _fault(self, problem: str) -> PluginError:
        return PluginError(f"Scope {self.name!r} has {problem}")

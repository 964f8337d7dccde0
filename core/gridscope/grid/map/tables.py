"""Object types and layouts, compiled to lookup tables and to padded arrays of type ids."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gridscope.arrays.backend import Backend
from gridscope.arrays.tree import Array
from gridscope.engine.config import Layout
from gridscope.engine.config.frozen import UnknownName
from gridscope.engine.parts import as_names
from gridscope.errors import LayoutError, PluginError, suggest
from gridscope.grid.map.cells import Geometry
from gridscope.grid.objects import BARE_FLOOR, EMPTY, MAX_CELL_STATE, WALL_TYPE, ObjectType

MAX_TABLE_ENTRIES = 2**26

UNMARKED = -1


class ObjectIds(Mapping[str, int]):
    """A world's type ids by name. Added types come last, so that they shift no other id.

    Args:
        common: the preset's types before the scope's own, and `last` has those after them.

    Attributes:
        types: the types by id.
        common: the first of them, which every scope of this preset has.
        missed: the unknown names that were looked up.
    """

    def __init__(
        self,
        common: Sequence[ObjectType],
        own: Sequence[ObjectType],
        last: Sequence[ObjectType],
        added: Sequence[ObjectType],
    ) -> None:
        for kind in (*own, *added):
            if not isinstance(kind, ObjectType):
                raise PluginError(f"Objects must be gs.ObjectType, but one is {kind!r:.80}.")
        self.common = common
        by_name = sorted(own, key=lambda kind: kind.name)
        self.types = (*self.common, *by_name, *last, *dict.fromkeys(added))
        if len(self.types) > MAX_CELL_STATE:
            raise PluginError(f"A world can have at most {MAX_CELL_STATE} object types.")
        self.missed: dict[str, None] = {}
        self._ids: dict[str, int] = {}
        for number, kind in enumerate(self.types):
            if (first := self._ids.setdefault(kind.name, number)) != number:
                is_presets = self.types[first] in (*common, *last)
                can_decline = is_presets and kind.name not in (BARE_FLOOR.name, WALL_TYPE.name)
                other_cure = ", or decline the preset with `preset=None`" if can_decline else ""
                raise PluginError(
                    f"There are two object types called {kind.name!r}. Rename one{other_cure}."
                )

    def __getitem__(self, name: str) -> int:
        try:
            return self._ids[name]
        except KeyError:
            self.missed[name] = None
            hint = suggest(name, self._ids)
            raise UnknownName(f"There is no object type {name!r}. {hint}") from None

    def __contains__(self, name: object) -> bool:
        return name in self._ids

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)


class PropertyTable:
    """One property of every type in every state. Call it with arrays of ids and states."""

    def __init__(self, backend: Backend, types: Sequence[ObjectType], name: str) -> None:
        self._backend = backend
        rules = [getattr(kind, name) for kind in types]
        varying = [kind for kind, rule in zip(types, rules, strict=True) if callable(rule)]
        self._states = 1 + max((kind.max_state for kind in varying), default=0)
        if len(types) * self._states > MAX_TABLE_ENTRIES:
            raise PluginError(
                f"{len(types):,} object types with up to {self._states:,} states are past the "
                f"limit of {MAX_TABLE_ENTRIES:,} entries for {name}. Use fewer types or states."
            )
        values = np.zeros((len(types), self._states), bool)
        for row, kind, rule in zip(values, types, rules, strict=True):
            if callable(rule):
                own = [bool(rule(kind.values_of(state))) for state in range(kind.max_state + 1)]
                row[:], row[: len(own)] = own[-1], own
            else:
                row[:] = rule
        self.names = tuple(kind.name for kind, row in zip(types, values, strict=True) if row.any())
        self._table = backend.constant(values.ravel())
        # The maps are int16, and NumPy is quickest where it need not widen them.
        self._stride = np.array(self._states, np.int16 if values.size < 2**15 else np.int32)
        self._last = np.array(self._states - 1, np.int16)

    def __call__(self, object_type: Array, object_state: Array) -> Array:
        if self._states == 1:
            return self._backend.take(self._table, object_type)
        state = self._backend.xp.minimum(object_state, self._last)
        return self._backend.take(self._table, object_type * self._stride + state)


def legend_of(ids: ObjectIds, common: Mapping[str, str] | None, marks: str) -> dict[str, str]:
    """Return the type name for each character. A scope's own types may take a common one's."""
    if common is None:
        common = {kind.char: kind.name for kind in ids.common if kind.char}
    own: dict[str, str] = {}
    for kind in ids.types[len(ids.common) :]:
        if kind.char is None:
            continue
        if kind.char in own or kind.char in f" {marks}":
            other = own.get(kind.char, "the floor")
            raise PluginError(
                f"Object type {kind.name!r} has the character {kind.char!r}, and so has {other}. "
                "Choose another."
            )
        own[kind.char] = kind.name
    return {" ": "empty", **common, **own}


class Maps:
    """NumPy tables over all of an env's layouts.

    Attributes:
        sizes: (layouts, 2) heights and widths before padding.
        types: (layouts, height, width) type ids of the ground.
        tops: likewise, of what lies on top.
        starts: (layouts, height, width) masks of the cells where an agent may start at random.
        spawns: (layouts, agents) flat cells, or UNMARKED for an agent to be placed at random.
    """

    def __init__(self, world: Geometry) -> None:
        scope: Any = world.definition
        layouts, legend, ids = world.config.layouts, world.legend, world.ids
        marks, n_agents = scope.spawn_marks, world.n_agents
        self.sizes = np.array([(len(each.rows), len(each.rows[0])) for each in layouts], np.int32)
        self.height, self.width = self.sizes.max(axis=0).tolist()
        contents = dict.fromkeys(marks, (EMPTY, EMPTY))
        contents = {char: _layered(name, world) for char, name in legend.items()} | contents
        chars = sorted(contents)
        # Each cell's place in `chars`, and one more for padding.
        codes = np.full((len(layouts), self.height, self.width), len(chars), np.int16)
        code_points = np.array([ord(char) for char in chars])
        self.spawns = np.full((len(layouts), n_agents), UNMARKED, np.int32)
        for layout, (height, width), own, spawns in zip(
            layouts, self.sizes, codes, self.spawns, strict=True
        ):
            if unknown_characters([layout], legend, marks):
                raise _unknown_character(layout, legend, marks)
            text = np.frombuffer("".join(layout.rows).encode("utf-32-le"), "<u4")
            own[:height, :width] = np.searchsorted(code_points, text).reshape(height, width)
            marked = spawn_cells(layout, marks)[:n_agents]
            spawns[: len(marked)] = [row * self.width + column for row, column in marked]

        ground, top = np.array([*map(contents.get, chars), (ids["wall"], EMPTY)], np.int16).T
        allowed = [ids[name] for name in as_names(scope.spawn_on)] + [EMPTY] * bool(scope.generate)
        can_start = np.isin(ground, allowed) & np.isin(top, [EMPTY, *allowed])
        self.types, self.tops, self.starts = ground[codes], top[codes], can_start[codes]
        is_room = can_start | np.array([*(char in marks for char in chars), False])
        for layout, room in zip(layouts, is_room[codes].sum(axis=(1, 2)), strict=True):
            if room < n_agents:
                raise LayoutError(
                    f"{layout.locate(0, 0)}: the map that starts here has {room} free "
                    f"{'cell' if room == 1 else 'cells'} in its {len(layout.rows)} rows and "
                    f"{len(layout.rows[0])} columns, too few for {n_agents} agents. Add floor "
                    "(a space), or lower n_agents."
                )


def _layered(name: str, world: Geometry) -> tuple[int, int]:
    """Return the ids of the ground and the top for a legend's entry, such as "box on goal"."""
    (top, on, ground), ids, types = name.partition(" on "), world.ids, world.objects
    if name in ids or not on:
        return (EMPTY, ids[name]) if types[ids[name]].on_top else (ids[name], EMPTY)
    if not types[ids[top]].on_top or types[ids[ground]].on_top:
        raise PluginError(
            f"The legend has {name!r}, so {top!r} needs `on_top=True`, and {ground!r} must not "
            "have it."
        )
    return ids[ground], ids[top]


def unknown_characters(
    layouts: Sequence[Layout], legend: Mapping[str, str], marks: str
) -> list[str]:
    used = set[str]().union(*("".join(layout.rows) for layout in layouts))
    return sorted(used.difference(legend, marks))


def spawn_cells(layout: Layout, marks: str) -> list[tuple[int, int]]:
    """Return the marked cells by agent: in reading order, or by mark if there are several."""
    found = [
        (marks.index(char), row, column)
        for row, text in enumerate(layout.rows)
        if any(mark in text for mark in marks)
        for column, char in enumerate(text)
        if char in marks
    ]
    found.sort()
    if len(marks) > 1:
        for agent, (mark, row, column) in enumerate(found):
            if mark != agent:
                problem = "twice" if mark < agent else f"but no {marks[agent]!r}"
                raise LayoutError(
                    f"{layout.locate(row, column)}: the map has the start {marks[mark]!r} "
                    f"{problem}. Number the agents in order from {marks[0]!r}, each once."
                )
    return [(row, column) for _, row, column in found]


def _unknown_character(layout: Layout, legend: Mapping[str, str], marks: str) -> LayoutError:
    row, column, char = next(
        (row, column, char)
        for row, text in enumerate(layout.rows)
        for column, char in enumerate(text)
        if char not in legend and char not in marks
    )
    entries = [f"{key!r} {name}" for key, name in legend.items()]
    entries += [f"{marks!r} an agent's start"] if marks else []
    title = (
        " If this line is a title or a comment, remove it."
        if row in (0, len(layout.rows) - 1)
        else ""
    )
    return LayoutError(
        f"{layout.locate(row, column)} has the unknown character {char!r}. Use one from the "
        f"legend: {', '.join(entries)}.{title}"
    )

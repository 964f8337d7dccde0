"""Layouts as arrays of type ids, padded to one size, with the agents' starting cells."""

from collections.abc import Mapping, Sequence

import numpy as np

from gridscope.engine.layout import Layout
from gridscope.errors import LayoutError, PluginError
from gridscope.grid.objects import COMMON_OBJECTS, EMPTY, WALL, ObjectType
from gridscope.grid.tables import ObjectIds

UNMARKED = -1


def legend_of(
    types: Sequence[ObjectType], common: Mapping[str, str] | None, marks: str
) -> dict[str, str]:
    """Return the type name for each character. A scope's own types may take a common one's."""
    if common is None:
        common = {kind.char: kind.name for kind in COMMON_OBJECTS if kind.char}
    own: dict[str, str] = {}
    for kind in types[len(COMMON_OBJECTS) :]:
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
        types: (layouts, height, width) type ids.
        spawns: (layouts, agents) flat cells, or UNMARKED for an agent to be placed at random.
    """

    def __init__(
        self,
        layouts: Sequence[Layout],
        legend: Mapping[str, str],
        ids: ObjectIds,
        marks: str,
        n_agents: int,
    ) -> None:
        self.height = max(len(layout.rows) for layout in layouts)
        self.width = max(len(layout.rows[0]) for layout in layouts)
        id_of = {char: ids[name] for char, name in legend.items()} | dict.fromkeys(marks, EMPTY)
        self.types = np.full((len(layouts), self.height, self.width), WALL, np.int16)
        self.spawns = np.full((len(layouts), n_agents), UNMARKED, np.int32)
        for layout, types, spawns in zip(layouts, self.types, self.spawns, strict=True):
            if not set("".join(layout.rows)) <= id_of.keys():
                if not ids._lenient:
                    raise _unknown_character(layout, legend, marks)
                ids._guessed = True
            cells = [[id_of.get(char, EMPTY) for char in row] for row in layout.rows]
            types[: len(cells), : len(cells[0])] = cells
            marked = spawn_cells(layout, marks)[:n_agents]
            spawns[: len(marked)] = [row * self.width + column for row, column in marked]
            if (free := np.count_nonzero(types == EMPTY)) < n_agents:
                raise LayoutError(
                    f"{layout.locate(0, 0)}: the map that starts here has {free} free "
                    f"{'cell' if free == 1 else 'cells'} in its {len(cells)} rows and "
                    f"{len(cells[0])} columns, too few for {n_agents} agents. Add floor (a space), "
                    "or lower n_agents."
                )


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
    entries = ", ".join(f"{key!r} {name}" for key, name in legend.items())
    title = (
        " If this line is a title or a comment, remove it."
        if row in (0, len(layout.rows) - 1)
        else ""
    )
    return LayoutError(
        f"{layout.locate(row, column)} has the unknown character {char!r}. Use one from the "
        f"legend: {entries}, {marks!r} an agent's start.{title}"
    )

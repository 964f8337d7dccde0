"""Generate layouts from a scope's legend and spawn marks."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from gridscope.errors import ConfigError
from gridscope.grid.scope import GridScope
from gridscope.grid.world import GridWorld
from gridscope.testing.subject import Subject

# Picks one of the options, the first being the simplest: at random, or as Hypothesis directs.
Pick: TypeAlias = Callable[[Sequence[Any]], Any]

FLOOR = " "


class MapMaker:
    """Draws layouts for the scope of `subject`, whose id has no layout."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        catalog, config = subject.configure()
        if not isinstance(catalog.scope, GridScope):
            raise ConfigError(f"Scope {config.scope!r} has no layouts to generate.")
        self.marks, self.n_agents = catalog.scope.spawn_marks, config.n_agents
        if not config.layouts:
            subject = subject.changed(layout=[self._marks_for(self.n_agents)])
        world = subject.numpy.world
        assert isinstance(world, GridWorld)
        rows = world.config.layouts[0].rows
        self._objects = [char for char in world.legend if char != FLOOR and char not in self.marks]
        self._usual = [char for char in self._objects if char in "".join(rows)]
        edges = Counter(char for char in rows[0] + rows[-1] if char in self._objects)
        self._border = [char for char, _ in edges.most_common(1)] or self._objects[:1]

    def _marks_for(self, n_agents: int) -> str:
        # A scope without marks places its agents itself, and needs only room for them.
        if len(self.marks) <= 1:
            return (self.marks or FLOOR) * n_agents
        if n_agents > len(self.marks):
            raise ConfigError(f"The scope can mark {len(self.marks)} starts, not {n_agents}.")
        return self.marks[:n_agents]

    def draw(self, pick: Pick, n_agents: int, max_side: int, *, complete: bool) -> list[str] | None:
        """Return rows with a start for each agent, or None if the scope refuses what was drawn.

        A `complete` map has every kind of object that the default layout has.
        """
        rows = self._rows(pick, n_agents, max_side, complete, ["", *self._border])
        if self._accepts(rows):
            return rows
        # A scope that refuses maps mostly asks for its usual objects, inside a border.
        rows = self._rows(pick, n_agents, max_side, True, self._border or [""])
        return rows if self._accepts(rows) else None

    def _rows(
        self, pick: Pick, n_agents: int, max_side: int, complete: bool, borders: Sequence[str]
    ) -> list[str]:
        needed = [*self._marks_for(n_agents), *(self._usual if complete else ())]
        if n_agents > max_side**2:
            raise ConfigError(f"{n_agents} agents do not fit on {max_side}x{max_side} cells.")
        needed = needed[: max_side**2]
        # Twice the room leaves a complete map some floor to walk on.
        room = min(len(needed) * (2 if complete else 1), max_side**2)
        sides = range(1, max_side + 1)
        height, width = pick([(h, w) for h in sides for w in sides if h * w >= room])
        fillers = [FLOOR] * max(1, len(self._objects) * pick([4, 1])) + self._objects
        cells, free = [FLOOR] * (height * width), list(range(height * width))
        for char in needed:
            cells[free.pop(pick(range(len(free))))] = char
        for place in free:
            cells[place] = pick(fillers)
        rows = ["".join(cells[row * width : (row + 1) * width]) for row in range(height)]
        if border := pick(borders):
            edge = border * (width + 2)
            rows = [edge, *(border + row + border for row in rows), edge]
        return rows

    def _accepts(self, rows: Sequence[str]) -> bool:
        """Tell whether the scope takes the layout. One that crashes it is worth testing."""
        return not isinstance(self._subject.changed(layout=list(rows)).build_error(), ConfigError)

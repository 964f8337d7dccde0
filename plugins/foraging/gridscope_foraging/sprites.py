"""How food and the agents' levels look."""

from collections.abc import Iterator

import gridscope as gs

from gridscope_foraging.start import highest_agent_level
from gridscope_foraging.state import ForagingState

_INK = "#2b2a33"


def food(pen: gs.Pen, level: int) -> None:
    pen.ellipse((0.2, 0.78, 0.8, 0.94), "#2b2a3330")
    pen.line([(0.5, 0.32), (0.46, 0.12)], "#6b4423", width=0.06)
    pen.ellipse((0.5, 0.08, 0.78, 0.24), "#4c9f38", outline=_INK, width=0.02)
    pen.ellipse((0.14, 0.24, 0.86, 0.9), "#d93a34", outline=_INK)
    pen.ellipse((0.24, 0.36, 0.34, 0.5), "#ffffff70")
    pen.text((0.5, 0.58), str(level), "white", size=_digit_size(level, 0.44))


def _badge(pen: gs.Pen, level: int) -> None:
    pen.circle((0.79, 0.21), 0.19, "#f6c935", outline=_INK)
    pen.text((0.79, 0.21), str(level), _INK, size=_digit_size(level, 0.3))


def _digit_size(level: int, largest: float) -> float:
    return largest * min(1, 2 / len(str(level)))


def decals(world: gs.GridWorld) -> Iterator[gs.Decal[ForagingState]]:
    count = highest_agent_level(world.config) + 1
    yield gs.Decal(_badge, count, lambda state: state.levels, world.agent_cells)


def caption(world: gs.GridWorld, state: gs.GridState) -> list[str]:
    return [f"foods left: {world.where(state, 'food').sum()}"]

"""How victims, rubble and tools look."""

from collections.abc import Callable

import gridscope as gs

from gridscope_search_rescue.roles import roles_in
from gridscope_search_rescue.state import RescueState

_INK = "#2b2a33"


def _victim(pen: gs.Pen, color: str) -> None:
    pen.rectangle((0.26, 0.46, 0.74, 0.88), color, radius=0.16, outline=_INK)
    pen.circle((0.5, 0.3), 0.17, color, outline=_INK)


def green_victim(pen: gs.Pen, state: int) -> None:
    _victim(pen, "#3fb950")


def yellow_victim(pen: gs.Pen, state: int) -> None:
    _victim(pen, "#f2c230")


def purple_victim(pen: gs.Pen, state: int) -> None:
    _victim(pen, "#9a5fd3")


def red_victim(pen: gs.Pen, countdown: int) -> None:
    _victim(pen, "#e0433c")
    if countdown:
        pen.text((0.5, 0.67), str(countdown), "white", size=0.3)


def rubble(pen: gs.Pen, state: int) -> None:
    for centre, radius in (((0.32, 0.66), 0.24), ((0.7, 0.68), 0.21), ((0.52, 0.36), 0.24)):
        pen.circle(centre, radius, "#8d8577", outline=_INK)


def medkit(pen: gs.Pen, state: int) -> None:
    pen.rectangle((0.18, 0.26, 0.82, 0.78), "white", radius=0.08, outline=_INK)
    pen.line([(0.5, 0.36), (0.5, 0.68)], "#e0433c", width=0.11)
    pen.line([(0.34, 0.52), (0.66, 0.52)], "#e0433c", width=0.11)


def pickaxe(pen: gs.Pen, state: int) -> None:
    pen.line([(0.5, 0.24), (0.5, 0.86)], "#9a6234", width=0.09)
    pen.arc((0.14, 0.2, 0.86, 0.8), 200, 340, "#5c6476", width=0.11)


# None keeps the core's picture of an agent.
agent_sprite: Callable[[gs.Pen, int, int], None] | None = None


def overlay(world: gs.GridWorld, state: RescueState, pen_at: Callable[[int, int], gs.Pen]) -> None:
    """Mark each agent that has a role with its initial."""
    roles = roles_in(world, int(state.layout_index))
    for role, (row, column) in zip(roles, state.agent_pos.tolist(), strict=True):
        if role:
            pen = pen_at(row, column)
            pen.circle((0.18, 0.18), 0.16, "white", outline=_INK)
            pen.text((0.18, 0.18), role[0].upper(), _INK, size=0.24)


def caption(world: gs.GridWorld, state: RescueState) -> list[str]:
    victims = [number for name, number in world.ids.items() if name.endswith("_victim")]
    return [f"victims left {sum(int((state.object_type_map == n).sum()) for n in victims)}"]

"""How victims, rubble, tools and roles look."""

from collections.abc import Iterator

import gridscope as gs
import numpy as np

from gridscope_search_rescue.roles import Roles, roles_in
from gridscope_search_rescue.state import RescueState

_INK, _SKIN, _SHADOW = "#2b2a33", "#f3c9a0", "#2b2a3330"
_RED, _HARD_HAT = "#e0392f", "#ffc61a"
_VICTIM_COLORS = ("green", "yellow", "red", "purple")


def _victim(pen: gs.Pen, color: str, pale: str, call: str) -> None:
    """A person lying under a blanket. The call for help tells the kinds apart without colour."""
    pen.rectangle((0.05, 0.05, 0.95, 0.95), pale, radius=0.16, outline=color, width=0.05)
    pen.ellipse((0.12, 0.76, 0.9, 0.89), _SHADOW)
    pen.ellipse((0.78, 0.54, 0.89, 0.78), _INK)
    pen.rectangle((0.34, 0.55, 0.83, 0.83), color, radius=0.11, outline=_INK, width=0.025)
    for shade, width in ((_INK, 0.115), (color, 0.07)):
        pen.line([(0.47, 0.65), (0.56, 0.71), (0.66, 0.69)], shade, width=width)
    pen.circle((0.68, 0.69), 0.045, _SKIN, outline=_INK, width=0.015)
    pen.circle((0.27, 0.66), 0.155, _SKIN, outline=_INK, width=0.025)
    pen.line([(0.17, 0.61), (0.33, 0.56)], "white", width=0.065)
    for x in (0.225, 0.315):
        pen.circle((x, 0.675), 0.02, _INK)
    pen.arc((0.225, 0.725, 0.315, 0.79), 200, 340, _INK, width=0.018)

    pen.polygon([(0.42, 0.38), (0.38, 0.52), (0.55, 0.4)], color)
    pen.rectangle((0.36, 0.12, 0.86, 0.44), color, radius=0.12)
    pen.text((0.61, 0.285), call, _INK if call == "!!" else "white", size=0.28)


def green_victim(pen: gs.Pen, state: int) -> None:
    _victim(pen, "#2fa846", "#cdeecb", "!")


def yellow_victim(pen: gs.Pen, state: int) -> None:
    _victim(pen, "#f2bf13", "#fdf0b5", "!!")


def purple_victim(pen: gs.Pen, state: int) -> None:
    _victim(pen, "#9150d0", "#e4d2f6", "?")


def red_victim(pen: gs.Pen, countdown: int) -> None:
    _victim(pen, _RED, "#facdc7", "!!!")
    if countdown:
        pen.rectangle((0.3, 0.08, 0.9, 0.47), "white", radius=0.14, outline=_RED, width=0.04)
        pen.text((0.6, 0.28), str(countdown), _RED, size=0.3)


def _stone(pen: gs.Pen, box: tuple[float, float, float, float], color: str) -> None:
    stone = pen.within(box)
    corners = [(0, 0.55), (0.2, 0.1), (0.62, 0), (0.95, 0.3), (1, 0.8), (0.7, 1), (0.12, 0.95)]
    stone.polygon(corners, color)
    stone.polygon([*corners[:4], (0.55, 0.42)], "#ffffff40")
    stone.polygon(corners, None, outline="#4a453f", width=0.025 / (box[2] - box[0]))


def rubble(pen: gs.Pen, state: int) -> None:
    pen.ellipse((0.02, 0.66, 0.98, 0.97), _SHADOW)
    _stone(pen, (0.26, 0.12, 0.74, 0.56), "#9a9286")
    for shade, width in (("#4a453f", 0.13), ("#b07a45", 0.085)):
        pen.line([(0.55, 0.62), (0.87, 0.2)], shade, width=width)
    _stone(pen, (0.06, 0.42, 0.52, 0.86), "#857e74")
    _stone(pen, (0.5, 0.48, 0.94, 0.88), "#a59d90")
    _stone(pen, (0.34, 0.68, 0.6, 0.93), "#b5654a")


def _cross(pen: gs.Pen, x: float, y: float, reach: float, color: str) -> None:
    half = reach / 2.8
    pen.rectangle((x - reach, y - half, x + reach, y + half), color)
    pen.rectangle((x - half, y - reach, x + half, y + reach), color)


def medkit(pen: gs.Pen, state: int) -> None:
    pen.rectangle((0.36, 0.17, 0.64, 0.4), None, radius=0.07, outline=_INK, width=0.05)
    pen.rectangle((0.14, 0.29, 0.86, 0.81), "white", radius=0.09, outline=_INK, width=0.035)
    _cross(pen, 0.5, 0.55, 0.17, _RED)


def pickaxe(pen: gs.Pen, state: int) -> None:
    for shade, width in ((_INK, 0.14), ("#c0834a", 0.08)):
        pen.line([(0.2, 0.82), (0.69, 0.29)], shade, width=width)
    blade = [(0.24, 0.16), (0.52, 0.13), (0.74, 0.24), (0.86, 0.46), (0.85, 0.73), (0.73, 0.49)]
    pen.polygon([*blade, (0.63, 0.36), (0.49, 0.26)], "#aeb9c9", outline=_INK, width=0.035)


def _medic_cap(pen: gs.Pen, ahead: float) -> None:
    corners = [(0.27, 0.35), (0.24, 0.11), (0.5, 0.06), (0.76, 0.11), (0.73, 0.35)]
    pen.polygon(corners, "white", outline=_INK, width=0.025)
    _cross(pen, 0.5 + 0.05 * ahead, 0.215, 0.095, _RED)


def _hard_hat(pen: gs.Pen, ahead: float) -> None:
    dome = [(0.5 + 0.24 * np.cos(a), 0.33 - 0.24 * np.sin(a)) for a in np.linspace(0, np.pi, 13)]
    pen.polygon(dome, _HARD_HAT, outline=_INK, width=0.025)
    pen.rectangle((0.455, 0.07, 0.545, 0.3), "#ffe07a", radius=0.03, outline=_INK, width=0.015)
    brim = (0.21 + 0.04 * ahead, 0.29, 0.79 + 0.04 * ahead, 0.375)
    pen.rectangle(brim, _HARD_HAT, radius=0.04, outline=_INK, width=0.022)


_HATS = {"medic": _medic_cap, "engineer": _hard_hat}


def agent_sprite(pen: gs.Pen, agent: int, direction: int) -> None:
    pen.agent(agent, direction)


def hats(world: gs.GridWorld) -> Iterator[gs.Decal[RescueState]]:
    """Give each agent that has a role its hat, which leans the way that it faces."""
    has = world.cached(Roles).has
    leans = world.backend.constant([{"left": 0, "right": 2}.get(d, 1) for d in gs.DIRECTIONS])

    def sprite(pen: gs.Pen, look: int) -> None:
        role, lean = divmod(look - 1, 3)
        list(_HATS.values())[role](pen, lean - 1)

    def looks(state: RescueState) -> gs.Array:
        lean = world.backend.take(leans, state.agent_dir)
        medic, engineer = (has[role](state) * (1 + 3 * i + lean) for i, role in enumerate(_HATS))
        return medic + engineer

    yield gs.Decal(sprite, 1 + 3 * len(_HATS), looks, world.agent_cells)


def caption(world: gs.GridWorld, state: RescueState) -> list[str]:
    types, countdowns = state.object_type_map, state.object_state_map
    left = {color: (types == world.ids[f"{color}_victim"]).sum() for color in _VICTIM_COLORS}
    kinds = ", ".join(f"{count} {color}" for color, count in left.items() if count)
    notes = [f"victims left: {kinds or 'none'}"]
    for row, column in np.argwhere((types == world.ids["red_victim"]) & (countdowns > 0)):
        notes.append(f"countdown at ({row}, {column}): {countdowns[row, column]}")
    roles = roles_in(world, int(state.layout_index))
    for role in _HATS:
        if agents := [str(agent) for agent, own in enumerate(roles) if own == role]:
            notes.append(f"{role}: agent {', '.join(agents)}")
    return notes

"""How ingredients and dishes look. A kind is 0 for onion, 1 for tomato, and up to 9."""

from collections.abc import Sequence

import gridscope as gs

INK, SHADOW = "#2b2a33", "#2b2a3330"
_LEAF, _SHINE = "#3f9b3a", "#ffffff80"
_COLORS = (
    (240, 190, 70),
    (226, 60, 48),
    (72, 168, 72),
    (245, 135, 35),
    (122, 66, 170),
    (160, 104, 66),
    (238, 105, 160),
    (96, 196, 214),
    (66, 88, 200),
    (150, 160, 50),
)


def color_of(*kinds: int) -> str:
    """Return a kind's colour, or the blend of several."""
    channels = zip(*(_COLORS[kind] for kind in kinds), strict=True)
    return "#" + "".join(f"{sum(channel) // len(kinds):02x}" for channel in channels)


def _leaves(pen: gs.Pen, root: tuple[float, float], *tips: tuple[float, float]) -> None:
    for color, width in ((INK, 0.11), (_LEAF, 0.06)):
        for tip in tips:
            pen.line([root, tip], color, width=width)


def _onion(pen: gs.Pen, color: str) -> None:
    pen.polygon(
        [(0.34, 0.36), (0.45, 0.24), (0.45, 0.13), (0.57, 0.15), (0.56, 0.25), (0.67, 0.36)],
        color,
        outline=INK,
    )
    pen.ellipse((0.18, 0.29, 0.82, 0.85), color, outline=INK)
    pen.polygon([(0.39, 0.35), (0.5, 0.24), (0.62, 0.35)], color)
    pen.arc((0.33, 0.3, 0.67, 0.83), 105, 255, "#b9801f", width=0.028)
    pen.arc((0.33, 0.3, 0.67, 0.83), 285, 75, "#b9801f", width=0.028)
    pen.line([(0.5, 0.3), (0.5, 0.78)], "#d09c33", width=0.022)


def _tomato(pen: gs.Pen, color: str) -> None:
    pen.ellipse((0.17, 0.26, 0.83, 0.84), color, outline=INK)
    pen.ellipse((0.27, 0.42, 0.38, 0.56), _SHINE)
    _leaves(pen, (0.5, 0.31), (0.36, 0.3), (0.65, 0.31), (0.52, 0.42), (0.52, 0.19))


def _broccoli(pen: gs.Pen, color: str) -> None:
    pen.polygon([(0.34, 0.5), (0.66, 0.5), (0.59, 0.85), (0.41, 0.85)], "#b7dd86", outline=INK)
    for fill, radius in ((INK, 0.19), (color, 0.16)):
        for centre in ((0.32, 0.46), (0.68, 0.46), (0.5, 0.32), (0.5, 0.46)):
            pen.circle(centre, radius, fill)
    for centre in ((0.32, 0.45), (0.5, 0.3), (0.66, 0.47)):
        pen.circle(centre, 0.04, "#8fd67f")


def _carrot(pen: gs.Pen, color: str) -> None:
    _leaves(pen, (0.62, 0.38), (0.66, 0.15), (0.85, 0.34), (0.8, 0.2))
    corners = [(0.17, 0.85), (0.38, 0.38), (0.5, 0.29), (0.63, 0.37), (0.71, 0.5), (0.62, 0.63)]
    pen.polygon(corners, color, outline=INK)
    for x, y in ((0.38, 0.48), (0.31, 0.64)):
        pen.line([(x, y), (x + 0.09, y + 0.07)], "#b85a10", width=0.025)


def _aubergine(pen: gs.Pen, color: str) -> None:
    for fill, swell in ((INK, 0.06), (color, 0)):
        pen.line([(0.42, 0.6), (0.63, 0.37)], fill, width=0.29 + swell)
        pen.circle((0.41, 0.61), 0.22 + swell / 2, fill)
    pen.ellipse((0.27, 0.52, 0.36, 0.64), _SHINE)
    _leaves(pen, (0.69, 0.29), (0.55, 0.28), (0.72, 0.44), (0.78, 0.18))


def _mushroom(pen: gs.Pen, color: str) -> None:
    pen.rectangle((0.37, 0.48, 0.63, 0.84), "#f5e6c8", radius=0.09, outline=INK)
    pen.ellipse((0.15, 0.2, 0.85, 0.61), color, outline=INK)
    for centre in ((0.34, 0.39), (0.53, 0.31), (0.66, 0.44)):
        pen.circle(centre, 0.05, "#f5e6c8")


def _radish(pen: gs.Pen, color: str) -> None:
    _leaves(pen, (0.5, 0.36), (0.35, 0.16), (0.5, 0.12), (0.65, 0.16))
    pen.polygon([(0.38, 0.74), (0.5, 0.9), (0.62, 0.74)], "white", outline=INK)
    pen.ellipse((0.23, 0.3, 0.77, 0.79), color, outline=INK)
    pen.ellipse((0.32, 0.42, 0.41, 0.54), _SHINE)


def _fish(pen: gs.Pen, color: str) -> None:
    pen.polygon([(0.62, 0.52), (0.87, 0.32), (0.87, 0.72)], color, outline=INK)
    pen.ellipse((0.12, 0.3, 0.73, 0.74), color, outline=INK)
    pen.circle((0.28, 0.48), 0.04, INK)
    pen.arc((0.22, 0.36, 0.46, 0.68), 300, 60, INK, width=0.025)


def _berries(pen: gs.Pen, color: str) -> None:
    for x, y in ((0.5, 0.36), (0.33, 0.63), (0.67, 0.63)):
        pen.circle((x, y), 0.19, color, outline=INK)
        pen.circle((x - 0.05, y - 0.06), 0.04, _SHINE)


def _olive(pen: gs.Pen, color: str) -> None:
    pen.ellipse((0.25, 0.18, 0.75, 0.85), color, outline=INK)
    pen.ellipse((0.4, 0.27, 0.6, 0.42), "#c9452f", outline=INK, width=0.02)
    pen.ellipse((0.33, 0.48, 0.41, 0.64), _SHINE)


_SHAPES = (
    _onion,
    _tomato,
    _broccoli,
    _carrot,
    _aubergine,
    _mushroom,
    _radish,
    _fish,
    _berries,
    _olive,
)


def draw_ingredient(pen: gs.Pen, kind: int) -> None:
    _SHAPES[kind](pen, color_of(kind))


def around(pen: gs.Pen, x: float, y: float, size: float) -> gs.Pen:
    return pen.within((x - size / 2, y - size / 2, x + size / 2, y + size / 2))


def draw_row(pen: gs.Pen, kinds: Sequence[int], y: float, width: float, size: float) -> None:
    """Draw ingredients side by side, overlapping them where they would exceed `width`."""
    gap = min(0.68 * size, (width - 0.68 * size) / max(1, len(kinds) - 1))
    for place, kind in enumerate(kinds):
        draw_ingredient(around(pen, 0.5 + gap * (place - (len(kinds) - 1) / 2), y, size), kind)


def draw_plate(pen: gs.Pen) -> None:
    pen.ellipse((0.1, 0.27, 0.9, 0.79), "white", outline=INK)
    pen.ellipse((0.26, 0.38, 0.74, 0.67), "#e9eef6", outline="#a9b8d0", width=0.025)


def draw_soup(pen: gs.Pen, mix: Sequence[int]) -> None:
    for x in (0.35, 0.5, 0.65):
        pen.line([(x, 0.28), (x - 0.03, 0.2), (x + 0.02, 0.14), (x, 0.08)], "#9aa7bb", width=0.04)
    pen.ellipse((0.33, 0.72, 0.67, 0.88), "white", outline=INK)
    pen.ellipse((0.12, 0.3, 0.88, 0.83), "white", outline=INK)
    pen.ellipse((0.09, 0.28, 0.91, 0.68), "white", outline=INK)
    pen.ellipse((0.16, 0.33, 0.84, 0.63), color_of(*mix))
    pen.ellipse((0.16, 0.33, 0.84, 0.63), "#5a280a28")
    draw_row(pen, mix, 0.46, 0.62, 0.32)

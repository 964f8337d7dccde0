"""Drawing on one tile, in coordinates from 0 to 1 with (0, 0) at the top left."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from gridscope.errors import PluginError
from gridscope.grid.draw.lettering import legible
from gridscope.grid.state import OFFSETS

if TYPE_CHECKING:
    from PIL import Image

T = TypeVar("T")
P = ParamSpec("P")
Point = tuple[float, float]
Box = tuple[float, float, float, float]

AGENT_COLORS = (
    "#2f7de1",
    "#1fa971",
    "#b455d6",
    "#e8772e",
    "#16a5b8",
    "#e0508c",
    "#8a9a1f",
    "#6b5fd3",
)
INK, SHADOW = "#2b2a33", "#2b2a3330"
_SKINS = ("#f7d2b0", "#c98f62", "#eebc8e", "#a06c46")
_HAIRS = ("#7a4b2a", "#4d3632", "#b5652b", "#483640")


def _explained(method: Callable[P, T]) -> Callable[P, T]:
    """Name the call in an error, since Pillow's own says little of a sprite."""

    @functools.wraps(method)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return method(*arguments, **keywords)
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
            given = ", ".join(f"{each!r:.40}" for each in arguments[1:])
            names = ", ".join(list(inspect.signature(method).parameters)[1:])
            raise PluginError(
                f"pen.{method.__name__}({given}) cannot be drawn: {error}. It takes {names}."
            ) from error

    return call


class Pen:
    """What a sprite draws with. Colours are names or "#rrggbb", with an optional alpha."""

    def __init__(
        self,
        image: Image.Image,
        draw_object: Callable[[Pen, str, int], None],
        box: Box | None = None,
    ) -> None:
        from PIL import ImageDraw

        self._image, self._draw_object = image, draw_object
        self._draw = ImageDraw.Draw(image, "RGBA")
        self._box = box or (0, 0, image.width, image.height)

    def _point(self, x: float, y: float) -> Point:
        left, top, right, bottom = self._box
        return left + x * (right - left), top + y * (bottom - top)

    def _pixels(self, length: float) -> int:
        return max(1, round(length * (self._box[2] - self._box[0]))) if length else 0

    def _corners(self, box: Box) -> Box:
        (left, right), (top, bottom) = sorted(box[0::2]), sorted(box[1::2])
        return (*self._point(left, top), *self._point(right, bottom))

    @_explained
    def within(self, box: Box) -> Pen:
        """Return a pen whose whole square is `box`: (left, top, right, bottom)."""
        return Pen(self._image, self._draw_object, self._corners(box))

    def object(self, name: str, state: int = 0) -> None:
        """Draw another object type's sprite."""
        self._draw_object(self, name, state)

    @_explained
    def agent(self, number: int, direction: int) -> None:
        """Draw the standard figure. A hat fits from x = 0.26 to 0.74, down to y = 0.36."""
        _figure(self, number, direction)

    @_explained
    def rectangle(
        self,
        box: Box,
        fill: str | None,
        *,
        radius: float = 0,
        outline: str | None = None,
        width: float = 0.03,
    ) -> None:
        """Draw a box, with corners rounded by `radius`. A `fill` of None draws only the outline."""
        left, top, right, bottom = map(round, self._corners(box))
        # Pillow can fail on a radius that leaves no straight side.
        rounding = min(self._pixels(radius), (min(right - left, bottom - top) - 2) // 2)
        self._draw.rounded_rectangle(
            (left, top, right, bottom), max(0, rounding), fill, outline, self._pixels(width)
        )

    @_explained
    def ellipse(
        self, box: Box, fill: str | None, *, outline: str | None = None, width: float = 0.03
    ) -> None:
        """Draw the ellipse that fits `box`."""
        self._draw.ellipse(self._corners(box), fill, outline, self._pixels(width))

    @_explained
    def circle(
        self,
        centre: Point,
        radius: float,
        fill: str | None,
        *,
        outline: str | None = None,
        width: float = 0.03,
    ) -> None:
        """Draw a circle around (x, y)."""
        x, y = centre
        box = (x - radius, y - radius, x + radius, y + radius)
        self.ellipse(box, fill, outline=outline, width=width)

    @_explained
    def arc(self, box: Box, start: float, end: float, color: str, *, width: float = 0.05) -> None:
        """Draw part of an ellipse, in degrees clockwise from three o'clock."""
        self._draw.arc(self._corners(box), start, end, color, self._pixels(width))

    @_explained
    def polygon(
        self,
        points: Sequence[Point],
        fill: str | None,
        *,
        outline: str | None = None,
        width: float = 0.03,
    ) -> None:
        """Draw the shape that has these corners."""
        if fill:
            self._draw.polygon([self._point(*point) for point in points], fill)
        if outline:
            self.line([*points, points[0]], outline, width=width)

    @_explained
    def line(self, points: Sequence[Point], color: str, *, width: float = 0.05) -> None:
        """Draw through the points, with round corners and ends."""
        self._draw.line([self._point(*point) for point in points], color, self._pixels(width))
        radius = (self._pixels(width) - 1) / 2
        for x, y in (self._point(*point) for point in points if radius >= 1):
            self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), color)

    @_explained
    def text(self, centre: Point, text: str, color: str, *, size: float = 0.4) -> None:
        """Write text, centred on (x, y), with letters `size` high."""
        pixels, place = max(1, self._pixels(size)), self._point(*centre)
        # Tiles are observed too, so they must not depend on which fonts are installed.
        spelt, font = legible(text, pixels, portable=True)
        if len(spelt) > len(text):
            pixels = max(1, min(pixels, int(pixels * self._pixels(0.8) / font.getlength(spelt))))
            spelt, font = legible(spelt, pixels, portable=True)
        # A hairline stroke makes the thin built-in font bold enough to survive reduction.
        self._draw.text(place, spelt, color, font, "mm", stroke_width=pixels // 30)


def color_of(agent: int) -> str:
    return AGENT_COLORS[agent % len(AGENT_COLORS)]


def _figure(pen: Pen, number: int, direction: int) -> None:
    """A figure seen from the front, the side or behind, with its number on its shirt."""
    color, (down, right) = color_of(number), OFFSETS[direction]
    skin, hair = _SKINS[number % len(_SKINS)], _HAIRS[number % len(_HAIRS)]
    pen.ellipse((0.2, 0.83, 0.8, 0.98), SHADOW)
    for x in (0.41 + 0.03 * right, 0.59 + 0.03 * right):
        pen.ellipse((x - 0.085, 0.85, x + 0.085, 0.95), INK)
    for x in (0.5 + 0.25 * right,) if right else (0.25, 0.75):
        pen.circle((x, 0.72), 0.065, skin, outline=INK, width=0.02)
    pen.rectangle((0.27, 0.55, 0.73, 0.9), color, radius=0.14, outline=INK, width=0.025)
    pen.text((0.48 - 0.04 * right, 0.76), str(number), "white", size=0.22 if number < 100 else 0.17)

    if right:
        pen.circle((0.5 + 0.225 * right, 0.47), 0.05, skin, outline=INK, width=0.02)
    head = (0.27, 0.2, 0.73, 0.63)
    pen.ellipse(head, hair)
    if down >= 0:
        pen.ellipse((0.3 + 0.1 * max(right, 0), 0.31, 0.7 + 0.1 * min(right, 0), 0.62), skin)
    pen.ellipse(head, None, outline=INK, width=0.025)
    for x in (0.5 + 0.11 * right,) if right else (0.42, 0.58) if down > 0 else ():
        pen.ellipse((x - 0.028, 0.405, x + 0.028, 0.49), INK)
    if down > 0:
        pen.arc((0.44, 0.47, 0.56, 0.565), 30, 150, INK, width=0.02)

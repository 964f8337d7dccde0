"""Drawing on one tile, in coordinates from 0 to 1 with (0, 0) at the top left."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gridscope.grid import sprites

if TYPE_CHECKING:
    from PIL import Image

Point = tuple[float, float]
Box = tuple[float, float, float, float]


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

    def within(self, box: Box) -> Pen:
        """Return a pen whose whole square is `box`: (left, top, right, bottom)."""
        return Pen(self._image, self._draw_object, self._corners(box))

    def object(self, name: str, state: int = 0) -> None:
        """Draw another object type's sprite."""
        self._draw_object(self, name, state)

    def agent(self, number: int, direction: int) -> None:
        """Draw the standard figure. A hat fits from x = 0.26 to 0.74, down to y = 0.36."""
        sprites.agent(self, number, direction)

    def rectangle(
        self,
        box: Box,
        fill: str | None,
        *,
        radius: float = 0,
        outline: str | None = None,
        width: float = 0.03,
    ) -> None:
        left, top, right, bottom = map(round, self._corners(box))
        # Pillow can fail on a radius that leaves no straight side.
        rounding = min(self._pixels(radius), (min(right - left, bottom - top) - 2) // 2)
        self._draw.rounded_rectangle(
            (left, top, right, bottom), max(0, rounding), fill, outline, self._pixels(width)
        )

    def ellipse(
        self, box: Box, fill: str | None, *, outline: str | None = None, width: float = 0.03
    ) -> None:
        self._draw.ellipse(self._corners(box), fill, outline, self._pixels(width))

    def circle(
        self,
        centre: Point,
        radius: float,
        fill: str | None,
        *,
        outline: str | None = None,
        width: float = 0.03,
    ) -> None:
        x, y = centre
        box = (x - radius, y - radius, x + radius, y + radius)
        self.ellipse(box, fill, outline=outline, width=width)

    def arc(self, box: Box, start: float, end: float, color: str, *, width: float = 0.05) -> None:
        """Draw part of an ellipse, in degrees clockwise from three o'clock."""
        self._draw.arc(self._corners(box), start, end, color, self._pixels(width))

    def polygon(
        self,
        points: Sequence[Point],
        fill: str | None,
        *,
        outline: str | None = None,
        width: float = 0.03,
    ) -> None:
        if fill:
            self._draw.polygon([self._point(*point) for point in points], fill)
        if outline:
            self.line([*points, points[0]], outline, width=width)

    def line(self, points: Sequence[Point], color: str, *, width: float = 0.05) -> None:
        """Draw through the points, with round corners and ends."""
        self._draw.line([self._point(*point) for point in points], color, self._pixels(width))
        radius = (self._pixels(width) - 1) / 2
        for x, y in (self._point(*point) for point in points if radius >= 1):
            self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), color)

    def text(self, centre: Point, text: str, color: str, *, size: float = 0.4) -> None:
        # A hairline stroke makes the thin built-in font bold enough to survive reduction.
        pixels = max(1, self._pixels(size))
        place = self._point(*centre)
        self._draw.text(place, text, color, font(pixels), "mm", stroke_width=pixels // 30)


@functools.cache
def font(pixels: int) -> Any:
    from PIL import ImageFont

    return ImageFont.load_default(pixels)

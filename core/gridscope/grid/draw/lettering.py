"""Fit notes into the strip under a picture, whose size never changes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gridscope.engine.lettering import legible

if TYPE_CHECKING:
    from PIL import Image

_MARGIN, _GAP, _ELLIPSIS = 6, "     ", "..."
_FONT_SIZES = (13, 12, 11, 10, 9)
_LINE_SPACING = 1.25


def write_caption(picture: Image.Image, top: int, notes: Sequence[str]) -> None:
    from PIL import ImageDraw

    height = picture.height - top
    lines, size = fit(notes, picture.width - 2 * _MARGIN, height - _MARGIN)
    draw = ImageDraw.Draw(picture)
    for number, line in enumerate(lines):
        middle = top + height / 2 + (number - (len(lines) - 1) / 2) * size * _LINE_SPACING
        text, font = legible(line, size)
        draw.text((_MARGIN, round(middle)), text, "#f1ebdd", font, "lm")


def fit(notes: Sequence[str], width: int, height: int) -> tuple[list[str], int]:
    """Return lines and a font size. Wrap first, then shrink, and only then cut."""
    for size in _FONT_SIZES:
        room = max(1, int(height / (size * _LINE_SPACING)))
        lines = _wrap(notes, size, width)
        if len(lines) <= room and all(_length(line, size) <= width for line in lines):
            return lines, size
    if len(lines) > room:
        lines = [*lines[: room - 1], lines[room - 1] + _ELLIPSIS]
    return [_cut(line, size, width) for line in lines], size


def _length(text: str, size: int) -> float:
    text, font = legible(text, size)
    return font.getlength(text)


def _wrap(notes: Sequence[str], size: int, width: int) -> list[str]:
    """Break between notes where that is enough, and otherwise between words."""
    lines: list[str] = []
    for note in notes:
        words = str(note).split()
        if words and _length(" ".join(words), size) <= width:
            words = [" ".join(words)]
        for number, word in enumerate(words):
            longer = lines[-1] + (" " if number else _GAP) + word if lines else word
            if lines and _length(longer, size) <= width:
                lines[-1] = longer
            else:
                lines.append(word)
    return lines


def _cut(line: str, size: int, width: int) -> str:
    if _length(line, size) <= width:
        return line
    line = line[:width]
    while line and _length(line + _ELLIPSIS, size) > width:
        line = line[:-1]
    return line + _ELLIPSIS

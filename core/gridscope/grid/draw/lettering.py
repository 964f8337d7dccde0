"""Text in pictures: a font for what anyone may have written, and notes fitted into a caption.

Pillow's own font has little beyond ASCII, and the strip under a picture never changes its size.
"""

from __future__ import annotations

import contextlib
import functools
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gridscope.errors import ConfigError

if TYPE_CHECKING:
    from PIL import Image

if TYPE_CHECKING:
    from PIL import ImageFont

    Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Fonts with many scripts, on Linux, macOS and Windows. Pillow looks in the system's folders.
_INSTALLED_FONTS = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc"),
    *("Arial Unicode.ttf", "segoeui.ttf", "msyh.ttc", "malgun.ttf"),
)
_IN_NO_FONT = "\U0010ffff"

_MARGIN, _GAP, _ELLIPSIS = 6, "     ", "..."
_FONT_SIZES = (13, 12, 11, 10, 9)
_LINE_SPACING = 1.25


def legible(text: str, size: int, *, portable: bool = False) -> tuple[str, Font]:
    r"""Return the text to draw, and a Pillow font of `size` pixels that has all its characters.

    The font is Pillow's own if that will do, and otherwise an installed one. A character that it
    lacks is spelt by its code, as `\u732b`. With `portable`, installed fonts are left out, so that
    every machine draws the same.
    """
    if not (isinstance(text, str) and isinstance(size, int) and 0 < size <= 4096):
        raise ConfigError(
            f"gs.legible takes text and a size from 1 to 4,096, not {text!r:.40} and {size!r:.40}."
        )
    text = unicodedata.normalize("NFC", text)
    font = _own_font(size)
    lacking = _lacking(font, text)
    for other in _installed_fonts(size) if lacking and not portable else ():
        if len(fewer := _lacking(other, text)) < len(lacking):
            font, lacking = other, fewer
    return "".join(ascii(char)[1:-1] if char in lacking else char for char in text), font


def _lacking(font: Font, text: str) -> set[str]:
    return {char for char in set(text) if not _has(font, char)}


@functools.lru_cache(4096)
def _has(font: Font, char: str) -> bool:
    if char.isascii() or not char.isprintable():
        return char.isprintable() or char == "\n"
    try:
        return bytes(font.getmask(char)) != bytes(font.getmask(_IN_NO_FONT))
    except UnicodeEncodeError:  # Pillow was built without FreeType.
        return False


@functools.cache
def _own_font(size: int) -> Font:
    from PIL import ImageFont

    return ImageFont.load_default(size)


@functools.cache
def _installed_fonts(size: int) -> list[Font]:
    from PIL import ImageFont

    fonts: list[Font] = []
    for name in _INSTALLED_FONTS:
        with contextlib.suppress(OSError, ImportError):
            fonts.append(ImageFont.truetype(name, size))
    return fonts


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

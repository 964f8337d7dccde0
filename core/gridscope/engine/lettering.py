"""Choose a font for text that anyone may have written. Pillow's own has little beyond ASCII."""

from __future__ import annotations

import contextlib
import functools
import unicodedata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL import ImageFont

    Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Fonts with many scripts, on Linux, macOS and Windows. Pillow looks in the system's folders.
_INSTALLED_FONTS = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc"),
    *("Arial Unicode.ttf", "segoeui.ttf", "msyh.ttc", "malgun.ttf"),
)
_IN_NO_FONT = "\U0010ffff"


def legible(text: str, size: int, *, portable: bool = False) -> tuple[str, Font]:
    r"""Return the text to draw, and a Pillow font of `size` pixels that has all its characters.

    The font is Pillow's own if that will do, and otherwise an installed one. A character that it
    lacks is spelt by its code, as `\u732b`. With `portable`, installed fonts are left out, so that
    every machine draws the same.
    """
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

"""The cross-play matrix as a heat map."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from gridscope.engine.files import atomic_write
from gridscope.errors import ConfigError
from gridscope.grid.draw.lettering import legible

_CELL, _MARGIN, _LINE = 104, 16, 34
_LONGEST_LABEL, _USUAL_SIZE = 40, 17
_LOW, _HIGH = np.array([240, 246, 252]), np.array([12, 62, 130])
_INK, _FAINT = (25, 25, 25), (105, 105, 105)


def image_format(path: object) -> str:
    """Return Pillow's name for the kind of file that `path` names."""
    is_path = isinstance(path, str | os.PathLike)
    kind = Image.registered_extensions().get(Path(str(path)).suffix.lower()) if is_path else None
    if kind not in Image.SAVE:
        raise ConfigError(f"A figure cannot be saved as {path!r:.80}. Give a path ending in .png.")
    return kind


def save_heat_map(
    path: str | os.PathLike[str], labels: Sequence[str], mean: np.ndarray, interval: np.ndarray
) -> None:
    kind, image = image_format(path), _heat_map(labels, mean, interval)
    with atomic_write(path) as file:
        image.save(file, kind)


def _shortened(labels: Sequence[str]) -> list[str]:
    """Keep each label's end. If two then read alike, number them all."""
    lines = [label.replace("\n", r"\n") for label in labels]
    names = [n if len(n) <= _LONGEST_LABEL else f"...{n[3 - _LONGEST_LABEL :]}" for n in lines]
    if len(set(names)) == len(names):
        return names
    return [f"({number}) {name}" for number, name in enumerate(names)]


def _heat_map(labels: Sequence[str], mean: np.ndarray, interval: np.ndarray) -> Image.Image:
    large, usual, small = (legible("", size)[1] for size in (22, _USUAL_SIZE, 14))
    names = [legible(name, _USUAL_SIZE) for name in _shortened(labels)]
    widest = int(max(font.getlength(name) for name, font in names))
    is_upright = widest < _CELL - _MARGIN
    left = 2 * _MARGIN + _LINE + widest
    top = 2 * _MARGIN + 2 * _LINE + (_MARGIN if is_upright else widest)
    side = _CELL * len(names)
    size = max(left + side + _MARGIN, 5 * _CELL), top + side + 2 * _MARGIN
    image = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(image)

    def write_upward(text: str, x: int, y: int, anchor: str, colour: tuple[int, ...]) -> None:
        turned = Image.new("L", size[::-1])
        text, font = legible(text, _USUAL_SIZE)
        ImageDraw.Draw(turned).text((size[1] - y, x), text, 255, font, anchor)
        image.paste(colour, mask=turned.transpose(Image.Transpose.ROTATE_90))

    draw.text((_MARGIN, _MARGIN), "Mean return, with its 95% interval", _INK, large)
    draw.text((left + side // 2, _MARGIN + _LINE), "Other seats", _FAINT, usual, "ma")
    write_upward("Seat 0", _MARGIN, top + side // 2, "ma", _FAINT)
    for number, (name, font) in enumerate(names):
        middle = number * _CELL + _CELL // 2
        draw.text((left - _MARGIN // 2, top + middle), name, _INK, font, "rm")
        if is_upright:
            draw.text((left + middle, top - _MARGIN // 2), name, _INK, font, "md")
        else:
            write_upward(name, left + middle, top - _MARGIN // 2, "lm", _INK)

    shades = np.nan_to_num((mean - mean.min()) / (np.ptp(mean) or 1))
    for (row, column), shade in np.ndenumerate(shades):
        x, y = left + column * _CELL, top + row * _CELL
        fill = tuple((_LOW + shade * (_HIGH - _LOW)).round().astype(int).tolist())
        draw.rectangle((x, y, x + _CELL, y + _CELL), fill, "white", 2)
        x, y, ink = x + _CELL // 2, y + _CELL // 2, "white" if shade > 0.5 else _INK
        draw.text((x, y), f"{mean[row, column]:.4g}", ink, large, "ms")
        if np.isfinite(interval[row, column]):
            draw.text((x, y + 8), f"± {interval[row, column]:.3g}", ink, small, "ma")
    return image

"""The cross-play matrix as a heat map."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from gridscope.engine.files import atomic_write
from gridscope.errors import ConfigError
from gridscope.grid.draw.lettering import legible

_MARGIN, _LINE, _LONGEST_LABEL = 16, 34, 40
# A larger matrix leaves out the intervals, so that its numbers can fill smaller cells.
_MOST_WITH_INTERVALS = 12
_LOW, _HIGH = np.array([240, 246, 252]), np.array([12, 62, 130])
_INK, _FAINT = (25, 25, 25), (105, 105, 105)


def image_format(path: object) -> str:
    """Return Pillow's name for the kind of file that `path` names."""
    is_path = isinstance(path, str | os.PathLike)
    kind = Image.registered_extensions().get(Path(str(path)).suffix.lower()) if is_path else None
    if kind not in Image.SAVE:
        raise ConfigError(f"A figure cannot be saved as {path!r:.80}. Give a path ending in .png.")
    return kind


def save_heat_map(path: str | os.PathLike[str], matrix: Any) -> None:
    """Draw a `CrossPlay`."""
    kind, image = image_format(path), _heat_map(matrix)
    with atomic_write(path) as file:
        image.save(file, kind)


def _shortened(labels: Sequence[str], is_dense: bool) -> tuple[str, list[str]]:
    """Return the folder that is named only once, and each label's end, numbered if two agree."""
    lines = [label.replace("\n", r"\n") for label in labels]
    shared = os.path.commonprefix([line.rstrip("/") for line in lines])  # noqa: RUF071
    folder = shared[: shared.rfind("/") + 1] if is_dense else ""
    folder, *names = (
        text if len(text) <= _LONGEST_LABEL else f"...{text[3 - _LONGEST_LABEL :]}"
        for text in [folder, *(line.removeprefix(folder) for line in lines)]
    )
    if len(set(names)) < len(names):
        names = [f"({number}) {name}" for number, name in enumerate(names)]
    return folder and f": {folder}", names


def _brief(value: float, scale: float) -> str:
    """Write a number in about three digits, with as many decimals as `scale` leaves room for."""
    return f"{value:.{2 if scale < 9.995 else 1 if scale < 99.95 else 0}f}".replace("-0.", "-.")


def _heat_map(matrix: Any) -> Image.Image:
    mean, interval = matrix.iqm, matrix.iqm_interval
    is_dense = max(mean.shape) > _MOST_WITH_INTERVALS
    cell, usual, large = (52, 24, 28) if is_dense else (104, 17, 22)
    row_folder, rows = _shortened(matrix.rows, is_dense)
    column_folder, columns = _shortened(matrix.columns, is_dense)
    known = mean[np.isfinite(mean)] if np.isfinite(mean).any() else np.zeros(1)
    title = "Interquartile mean return over seeds" if matrix.has_seeds else "Mean return"
    scale = float(np.abs(known).max())
    unit = 10.0 ** (np.log10(scale) // 3 * 3) if is_dense and scale else 1.0
    unit = 1.0 if 0.1 <= scale < 1000 else unit
    title += ", with its 95% interval" * (not is_dense) + f", in units of {unit:g}" * (unit != 1)

    def length(text: str, size: int = usual) -> int:
        text, font = legible(text, size)
        return int(font.getlength(text))

    tallest = max(map(length, columns))
    is_upright = tallest < cell - _MARGIN
    left = 2 * _MARGIN + _LINE + max(map(length, rows))
    top = 2 * _MARGIN + 2 * _LINE + (usual if is_upright else tallest)
    sides = ("Each seat in turn" if matrix.average_seats else "Seat 0") + row_folder
    heads = f"Other seats{column_folder}"
    width, height = max(cell * len(columns), length(heads)), max(cell * len(rows), length(sides))
    size = max(left + width, _MARGIN + length(title, large)) + _MARGIN, top + height + _MARGIN
    image, turned = Image.new("RGB", size, "white"), Image.new("L", size[::-1])

    def write(text: str, x: int, y: int, anchor: str, size: int = usual, ink: Any = _INK) -> None:
        text, font = legible(text, size)
        ImageDraw.Draw(image).text((x, y), text, ink, font, anchor)

    def write_upward(text: str, x: int, y: int, anchor: str, strength: int = 255) -> None:
        text, font = legible(text, usual)
        ImageDraw.Draw(turned).text((size[1] - y, x), text, strength, font, anchor)

    write(title, _MARGIN, _MARGIN, "la", large)
    write(heads, left + width // 2, _MARGIN + _LINE, "ma", ink=_FAINT)
    write_upward(sides, _MARGIN, top + height // 2, "ma", 166)
    for number, name in enumerate(rows):
        write(name, left - _MARGIN // 2, top + number * cell + cell // 2, "rm")
    for number, name in enumerate(columns):
        place = name, left + number * cell + cell // 2, top - _MARGIN // 2
        write(*place, "md") if is_upright else write_upward(*place, "lm")
    image.paste(_INK, mask=turned.transpose(Image.Transpose.ROTATE_90))

    shades = np.nan_to_num((mean - known.min()) / (np.ptp(known) or 1)).clip(0, 1)
    for (row, column), shade in np.ndenumerate(shades):
        x, y = left + column * cell, top + row * cell
        fill = tuple((_LOW + shade * (_HIGH - _LOW)).round().astype(int).tolist())
        ImageDraw.Draw(image).rectangle((x, y, x + cell, y + cell), fill, "white", 2 - is_dense)
        x, y, ink = x + cell // 2, y + cell // 2, "white" if shade > 0.55 else _INK
        if is_dense:
            write(_brief(mean[row, column] / unit, scale / unit), x, y, "mm", 21, ink)
            continue
        write(f"{mean[row, column]:.4g}", x, y, "ms", large, ink)
        if np.isfinite(interval[row, column]):
            write(f"± {interval[row, column]:.3g}", x, y + 8, "ma", 14, ink)
    return image

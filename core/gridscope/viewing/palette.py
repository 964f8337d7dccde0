"""One palette for all the frames of a GIF, so that colours do not flicker and stills compress."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from PIL import Image

# A GIF has 256 colours, and one is left free to mean "as in the last frame".
_SIZE = 255


class Palette:
    def __init__(self, pictures: Iterable[np.ndarray]) -> None:
        areas: Counter[int] = Counter()
        for picture in pictures:
            codes, counts = np.unique(_packed(picture), return_counts=True)
            areas.update(dict(zip(codes.tolist(), counts.tolist(), strict=True)))
        codes = np.array(list(areas))
        colors = np.stack([codes >> 16, codes >> 8 & 255, codes & 255], axis=1)
        self._colors, nearest = _choose(colors, np.array(list(areas.values())))
        self._entries = np.zeros(1 << 24, np.uint8)
        self._entries[codes] = nearest

    def apply(self, picture: np.ndarray) -> Image.Image:
        image = Image.fromarray(self._entries[_packed(picture)])
        image.putpalette(self._colors.astype(np.uint8).tobytes())
        return image


def _packed(picture: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(picture.astype(np.int32), -1, 0)
    return red << 16 | green << 8 | blue


def _choose(colors: np.ndarray, areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep taking the colour that is worst served, so flat colours stay exact, even rare ones."""
    weights = np.sqrt(areas)
    errors = np.full(len(colors), 3 * 256**2)
    nearest = np.zeros(len(colors), np.uint8)
    chosen: list[np.ndarray] = []
    while len(chosen) < _SIZE and errors.any():
        color = colors[np.argmax(errors * weights)]
        distances = np.square(colors - color).sum(axis=1)
        nearest[distances < errors] = len(chosen)
        errors = np.minimum(errors, distances)
        chosen.append(color)
    return np.array(chosen), nearest

"""Draw the input, the working grid and the target side by side, in ARC's colours."""

import gridscope as gs
from PIL import Image, ImageDraw, ImageFont

from gridscope_arc.state import ArcState
from gridscope_arc.text import caption, panels

# The colours of the ARC-AGI repository's testing interface.
PALETTE = (
    "#000000", "#0074D9", "#FF4136", "#2ECC40", "#FFDC00",
    "#AAAAAA", "#F012BE", "#FF851B", "#7FDBFF", "#870C25",
)  # fmt: skip
_BACKGROUND, _CARD, _LINE = "#1B1E26", "#2A2F3B", "#555555"
_TEXT, _FAINT, _ACCENT = "#F2F4F8", "#9AA3B5", "#FFFFFF"

# The size never depends on the grids, so that all frames of a GIF or a video agree.
_GRID, _INSET, _GAP, _HEADER, _TITLE = 256, 8, 16, 44, 28
_CARD_SIDE = _GRID + 2 * _INSET
_SIZE = 3 * _CARD_SIDE + 4 * _GAP, _HEADER + _CARD_SIDE + _TITLE + _INSET
_LARGEST_CELL, _SMALLEST_LINED_CELL = 40, 4


def draw(world: gs.World, state: ArcState) -> Image.Image:
    image = Image.new("RGB", _SIZE, _BACKGROUND)
    pen = ImageDraw.Draw(image)
    pair, progress = caption(world, state)
    pair, font = gs.legible(pair, 17)
    pen.text((_GAP, _HEADER // 2), pair, _TEXT, font, "lm")
    pen.text((_SIZE[0] - _GAP, _HEADER // 2), progress, _FAINT, _font(17), "rm")
    grids = panels(world, state)
    longest = max(max(grid.shape) for grid in grids.values() if grid is not None)
    cell = min(_GRID // longest, _LARGEST_CELL)
    for place, (title, grid) in enumerate(grids.items()):
        left = _GAP + place * (_CARD_SIDE + _GAP)
        x, y = left + _CARD_SIDE // 2, _HEADER + _CARD_SIDE // 2
        card = left, _HEADER, left + _CARD_SIDE, _HEADER + _CARD_SIDE
        is_working = title == "grid"
        pen.rounded_rectangle(card, 8, _CARD, _ACCENT if is_working else None, 2)
        if grid is None:
            pen.text((x, y), "?", _FAINT, _font(72), "mm")
        else:
            _draw_cells(pen, grid, x, y, cell)
            title = f"{title}  {len(grid)} x {grid.shape[1]}"
        baseline = card[3] + _TITLE // 2 + 3
        pen.text((x, baseline), title, _TEXT if is_working else _FAINT, _font(15), "mm")
    return image


def _draw_cells(pen: ImageDraw.ImageDraw, grid: gs.Array, x: int, y: int, cell: int) -> None:
    left, top = x - grid.shape[1] * cell // 2, y - len(grid) * cell // 2
    line = _LINE if cell >= _SMALLEST_LINED_CELL else None
    for r, row in enumerate(grid.tolist()):
        for c, color in enumerate(row):
            corner = left + c * cell, top + r * cell
            pen.rectangle((*corner, corner[0] + cell, corner[1] + cell), PALETTE[color], line)


def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return gs.legible("", size)[1]

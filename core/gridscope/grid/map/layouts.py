"""Read a layout as people write or save it, and choose the one that an episode is on."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.tree import Array, is_traced, updated
from gridscope.engine.config import Layout
from gridscope.engine.config.options import Option
from gridscope.engine.files import read_text
from gridscope.engine.world import World
from gridscope.errors import ConfigError, LayoutError
from gridscope.grid.state import LAYOUT_WEIGHTS, GridState, S

MAX_SIDE = 1024
MAX_CELLS_IN_ALL_LAYOUTS = 2**26
MAX_LAYOUT_BYTES = 2**23

_BLANKS = " \t"
# Two carriage returns come from writing CRLF text through a file that translates line ends.
_LINE_BREAK = re.compile(r"\r{0,2}\n|\r")
_UNNAMED = "<layout>"

_LAYOUTS_IN_A_ROW = 128
_LARGEST_WEIGHT = 1e30
_VALID = f"must be numbers from 0 to {_LARGEST_WEIGHT:g}, and not all 0"


def read_layout(
    source: Any,
    floor: str,
    parse: Callable[[str, str], Layout | None] | None = None,
    convert: Callable[[Any, str], Layout | None] | None = None,
) -> Layout:
    """Return `source` with clean rows. `floor` has the characters that agents can stand on."""
    if isinstance(source, os.PathLike):
        try:
            source = Layout(os.fspath(source), read_text(source, max_bytes=MAX_LAYOUT_BYTES))
        except ConfigError as error:
            raise LayoutError(str(error)) from error
    layout = source if isinstance(source, Layout) else Layout(_UNNAMED, source)
    if convert and not _is_text(layout.rows) and (converted := convert(layout.rows, layout.name)):
        return read_layout(_with_defaults_of(layout, converted), floor)
    rows = _text_or_rows(layout)
    if isinstance(rows, str):
        text = rows.removeprefix("\ufeff")
        if parse and (parsed := parse(text, layout.name)):
            return read_layout(_with_defaults_of(layout, parsed), floor)
        layout = _tidied(layout, _LINE_BREAK.split(text), floor)
    elif not _is_rectangle(rows) or not all(map(str.isprintable, rows)):
        lines = [row.removeprefix("\ufeff").rstrip("\r\n") for row in rows]
        layout = _tidied(layout, lines, floor)
    elif _is_room(stripped := [row.strip(_BLANKS) for row in rows], floor) and _is_flush(rows):
        layout = _placed(layout, stripped, 0, _indent(rows[0]))
    else:
        layout = dataclasses.replace(layout, rows=rows)
    _check_rectangle(layout)
    return layout


def within_limit(layouts: Iterable[Layout], count: int) -> list[Layout]:
    """List so many layouts, but stop as soon as their padded maps are sure to be too large."""
    read, height, width = [], 0, 0
    for layout in layouts:
        height, width = max(height, len(layout.rows)), max(width, len(layout.rows[0]))
        if count * height * width > MAX_CELLS_IN_ALL_LAYOUTS:
            raise LayoutError(
                f"{count:,} layouts padded to {height}x{width} are past the limit of "
                f"{MAX_CELLS_IN_ALL_LAYOUTS:,} cells in all. Use fewer or smaller layouts."
            )
        read.append(layout)
    return read


def _with_defaults_of(given: Layout, read: Layout) -> Layout:
    return dataclasses.replace(read, defaults={**read.defaults, **given.defaults})


def _text_or_rows(layout: Layout) -> str | tuple[str, ...]:
    """Accept rows as strings or as sequences of characters, in a list or an array."""
    rows: Any = layout.rows
    if isinstance(rows, str) or (_is_sequence(rows) and len(rows) > MAX_LAYOUT_BYTES):
        size = len(rows)
    elif _is_sequence(rows) and all(isinstance(row, str) or _is_sequence(row) for row in rows):
        size = sum(map(len, rows))
    else:
        raise _not_a_layout(rows)
    if size > MAX_LAYOUT_BYTES:
        raise LayoutError(
            f"{layout.name} is past the limit of {MAX_LAYOUT_BYTES:,} characters. Use a map of at "
            f"most {MAX_SIDE}x{MAX_SIDE}."
        )
    if isinstance(rows, str):
        return rows
    for row in rows:
        if not isinstance(row, str) and not all(isinstance(c, str) and len(c) == 1 for c in row):
            raise _not_a_layout(rows)
    return tuple(str(row) if isinstance(row, str) else "".join(row) for row in rows)


def _is_text(rows: Any) -> bool:
    """Tell by the first cell whether these are characters, and not numbers or some object."""
    for _ in range(2):
        if _is_sequence(rows):
            rows = rows[0] if len(rows) else ""
    return isinstance(rows, str)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _not_a_layout(rows: Any) -> LayoutError:
    return LayoutError(
        f"A layout is a name, text, a list of rows or a pathlib.Path, not {rows!r:.80}. For "
        "several layouts, use `layouts=`."
    )


def _is_room(rows: Sequence[str], floor: str) -> bool:
    """Tell whether the rows are a rectangle with floor inside and none on its border."""
    if len(rows) < 3 or not _is_rectangle(rows):
        return False
    border = rows[0] + rows[-1] + "".join(row[:1] + row[-1:] for row in rows)
    return not _has_floor(border, floor) and _has_floor("".join(rows), floor)


def _has_floor(text: str, floor: str) -> bool:
    return any(char in text for char in floor)


def _is_flush(lines: Sequence[str]) -> bool:
    return len(set(map(_indent, lines))) == 1


def _is_rectangle(rows: Sequence[str]) -> bool:
    return len({len(row) for row in rows}) == 1


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(_BLANKS))


def _tidied(layout: Layout, lines: list[str], floor: str) -> Layout:
    """Remove the whitespace around the map. Space is also floor, so open edges need care."""
    filled = [number for number, line in enumerate(lines) if line.strip(_BLANKS)]
    if not filled:
        raise LayoutError(
            f"{layout.name} is empty. Write one line for each row of the map; for a map of bare "
            "floor, pass a list of rows."
        )
    top, bottom = filled[0], filled[-1] + 1
    body = lines[top:bottom]
    stripped = [line.strip(_BLANKS) for line in body]
    staggered = _is_rectangle(body) and not _is_flush(body)
    if _is_room(stripped, floor) and not staggered:
        return _placed(layout, stripped, top, _indent(body[0]))
    walled = len(body) > 1 and not _has_floor(stripped[-1], floor)

    # Blank lines exactly as wide as the map are rows of floor.
    width = len(body[0])
    while top > 0 and lines[top - 1] == " " * width:
        top -= 1
    while bottom < len(lines) and lines[bottom] == " " * width:
        bottom += 1
    # A string that opens with a line break was typed in code, so its margin is indentation.
    is_quoted = top > 0 or (walled and not _is_rectangle(body))
    margin = min(_indent(lines[number]) for number in filled) if is_quoted else 0
    rows = [line[margin:] for line in lines[top:bottom]]
    if not _is_rectangle(rows) or _has_right_wall(rows, floor):
        rows = _without_trailing_blanks(rows, floor)
    return _placed(layout, rows, top, margin)


def _has_right_wall(rows: list[str], floor: str) -> bool:
    """Tell whether an unbroken wall shuts the map's floor off from the blanks after it."""
    trimmed = [row.rstrip(_BLANKS) for row in rows]
    last_column = "".join(row[-1:] for row in trimmed)
    is_wall = len(rows) > 2 and _is_rectangle(trimmed) and not _has_floor(last_column, floor)
    return is_wall and any(_has_floor(row.lstrip(_BLANKS), floor) for row in trimmed)


def _without_trailing_blanks(rows: list[str], floor: str) -> list[str]:
    """Trim the blanks after a wall in the last column. Any others may be floor."""
    trimmed = [row.rstrip(_BLANKS) for row in rows]
    width = _usual_width(trimmed)
    return [
        short if len(short) >= width and short[-1] not in floor else row
        for row, short in zip(rows, trimmed, strict=True)
    ]


def _usual_width(rows: Sequence[str]) -> int:
    return Counter(len(row) for row in rows if row).most_common(1)[0][0]


def _placed(layout: Layout, rows: list[str], line: int, indent: int) -> Layout:
    return dataclasses.replace(
        layout, rows=tuple(rows), origin=(layout.origin[0] + line, layout.origin[1] + indent)
    )


def _check_rectangle(layout: Layout) -> None:
    rows = layout.rows
    if not any(rows):
        raise LayoutError(f"{layout.name} is empty. Give one string for each row of the map.")
    if len(rows) > MAX_SIDE or max(map(len, rows)) > MAX_SIDE:
        raise LayoutError(
            f"{layout.name} has {len(rows)} rows of up to {max(map(len, rows))} cells, past the "
            f"limit of {MAX_SIDE}x{MAX_SIDE}. Use a smaller map."
        )
    for number, row in enumerate(rows):
        if "\t" in row:
            where = layout.locate(number, row.index("\t"))
            raise LayoutError(f"{where} is a tab. Replace it with one space for each floor cell.")
        if not row.isprintable():
            column, char = next((i, char) for i, char in enumerate(row) if not char.isprintable())
            raise LayoutError(
                f"{layout.locate(number, column)} is the invisible character {char!r}. Remove it, "
                "or type a plain space for floor."
            )
    width = _usual_width(rows)
    for number, row in enumerate(rows):
        if not row:
            raise LayoutError(
                f"{layout.locate(number, 0)}: the map has a blank line inside. Remove it, along "
                "with any title above it or comment below it."
            )
        if len(row) != width:
            is_outer = number in (0, len(rows) - 1)
            title = " If this line is a title or a comment, remove it." if is_outer else ""
            raise LayoutError(
                f"{layout.locate(number, min(len(row), width))}: the map is ragged. This row, "
                f"{row!r:.60}, has {len(row)} cells, where others have {width}. Make every row "
                f"the same length; a space is floor.{title}"
            )


def _parse_weights(value: Any) -> list[float] | None:
    if value is None:
        return None
    weights = np.asarray(value)
    if weights.ndim != 1 or weights.dtype.kind not in "biuf":
        raise ValueError(f"{value!r:.80} is not a list with one number for each layout")
    if not ((weights >= 0) & (weights <= _LARGEST_WEIGHT)).all() or not weights.astype("f4").any():
        raise ValueError(f"the weights {_VALID}")
    return weights.astype(float).tolist()


WEIGHTS = Option(
    LAYOUT_WEIGHTS,
    None,
    "How often each of `layouts` is drawn. By default, all alike.",
    parse=_parse_weights,
    start_only=True,
    observation_only=True,
    omit_default=True,
)


class Checked(NamedTuple):
    """Weights from a state, which were checked when they were put there."""

    weights: Array


def is_weighted(world: World) -> bool:
    return world.options[LAYOUT_WEIGHTS] is not None


def read_weights(world: World, given: Any) -> Array:
    """Return one float32 weight for each layout, or refuse them."""
    if isinstance(given, Checked):
        return given.weights
    count, is_known = len(world.config.layouts), not is_traced(given)
    weights = world.xp.asarray(WEIGHTS.resolve(given) if is_known else given, np.float32)
    if weights.shape != (count,):
        raise ConfigError(
            f"layout_weights has shape {weights.shape}, but there are {count} layouts. Give one "
            "weight for each."
        )
    if is_known:
        return weights
    is_valid = world.backend.all((weights >= 0) & (weights <= _LARGEST_WEIGHT))
    failed = ~(is_valid & world.backend.any(weights > 0))
    return world.check(weights, failed, f"The layout_weights {_VALID}.")


def with_weights(world: World, state: S, weights: object) -> S:
    if not is_weighted(world):
        raise ConfigError("To change the layouts' weights, make the env with `layout_weights=`.")
    if not isinstance(state, GridState) or LAYOUT_WEIGHTS not in state.memory:
        raise ConfigError(f"The first argument must be this env's state, not {state!r:.80}.")
    spread = world.xp.zeros_like(state.memory[LAYOUT_WEIGHTS]) + read_weights(world, weights)
    return updated(state, memory=state.memory | {LAYOUT_WEIGHTS: spread})


def draw_layout(world: World, key: Array, weights: Array | None) -> Array:
    backend, xp, count = world.backend, world.xp, len(world.config.layouts)
    if count == 1:
        return np.zeros((), np.int32)
    if weights is None:
        return world.random.randint(key, 0, count)
    # In whole numbers the running totals are exact, so a weight of 0 is never drawn.
    scale = np.float32(2**30 // count)
    shares = xp.ceil(weights / weights.max() * scale).astype(np.int32)
    # A running total is slow, so it is taken over rows of layouts, and then along one row.
    width = min(count, _LAYOUTS_IN_A_ROW)
    rows = backend.pad(shares, (count + -count % width,)).reshape(-1, width)
    sums = backend.sum(rows, axis=1)
    total = backend.sum(sums)
    drawn = (world.random.uniform(key) * total.astype(np.float32)).astype(np.int32)
    drawn = xp.minimum(drawn, total - 1)
    is_past = xp.cumsum(sums, dtype=np.int32) <= drawn
    row, left = backend.sum(is_past), drawn - backend.sum(sums * is_past)
    column = backend.sum(xp.cumsum(backend.take(rows, row), dtype=np.int32) <= left)
    return xp.minimum(row * width + column, count - 1)


def read_layout_index(world: World, chosen: Any) -> Array:
    count = len(world.config.layouts)
    index = (
        chosen if hasattr(chosen, "dtype") else np.asarray(chosen if np.isscalar(chosen) else None)
    )
    valid = f"must be an integer from 0 to {count - 1}"
    if index.shape != () or getattr(index.dtype, "kind", "") not in ("i", "u"):
        raise ConfigError(f"layout_index is {chosen!r:.80}, but {valid}.")
    if not is_traced(index) and not 0 <= index < count:
        raise ConfigError(f"layout_index is {chosen}, but {valid}.")
    outside = (index < 0) | (index >= count)
    index = world.check(index, outside, f"layout_index is {{value}}, but {valid}.", value=index)
    return world.xp.clip(index, 0, count - 1).astype(np.int32)

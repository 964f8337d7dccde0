"""Read the `.map` and `.scen` files of the Moving AI benchmarks."""

import csv
import os
import re
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import gridscope as gs

LONGEST_SIDE = 1024
_MOST_SCENARIO_BYTES = 2**24
_TERRAIN = dict.fromkeys(".GS", ".") | dict.fromkeys("@OTW", "#")
_HEADER = re.compile(r"(type|height|width)[\s:=]+(\w+)|map", re.IGNORECASE)
_LINE_BREAK = re.compile(r"\r{0,2}\n|\r")
_FIELDS = "bucket, map, width, height, start x, start y, goal x, goal y and length"


class Trip(NamedTuple):
    """A line of a scenario. Its size and its cells have the row first."""

    where: str
    map_name: str
    size: tuple[int, int]
    start: tuple[int, int]
    goal: tuple[int, int]


def _lines(text: str) -> list[tuple[int, str]]:
    """Return the lines that are not blank, with their numbers."""
    lines = enumerate(_LINE_BREAK.split(text.removeprefix("\ufeff")), 1)
    return [(number, line.strip()) for number, line in lines if line.strip(" \t\xa0,;\x1a")]


def is_map(text: str, name: str) -> bool:
    # POGEMA's `@` is a start and Moving AI's an obstacle, so a lost header must not go unnoticed.
    has_header = re.search(r"^\s*(type\s+octile|height\s+\d)", text[:4096], re.I | re.M)
    return bool(has_header) or name.lower().endswith(".map")


def read_map(text: str, name: str) -> gs.Layout:
    lines, header = _lines(text), dict[str, str]()
    while lines and "map" not in header and (match := _HEADER.fullmatch(lines[0][1])):
        header[(match[1] or "map").lower()] = match[2] or ""
        del lines[0]
    sides = [header.get(key, "") for key in ("height", "width")]
    if not all(re.fullmatch("[0-9]{1,9}", side) for side in sides):
        found = f", but line {lines[0][0]} is {lines[0][1]!r:.40}" if lines else ""
        raise gs.LayoutError(
            f"{name}: a Moving AI map begins with the lines `type octile`, `height H`, `width W` "
            f"and `map`{found}. Mend the header, and remove any title above it."
        )
    height, width = map(int, sides)
    if max(height, width) > LONGEST_SIDE:
        raise gs.LayoutError(
            f"{name} is {height}x{width}, past the limit of {LONGEST_SIDE:,} cells a side. Use a "
            "smaller map."
        )
    for number, row in lines:
        if unknown := set(row) - _TERRAIN.keys():
            column = min(map(row.index, unknown))
            raise gs.LayoutError(
                f"{name}:{number}:{column + 1}: {row[column]!r} is no terrain. Use `.`, `G` or `S` "
                "for ground, and `@`, `O`, `T` or `W` for obstacles. Remove any comment."
            )
        if len(row) != width:
            raise gs.LayoutError(
                f"{name}:{number}: this row has {len(row)} cells, but the header says `width "
                f"{width}`. Mend one of them."
            )
    if len(lines) != height or not lines:
        raise gs.LayoutError(
            f"{name} has {len(lines)} rows, but its header says `height {height}`. Is the file "
            "cut short?"
        )
    table = str.maketrans(_TERRAIN)
    return gs.Layout(name, [row.translate(table) for _, row in lines], origin=(lines[0][0], 1))


def read_scenario(source: Any) -> list[Trip]:
    if isinstance(source, str) and "\n" in source:
        name, text = "<scenario>", source
    elif isinstance(source, str | os.PathLike):
        name, text = os.fspath(source), gs.read_text(source, max_bytes=_MOST_SCENARIO_BYTES)
    else:
        raise gs.ConfigError(f"`scenario` is a .scen file's path or text, not {source!r:.80}.")
    lines = _lines(text)
    if lines and (version := re.match(r'"?version\W+([\d.]*)', lines[0][1], re.IGNORECASE)):
        if version[1] not in ("1", "1.0"):
            raise gs.ConfigError(f"{name} has {lines[0][1]!r:.40}. Only `version 1` can be read.")
        del lines[0]
    if not lines:
        raise gs.ConfigError(f"{name} has no agents. Give each a line with {_FIELDS}.")
    return [_trip(f"{name}:{number}", line) for number, line in lines]


def _trip(where: str, line: str) -> Trip:
    # The older benchmarks have spaces, and a spreadsheet saves commas or semicolons.
    separator = next((each for each in "\t;," if line.count(each) >= 8), " ")
    line = re.sub(r"\s", " ", line) if separator == " " else line
    cells = next(csv.reader([line[:4096]], delimiter=separator, skipinitialspace=True))
    fields = [cell.strip() for cell in cells if cell.strip()]
    # Only a name with spaces makes more fields. Otherwise they would shift the numbers.
    is_whole = len(fields) == 9 or (separator == " " and len(fields) > 9 and "." in fields[-8])
    numbers = [re.fullmatch(r"([0-9]{1,9})(?:\.0*)?", each) for each in fields[-7:-1]]
    if not is_whole or not all(numbers):
        raise gs.ConfigError(
            f"{where}: {line!r:.80} should be {_FIELDS}, with tabs between them and whole numbers "
            "for the size and the cells. Remove any title or comment."
        )
    width, height, x, y, goal_x, goal_y = (int(each[1]) for each in numbers if each)
    return Trip(where, " ".join(fields[1:-7]), (height, width), (y, x), (goal_y, goal_x))


def map_beside(scenario: Any, trip: Trip) -> gs.Layout:
    """Return the map that a scenario names, from the scenario's own folder."""
    path = Path(scenario).expanduser().parent / PureWindowsPath(trip.map_name).name
    if "\n" in str(scenario) or not os.path.isfile(path):
        raise gs.ConfigError(
            f"{trip.where} is for the map {trip.map_name!r:.80}, which is not in its folder. Pass "
            "it as `layout=pathlib.Path(...)`."
        )
    return read_map(gs.read_text(path, max_bytes=8 * LONGEST_SIDE**2), str(path))


def check_trips(trips: list[Trip], layout: gs.Layout) -> None:
    size, starts = (len(layout.rows), len(layout.rows[0])), dict[tuple[int, int], Trip]()
    for trip in trips:
        if trip.size != size or trip.map_name != trips[0].map_name:
            raise gs.ConfigError(
                f"{trip.where} is for {trip.map_name}, of width {trip.size[1]} and height "
                f"{trip.size[0]}, but the map is {layout.name}, of width {size[1]} and height "
                f"{size[0]}. Use a scenario that is all for this map."
            )
        for what, (row, column) in (("start", trip.start), ("goal", trip.goal)):
            if row >= size[0] or column >= size[1] or layout.rows[row][column] == "#":
                raise gs.ConfigError(
                    f"{trip.where}: the {what} at x={column}, y={row} is not a free cell of "
                    f"{layout.name}. x is the column, from 0. Is it the right map?"
                )
        if (first := starts.setdefault(trip.start, trip)) is not trip:
            raise gs.ConfigError(
                f"{trip.where} has the same start as {first.where}. Remove one, or lower "
                f"num_agents to {len(starts)}."
            )

"""The options, under the names of POGEMA's `GridConfig`, and the layouts that they make."""

import functools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_pathfinding import moving_ai
from gridscope_pathfinding.moving_ai import LONGEST_SIDE

# `?` is an obstacle by chance. `@` may be a start, `$` a goal, and `!` neither.
LEGEND = {".": "empty", "#": "wall", **dict.fromkeys("?@$!", "empty")}
_SIZE, _MOST_AGENTS = 8, 4096
_LETTER = re.compile("[a-zA-Z]")
_RANDOM_NAME = re.compile(r"([0-9]{1,9})x([0-9]{1,9})(?:-([0-9]{1,9})ag)?")


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _cells(value: Any) -> Any:
    if value is None:
        return None
    if not _is_list(value) or not 0 < len(value) <= LONGEST_SIDE**2:
        raise ValueError(f"{value!r:.80} is not a list of [row, column]")
    for cell in value:
        is_pair = _is_list(cell) and len(cell) == 2
        if not is_pair or not all(np.issubdtype(type(n), np.integer) for n in cell):
            raise ValueError(f"{cell!r:.80} is not a [row, column] of whole numbers")
        if not 0 <= min(cell) <= max(cell) < LONGEST_SIDE:
            raise ValueError(f"{cell!r:.80} is off the map")
    return value


def has_sequences(targets: Any) -> bool:
    for _ in range(2):
        targets = targets[0] if _is_list(targets) and len(targets) else None
    return _is_list(targets)


def _targets(value: Any) -> Any:
    return [_cells(own or ()) for own in _listed(value)] if has_sequences(value) else _cells(value)


def _scenario(value: Any) -> Any:
    """Store its cells, so that a config needs no file."""
    if isinstance(value, Mapping) and value.keys() == {"starts", "goals"}:
        return {name: _cells(cells or ()) for name, cells in value.items()}
    if value is None:
        return None
    trips = moving_ai.read_scenario(value)[:_MOST_AGENTS]
    return {"starts": [trip.start for trip in trips], "goals": [trip.goal for trip in trips]}


def _no_integration(value: Any) -> None:
    if value is not None:
        raise ValueError(
            "only None is taken. Use gs.parallel_env, gs.vector_env or another adapter"
        )


def _listed(value: Any) -> list[Any]:
    return [own.tolist() if isinstance(own, np.ndarray) else own for own in value]


_starting = functools.partial(gs.Option, start_only=True)
_side = functools.partial(_starting, kind=int, low=1, high=LONGEST_SIDE)
_places = functools.partial(_starting, parse=_cells, per_layout=True)
_unused = functools.partial(gs.Option, omit_default=True, observation_only=True)
_SIDES = (
    _side("size", None, "The side of a random map. By default 8."),
    _side("height", None, "Its rows, with `width`, in place of `size`."),
    _side("width", None, "Its columns."),
)
_STARTS = _places("agents_xy", None, "Each agent's start, as [row, column].")
OPTIONS = (
    *_SIDES,
    _starting("density", 0.3, "The chance of an obstacle in a random map.", low=0, high=1),
    # It becomes the layout, which is stored in its place.
    _starting("map", None, "The map, as text or as rows of 0 and 1.", parse=lambda value: None),
    _starting("scenario", None, "A Moving AI .scen file of starts and goals.", parse=_scenario),
    _STARTS,
    _places("targets_xy", None, "Each agent's goal, or its list of goals.", parse=_targets),
    _places("possible_agents_xy", None, "The cells from which starts are drawn."),
    _places("possible_targets_xy", None, "The cells from which goals are drawn."),
    _starting("seed", None, "Make every episode the same one.", kind=int, low=0, high=2**64 - 1),
    gs.Option(
        "collision_system",
        "priority",
        "What happens when moves conflict.",
        choices=("priority", "block_both", "soft"),
    ),
    gs.Option(
        "on_target",
        "finish",
        "On its goal an agent leaves, stays, or gets another.",
        choices=("finish", "nothing", "restart"),
    ),
    gs.Option("obs_radius", 5, "How many cells an agent sees each way.", low=1, high=128),
    gs.Option("empty_outside", True, "Show no random obstacles beyond the map's wall."),
    gs.Option(
        "observation_type",
        "default",
        "Three planes, or a dict.",
        choices=("default", "POMAPF", "MAPF"),
        observation_only=True,
    ),
    _unused("map_name", None, "A label, which changes nothing.", kind=str),
    _unused("persistent", False, "Only False. A state can always be kept.", choices=(False,)),
    _unused("integration", None, "Only None. Use gridscope's adapters.", parse=_no_integration),
)


def layout_named(name: str) -> gs.Layout | None:
    """Return a random map for an id such as `32x32-64ag`."""
    if not (match := _RANDOM_NAME.fullmatch(name)):
        return None
    layout = _random(_SIDES[1].resolve(int(match[1])), _SIDES[2].resolve(int(match[2])))
    return replace(layout, name=name, defaults={"n_agents": int(match[3])} if match[3] else {})


def _random(height: int, width: int) -> gs.Layout:
    return gs.Layout(f"{height}x{width}", ["?" * width] * height)


def from_text(text: str, name: str) -> gs.Layout:
    if moving_ai.is_map(text, name):
        return moving_ai.read_map(text, name)
    blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
    return gs.Layout(name, text.split(), origin=(1 + blank_lines, 1))


def from_numbers(rows: Any, name: str) -> gs.Layout | None:
    if not _is_list(rows) or not len(rows) or not all(map(_is_list, rows[: LONGEST_SIDE + 1])):
        return None
    if max(len(rows), *map(len, rows[:LONGEST_SIDE])) > LONGEST_SIDE:
        raise gs.LayoutError(f"{name} is past the limit of {LONGEST_SIDE:,} cells a side.")
    text = []
    for number, row in enumerate(_listed(rows)):
        if not all(np.isscalar(cell) and cell in (0, 1) for cell in row):
            raise gs.LayoutError(
                f"Row {number} of {name} is {row!r:.80}. Use only 0, and 1 for an obstacle."
            )
        text.append("".join("#" if cell else "." for cell in row))
    return gs.Layout(name, text)


def settled(layout: gs.Layout, given: Mapping[str, Any]) -> gs.Layout:
    """Put the caller's size, map and scenario into the layout, and its letters into cells."""
    source, scenario = given.get("map"), given.get("scenario")
    size, height, width = (option.resolve(given.get(option.name)) for option in _SIDES)
    is_random = not any(row.strip("?") for row in layout.rows)
    if source is not None:
        if not is_random:
            raise gs.ConfigError("`map` and `layout` both give the map. Give only one.")
        layout = _given_map(source)
    elif (height is None) != (width is None):
        raise gs.ConfigError("Give `height` and `width` together, or `size` alone.")
    elif is_random and (size or height):
        layout = replace(_random(height or size, width or size), defaults=layout.defaults)
    layout = _without_letters(layout)
    if scenario is not None and not isinstance(scenario, Mapping):
        count = gs.Option("num_agents", None, kind=int, low=1).resolve(given.get("n_agents"))
        trips = moving_ai.read_scenario(scenario)[:count]
        if count is None and len(trips) > _MOST_AGENTS:
            raise gs.ConfigError(
                f"The scenario has {len(trips):,} agents, past the limit of {_MOST_AGENTS:,}. Pass "
                "num_agents to take its first lines."
            )
        if is_random and source is None:
            layout = moving_ai.map_beside(scenario, trips[0])
        moving_ai.check_trips(trips, layout)
        return _suggesting(layout, n_agents=len(trips))
    starts = _STARTS.resolve(given.get("agents_xy"))
    return _suggesting(layout, n_agents=len(starts)) if starts else layout


def _given_map(source: Any) -> gs.Layout:
    if isinstance(source, list | tuple) and source and all(isinstance(r, str) for r in source):
        source = "\n".join(source)
    is_text = isinstance(source, str)
    if not (layout := from_text(source, "<map>") if is_text else from_numbers(source, "<map>")):
        raise gs.LayoutError(
            f"`map` is text or rows of 0 and 1, not {source!r:.80}. For a file, use `layout=`."
        )
    return layout


def _without_letters(layout: gs.Layout) -> gs.Layout:
    cells: dict[str, tuple[int, int]] = {}
    for row, text in enumerate(layout.rows):
        for match in _LETTER.finditer(text):
            if cells.setdefault(match[0], cell := (row, match.start())) != cell:
                raise gs.LayoutError(
                    f"{layout.locate(*cell)}: the map has {match[0]!r} twice. Use each letter "
                    "once, and remove any title. For a file, use `layout=pathlib.Path(...)`."
                )
    if not cells:
        return layout
    for letter, cell in cells.items():
        if letter.swapcase() not in cells:
            raise gs.LayoutError(
                f"{layout.locate(*cell)}: the map has {letter!r}, but no {letter.swapcase()!r}. "
                "A start is a small letter, and its goal the capital."
            )
    if set("@$!") & set("".join(layout.rows)):
        raise gs.LayoutError(f"{layout.name} has both letters and `@$!`. Use only one kind.")
    names = sorted(filter(str.islower, cells))
    bare = replace(layout, rows=[_LETTER.sub(".", row) for row in layout.rows])
    starts, goals = [cells[n] for n in names], [cells[n.upper()] for n in names]
    return _suggesting(bare, agents_xy=starts, targets_xy=goals, n_agents=len(names))


def _suggesting(layout: gs.Layout, **defaults: Any) -> gs.Layout:
    return replace(layout, defaults={**layout.defaults, **defaults})


LAYOUTS = [_random(_SIZE, _SIZE), *filter(None, map(layout_named, ("32x32-64ag", "64x64-256ag")))]

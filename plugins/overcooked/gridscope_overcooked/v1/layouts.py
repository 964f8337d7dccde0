"""The five layouts of JaxMARL 0.2.0's `overcooked`, and its dicts of cell indices."""

import json
import warnings
from collections.abc import Mapping

import gridscope as gs
import numpy as np

from gridscope_overcooked.checks import is_whole, listed

_LONGEST_SIDE = 256
# A later entry replaces an earlier one, since `wall_idx` lists the stations too.
_LETTERS = {
    "wall_idx": "W",
    "goal_idx": "X",
    "plate_pile_idx": "B",
    "onion_pile_idx": "O",
    "pot_idx": "P",
}


def _layout(name: str, rows: str, *, swap_agents: bool = False) -> gs.Layout:
    return gs.Layout(name, rows.split("/"), defaults={"swap_agents": swap_agents})


LAYOUTS = (
    _layout("cramped_room", "WWPWW/OA AO/W   W/WBWXW"),
    _layout("asymm_advantages", "WWWWWWWWW/O WXWOW X/W   P   W/W A PA  W/WWWBWBWWW"),
    _layout("coord_ring", "WWWPW/W A P/BAW W/O   W/WOXWW"),
    _layout("forced_coord", "WWWPW/O WAP/OAW W/B W W/WWWXW", swap_agents=True),
    _layout("counter_circuit", "WWWPPWWW/W A    W/B WWWW X/W     AW/WWWOOWWW"),
)


def from_indices(source: object, name: str) -> gs.Layout | None:
    """Read a mapping with `height`, `width` and flat cell indices. Return None for all else."""
    if not isinstance(source, Mapping):
        return None
    if missing := [key for key in ("height", "width", *_LETTERS) if key not in source]:
        raise gs.LayoutError(
            f"{name} is a dict without {', '.join(missing)}. A JaxMARL layout has height, width, "
            f"{', '.join(_LETTERS)} and, optionally, agent_idx."
        )
    height, width = (_side(source, key, name) for key in ("height", "width"))
    cells = np.full(height * width, " ")
    for key, letter in _LETTERS.items():
        indices = _indices(source, key, cells.size, name)
        if taken := [index for index in indices if cells[index] not in (" ", "W", letter)]:
            raise gs.LayoutError(
                f"{name}: {key} has the cell {taken[0]}, where another station is. Move one."
            )
        if key != "wall_idx" and " " in cells[indices]:
            warnings.warn(
                f"{name}: wall_idx lacks a cell of {key}. It is a solid, working station here, but "
                "may play otherwise in JaxMARL. Add it to wall_idx.",
                stacklevel=2,
            )
        cells[indices] = letter
    starts = _indices(source, "agent_idx", cells.size, name)
    if len(starts) not in (0, 2) or len(set(starts)) < len(starts) or set(cells[starts]) - {" "}:
        raise gs.LayoutError(
            f"{name}: agent_idx must be two different floor cells, not {starts!r:.80}. For random "
            "starts, leave it out."
        )
    cells[starts] = "A"
    rows = ["".join(row) for row in cells.reshape(height, width)]
    return gs.Layout(name, rows, defaults={"swap_agents": starts != sorted(starts)})


def from_json(text: str, name: str) -> gs.Layout | None:
    """Read such a mapping from JSON. For a plain map, return None."""
    if not text.lstrip().startswith("{"):
        return None
    try:
        return from_indices(json.loads(text), name)
    except (json.JSONDecodeError, RecursionError) as error:
        raise gs.LayoutError(f"{name} is neither a map nor JSON: {error}.") from error


def to_indices(layout: gs.Layout, *, swap_agents: bool) -> dict[str, int | np.ndarray]:
    """Undo `from_indices`."""
    cells = np.array(list("".join(layout.rows)))
    indices = {key: np.flatnonzero(cells == letter) for key, letter in _LETTERS.items()}
    indices["wall_idx"] = np.flatnonzero(np.isin(cells, list(_LETTERS.values())))
    if "A" in cells:
        indices["agent_idx"] = np.flatnonzero(cells == "A")[:: -1 if swap_agents else 1]
    return {"height": len(layout.rows), "width": len(layout.rows[0]), **indices}


def _side(source: Mapping[str, object], key: str, name: str) -> int:
    if not is_whole(side := source[key]) or not 1 <= side <= _LONGEST_SIDE:
        raise gs.LayoutError(f"{name}: {key} must be from 1 to {_LONGEST_SIDE}, not {side!r:.80}.")
    return int(side)


def _indices(source: Mapping[str, object], key: str, size: int, name: str) -> list[int]:
    given = source.get(key)
    indices = [] if given is None else listed(given, f"{name}: {key}")
    for index in indices:
        if not is_whole(index) or not 0 <= index < size:
            raise gs.LayoutError(
                f"{name}: {key} has {index!r:.80}, but a cell is row * width + column, from 0 to "
                f"{size - 1}."
            )
    return list(map(int, indices))

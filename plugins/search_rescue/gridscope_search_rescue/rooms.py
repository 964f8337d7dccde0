"""The part of a map in which to scatter, so that no wall parts a victim from the team."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gridscope as gs
import numpy as np

ONE_ROOM = gs.Option(
    "scatter_in_one_room",
    True,
    "Scatter victims and agents only in the map's largest room, so that all can be reached.",
    observation_only=True,
    start_only=True,
)
_FLOOR, _VICTIMS, _SOLID = " +", "GYRP", "#C"


def floor_outside(layout: gs.Layout, options: Mapping[str, Any], n_agents: int) -> np.ndarray:
    """Return the mask of the floor that is not in the room with the most floor."""
    # A team that has buried victims to find always starts with a way to dig.
    roles = (options["roles"] or ())[:n_agents]
    can_dig = options["n_red"] or options["n_yellow"] or "engineer" in roles
    rooms = _rooms(layout, _SOLID + ("D" if can_dig else "DX"))
    floor = _where(layout, _FLOOR)
    return floor & (rooms != np.bincount(rooms[floor], minlength=1).argmax())


def require_victims_in_reach(layout: gs.Layout, outside: np.ndarray) -> None:
    """Refuse a map whose own victims are walled off from the room where the team starts."""
    rooms = _rooms(layout, _SOLID)
    home = rooms[_where(layout, _FLOOR) & ~outside][0]
    for row, column in np.argwhere(_where(layout, _VICTIMS) & (rooms != home)):
        raise gs.LayoutError(
            f"{layout.locate(row, column)} is a victim that is walled off from the largest room, "
            "where the team starts if victims are scattered. Open a way, or scatter none."
        )


def upgrade(config: gs.Config) -> gs.Config:
    """A config without the option scattered over all the floor, and its episodes stay the same."""
    if not isinstance(config.options, Mapping) or ONE_ROOM.name in config.options:
        return config
    try:
        was_spread = any(_was_spread(layout, config) for layout in config.layouts)
    except (LookupError, TypeError, ValueError):
        return config  # It is damaged, and the checks that follow say how.
    return dataclasses.replace(config, options={**config.options, ONE_ROOM.name: not was_spread})


def _was_spread(layout: gs.Layout, config: gs.Config) -> bool:
    options = {**config.options, **layout.defaults}
    scatters = any(value for name, value in options.items() if name.startswith("n_"))
    return scatters and bool(floor_outside(layout, options, config.n_agents).any())


def _where(layout: gs.Layout, chars: str) -> np.ndarray:
    return np.isin([list(row) for row in layout.rows], list(chars))


def _rooms(layout: gs.Layout, blocking: str) -> np.ndarray:
    """Give each connected piece of the map a number. What blocks the way has 0."""
    is_open = np.pad(~_where(layout, blocking), 1)
    width, unseen = is_open.shape[1], is_open.ravel().tolist()
    rooms = np.zeros(is_open.size, int)
    for first in np.flatnonzero(is_open).tolist():
        if unseen[first]:
            unseen[first], found = False, [first]
            for cell in found:
                for near in (cell - 1, cell + 1, cell - width, cell + width):
                    if unseen[near]:
                        unseen[near] = False
                        found.append(near)
            rooms[found] = first
    return rooms.reshape(is_open.shape)[1:-1, 1:-1]

"""Build a state from plain data, and read one back."""

from collections.abc import Sequence
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_warehouse.state import SHELVES, WarehouseState

Places = Sequence[Sequence[int]]


def describe_state(env: gs.Env[WarehouseState], state: WarehouseState) -> dict[str, Any]:
    """Return `pos`, `dir`, `carrying`, `shelves` and `requested`, which `build_state` accepts."""
    _require_warehouse(env)
    grid = gs.describe(env, state)

    def places(name: str) -> list[list[int]]:
        carried = [pos for pos, held in zip(grid["pos"], grid["held"], strict=True) if held == name]
        return carried + [entry[:2] for entry in grid["objects"][name]]

    plain, requested = map(places, SHELVES)
    return {
        "pos": grid["pos"],
        "dir": grid["dir"],
        "carrying": [held is not None for held in grid["held"]],
        "shelves": sorted(plain + requested),
        "requested": sorted(requested),
    }


def build_state(
    env: gs.Env[WarehouseState],
    *,
    pos: Places | None = None,
    dir: Sequence[str] | None = None,
    carrying: Sequence[bool] | None = None,
    shelves: Places | None = None,
    requested: Places | None = None,
    time: int | None = None,
) -> WarehouseState:
    """Return the state of `env.reset(0)` with the given parts replaced.

    Args:
        env: an env of the scope `warehouse`.
        pos: each robot's [row, column].
        dir: each robot's facing: "up", "down", "left" or "right".
        carrying: whether each robot carries the shelf that is in its cell.
        shelves: [row, column] for every shelf, the carried ones too.
        requested: [row, column] for each of those shelves that is requested.
        time: steps taken.
    """
    _require_warehouse(env)
    state = gs.arrange(env, env.reset(0)[0], pos=pos, dir=dir, time=time)
    now = describe_state(env, state)
    all_shelves = _places("shelves", now["shelves"] if shelves is None else shelves)
    wanted = _places("requested", now["requested"] if requested is None else requested)
    if requested is None:
        wanted &= all_shelves
    for place in wanted - all_shelves:
        raise gs.ConfigError(f"{place} is requested, but has no shelf. Add it to `shelves`.")
    names = {place: SHELVES[place in wanted] for place in all_shelves}

    held: list[str | None] = [None] * env.n_agents
    for robot in _carriers(env, now["carrying"] if carrying is None else carrying):
        if (place := tuple(now["pos"][robot])) not in names:
            raise gs.ConfigError(f"Robot {robot} carries a shelf, so add {place} to `shelves`.")
        held[robot] = names.pop(place)
    standing = {name: [place for place in names if names[place] == name] for name in SHELVES}
    state = gs.arrange(env, state, held=held, objects=standing)
    if (env.world.where(state, "goal") & env.world.where(state, *SHELVES)).any():
        raise gs.ConfigError("A shelf stands on a goal, where only a carried one can be.")
    return state


def _places(name: str, places: Any) -> set[tuple[int, ...]]:
    is_list = isinstance(places, list | tuple) or np.ndim(places) > 0
    if not is_list or not all(map(_is_place, places)):
        raise gs.ConfigError(f"`{name}` is a list of [row, column], not {places!r:.80}.")
    distinct = {tuple(map(int, place)) for place in places}
    if len(distinct) < len(places):
        raise gs.ConfigError(f"`{name}` has a cell twice, but a cell holds only one shelf.")
    return distinct


def _is_place(place: Any) -> bool:
    is_pair = isinstance(place, list | tuple | np.ndarray) and len(place) == 2
    return is_pair and all(isinstance(number, int | np.integer) for number in place)


def _carriers(env: gs.Env[WarehouseState], carrying: Any) -> list[int]:
    flags = np.asarray(carrying, object)
    if flags.shape != (env.n_agents,) or not all(flag in (True, False) for flag in flags):
        raise gs.ConfigError(
            f"`carrying` needs True or False for each of the {env.n_agents} robots, not "
            f"{carrying!r:.80}."
        )
    return np.flatnonzero(flags).tolist()


def _require_warehouse(env: gs.Env[WarehouseState]) -> None:
    if not isinstance(env, gs.Env) or env.world.scope != "warehouse":
        raise gs.ConfigError(f"The first argument must be a warehouse env, not {env!r:.80}.")

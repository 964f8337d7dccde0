"""Scatter victims, rubble and agents anew in each episode, so that all can be rescued.

Four things keep a map solvable. All start in one room. A yellow or red victim has eight free cells
around it, so whoever can dig can always get round it. Agents start apart, so none is wedged in by
others. And a team that lacks a role starts with that role's tool in hand.
"""

from collections.abc import Callable, Sequence

import gridscope as gs
import numpy as np

from gridscope_search_rescue.roles import TOOL_OF, roles_in
from gridscope_search_rescue.rooms import ONE_ROOM, floor_outside, require_victims_in_reach

_BURIED, _IN_THE_OPEN = ("red", "yellow"), ("green", "purple")
_NOTHING = 0

COUNTS = tuple(
    gs.Option(
        f"n_{color}",
        0,
        f"How many {color} victims to scatter at each reset.",
        low=0,
        high=10_000,
        per_layout=True,
    )
    for color in ("green", "yellow", "red", "purple")
)


class RescueScatter:
    def __init__(self, world: gs.GridWorld) -> None:
        self._world = world
        layouts = range(len(world.layout_maps))
        buried = [_victims(world, layout, _BURIED) for layout in layouts]
        in_the_open = [_victims(world, layout, _IN_THE_OPEN) for layout in layouts]
        scatters = [bool(buried[layout] or in_the_open[layout]) for layout in layouts]
        self._ever_scatters = any(scatters)
        if not self._ever_scatters:
            return
        outside = np.zeros(world.layout_maps.shape, bool)
        for n in np.flatnonzero(scatters).tolist() if world.options[ONE_ROOM.name] else ():
            layout = world.config.layouts[n]
            if (own := floor_outside(layout, world.layout_options[n], world.n_agents)).any():
                require_victims_in_reach(layout, own)
                outside[n, : own.shape[0], : own.shape[1]] = own
        self._outside = (
            world.per_layout(outside.reshape(len(outside), -1)) if outside.any() else None
        )
        floor = (world.layout_maps == world.ids["empty"]) & ~outside
        roomy = _with_floor_all_round(floor)
        for n in np.flatnonzero(scatters).tolist():
            _check_room(world, n, floor[n], roomy[n], len(buried[n]), len(in_the_open[n]))
        self._scatters = world.per_layout(scatters)
        self._roomy = world.per_layout(roomy.reshape(len(roomy), -1))
        self._tools = world.per_layout([_tools_in_hand(world, layout) for layout in layouts])
        self._n_buried, self._buried = _padded(world, buried)
        self._n_in_the_open, self._in_the_open = _padded(world, in_the_open)
        self._rows, self._columns = map(
            world.backend.constant, np.divmod(np.arange(world.n_cells), world.width)
        )

    def __call__(self, state: gs.GridState, key: gs.Array) -> gs.GridState:
        if not self._ever_scatters:
            return state
        world = self._world
        buried_key, open_key, color_key, agent_key = world.random.split(key, 4)
        types = self._bury(state, state.object_type_map.ravel(), buried_key)
        types = self._strew(state, types, open_key)
        # Squares of one colour on a chessboard never touch.
        apart = (self._rows + self._columns) % 2 == world.random.randint(color_key, 0, 2)
        allowed = (apart | ~self._scatters(state)) & self._free(state, types)
        cells = world.random_cells(agent_key, allowed)
        scattered = state.replace(
            object_type_map=types.reshape(world.height, world.width),
            agent_pos=world.positions(cells),
            agent_inv=self._tools(state),
        )
        return world.backend.select(self._scatters(state), scattered, state)

    def _free(self, state: gs.GridState, types: gs.Array) -> gs.Array:
        empty = types == self._world.ids["empty"]
        return empty & ~self._outside(state) if self._outside else empty

    def _bury(self, state: gs.GridState, types: gs.Array, key: gs.Array) -> gs.Array:
        world, xp = self._world, self._world.xp

        def bury_one(
            number: gs.Array, carry: tuple[gs.Array, gs.Array]
        ) -> tuple[gs.Array, gs.Array]:
            types, roomy = carry
            victim = self._buried(state, number)
            cell = world.random.choice(world.random.fold_in(key, number), roomy)
            down, across = self._rows - cell // world.width, self._columns - cell % world.width
            squared = down * down + across * across
            heap = xp.where(squared == 0, victim, world.ids["rubble"]).astype(types.dtype)
            covered = (squared <= 1) & (victim != _NOTHING)
            return xp.where(covered, heap, types), roomy & (squared > 2)

        return world.backend.fori_loop(self._n_buried, bury_one, (types, self._roomy(state)))[0]

    def _strew(self, state: gs.GridState, types: gs.Array, key: gs.Array) -> gs.Array:
        world = self._world

        def strew_one(number: gs.Array, types: gs.Array) -> gs.Array:
            cell = world.random.choice(world.random.fold_in(key, number), self._free(state, types))
            return world.backend.set(types, cell, self._in_the_open(state, number))

        return world.backend.fori_loop(self._n_in_the_open, strew_one, types)


def _victims(world: gs.GridWorld, layout: int, colors: Sequence[str]) -> list[int]:
    counts = world.layout_options[layout]
    return [world.ids[f"{color}_victim"] for color in colors for _ in range(counts[f"n_{color}"])]


def _padded(world: gs.GridWorld, lists: list[list[int]]) -> tuple[int, Callable[..., gs.Array]]:
    longest = max(map(len, lists))
    rows = [own + [_NOTHING] * (longest - len(own)) for own in lists]
    return longest, world.per_layout(np.array(rows, np.int32))


def _with_floor_all_round(floor: gs.Array) -> gs.Array:
    padded = np.pad(floor, ((0, 0), (1, 1), (1, 1)))
    around = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    return np.asarray(around.all(axis=(3, 4)))


def _check_room(
    world: gs.GridWorld, layout: int, floor: gs.Array, roomy: gs.Array, buried: int, others: int
) -> None:
    """Raise unless the worst possible draws leave a place for everything."""
    name, counts = world.config.layouts[layout].name, world.layout_options[layout]
    larger = "or use a larger room from gridscope_search_rescue.random_layout."
    if counts["n_red"] and world.n_agents < 2:
        raise gs.ConfigError("A red victim takes two agents. With one agent, pass n_red=0.")
    # Each burial rules out a 3x3 square, which has one cell of any lattice with spacing 3.
    places = max(roomy[row::3, column::3].sum() for row in range(3) for column in range(3))
    if buried > places:
        raise gs.ConfigError(
            f"{name} is sure to have room for {places} yellow and red victims, not {buried}. "
            f"Lower n_yellow or n_red, {larger}"
        )
    dark = np.indices(floor.shape).sum(axis=0) % 2 == 0
    places = min((floor & dark).sum(), (floor & ~dark).sum()) - 4 * buried - others
    if world.n_agents > places:
        raise gs.ConfigError(
            f"With {buried + others} victims to scatter, {name} is sure to have room for "
            f"{max(places, 0)} agents, not {world.n_agents}. Lower n_agents or the numbers of "
            f"victims, {larger}"
        )


def _tools_in_hand(world: gs.GridWorld, layout: int) -> list[int]:
    counts, roles = world.layout_options[layout], roles_in(world, layout)
    needed = TOOL_OF if counts["n_red"] or counts["n_yellow"] else {}
    tools = [world.ids[tool] for role, tool in needed.items() if role not in roles]
    if len(tools) > world.n_agents:
        raise gs.ConfigError(
            "One agent cannot hold both tools that a buried victim takes. Give it a role in "
            "`roles=`, or pass n_yellow=0."
        )
    return tools + [_NOTHING] * (world.n_agents - len(tools))

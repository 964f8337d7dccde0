"""A scripted team: a baseline, and a proof that a map can be cleared. It runs in plain Python."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import gridscope as gs
import numpy as np

from gridscope_search_rescue.roles import TOOL_OF, roles_in
from gridscope_search_rescue.state import RescueState

Cell = tuple[int, int]

_OFFSETS = {"right": (0, 1), "down": (1, 0), "left": (0, -1), "up": (-1, 0)}
_USES = {"medkit": ("yellow_victim", "red_victim"), "pickaxe": ("rubble",), "key": ("locked_door",)}
_FOR_ANYONE = ("green_victim", "purple_victim", "closed_door")
_DOORS = ("locked_door", "closed_door", "open_door")


class _Errand(NamedTuple):
    """Walk along `route`, and do `action` to its last cell."""

    agent: int
    route: list[Cell]
    action: str


def scripted_actions(env: gs.Env, state: RescueState) -> gs.Array:
    """Return the next actions of a team that sees the whole map and rescues every victim.

    It takes one state of either backend, keeps no memory, and cannot be traced by JAX. It clears
    the built-in layouts and random maps; a puzzle of tools and narrow passages may defeat it.
    """
    world = env.world
    if not isinstance(world, gs.GridWorld) or not isinstance(state, RescueState):
        raise gs.StepError("scripted_actions takes an env of search_rescue, and then its state.")
    if np.ndim(state.time) or not world.backend.is_concrete(state):
        raise gs.StepError("scripted_actions is plain Python. Call it on one state, outside jit.")
    names = _Team(world, gs.tree_map(np.asarray, state)).choose()
    return np.array([env.action_names.index(name) for name in names], np.int32)


def _around(cell: Cell) -> Iterator[Cell]:
    return ((cell[0] + down, cell[1] + right) for down, right in _OFFSETS.values())


class _Team:
    def __init__(self, world: gs.GridWorld, state: RescueState) -> None:
        names = [kind.name for kind in world.objects]
        self._state, self._action_names = state, world.actions.names
        self._agents = range(world.n_agents)
        self._places = [(row, column) for row, column in state.agent_pos.tolist()]
        self._held = [names[item] for item in state.agent_inv]
        roles = roles_in(world, int(state.layout_index))
        self._tools = [
            {held, TOOL_OF.get(role or "", held)}
            for held, role in zip(self._held, roles, strict=True)
        ]
        self._cells: dict[str, set[Cell]] = {name: set() for name in (*names, *_DOORS)}
        for row, types in enumerate(state.object_type_map.tolist()):
            for column, name in enumerate(names[number] for number in types):
                name = _DOORS[state.object_state_map[row, column]] if name == "door" else name
                self._cells[name].add((row, column))
        self._floor = self._holding(["empty", "open_door"])
        self._vacant = self._floor - set(self._places)

    def choose(self) -> list[str]:
        errands = self._solo_errands() or self._red_errands()
        if not errands:
            return self._shuffle()
        # The shortest errand always advances, since the others keep off its route.
        actions, reserved = ["noop"] * len(self._agents), set[Cell]()
        for errand in sorted(errands, key=lambda errand: len(errand.route)):
            if reserved.isdisjoint([errand.route[0], errand.route[-1]]):
                reserved.update(errand.route)
                actions[errand.agent] = self._advance(errand)
        return actions

    def _holding(self, names: Iterable[str]) -> set[Cell]:
        return {cell for name in names for cell in self._cells[name]}

    def _solo_errands(self) -> list[_Errand]:
        wanted = self._wanted_tools()
        errands = []
        for agent in self._agents:
            uses = [use for tool in self._tools[agent] & _USES.keys() for use in _USES[tool]]
            goals = self._holding({*_FOR_ANYONE, *uses} - {"red_victim"})
            if route := self._route(
                agent, goals | (wanted if self._held[agent] == "empty" else set())
            ):
                errands.append(
                    _Errand(agent, route, "pickup_drop" if route[-1] in wanted else "toggle")
                )
        return errands

    def _red_errands(self) -> list[_Errand]:
        """Work on one red victim at a time, so that the medic and the helper meet."""
        for victim in sorted(self._cells["red_victim"]):
            if self._state.object_state_map[victim]:
                return self._nearest(victim, set(self._agents) - {self._state.red_starter[victim]})
        medics = [agent for agent in self._agents if "medkit" in self._tools[agent]]
        for victim in sorted(self._cells["red_victim"]):
            if errands := self._nearest(victim, medics):
                return errands
        return []

    def _nearest(self, victim: Cell, agents: Iterable[int]) -> list[_Errand]:
        errands = [_Errand(agent, self._route(agent, {victim}), "toggle") for agent in agents]
        return sorted((each for each in errands if each.route), key=lambda e: len(e.route))[:1]

    def _wanted_tools(self) -> set[Cell]:
        """Return where the tools lie that nobody has and that have work within reach."""
        return {
            cell
            for tool in _USES.keys() - set[str]().union(*self._tools)
            for cell in self._cells[tool]
            if self._has_work(tool, cell)
        }

    def _has_work(self, tool: str, start: Cell) -> bool:
        return not self._holding(_USES.get(tool, ())).isdisjoint(self._search(start, self._floor))

    def _search(
        self, start: Cell, passable: set[Cell], goals: Iterable[Cell] = ()
    ) -> dict[Cell, Cell]:
        """Map each cell within touch of `start` to the one before it, up to the first goal."""
        before, queue = {start: start}, deque([start])
        while queue:
            here = queue.popleft()
            for cell in _around(here):
                if cell not in before:
                    before[cell] = here
                    if cell in goals:
                        return before
                    if cell in passable:
                        queue.append(cell)
        return before

    def _route(self, agent: int, goals: set[Cell]) -> list[Cell]:
        """Return the cells on a shortest way to a goal that avoids other agents, or none."""
        start = self._places[agent]
        before = self._search(start, self._vacant, goals) if goals else {start: start}
        route = [next(reversed(before))]
        if route[0] not in goals:
            return []
        while before[route[-1]] != start:
            route.append(before[route[-1]])
        return route[::-1]

    def _faced(self, agent: int) -> Cell:
        return list(_around(self._places[agent]))[self._state.agent_dir[agent]]

    def _advance(self, errand: _Errand) -> str:
        agent, route, action = errand
        if route == [self._faced(agent)]:
            return action
        return self._head(agent, list(_around(self._places[agent])).index(route[0]))

    def _head(self, agent: int, direction: int) -> str:
        if "forward" not in self._action_names:
            return gs.DIRECTIONS[direction]
        turns = (direction - self._state.agent_dir[agent]) % 4
        return ("forward", "rotate_right", "rotate_right", "rotate_left")[turns]

    def _shuffle(self) -> list[str]:
        """Nobody can get to work: step out of each other's way, and put down spent tools."""
        random = np.random.default_rng(int(self._state.time))
        actions = [self._head(agent, int(random.integers(4))) for agent in self._agents]
        for agent in self._agents if self._wanted_tools() else ():
            if self._can_put_down(agent):
                return ["pickup_drop" if other == agent else "noop" for other in self._agents]
        return actions

    def _can_put_down(self, agent: int) -> bool:
        here, spot = self._places[agent], self._faced(agent)
        if self._held[agent] == "empty" or self._has_work(self._held[agent], here):
            return False
        in_reach = self._search(here, self._floor).keys()
        blocks_nothing = self._search(here, self._floor - {spot}).keys() == in_reach
        return spot in self._cells["empty"] & self._vacant and blocks_nothing

"""A scripted team: a baseline, and a proof that a map can be cleared."""

from collections.abc import Iterable
from typing import NamedTuple

import gridscope as gs
import numpy as np

from gridscope_search_rescue.paths import FAR, Paths, Routes
from gridscope_search_rescue.roles import TOOL_OF, roles_in
from gridscope_search_rescue.state import RescueState

_USES = {"medkit": ("yellow_victim", "red_victim"), "pickaxe": ("rubble",), "key": ("locked_door",)}
_MEDKIT = list(_USES).index("medkit")
_FOR_ANYONE = ("green_victim", "purple_victim", "closed_door")
_DOORS = ("locked_door", "closed_door", "open_door")
_MOST_HEADINGS = 2**14


def policy(world: gs.GridWorld) -> gs.Policy:
    def scripted(state: RescueState) -> gs.Array:
        return world.cached(_Rescuers).act(state)

    return gs.Policy("scripted", scripted, help="Sees the whole map, and rescues every victim.")


class _Scene(NamedTuple):
    """A state as the team sees it. Maps are those of `Paths`, and tools in the order of `_USES`.

    Attributes:
        kinds: each cell's type id, with an id of its own for each state of a door.
        vacant: the floor where nobody stands.
        has_tool: (agents, tools), in hand or by a role.
        jobs: (tools, cells), what each tool is needed for.
    """

    state: RescueState
    places: gs.Array
    kinds: gs.Array
    floor: gs.Array
    vacant: gs.Array
    has_tool: gs.Array
    jobs: gs.Array


class _Rescuers:
    def __init__(self, world: gs.GridWorld) -> None:
        backend = self._backend = world.backend
        self._xp = world.xp
        self._paths = Paths(backend, world.height, world.width)
        self._agents = backend.constant(np.arange(world.n_agents))
        self._ids = {kind.name: id for id, kind in enumerate(world.objects)}
        self._ids |= {name: len(world.objects) + i for i, name in enumerate(_DOORS)}
        self._tools = backend.constant([self._ids[tool] for tool in _USES])
        teams = [roles_in(world, layout) for layout in range(len(world.layout_maps))]
        self._by_role = backend.constant(
            [[[TOOL_OF.get(role or "") == tool for tool in _USES] for role in t] for t in teams]
        )
        self._actions = {name: np.int32(i) for i, name in enumerate(world.actions.names)}
        self._turns = "forward" in self._actions
        turns = ("forward", "rotate_right", "rotate_right", "rotate_left")
        moves = turns if self._turns else gs.DIRECTIONS
        self._moves = backend.constant([self._actions[name] for name in moves])
        # Where agents step aside to depends on the time alone, so a state always has one answer.
        randoms = map(np.random.default_rng, range(min(world.max_steps + 1, _MOST_HEADINGS)))
        self._headings = backend.constant([r.integers(4, size=world.n_agents) for r in randoms])

    def act(self, state: RescueState) -> gs.Array:
        """Each agent goes to its nearest job. Red victims come last, since they take two."""
        backend, scene = self._backend, self._scene(state)
        wanted = self._wanted_tools(scene)
        routes = self._paths.routes(scene.places, self._solo_goals(scene, wanted), scene.vacant)
        routes = backend.when(
            _are_none(routes), lambda _: self._red_routes(scene), routes, rare=True
        )
        return backend.when(
            _are_none(routes),
            lambda _: self._shuffle(scene, wanted),
            self._follow(scene, routes, wanted),
            rare=True,
        )

    def _scene(self, state: RescueState) -> _Scene:
        paths, ids = self._paths, self._ids
        types = state.object_type_map.astype(np.int32)
        doors = ids[_DOORS[0]] + state.object_state_map.astype(np.int32)
        kinds = paths.flat(self._xp.where(types == ids["door"], doors, types), ids["wall"])
        places, floor = paths.cell_of(state.agent_pos), self._among(kinds, ["empty", "open_door"])
        in_hand = state.agent_inv[:, None] == self._tools
        return _Scene(
            state,
            places,
            kinds,
            floor,
            vacant=floor & ~paths.only(places).any(axis=0),
            has_tool=in_hand | self._backend.take(self._by_role, state.layout_index),
            jobs=self._xp.stack([self._among(kinds, uses) for uses in _USES.values()]),
        )

    def _among(self, kinds: gs.Array, names: Iterable[str]) -> gs.Array:
        first, *others = (kinds == self._ids[name] for name in names)
        for other in others:
            first = first | other
        return first

    def _wanted_tools(self, scene: _Scene) -> gs.Array:
        """Return where the tools lie that nobody has and that have work within reach."""
        lying = (scene.kinds == self._tools[:, None]) & ~self._xp.any(scene.has_tool, axis=0)[
            :, None
        ]
        jobs = scene.jobs & lying.any(axis=1, keepdims=True)
        return self._xp.any(lying & self._paths.in_touch(jobs, scene.floor), axis=0)

    def _solo_goals(self, scene: _Scene, wanted: gs.Array) -> gs.Array:
        jobs = (scene.has_tool[:, :, None] & scene.jobs).any(axis=1)
        jobs = (jobs | self._among(scene.kinds, _FOR_ANYONE)) & (
            scene.kinds != self._ids["red_victim"]
        )
        return jobs | (wanted & (scene.state.agent_inv == self._ids["empty"])[:, None])

    def _red_routes(self, scene: _Scene) -> Routes:
        """Send one agent to one red victim at a time, so that the medic and the helper meet."""
        xp, paths, medics = self._xp, self._paths, scene.has_tool[:, _MEDKIT]
        red = scene.kinds == self._ids["red_victim"]
        started = red & (paths.flat(scene.state.object_state_map) > 0)
        medic_places = xp.any(paths.only(scene.places) & medics[:, None], axis=0)
        in_reach = red & paths.in_touch(medic_places, scene.vacant)
        victims = xp.where(started.any(), started, in_reach)
        victim = victims.argmax().astype(np.int32)
        starter = self._backend.take(paths.flat(scene.state.red_starter), victim)
        able = xp.where(started.any(), self._agents != starter, medics)
        routes = paths.routes(
            scene.places, paths.only(victim) & victims & able[:, None], scene.vacant
        )
        is_nearest = self._agents == routes.length.argmin()
        return routes._replace(length=xp.where(is_nearest, routes.length, FAR))

    def _follow(self, scene: _Scene, routes: Routes, wanted: gs.Array) -> gs.Array:
        """The shortest route always advances, since the others keep off it."""
        backend, xp, take = self._backend, self._xp, self._backend.take
        order = xp.argsort(routes.length, stable=True).astype(np.int32)

        def reserve(turn: gs.Array, claims: tuple[gs.Array, gs.Array]) -> tuple[gs.Array, gs.Array]:
            reserved, going = claims
            agent = take(order, turn)
            length, _, first, last, cells = (take(field, agent) for field in routes)
            goes = (length < FAR) & ~take(reserved, first) & ~take(reserved, last)
            return reserved | (cells & goes), backend.set(going, agent, goes)

        nobody = xp.zeros_like(wanted), xp.zeros(len(order), bool)
        _, going = backend.fori_loop(len(order), reserve, nobody)
        work = xp.where(
            take(wanted, routes.last), self._actions["pickup_drop"], self._actions["toggle"]
        )
        has_arrived = (routes.length == 1) & (routes.heading == scene.state.agent_dir)
        actions = xp.where(has_arrived, work, self._head(scene, routes.heading))
        return xp.where(going, actions, self._actions["noop"])

    def _head(self, scene: _Scene, headings: gs.Array) -> gs.Array:
        turns = (headings - scene.state.agent_dir) % 4 if self._turns else headings
        return self._backend.take(self._moves, turns)

    def _shuffle(self, scene: _Scene, wanted: gs.Array) -> gs.Array:
        """Nobody can get to work: step out of each other's way, and put down spent tools."""
        xp, paths, held = self._xp, self._paths, scene.state.agent_inv
        spots = scene.places + self._backend.take(paths.offsets, scene.state.agent_dir)
        is_free = self._backend.take(scene.vacant & (scene.kinds == self._ids["empty"]), spots)
        drops = wanted.any() & (held != self._ids["empty"]) & is_free
        starts = paths.only(scene.places) & drops[:, None]
        in_reach = paths.in_touch(starts, scene.floor)
        jobs = ((held[:, None] == self._tools)[:, :, None] & scene.jobs).any(axis=1)
        cut_off = in_reach & ~paths.in_touch(starts, scene.floor & ~paths.only(spots))
        drops = drops & ~((in_reach & jobs) | cut_off).any(axis=1)
        is_first = self._agents == drops.argmax()
        dropping = xp.where(is_first, self._actions["pickup_drop"], self._actions["noop"])
        headings = self._backend.take(self._headings, scene.state.time % len(self._headings))
        return xp.where(drops.any(), dropping, self._head(scene, headings))


def _are_none(routes: Routes) -> gs.ArrayLike:
    return (routes.length == FAR).all()

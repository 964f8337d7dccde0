"""A state as sprites on cells, for a display that draws for itself, such as a web page."""

from __future__ import annotations

import functools
import math
import pickle
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridscope.arrays.tree import is_traced, tree_map
from gridscope.engine.env import AnyEnv, Env, pipeline_of
from gridscope.errors import ConfigError, PluginError, StepError
from gridscope.grid.draw.pen import Pen
from gridscope.grid.draw.sprites import Decal
from gridscope.grid.observe.view import View, views_in_use
from gridscope.grid.presets import DEFAULT, PRESETS
from gridscope.grid.render import OVERSAMPLING, Painter, caption_of
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.world import GridWorld

_SIDE = 96
_WHOLE_MAP = ("map", "pixels", *PRESETS[DEFAULT].extractors)


class Scene(NamedTuple):
    """A sprite is any hashable value. `Scenes.picture` draws it.

    Attributes:
        shape: the rows and columns.
        cells: each cell's sprite, row by row, or None where it is out of sight.
        marks: `(sprite, row, column)` for what lies across cells, centred on that fractional cell.
        agents: `(row, column)` for each agent that is shown, by its number.
        turns: quarter turns anticlockwise to give every sprite, in a view that turns.
        notes: the scope's caption. A limited view has none, since it may tell what is hidden.
    """

    shape: tuple[int, int]
    cells: list[Hashable | None]
    marks: list[tuple[Hashable, float, float]]
    agents: dict[int, tuple[int, int]]
    turns: int
    notes: list[str]


class Scenes:
    """Call it with a state of a grid env for a `Scene`, which shows what `env.render` shows.

    Attributes:
        views: for each agent, the window within which it sees, or None for the whole map. It is
            the scope's `view`, or else the largest `gs.View` that the agent's features use.
    """

    def __init__(self, env: AnyEnv) -> None:
        if not isinstance(env, Env) or not isinstance(env.world, GridWorld):
            raise ConfigError(f"Only a grid scope's env has sprites on cells, not {env!r:.80}.")
        self._world, self._admit = (world := env.world), pipeline_of(env).admit
        self._painter = Painter(world, _SIDE)
        self.views = _views_of(env)

    def __call__(self, state: GridState, agent: int | None = None) -> Scene:
        """Return the whole map, or only what `agent` sees."""
        world, painter = self._world, self._painter
        if agent is not None and agent not in range(world.n_agents):
            raise ConfigError(
                f"There is no agent {agent!r:.80}. The agents are 0 to {world.n_agents - 1}."
            )
        if is_traced(state):
            raise StepError("A state cannot be shown inside compiled code. Return it first.")
        if type((state := self._admit(state)).agent_pos) is not np.ndarray:
            state = tree_map(np.asarray, state)
        cells: list[Any] = painter.tiles(state)
        if overlay := world.definition.overlay:
            strokes: dict[int, list[Any]] = {}

            def pen_at(row: int, column: int) -> Any:
                return _Noted(strokes.setdefault(painter.cell(row, column), []))

            overlay(world, state, pen_at)
            for cell, own in strokes.items():
                cells[cell] = "overlaid", cells[cell], pickle.dumps(own)
        places = np.divmod(world.occupied_cells(state), world.width)
        (rows, columns), shown = places, places[0] < world.height
        shape, turns, notes = (world.height, world.width), 0, []
        if agent is None or (view := self.views[agent]) is None:
            notes = caption_of(world, state)
        else:
            cells += [(world.ids["wall"], 0, 0, 0), None]
            cells = [cells[cell] for cell in view.cells(state)[agent].ravel().tolist()]
            in_window, seen = view.places(state)
            (rows, columns), shown, shape = in_window[agent].T, shown & seen[agent], view.shape
            turns = -int(view.facings(state, np.zeros(1, int))[agent]) % len(DIRECTIONS)
        facts = zip(rows.tolist(), columns.tolist(), shown.tolist(), strict=True)
        agents = {n: (row, column) for n, (row, column, is_on) in enumerate(facts) if is_on}
        facings = state.agent_dir.tolist()
        marks: list[tuple[Hashable, float, float]] = []
        for n, at in agents.items() if world.has_facing else ():
            tip = painter.tip(*at, (facings[n] - turns) % len(DIRECTIONS))
            marks.append((("pointer", n, facings[n]), *tip))
        return Scene(shape, cells, marks, agents, turns, notes)

    def picture(self, sprite: Any) -> NDArray[np.uint8]:
        """Return a cell's sprite as (96, 96, 3), or a mark's as RGBA at the same scale."""
        if not self._is_sprite(sprite):
            raise ConfigError(
                f"{sprite!r:.80} is no sprite of this env. Give one from a scene's `cells`, other "
                "than None, or the first entry of one of its `marks`."
            )
        if sprite[0] == "pointer":
            return np.array(self._painter.pointer(*sprite[1:]))
        if sprite[0] != "overlaid":
            return np.array(self._painter.large(sprite).reduce(OVERSAMPLING))
        tile = self._painter.large(sprite[1])
        _Noted.replay(pickle.loads(sprite[2]), self._painter.artist.pen(tile))
        return np.array(tile.reduce(OVERSAMPLING))

    def _is_sprite(self, sprite: object) -> bool:
        world, decals = self._world, self._painter.artist.decals
        match sprite:
            case ("pointer", int(agent), int(facing)):
                return 0 <= agent < world.n_agents and 0 <= facing < len(DIRECTIONS)
            case ("overlaid", (int(), *_) as tile, bytes()):
                return self._is_sprite(tile)
            case tuple((int(ground), int(state), int(top), int(top_state), *looks)):
                is_known = self._is_thing(ground, state) and self._is_thing(top, top_state)
                return is_known and all(_is_look(decals, look) for look in looks)
        return False

    def _is_thing(self, kind: int, state: int) -> bool:
        ids = range(len(self._world.objects))
        return kind in ids and (state in ids or not self._world.objects[kind].can_place_on)


def _is_look(decals: Sequence[Decal], look: object) -> bool:
    match look:
        case (int(decal), int(number)):
            return 0 <= decal < len(decals) and 0 <= number < decals[decal].count
    return False


def _views_of(env: AnyEnv) -> list[View | None]:
    world, pipeline = env.world, pipeline_of(env)
    if declared := world.definition.view:
        if not isinstance(view := declared(world), View | None):
            raise PluginError(f"The scope's `view` gave {view!r:.80}, not a gs.View.")
        return [view] * world.n_agents
    used: dict[str, list[View]] = {}
    for feature in pipeline.observe.features:
        token = views_in_use.set(used.setdefault(feature.extractor.name, []))
        try:
            pipeline.entry(feature.compute)(pipeline.example)
        finally:
            views_in_use.reset(token)

    def view_without(hidden: Sequence[str]) -> View | None:
        own = [name for name in used if name not in hidden]
        if any(name in _WHOLE_MAP for name in own):
            return None
        # What a role is kept from may be the map itself, so it is shown only its own cell.
        least = View(world, 0) if len(own) < len(used) else None
        views = [view for name in own for view in used[name]]
        return max(views, key=lambda view: math.prod(view.shape), default=least)

    by_role = {role: view_without(role.hidden) for role in set(world.roles)}
    return [by_role[role] for role in world.roles] or [view_without(())] * world.n_agents


class _Noted:
    """Stands in for an overlay's pen, so that equal strokes are drawn only once."""

    def __init__(self, strokes: list[Any], boxes: tuple[Any, ...] = ()) -> None:
        self._strokes, self._boxes = strokes, boxes

    def within(self, box: Any) -> _Noted:
        return _Noted(self._strokes, (*self._boxes, box))

    def __getattr__(self, name: str) -> Any:
        getattr(Pen, name)
        return lambda *given, **named: self._strokes.append((self._boxes, name, given, named))

    @staticmethod
    def replay(strokes: list[Any], pen: Pen) -> None:
        for boxes, name, given, named in strokes:
            getattr(functools.reduce(Pen.within, boxes, pen), name)(*given, **named)

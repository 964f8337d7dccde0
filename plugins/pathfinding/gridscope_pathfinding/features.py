"""POGEMA's three observations. Its *frame* is the map with a margin of `obs_radius` all round."""

from collections.abc import Iterator, Mapping
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_pathfinding.state import PathfindingState

_POMAPF = ("obstacles", "agents", "xy", "target_xy")
_PARTS = {
    "POMAPF": _POMAPF,
    "MAPF": (*_POMAPF, "global_obstacles", "global_xy", "global_target_xy"),
}
# A cell that is looked up costs about this many of a frame that is made whole.
_LOOKUP_COST = 8
_MOST_IN_VIEW, _MOST_FRAMED = 2**26, 2**28


def chosen(options: Mapping[str, Any]) -> list[str] | dict[str, str]:
    kind = options["observation_type"]
    return ["planes"] if kind == "default" else {name: name for name in _PARTS[kind]}


class _Sight:
    """It is no `gs.View`, since the map has a rim, and an agent that has left still sees."""

    def __init__(self, world: gs.GridWorld) -> None:
        self._world, self._backend, self._xp = world, world.backend, world.xp
        self.radius = radius = world.options["obs_radius"]
        self._window = (2 * radius + 1,) * 2
        self._frame = world.height + 2 * radius, world.width + 2 * radius
        self._offsets = np.arange(-radius, radius + 1, dtype=np.int32)
        # Each window on this has its one 1 in another place.
        self._dot = world.backend.constant(np.pad([[1]], 2 * radius), np.float32)
        seen = world.n_agents * len(self._offsets) ** 2
        if seen > _MOST_IN_VIEW:
            raise gs.ConfigError(
                f"The agents see {seen:,} cells in all, past the limit of {_MOST_IN_VIEW:,}. Lower "
                "obs_radius or num_agents."
            )
        framed = world.n_agents * self._frame[0] * self._frame[1]
        if "global_obstacles" in world.config.feature_names and framed > _MOST_FRAMED:
            raise gs.ConfigError(
                f"A copy of the map for each agent makes {framed:,} values, past the limit of "
                f"{_MOST_FRAMED:,}. Use observation_type='POMAPF', and read state.wall_map."
            )
        self._is_sparse = _LOOKUP_COST * seen < self._frame[0] * self._frame[1]

    def frame(self, state: PathfindingState) -> gs.Array:
        rows, columns = (np.arange(side, dtype=np.int32) - self.radius for side in self._frame)
        walls = self._xp.pad(state.wall_map, self.radius)
        return self._rimmed(state, rows[:, None], columns, walls, state.outside)

    def obstacles(self, state: PathfindingState) -> gs.Array:
        if not self._is_sparse:
            return self._cut(state, self.frame(state))
        rows, columns = self._in_view(state)
        walls = self._world.at(state.wall_map, rows * self._world.width + columns)
        outside = None if state.outside is None else self._cut(state, state.outside)
        return self._rimmed(state, rows, columns, walls, outside)

    def agents(self, state: PathfindingState) -> gs.Array:
        world, xp = self._world, self._xp
        shown = world.on_map(state) & ~state.unseen
        if self._is_sparse:
            rows, columns = self._in_view(state)
            cells = xp.where((columns >= 0) & (columns < world.width), rows * world.width, -(2**30))
            found = world.agent_at(state, cells + columns)
            return ((found >= 0) & self._backend.take(shown, found)).astype(np.float32)
        (height, width), places = self._frame, state.agent_pos + self.radius
        cells = xp.where(shown, places[:, 0] * width + places[:, 1], height * width)
        return self._cut(state, self._backend.scatter(xp.zeros(self._frame, np.float32), cells, 1))

    def planes(self, state: PathfindingState) -> gs.Array:
        xp, radius = self._xp, self.radius
        corners = radius - xp.clip(state.target_pos - state.agent_pos, -radius, radius)
        goals = self._backend.windows(self._dot, corners, self._window)
        return xp.stack([self.obstacles(state), self.agents(state), goals], axis=1)

    def _cut(self, state: PathfindingState, frame: gs.Array) -> gs.Array:
        return self._backend.windows(frame, state.agent_pos, self._window)

    def _in_view(self, state: PathfindingState) -> tuple[gs.Array, gs.Array]:
        places = state.agent_pos[:, :, None] + self._offsets
        return places[:, 0, :, None], places[:, 1, None, :]

    def _rimmed(
        self,
        state: PathfindingState,
        rows: gs.Array,
        columns: gs.Array,
        walls: gs.Array,
        outside: gs.Array | None,
    ) -> gs.Array:
        """Return the map's walls, then a wall one cell thick, and then what is outside."""
        size = self._world.layout_size(state)

        def within(margin: int) -> gs.Array:
            in_rows = (rows >= -margin) & (rows < size[0] + margin)
            return in_rows & ((columns >= -margin) & (columns < size[1] + margin))

        rimmed = within(1) & (walls | ~within(0))
        return (rimmed if outside is None else rimmed | (outside & ~within(1))).astype(np.float32)


def features(world: gs.GridWorld) -> Iterator[gs.FeatureExtractor[PathfindingState]]:
    sight = _Sight(world)
    farthest = np.array([world.height, world.width])

    def plane(name: str, fn: Any, help: str, *, shared: bool = False) -> Any:
        return gs.FeatureExtractor(name, fn, low=0, high=1, help=help, shared=shared)

    def relative(name: str, fn: Any, help: str) -> Any:
        return gs.FeatureExtractor(name, fn, low=-farthest, high=farthest, help=help)

    def framed(name: str, fn: Any, help: str) -> Any:
        return gs.FeatureExtractor(name, fn, low=0, high=farthest + sight.radius, help=help)

    help = "Three windows: obstacles, agents, and the way to the goal."
    yield gs.FeatureExtractor("planes", sight.planes, low=-1, high=1, help=help)
    yield plane("obstacles", sight.obstacles, "The obstacles in view.")
    yield plane("agents", sight.agents, "The agents in view.")
    yield plane("global_obstacles", sight.frame, "All obstacles, with a margin.", shared=True)
    yield relative("xy", lambda s: s.agent_pos - s.start_pos, "Its cell, from its start.")
    yield relative("target_xy", lambda s: s.target_pos - s.start_pos, "Its goal, from its start.")
    yield framed("global_xy", lambda s: s.agent_pos + sight.radius, "Its cell in that frame.")
    yield framed("global_target_xy", lambda s: s.target_pos + sight.radius, "Its goal there.")

"""The published observations: a vector of triples, or an image of the agent's window."""

import gridscope as gs
import numpy as np

from gridscope_foraging.start import highest_agent_level, highest_food_level
from gridscope_foraging.state import ForagingState, list_foods

_NOTHING = np.array([-1, -1, 0], np.int32)


def surroundings(world: gs.GridWorld) -> gs.FeatureExtractor[ForagingState]:
    sight = world.options["sight"]
    sight = max(world.height, world.width) if sight is None else sight
    view = (_Image if world.options["grid_observation"] else _Vector)(world, sight)
    return gs.FeatureExtractor(
        "surroundings",
        view,
        low=view.low,
        high=view.high,
        dtype=np.float32,
        help="The foods and agents in sight: (row, column, level) for each, or an image.",
    )


def limited_view(world: gs.GridWorld) -> gs.View | None:
    sight = world.options["sight"]
    is_limited = sight is not None and sight < max(world.height, world.width) - 1
    return gs.View(world, sight) if is_limited else None


class _Vector:
    def __init__(self, world: gs.GridWorld, sight: int) -> None:
        self._world, self._sight, agents = world, sight, range(world.n_agents)
        self._sees_all = sight >= max(world.height, world.width) - 1
        self._oneself_first = world.backend.constant(
            [[own, *(other for other in agents if other != own)] for own in agents]
        )
        self._per_agent = 3 if world.options["observe_agent_levels"] else 2

        def bounds(food: list[int], agent: list[int]) -> list[int]:
            return food * world.options["max_num_food"] + agent[: self._per_agent] * world.n_agents

        farthest = [min(side - 1, 2 * sight) for side in (world.height, world.width)]
        self.low = bounds(_NOTHING.tolist(), _NOTHING.tolist())
        self.high = bounds(
            [*farthest, highest_food_level(world.config)],
            [*farthest, highest_agent_level(world.config)],
        )

    def __call__(self, state: ForagingState) -> gs.Array:
        world, backend, xp = self._world, self._world.backend, self._world.xp
        pos, levels = list_foods(world, state)
        foods = xp.concatenate([pos, levels[:, None]], axis=1)[None]
        agents = xp.concatenate([state.agent_pos, state.levels[:, None]], axis=1)
        agents = backend.take(agents, self._oneself_first)
        if self._sees_all:
            foods = xp.where(levels[:, None] > 0, foods, _NOTHING)
        else:
            corner = xp.maximum(state.agent_pos - self._sight, 0)
            origin = backend.pad(corner, (world.n_agents, 3))[:, None]
            # With `abs`, XLA's code for a Hopper GPU comes out wrong.
            apart = pos - state.agent_pos[:, None]
            near = backend.all(apart * apart <= self._sight**2, axis=-1)
            foods = self._packed(foods - origin, near & (levels > 0))
            # Agents are seen in a full window from the corner, even where the field cuts it.
            agents = agents - origin
            inside = (agents[..., :2] >= 0) & (agents[..., :2] <= 2 * self._sight)
            agents = self._packed(agents, backend.all(inside, axis=-1))
        return backend.join([foods, agents[..., : self._per_agent]], np.float32, world.n_agents)

    def _packed(self, triples: gs.Array, seen: gs.Array) -> gs.Array:
        """Move each agent's seen triples to the front, in order, and blank the rest."""
        world, xp = self._world, self._world.xp
        places = np.arange(seen.size, dtype=np.int32).reshape(seen.shape)
        targets = places[:, :1] + xp.cumsum(seen, axis=1, dtype=np.int32) - 1
        blank = xp.full(seen.shape, seen.size, np.int32)
        sources = world.backend.scatter(blank, xp.where(seen, targets, seen.size), places)
        table = xp.concatenate([triples.reshape(-1, 3), _NOTHING[None]])
        return world.backend.take(table, sources)


class _Image:
    def __init__(self, world: gs.GridWorld, sight: int) -> None:
        self._world, self._view = world, gs.View(world, sight)
        self._shows_levels = world.options["observe_agent_levels"]
        agent = highest_agent_level(world.config) if self._shows_levels else 1
        self.low = 0
        self.high = np.reshape([agent, highest_food_level(world.config), 1], (3, 1, 1))

    def __call__(self, state: ForagingState) -> gs.Array:
        world, xp = self._world, self._world.xp
        cells = self._view.cells(state)
        there = world.agent_at(state, cells)
        levels = world.backend.take(state.levels, there) if self._shows_levels else 1
        is_bare = (world.object_at(state, cells)[0] == 0) & ~world.at(state.wall_map, cells)
        is_free = is_bare & (there < 0) & (cells < world.n_cells)
        layers = (there >= 0) * levels, world.at(state.object_state_map, cells), is_free
        return xp.stack([layer.astype(np.int16) for layer in layers], axis=1)

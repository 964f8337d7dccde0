"""A new episode: the agents' levels, and where the food lies."""

import gridscope as gs
import numpy as np

from gridscope_foraging.settings import LATEST
from gridscope_foraging.state import ForagingState
from gridscope_foraging.walls import Walls, has_walls

# By default no food is heavier than this many of the weakest agents can lift together.
_LIFTERS = 3


def highest_agent_level(config: gs.Config) -> int:
    return int(np.max(config.options["max_player_level"]))


def highest_food_level(config: gs.Config) -> int:
    if (highest := config.options["max_food_level"]) is not None:
        return int(np.max(highest))
    return _weakest_together(_for_each(config, "max_player_level", config.n_agents))


def _weakest_together(levels: np.ndarray) -> int:
    return int(np.sort(levels)[:_LIFTERS].sum())


def _for_each(config: gs.Config, name: str, count: int) -> np.ndarray:
    levels = np.asarray(config.options[name], np.int32)
    if levels.shape not in ((), (count,)):
        things = "agents" if "player" in name else "foods"
        raise gs.ConfigError(
            f"{name} has {len(levels)} entries, but there are {count} {things}. Give one for "
            "each, or a single number."
        )
    return np.broadcast_to(levels, count)


class FieldStart:
    def __init__(self, world: gs.GridWorld) -> None:
        self._world, config, options = world, world.config, world.options
        self._n_foods = options["max_num_food"]
        self._agent_bounds = self._bounds("player", world.n_agents)
        self._follows_agents = options["max_food_level"] is None
        if not self._follows_agents:
            self._food_bounds = self._bounds("food", self._n_foods)
        else:
            lowest = _for_each(config, "min_food_level", self._n_foods)
            self._food_bounds = np.stack([lowest, lowest], axis=1)
            liftable = _weakest_together(self._agent_bounds[:, 0])
            if lowest.max() > liftable and not options["force_coop"]:
                raise gs.ConfigError(
                    f"min_food_level is {lowest.max()}, but the highest level follows the weakest "
                    f"agents, and may be {liftable}. Lower it, or set max_food_level."
                )
        rows, columns = np.divmod(np.arange(world.n_cells), world.width)
        self._rows, self._columns = world.backend.constant(rows), world.backend.constant(columns)
        if options["version"] == 1 and any("".join(each.rows).strip() for each in config.layouts):
            raise gs.ConfigError("version=1 chooses starts on an open field. For a map, use 2.")
        self._walls = None
        if options["liftable_food"] and has_walls(config):
            self._walls = world.cached(Walls)
            self._require_enough_sides(self._walls)

    def _require_enough_sides(self, walls: Walls) -> None:
        """Refuse a map on which even the luckiest episode would have no food."""
        world = self._world
        strongest, lightest = np.sort(self._agent_bounds[:, 1])[::-1], self._food_bounds.min(axis=0)
        weight = lightest[int(world.options["force_coop"])]
        if self._follows_agents and world.options["force_coop"]:
            weight = _weakest_together(self._agent_bounds[:, 0])
            weight = strongest.sum() if world.n_agents <= _LIFTERS else weight
        needed = min(np.searchsorted(strongest.cumsum(), weight) + 1, world.n_agents, 4)
        all_sides = walls.sides.reshape(world.layout_maps.shape)
        usable = all_sides * (world.layout_maps == world.ids["empty"])
        for layout, sides in zip(world.config.layouts, usable, strict=True):
            inner = sides[1 : len(layout.rows) - 1, 1 : len(layout.rows[0]) - 1]
            if 0 < inner.max(initial=0) < needed:
                raise gs.LayoutError(
                    f"Each food takes {needed} agents to lift, but {layout.name} has no cell off "
                    f"its border with {needed} open sides. Widen a passage, or lighten the food."
                )

    def _bounds(self, thing: str, count: int) -> np.ndarray:
        names = f"min_{thing}_level", f"max_{thing}_level"
        low, high = (_for_each(self._world.config, name, count) for name in names)
        if (low > high).any():
            raise gs.ConfigError(f"{names[0]} is above {names[1]}. Lower it, or raise the other.")
        return np.stack([low, high], axis=1)

    def __call__(self, state: gs.GridState, key: gs.Array) -> ForagingState:
        world, random = self._world, self._world.random
        agents_key, foods_key, agent_order, food_order, cell_key = random.split(key, 5)
        if world.options["version"] == 1:
            state = self._off_the_far_edges(state, random.fold_in(key, 0))
        low, high = self._shuffled(self._agent_bounds, agent_order)
        levels = random.randint(agents_key, low, high + 1, world.n_agents)

        low, high = self._shuffled(self._food_bounds, food_order)
        if self._follows_agents:
            weakest = world.xp.sort(levels)[:_LIFTERS] if world.n_agents > _LIFTERS else levels
            high = world.xp.broadcast_to(world.backend.sum(weakest), self._n_foods)
        if not world.options["force_coop"]:
            if world.options["version"] < LATEST:
                high = world.xp.maximum(high - 1, low)
            high = random.randint(foods_key, low, high + 1, self._n_foods)

        cells = self._food_cells(state, levels, high, cell_key)
        total = world.backend.sum(high * (cells < world.n_cells))
        state = world.put(state, cells, "food", high)
        nothing = np.zeros(world.n_agents, np.float32)
        return ForagingState.extending(state, levels=levels, total_food=total, earned=nothing)

    def _off_the_far_edges(self, state: gs.GridState, key: gs.Array) -> gs.GridState:
        """lbforaging 1.0 starts no agent in the last row or column."""
        world = self._world
        height, width = world.layout_size(state)
        cells = world.random_cells(key, (self._rows < height - 1) & (self._columns < width - 1))
        places = world.xp.stack(divmod(cells, world.width), axis=1)
        return state.replace(agent_pos=places.astype(state.agent_pos.dtype))

    def _shuffled(self, bounds: np.ndarray, key: gs.Array) -> tuple[gs.Array, gs.Array]:
        """Deal out the pairs of bounds in a random order, as the published game does."""
        world, dealt = self._world, self._world.backend.constant(bounds)
        if (bounds != bounds[0]).any():
            dealt = world.backend.take(dealt, world.random.permutation(key, len(bounds)))
        return dealt[:, 0], dealt[:, 1]

    def _food_cells(
        self, state: gs.GridState, levels: gs.Array, weights: gs.Array, key: gs.Array
    ) -> gs.Array:
        """Draw the foods' cells one by one, giving `n_cells` once there is no room."""
        world, backend, rows, columns = self._world, self._world.backend, self._rows, self._columns
        walls = self._walls

        def place(food: gs.Array, carry: tuple[gs.Array, ...]) -> tuple[gs.Array, ...]:
            (cells, allowed, *rooms), own_key = carry, world.random.fold_in(key, food)
            cell = world.random.choice(own_key, allowed)
            cell = world.xp.where(backend.take(allowed, cell), cell, world.n_cells)
            if walls:
                weight = backend.take(weights, food)
                cell, rooms[0] = walls.settle(
                    state, levels, weight, cell, allowed, rooms[0], own_key
                )
            down, across = abs(rows - cell // world.width), abs(columns - cell % world.width)
            is_apart = down + across > 2
            # Among walls, a lighter food may fit where this one did not.
            is_apart = is_apart | (cell == world.n_cells) if walls else is_apart
            return backend.set(cells, food, cell), allowed & is_apart, *rooms

        height, width = world.layout_size(state)
        inner = (rows > 0) & (rows < height - 1) & (columns > 0) & (columns < width - 1)
        start: tuple[gs.Array, ...]
        start = world.xp.zeros(self._n_foods, np.int32), inner & world.free(state).ravel()
        start += (walls.rooms(state),) if walls else ()
        return backend.fori_loop(self._n_foods, place, start)[0]

"""The obstacles, starts and goals of an episode, and the goals that follow them."""

from collections.abc import Mapping
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_pathfinding.settings import has_sequences
from gridscope_pathfinding.state import GoalPool, PathfindingState


class _Plan:
    """What one layout and its options fix, as flat NumPy arrays. What they leave open is None."""

    def __init__(self, world: gs.GridWorld, layout: gs.Layout, options: Mapping[str, Any]) -> None:
        self._world, self._name = world, layout.name
        self._size = height, width = len(layout.rows), len(layout.rows[0])
        text = np.frombuffer("".join(layout.rows).encode(), "S1").reshape(height, width)
        chars = np.full((world.height, world.width), b"#")
        chars[:height, :width] = text
        self._chars = chars.ravel()
        self.walls, self.by_chance = self._having("#"), self._having("?")
        self.density = options["density"] if self.by_chance.any() else (text == b"#").mean()
        self.may_start = self._possible("possible_agents_xy", options, "@")
        self.may_end = self._possible("possible_targets_xy", options, "$")
        self.starts: Any = None
        self.goals: list[Any] = []
        self.cycles = options["on_target"] == "restart" and has_sequences(options["targets_xy"])
        starts, goals = options["agents_xy"] or (), options["targets_xy"] or ()
        if (scenario := options["scenario"]) and (starts or goals):
            raise gs.ConfigError(
                "`scenario` gives the starts and goals. Leave out agents_xy, targets_xy and any "
                "letters on the map."
            )
        if scenario:
            self._require(len(scenario["starts"]), "lines in its scenario")
            self._give(scenario["starts"], scenario["goals"])
        elif starts or goals:
            self._give(starts, goals)
        elif self.may_start is not None and self.may_end is not None:
            self._require(self.may_start.sum(), "possible starts")
            self._require(self.may_end.sum(), "possible goals")
        elif self.may_start is not None:
            raise gs.ConfigError("possible_agents_xy needs possible_targets_xy. Give both.")
        else:
            self._require((~self.walls).sum() // 2, "pairs of free cells")

    def kind(self) -> tuple[bool, ...]:
        return self.starts is None, self.may_start is None, self.may_end is None, self.cycles

    def _having(self, chars: str) -> gs.Array:
        return np.isin(self._chars, [char.encode() for char in chars])

    def _flat(self, name: str, places: Any) -> gs.Array:
        pairs = np.array(places, np.int32)
        for place in pairs[(pairs >= self._size).any(axis=1)][:1].tolist():
            raise gs.ConfigError(
                f"{name} has {place}, which is off {self._name}, with its {self._size[0]} rows and "
                f"{self._size[1]} columns. A cell is [row, column], from 0."
            )
        return pairs[:, 0] * self._world.width + pairs[:, 1]

    def _possible(self, name: str, options: Mapping[str, Any], mark: str) -> Any:
        if not options[name]:
            return self._having(f". {mark}") if self._having("@$!").any() else None
        mask, cells = np.zeros(self._world.n_cells, bool), self._flat(name, options[name])
        for number in np.flatnonzero(self.walls[cells])[:1]:
            raise gs.ConfigError(
                f"{name} has {list(options[name][number])}, an obstacle. List only free cells."
            )
        mask[cells], self.by_chance[cells] = True, False
        return mask

    def _give(self, starts: Any, targets: Any) -> None:
        count = self._world.n_agents
        self._require(len(starts), "starts in agents_xy")
        self._require(len(targets), "goals in targets_xy")
        lists = targets[:count] if has_sequences(targets) else [[goal] for goal in targets[:count]]
        self.starts = self._flat("agents_xy", starts[:count])
        self.goals = [self._flat("targets_xy", own) for own in lists]
        cells, uses = np.unique(self.starts, return_counts=True)
        for cell in cells[uses > 1][:1].tolist():
            place = list(divmod(cell, self._world.width))
            raise gs.ConfigError(f"agents_xy has {place} twice. Give each agent its own start.")
        if self.cycles and min(map(len, lists)) < 2:
            raise gs.ConfigError(
                "Under on_target='restart', each list in targets_xy needs two or more goals."
            )
        cleared = [*self.starts, *(own[0] for own in self.goals)]
        self.walls[cleared] = self.by_chance[cleared] = False

    def _require(self, found: Any, what: str) -> None:
        if found < self._world.n_agents:
            raise gs.ConfigError(
                f"{self._name} has {found} {what}, too few for {self._world.n_agents} agents. "
                "Give more, or lower num_agents."
            )


class Tasks:
    def __init__(self, world: gs.GridWorld) -> None:
        self._world, self._backend, self._xp = world, world.backend, world.xp
        pairs = zip(world.config.layouts, world.layout_options, strict=True)
        plans = [_Plan(world, layout, options) for layout, options in pairs]
        for layout, plan in zip(world.config.layouts, plans, strict=True):
            if plan.kind() != plans[0].kind():
                raise gs.ConfigError(
                    f"{layout.name} gives its starts and goals in another way than "
                    f"{world.config.layouts[0].name}. Use letters on all maps, `@$!` or neither."
                )

        def each(name: str) -> Any:
            values = [getattr(plan, name) for plan in plans]
            return None if values[0] is None else world.per_layout(values)

        self._walls, self._density, self._starts = each("walls"), each("density"), each("starts")
        self._may_start, self._may_end = each("may_start"), each("may_end")
        self._by_chance = each("by_chance") if any(p.by_chance.any() for p in plans) else None
        self.cycles = plans[0].cycles
        self.draws_goals = world.options["on_target"] == "restart" and not self.cycles
        is_paired = not self._starts and not self._may_start
        self._needs_regions = is_paired or (self.draws_goals and not self._may_end)
        if self._needs_regions and not self._by_chance:
            maps = [~plan.walls.reshape(world.height, world.width) for plan in plans]
            self._regions = world.per_layout([np.ravel(world.regions(own)) for own in maps])
        if self._starts:
            lengths = np.array([[len(own) for own in plan.goals] for plan in plans])
            self._lengths = world.per_layout(lengths)
            self._firsts = world.per_layout(lengths.cumsum().reshape(lengths.shape) - lengths)
            every = np.concatenate([own for plan in plans for own in plan.goals])
            self._goals = world.backend.constant(every)

    def start(self, state: gs.GridState, key: gs.Array) -> PathfindingState:
        world, xp, options = self._world, self._xp, self._world.options
        if options["seed"] is not None:
            fixed = self._backend.constant(divmod(options["seed"], 2**32), np.uint32)
            key, kept = world.random.split(fixed)
            state = state.replace(rng_key=kept)
        map_key, outside_key, start_key, goal_key = world.random.split(key, 4)
        shape, density, walls = (
            (world.height, world.width),
            self._density(state),
            self._walls(state),
        )
        if self._by_chance:
            lots = world.random.bernoulli(map_key, density, world.n_cells)
            walls = walls | (self._by_chance(state) & lots)
        if self._needs_regions:
            is_open = ~walls.reshape(shape)
            regions = world.regions(is_open).ravel() if self._by_chance else self._regions(state)

        zeros = np.zeros(world.n_agents, np.int32)
        if self._starts:
            starts, goals = self._starts(state), self._given_goals(state, zeros)
        elif self._may_start:
            starts = self._drawn(start_key, self._may_start(state))
            goals = self._drawn(goal_key, self._may_end(state))
        else:
            starts, goals = self._paired(start_key, regions)
            # Only on a map that is too full, and without checks, is there anything to clear.
            walls = self._backend.scatter(walls, starts, False)

        pool = outside = None
        if self.draws_goals and self._may_end:
            pool = self._pool(xp.where(self._may_end(state), 0, world.n_cells), zeros)
        elif self.draws_goals:
            pool = self._pool(regions, self._backend.take(regions, starts))
        if not options["empty_outside"]:
            frame = tuple(side + 2 * options["obs_radius"] for side in shape)
            outside = world.random.bernoulli(outside_key, density, frame)
        types = (walls.reshape(shape) * world.ids["wall"]).astype(state.object_type_map.dtype)
        return PathfindingState.extending(
            state.replace(object_type_map=types, agent_pos=world.positions(starts)),
            start_pos=world.positions(starts),
            target_pos=world.positions(goals),
            on_goal=np.zeros(world.n_agents, bool),
            reached=zeros,
            cost=zeros,
            unseen=np.zeros(world.n_agents, bool),
            outside=outside,
            pool=pool,
        )

    def next_goals(self, state: PathfindingState, key: gs.Array) -> gs.Array:
        """Return the cell that follows for each agent, supposing that it is on its goal."""
        if state.pool is None:
            return self._given_goals(state, state.reached)
        world, take, pool = self._world, self._backend.take, state.pool
        here = world.agent_cells(state)
        # The last of the pool stands in for the agent's own cell.
        others = pool.count - (self._may_end(state, here) if self._may_end else 1)
        drawn = take(pool.cells, pool.first + world.random.randint(key, 0, others, world.n_agents))
        drawn = self._xp.where(drawn == here, take(pool.cells, pool.first + pool.count - 1), drawn)
        return self._xp.where(pool.count > 0, drawn, here)

    def _given_goals(self, state: gs.GridState, reached: gs.Array) -> gs.Array:
        return self._backend.take(self._goals, self._firsts(state) + reached % self._lengths(state))

    def _drawn(self, key: gs.Array, allowed: gs.Array) -> gs.Array:
        world, take = self._world, self._backend.take
        order = world.random.permutation(key, world.n_cells)
        return take(order, world.find(take(allowed, order), world.n_agents))

    def _pool(self, regions: gs.Array, own: gs.Array) -> GoalPool:
        xp, take = self._xp, self._backend.take
        sizes = self._world.add(xp.zeros(len(regions) + 1, np.int32), regions, 1)
        return GoalPool(
            cells=xp.argsort(regions, stable=True).astype(np.int32),
            first=take(xp.cumsum(sizes, dtype=np.int32) - sizes, own),
            count=take(sizes, own),
        )

    def _paired(self, key: gs.Array, regions: gs.Array) -> tuple[gs.Array, gs.Array]:
        """In a random order, each region's cells are a start and its goal by turns."""
        world, backend, xp, take = self._world, self._backend, self._xp, self._backend.take
        cells = world.random.permutation(key, world.n_cells)
        regions, places = take(regions, cells), np.arange(world.n_cells, dtype=np.int32)
        order = xp.argsort(regions, stable=True).astype(np.int32)
        grouped = take(regions, order)
        edged = xp.pad(grouped, 1, constant_values=-1)
        heads = xp.where(grouped != edged[:-2], grouped, world.n_cells)
        firsts = backend.scatter(xp.zeros(world.n_cells + 1, np.int32), heads, places)
        is_start = ((places - take(firsts, grouped)) & 1 == 0) & (grouped == edged[2:])
        is_start = is_start & (grouped < world.n_cells)
        # For each turn that makes a start, the place of its goal among the grouped cells.
        nexts = backend.scatter(xp.zeros(world.n_cells, np.int32), order, (places + 1) * is_start)
        chosen = world.find(nexts > 0, world.n_agents)
        message = (
            f"This map has room for the starts and goals of {{index}} agents, not {world.n_agents}."
            " Lower num_agents or density, or use a larger map."
        )
        chosen = world.check(chosen, chosen == world.n_cells, message)
        return take(cells, chosen), take(cells, take(order, take(nexts, chosen)))

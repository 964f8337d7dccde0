"""Which way each action turns and steps an agent, and the named rules for moves that conflict."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.engine.actions import ActionSet
from gridscope.engine.world import World
from gridscope.errors import PluginError, suggest
from gridscope.grid.map.cells import Geometry, cells_at
from gridscope.grid.map.layouts import MAX_SIDE
from gridscope.grid.state import DIRECTIONS, OFFSETS, STAY, GridState

# (down, right), as an agent that faces up has them.
Offset: TypeAlias = tuple[int, int]
Lanes: TypeAlias = tuple[tuple[Offset, ...], ...]

CARDINAL = ActionSet(
    "cardinal",
    ("up", "down", "left", "right", "pickup_drop", "toggle", "noop"),
    idle="noop",
    use="pickup_drop",
)
ROTATION = ActionSet(
    "rotation",
    ("forward", "pickup_drop", "toggle", "noop", "rotate_left", "rotate_right"),
    idle="noop",
    use="pickup_drop",
)
WALKING = ActionSet("walking", ("up", "down", "left", "right", "noop"), idle="noop")

# Quarter turns clockwise from the facing.
_STEPS = {"forward": 0, "strafe_right": 1, "backward": 2, "strafe_left": 3}
_TURNS = {"rotate_right": 1, "rotate_left": 3}
MOVES = (*DIRECTIONS, *_STEPS, *_TURNS)
_FACINGS = np.array(len(DIRECTIONS), np.int32)

RULES = (
    "random_priority",
    "everyone_stays",
    "involved_stay",
    "swaps_allowed",
    "longest_queue",
    "sole_claim",
    "shared_cells",
    "priority",
    "block_both",
    "soft",
)
DRAWING_LOTS = ("random_priority", "longest_queue")
SHARING_CELLS = ("sole_claim", "shared_cells")
_LARGEST_SMALL_TEAM = 16


def as_offset(given: Any) -> Offset | None:
    given = given.tolist() if isinstance(given, np.ndarray) else given
    is_pair = isinstance(given, list | tuple) and len(given) == 2
    if is_pair and all(isinstance(n, Integral) and abs(int(n)) <= MAX_SIDE for n in given):
        return int(given[0]), int(given[1])
    return None


def as_lanes(pattern: Any) -> Lanes:
    """Read a list of lanes, each a list of offsets. An offset by itself is a lane."""

    def listed(given: Any) -> list[Any]:
        is_list = isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0
        return (list(given) if is_list else []) or [None]

    lanes: Any = tuple(
        tuple(map(as_offset, [lane] if as_offset(lane) else listed(lane)))
        for lane in listed(pattern)
    )
    if not all(map(all, lanes)):
        raise PluginError(
            f"A pattern is a list of offsets, (down, right), of at most {MAX_SIDE} cells each way, "
            f"or a list of such lists, not {pattern!r:.80}."
        )
    return lanes


def turned(offsets: Any, *, has_facing: bool) -> np.ndarray:
    """Return offsets as they lie on the map for each facing, on a new first axis."""
    down, right = np.moveaxis(np.asarray(offsets, np.int32), -1, 0)
    ways = [(right, -down), (-down, -right), (-right, down), (down, right)]
    return np.moveaxis(np.array(ways if has_facing else ways[-1:] * len(ways)), 1, -1)


def heading_of(offsets: np.ndarray) -> np.ndarray:
    """Return the direction that is nearest to each offset, or `STAY`."""
    nearest = (offsets @ np.transpose(OFFSETS)).argmax(axis=-1)
    return np.where(offsets.any(axis=-1), nearest, STAY).astype(np.int32)


class Steering:
    def __init__(self, world: Geometry, moves: Mapping[str, Any], *, has_facing: bool) -> None:
        self._world = world
        names, self._take = world.actions.names, world.backend.raw_take
        for name in moves.keys() - set(names):
            raise PluginError(
                f"Scope {world.scope!r} has {name!r} in `moves`, but no such action. "
                f"{suggest(name, names)}"
            )
        chosen = [moves.get(name, name if name in MOVES else None) for name in names]
        leaps = {n: offset for n, move in enumerate(chosen) if (offset := as_offset(move))}
        chosen = [None if number in leaps else move for number, move in enumerate(chosen)]
        if not has_facing:
            for move in set(chosen) - {None, *DIRECTIONS}:
                raise PluginError(
                    f"Scope {world.scope!r} has facing=False, but the move {move!r} needs a "
                    f"facing. Use only {', '.join(DIRECTIONS)}."
                )
        effects = [_effect(move, facing) for move in chosen for facing in range(len(DIRECTIONS))]
        facings, headings = np.reshape(effects, (len(names), -1, 2)).transpose(2, 0, 1)
        offsets = np.array([*OFFSETS, (0, 0)])[headings]
        for number, offset in leaps.items():
            offsets[number] = turned(offset, has_facing=has_facing)
        constant, offsets = world.backend.constant, offsets.reshape(-1, 2)
        self._facings, self._headings = constant(facings.ravel()), constant(heading_of(offsets))
        self.has_leaps, self._offsets = bool(leaps), constant(offsets)

    def __call__(self, state: GridState, actions: Array, here: Array) -> tuple[Array, Array, Array]:
        """Return each agent's new facing, the direction of its step or `STAY`, and its target."""
        world, situation, take = self._world, actions * _FACINGS + state.agent_dir, self._take
        facings, headings = take(self._facings, situation), take(self._headings, situation)
        if not self.has_leaps:
            return facings, headings, world.neighbours(here, headings)
        cells, inside = cells_at(world, state.agent_pos + take(self._offsets, situation))
        return facings, headings, world.xp.where(inside, cells, here)


def _effect(move: str | None, facing: int) -> tuple[int, int]:
    if move in DIRECTIONS:
        return DIRECTIONS.index(move), DIRECTIONS.index(move)
    if move in _STEPS:
        return facing, (facing + _STEPS[move]) % len(DIRECTIONS)
    return (facing + _TURNS.get(move or "", 0)) % len(DIRECTIONS), STAY


class _Steps(NamedTuple):
    """`here` and `wanted` only tell cells apart. `offsets` is how far apart they truly are."""

    here: Array
    wanted: Array
    offsets: Any


class Collisions:
    """No rule compares pairs of agents: each asks for tallies of who is where.

    Args:
        n_cells: how many cells there are, with those that stand for being off the map.
    """

    def __init__(self, world: World, rule: str, n_cells: int, *, has_leaps: bool = False) -> None:
        self._has_leaps = has_leaps
        self._world, self._backend, self._xp = world, world.backend, world.xp
        self._name = f"_{rule}"
        count, constant = world.n_agents, world.backend.constant
        self._is_idle, self._n_cells = count == 1 or rule == "shared_cells", n_cells
        self._n_places = n_cells if count <= _LARGEST_SMALL_TEAM else 2 * count
        self._agents, self._numbers = constant(np.arange(count)), constant(np.arange(count) + 1)
        self._countdown = constant(count - np.arange(count))
        self._ones, self._twice = constant(np.ones(count, int)), constant(np.ones(2 * count, int))

    def settle(self, here: Array, wanted: Array, key: Callable[[], Array]) -> Array:
        if self._is_idle:
            return wanted
        if len(here) > _LARGEST_SMALL_TEAM:
            return self._settled(here, wanted, key)
        return self._backend.raw_shortcut(
            lambda: self._crowded(here, wanted), lambda: self._resolved(here, wanted, key), wanted
        )

    def _crowded(self, here: Array, wanted: Array) -> Array:
        if len(here) == 2:
            # A pair needs no tally, and NumPy compares numbers far sooner than arrays.
            first, second = wanted[0], wanted[1]
            return (first == second) | (first == here[1]) | (second == here[0])
        claims = self._tally(self._xp.concatenate((wanted, here)), self._twice, wanted, add=True)
        return claims - (wanted == here) > 1

    def _resolved(self, here: Array, wanted: Array, key: Callable[[], Array]) -> Array:
        if len(here) > 2:
            return self._settled(here, wanted, key)

        def in_doubt() -> Array:
            # Most often one of a pair walks into the other, who stands. Under any rule both stay.
            first = wanted[0]
            return (first != wanted[1]) | ((first != here[0]) & (first != here[1]))

        return self._backend.raw_shortcut(in_doubt, lambda: self._settled(here, wanted, key), here)

    def _settled(self, here: Array, wanted: Array, key: Callable[[], Array]) -> Array:
        starts, ends, count = here, wanted, len(here)
        if count > _LARGEST_SMALL_TEAM:
            # Number the cells that matter, so that all other tallies have small tables.
            cells = self._xp.concatenate((here, wanted))
            order = np.arange(2 * count, dtype=np.min_scalar_type(2 * count))
            places = self._backend.tally(self._n_cells, cells, order, cells).astype(np.int32)
            places = self._backend.materialize(places)
            starts, ends = places[:count], places[count:]
        moves = getattr(self, self._name)(_Steps(starts, ends, wanted - here), key)
        return self._xp.where(moves, wanted, here)

    def _tally(self, places: Array, values: Array, asked: Array, *, add: bool = False) -> Array:
        return self._backend.tally(self._n_places, places, values, asked, add=add)

    def _contested(self, wanted: Array) -> Array:
        return self._tally(wanted, self._ones, wanted, add=True) > 1

    def _swapping(self, steps: _Steps, moves: Array) -> Array:
        """Tell who would cross a border between two cells that another crosses the other way."""
        if self._has_leaps:
            # Agents never share a cell here, so ask where the one in the wanted cell is going.
            theirs = self._tally(steps.here, (steps.wanted + 1) * moves, steps.wanted)
            return moves & (theirs == steps.here + 1)
        is_onward = steps.offsets > 0
        border = self._xp.where(is_onward, steps.here, steps.wanted) * 2 + (abs(steps.offsets) > 1)
        way = border * 2 + is_onward
        return moves & self._backend.tally(4 * self._n_places, way, moves, way ^ 1)

    def _winners(self, places: Array, running: Array, *scores: Array) -> Array:
        """Leave one in the running for each place: the best by each score, and then the first."""
        for score in (*scores, self._countdown):
            best = self._tally(places, score * running, places)
            running = running & (score == best)
            if len(places) > 2:
                running = self._backend.materialize(running)
        return running

    def _thinned(self, moves: Array, thin: Callable[[Array], Array]) -> Array:
        """Stop those who are blocked, then those behind them, which takes a third agent."""
        if len(moves) == 2:
            return thin(moves)
        return self._backend.raw_while_loop(
            lambda both: self._backend.any(both[0] != both[1]),
            lambda both: (both[1], thin(both[1])),
            (moves, thin(moves)),
        )[1]

    def _following(self, moves: Array, occupant: Array) -> Array:
        """Stop each queue behind one who stays, in jumps that double in length."""
        backend, take = self._backend, self._backend.raw_take

        def jump(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            moves, ahead, _ = carry
            still = moves & take(moves, ahead)
            return still, take(ahead, ahead), backend.any(still != moves)

        ahead = self._xp.where(occupant == 0, self._agents, occupant - 1)
        start: tuple[Array, ...] = moves, ahead, backend.any(moves & (occupant != 0))
        return backend.raw_while_loop(lambda carry: carry[2], jump, start)[0]

    # Each rule tells who moves.

    def _priority(self, steps: _Steps, key: Callable[[], Array]) -> Array:
        """As if in turns, by index: a cell goes to the first who finds it empty."""
        occupant = self._tally(steps.here, self._numbers, steps.wanted)
        return self._following(self._winners(steps.wanted, self._numbers > occupant), occupant)

    def _block_both(self, steps: _Steps, key: Callable[[], Array]) -> Array:
        claims = self._xp.concatenate((steps.wanted, steps.here))
        return self._tally(claims, self._twice, steps.wanted, add=True) == 1

    def _soft(self, steps: _Steps, key: Callable[[], Array]) -> Array:
        occupant = self._tally(steps.here, self._numbers, steps.wanted)
        # One who stands counts as swapping with itself.
        swaps = self._tally(steps.here, occupant, steps.wanted) == self._numbers
        return self._following(self._winners(steps.wanted, ~swaps), occupant)

    def _sole_claim(self, steps: _Steps, key: Callable[[], Array]) -> Array:
        return ~self._contested(steps.wanted)

    def _everyone_stays(self, steps: _Steps, key: Callable[[], Array]) -> Array:
        clashes = self._contested(steps.wanted) | self._swapping(steps, steps.offsets != 0)
        return ~self._backend.any(clashes)

    def _swaps_allowed(self, steps: _Steps, key: Callable[[], Array]) -> Array:
        def send_back(moves: Array) -> Array:
            return moves & ~self._contested(self._xp.where(moves, steps.wanted, steps.here))

        return self._thinned(steps.offsets != 0, send_back)

    def _involved_stay(self, steps: _Steps, key: Callable[[], Array]) -> Array:
        moves = self._swaps_allowed(steps, key)
        return moves & ~self._swapping(steps, moves)

    def _random_priority(self, steps: _Steps, key: Callable[[], Array]) -> Array:
        """As if in turns, lowest lot first: a cell goes to the first who finds it empty."""
        (here, wanted, offsets), tally = steps, self._tally
        lots = self._backend.materialize(self._world.random.bits(key(), len(here)))
        last_lot, occupant = tally(here, lots, wanted), tally(here, self._numbers, wanted)
        is_later = (lots > last_lot) | ((lots == last_lot) & (self._numbers > occupant))
        moves = self._backend.materialize(self._winners(wanted, is_later & (offsets != 0), ~lots))
        return self._thinned(moves, lambda moves: moves & ~tally(here, ~moves, wanted))

    def _longest_queue(self, steps: _Steps, key: Callable[[], Array]) -> Array:
        backend, xp, take, agents = self._backend, self._xp, self._backend.raw_take, self._agents
        lots = self._world.random.bits(key(), len(agents))
        here, wanted, lots = backend.materialize((steps.here, steps.wanted, lots))
        occupant = self._tally(here, self._numbers, wanted)
        is_head = occupant == 0
        is_head, ahead = backend.materialize((is_head, xp.where(is_head, agents, occupant - 1)))

        # Follow each queue to its head, or round its loop, in jumps that double in length.
        length, jumps = (~is_head).astype(np.int32), []
        for _ in range((len(here) - 1).bit_length()):
            jumps.append(ahead)
            length, ahead = backend.materialize((length + take(length, ahead), take(ahead, ahead)))
        ends, has_head = backend.materialize((take(wanted, ahead), take(is_head, ahead)))

        # The last of the longest queue to each free cell moves, and so does everyone before it.
        in_queue = self._winners(ends, has_head, length, ~lots)
        for jump in jumps:
            in_queue = backend.materialize(in_queue)
            in_queue = in_queue | self._backend.tally(len(agents), jump, in_queue, agents)
        on_loop = self._backend.tally(len(agents), ahead, ~has_head, agents)
        swaps = take(jumps[0], jumps[0]) == agents
        return backend.materialize(in_queue | (on_loop & ~swaps))

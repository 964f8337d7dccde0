"""Which way each action turns and steps an agent, and the named rules for moves that conflict."""

from collections.abc import Callable, Mapping

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.engine.actions import ActionSet
from gridscope.engine.world import World
from gridscope.errors import PluginError, suggest
from gridscope.grid.state import DIRECTIONS, STAY, GridState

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
)
DRAWING_LOTS = ("random_priority", "longest_queue")
SHARING_CELLS = ("sole_claim", "shared_cells")


class Steering:
    def __init__(self, world: World, moves: Mapping[str, str | None], *, has_facing: bool) -> None:
        names, self._take = world.actions.names, world.backend.raw_take
        for name in moves.keys() - set(names):
            raise PluginError(
                f"Scope {world.scope!r} has {name!r} in `moves`, but no such action. "
                f"{suggest(name, names)}"
            )
        chosen = [moves.get(name, name if name in MOVES else None) for name in names]
        if not has_facing:
            for move in set(chosen) - {None, *DIRECTIONS}:
                raise PluginError(
                    f"Scope {world.scope!r} has facing=False, but the move {move!r} needs a "
                    f"facing. Use only {', '.join(DIRECTIONS)}."
                )
        effects = [_effect(move, facing) for move in chosen for facing in range(len(DIRECTIONS))]
        self._facings, self._headings = map(world.backend.constant, zip(*effects, strict=True))

    def __call__(self, state: GridState, actions: Array) -> tuple[Array, Array]:
        """Return each agent's new facing, and the direction of its step or `STAY`."""
        situation, take = actions * _FACINGS + state.agent_dir, self._take
        return take(self._facings, situation), take(self._headings, situation)


def _effect(move: str | None, facing: int) -> tuple[int, int]:
    if move in DIRECTIONS:
        return DIRECTIONS.index(move), DIRECTIONS.index(move)
    if move in _STEPS:
        return facing, (facing + _STEPS[move]) % len(DIRECTIONS)
    return (facing + _TURNS.get(move or "", 0)) % len(DIRECTIONS), STAY


class Collisions:
    def __init__(self, world: World, rule: str) -> None:
        self._world, self._backend, self._xp = world, world.backend, world.xp
        self._rule = getattr(self, f"_{rule}")
        others = ~np.eye(world.n_agents, dtype=bool)
        self._agents = world.backend.constant(np.arange(world.n_agents))
        self._others = world.backend.constant(others)
        self._others_twice = world.backend.constant(np.tile(others, 2))
        self._earlier = world.backend.constant(np.tri(world.n_agents, k=-1, dtype=bool))

    def settle(self, here: Array, wanted: Array, key: Callable[[], Array]) -> Array:
        if self._world.n_agents == 1:
            return wanted

        def crowded() -> Array:
            if len(here) == 2:
                # A pair needs no broadcast, which costs NumPy as much as three comparisons.
                return (wanted == wanted[::-1]) | (wanted == here[::-1])
            return (wanted[:, None] == self._xp.concatenate((wanted, here))) & self._others_twice

        return self._backend.raw_shortcut(crowded, lambda: self._rule(here, wanted, key()), wanted)

    def _contested(self, wanted: Array) -> Array:
        return self._backend.any((wanted[:, None] == wanted) & self._others, axis=1)

    def _swapping(self, here: Array, wanted: Array) -> Array:
        trades = (wanted[:, None] == here) & (here[:, None] == wanted)
        return self._backend.any(trades & self._others, axis=1)

    def _lucky_first(self, lots: Array) -> Array:
        """Tell for each pair [a, b] whether b comes before a."""
        # Ranking by comparison is far cheaper than a sort, for so few.
        return (lots < lots[:, None]) | ((lots == lots[:, None]) & self._earlier)

    def _shared_cells(self, here: Array, wanted: Array, key: Array) -> Array:
        return wanted

    def _sole_claim(self, here: Array, wanted: Array, key: Array) -> Array:
        return self._xp.where(self._contested(wanted), here, wanted)

    def _everyone_stays(self, here: Array, wanted: Array, key: Array) -> Array:
        clash = self._backend.any(self._contested(wanted) | self._swapping(here, wanted))
        return self._xp.where(clash, here, wanted)

    def _swaps_allowed(self, here: Array, wanted: Array, key: Array) -> Array:
        def send_back(cells: Array) -> Array:
            return self._sole_claim(here, cells, key)

        def unsettled(cells: Array) -> Array:
            return self._backend.any(self._contested(cells) & (cells != here))

        cells = send_back(wanted)
        # An agent sent back blocks the one behind it, which takes a third agent.
        if self._world.n_agents > 2:
            cells = self._backend.raw_while_loop(unsettled, send_back, cells)
        return cells

    def _involved_stay(self, here: Array, wanted: Array, key: Array) -> Array:
        cells = self._swaps_allowed(here, wanted, key)
        return self._xp.where(self._swapping(here, cells), here, cells)

    def _random_priority(self, here: Array, wanted: Array, key: Array) -> Array:
        backend, xp = self._backend, self._xp
        turn = backend.sum(self._lucky_first(self._world.random.bits(key, len(here))), axis=1)

        def take_turn(now: Array, cells: Array) -> Array:
            mover = turn == now
            target = backend.sum(wanted * mover)
            return xp.where(mover & ~backend.any(cells == target), target, cells)

        return self._backend.raw_fori_loop(len(here), take_turn, here)

    def _longest_queue(self, here: Array, wanted: Array, key: Array) -> Array:
        backend, xp, take, agents = self._backend, self._xp, self._backend.raw_take, self._agents
        lots = self._world.random.bits(key, len(here))
        here, wanted, lots = backend.materialize((here, wanted, lots))
        follows = wanted[:, None] == here
        is_head = ~backend.any(follows, axis=1)
        ahead = xp.where(is_head, agents, backend.sum(follows * agents, axis=1))
        is_head, ahead = backend.materialize((is_head, ahead))

        # Follow each queue to its head, or round its loop, in jumps that double in length.
        length, jumps = (~is_head).astype(np.int32), []
        for _ in range((len(here) - 1).bit_length()):
            jumps.append(ahead)
            length, ahead = backend.materialize((length + take(length, ahead), take(ahead, ahead)))
        ends, has_head = backend.materialize((take(wanted, ahead), take(is_head, ahead)))

        # The last of the longest queue to each free cell moves, and so does everyone before it.
        longer = (length > length[:, None]) | (
            (length == length[:, None]) & self._lucky_first(lots)
        )
        in_queue = has_head & ~backend.any(longer & (ends == ends[:, None]), axis=1)
        for jump in jumps:
            in_queue = backend.materialize(in_queue)
            in_queue = in_queue | backend.any(in_queue & (jump == agents[:, None]), axis=1)
        on_loop = backend.any(ahead == agents[:, None], axis=1) & ~is_head
        moves = in_queue | (on_loop & ~self._swapping(here, wanted))
        return backend.materialize(xp.where(moves, wanted, here))

"""What each action does to an agent's facing, and which way it makes the agent step."""

import warnings
from collections.abc import Mapping

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array
from gridscope.engine.actions import ActionSet
from gridscope.engine.world import World
from gridscope.errors import PluginError, PluginWarning, suggest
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
# Scopes with the preset may give these names to actions of their own, so there they imply no move.
_ON_REQUEST = ("backward", "strafe_left", "strafe_right")
_FACINGS = np.array(len(DIRECTIONS), np.int32)


class Steering:
    def __init__(
        self, world: World, moves: Mapping[str, str | None], *, has_facing: bool, has_preset: bool
    ) -> None:
        names, self._take = world.actions.names, runtime_of(world.backend).take
        for name in moves.keys() - set(names):
            raise PluginError(
                f"Scope {world.scope!r} has {name!r} in `moves`, but no such action. "
                f"{suggest(name, names)}"
            )
        implied = {name: name for name in names if name in MOVES and name not in moves}
        for name in _ON_REQUEST:
            if has_preset and name in implied:
                del implied[name]
                warnings.warn(
                    f"The action {name!r} of scope {world.scope!r} does not move the agent. Give "
                    f"the scope moves={{{name!r}: {name!r}}} if it should, or map it to None.",
                    PluginWarning,
                    stacklevel=2,
                )
        chosen = [moves.get(name, implied.get(name)) for name in names]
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

"""The state of a world in which agents walk."""

import operator
from contextvars import ContextVar
from typing import Self

import numpy as np
from jaxtyping import Bool, Int
from typing_extensions import TypeVar

from gridscope.arrays.backend import backend_of
from gridscope.arrays.rules import running_rules
from gridscope.arrays.tree import Array, static, updated
from gridscope.engine.state import State
from gridscope.errors import StepError

DIRECTIONS = ("right", "down", "left", "up")
OFFSETS = ((0, 1), (1, 0), (0, -1), (-1, 0))
STAY = len(DIRECTIONS)
"""The direction of no step at all, for `neighbours` and `move_objects`."""

# What only some scopes need is kept in `state.memory`, so that the others do not carry it.
TOP_TYPES, TOP_STATES, AWAY, LAYOUT_WEIGHTS = "top_types", "top_states", "away", "layout_weights"
CARRIED = "pick_up"
# The default preset's id for a wall, which states that were stored without one have.
_DEFAULT_WALL = 6

_BOUNDED = ("object_type_map", "object_state_map", "agent_inv", "agent_dir", "agent_pos")
_NOTED = {*_BOUNDED, "memory"}
_bounded_of = operator.attrgetter(*_BOUNDED)
# The arrays that the running rule has replaced, and `CHECKED` if it used a writer that checks.
noted_writes: ContextVar[set[str] | None] = ContextVar("noted_writes", default=None)
CHECKED = "checked"


class GridState(State):
    """Subclass this, at module level, to add a scope's own fields.

    Attributes:
        agent_pos: (row, column), from the top left.
        agent_dir: an index into `gs.DIRECTIONS`.
        agent_inv: the type id of what each agent holds, or 0.
        wall_map: true where there is a wall. It follows changes to `object_type_map`.
        object_type_map: each cell's type id, or 0 for empty floor.
        object_state_map: each cell's state; for a counter, the id of the item on it.
        layout_index: which of the env's layouts this episode is on.
    """

    agent_pos: Int[Array, "agents 2"]
    agent_dir: Int[Array, " agents"]
    agent_inv: Int[Array, " agents"]
    wall_map: Bool[Array, "height width"]
    object_type_map: Int[Array, "height width"]
    object_state_map: Int[Array, "height width"]
    layout_index: Int[Array, ""]
    height: int = static()
    width: int = static()
    action_set: str = static()
    _wall_id: int = static(default=_DEFAULT_WALL)

    @classmethod
    def extending(cls, state: State, **fields: object) -> Self:
        """Return `state` as this subclass, given the fields that the subclass adds."""
        extended = super().extending(state, **fields)
        if not isinstance(state, GridState):
            return extended
        note_changes(state, extended)
        return with_walls(state, extended)

    def replace(self, **changes: object) -> Self:
        """Return a copy with some fields changed. Known positions and facings are checked."""
        state = super().replace(**changes)
        if _NOTED.isdisjoint(changes):
            return state
        if "memory" in changes:
            note_changes(self, state)
        else:
            note_writes(*changes)
        if "agent_pos" in changes:
            _require_below("agent_pos", state.agent_pos, (self.height, self.width))
        if "agent_dir" in changes:
            _require_below("agent_dir", state.agent_dir, len(DIRECTIONS))
        is_retyped = "object_type_map" in changes and "wall_map" not in changes
        return with_walls(self, state) if is_retyped else state


S = TypeVar("S", bound=GridState)
GridStateT = TypeVar("GridStateT", bound=State, default=GridState)


def bounded_arrays(state: GridState) -> dict[str, Array]:
    """Return the arrays whose values the world limits, by name."""
    arrays = dict(zip(_BOUNDED, _bounded_of(state), strict=True))
    if TOP_TYPES in (memory := state.memory):
        arrays |= {name: memory[name] for name in (TOP_TYPES, TOP_STATES) if name in memory}
    return arrays


def note_writes(*names: str) -> None:
    if (noted := noted_writes.get()) is not None:
        noted.update(names)


def note_changes(old: GridState, new: GridState) -> None:
    if (noted := noted_writes.get()) is not None:
        noted.update(replaced_arrays(old, new))


def replaced_arrays(old: GridState, new: GridState) -> list[str]:
    """Name the `bounded_arrays` that may differ."""
    names, before, after = [], old.__dict__, new.__dict__
    for name in _BOUNDED:
        if after[name] is not before[name] and not _is_copy(after[name], before[name]):
            names.append(name)
    if (after := new.memory) is not (before := old.memory) and TOP_TYPES in before:
        for name in before.keys() & after.keys() & {TOP_TYPES, TOP_STATES}:
            if after[name] is not before[name] and not _is_copy(after[name], before[name]):
                names.append(name)
    return names


def _is_copy(one: object, other: object) -> bool:
    return type(one) is type(other) is np.ndarray and one.tobytes() == other.tobytes()


def with_walls(old: GridState, new: S) -> S:
    """If only the types were changed, bring `wall_map` into line where they differ."""
    types, walls = new.object_type_map, new.wall_map
    if types is old.object_type_map or walls is not old.wall_map:
        return new
    if getattr(types, "shape", None) != np.shape(walls) or np.shape(walls) != np.shape(
        old.object_type_map
    ):
        return new
    changed, is_wall = types != old.object_type_map, types == new._wall_id  # noqa: SLF001
    return updated(new, wall_map=(changed & is_wall) | (~changed & walls))


def _require_below(name: str, values: Array, limit: int | tuple[int, int]) -> None:
    is_integer = getattr(getattr(values, "dtype", None), "kind", "") == "i"
    if not is_integer or not backend_of(values).is_concrete(values):
        return
    values = np.asarray(values)
    if values.shape[values.ndim - np.ndim(limit) :] == np.shape(limit):
        outside = (values < 0) | (values >= limit)
        if outside.any():
            text = f"{name} has {values[outside][0]}, but must be at least 0 and below {limit}."
            if not (checker := running_rules().checker):
                raise StepError(text)
            checker((), True, text)

"""Refuse what a grid cannot hold: an unknown type, a state past its maximum, a place off the map.

The engine's own writers check the few values that they are given. Only a rule that replaces a
whole array pays for a pass over it, once it has returned, so it may get there in several steps.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from gridscope.arrays.backend import Scatter
from gridscope.arrays.dtypes import is_within
from gridscope.arrays.rules import fact_about
from gridscope.arrays.tree import Array, is_traced, updated
from gridscope.engine.world import is_checking
from gridscope.grid.map.cells import Geometry, Standing
from gridscope.grid.objects import EMPTY, MAX_CELL_STATE, highest_state
from gridscope.grid.state import (
    CHECKED,
    DIRECTIONS,
    TOP_STATES,
    TOP_TYPES,
    GridState,
    bounded_arrays,
    noted_writes,
    replaced_arrays,
)

T = TypeVar("T")

# For up to this many types with states, comparing with each vectorises, which a look-up does not.
_MOST_COMPARED = 8
_ZERO: Any = np.int32(0)
_ONLY_CHECKED = {CHECKED}
_LAYERS = ("object_type_map", "object_state_map"), (TOP_TYPES, TOP_STATES)


class Contents:
    def __init__(self, world: Geometry) -> None:
        types = world.objects
        self._world, self._types, self._last_id = world, types, len(types) - 1
        self._highest = [highest_state(kind, len(types)) for kind in types]
        self._table = world.backend.constant(self._highest, np.int16)
        self._with_states = {kind: high for kind, high in enumerate(self._highest) if high}
        self.has_states = bool(self._with_states)
        self._agent_limits = {
            "agent_inv": self._last_id,
            "agent_dir": len(DIRECTIONS) - 1,
            "agent_pos": np.array([world.height - 1, world.width - 1], np.int32),
        }

    def is_unknown(self, kind: Any) -> Any:
        """Tell whether one type id is out of range. If the id is known, so is the answer."""
        if _is_known(kind):
            return not 0 <= int(kind) <= self._last_id
        return not is_within(kind, 0, self._last_id) and _outside(kind, self._last_id)

    def always_allows(self, kinds: Sequence[int], kind_state: Any) -> bool:
        """Tell whether a state is sure to suit all these types, even if it is traced."""
        return is_within(kind_state, 0, min(self._highest[kind] for kind in kinds))

    def is_impossible(self, kind: Any, kind_state: Any) -> Any:
        """Likewise, tell whether a cell cannot have one type and state."""
        if not _is_known(kind):
            return self._faults(kind, kind_state) | (kind_state != kind_state.astype(np.int16))
        if self.is_unknown(kind):
            return True
        # A removed object may leave its state behind on the floor, where it means nothing.
        low, high = (0, self._highest[kind]) if kind else (~MAX_CELL_STATE, MAX_CELL_STATE)
        if _is_known(kind_state):
            return not low <= int(kind_state) <= high
        return (kind_state < low) | (kind_state > high)

    def _faults(self, kinds: Any, states: Any) -> Array:
        world = self._world
        highest: Any = np.int16(0)
        if not is_traced(kinds) or len(self._with_states) > _MOST_COMPARED:
            highest = world.backend.take(self._table, kinds)
        else:
            for kind, high in self._with_states.items():
                highest = world.xp.where(kinds == kind, np.int16(high), highest)
        return _outside(kinds, self._last_id) | ((kinds != EMPTY) & _outside(states, highest))

    def checked_states(self, kind: int, states: Any, mask: Array) -> Array:
        """Return the states that `put` gives to one type, checked where they are written."""
        values = states if is_traced(states) else np.asarray(states)
        if values.dtype.kind == "b" or values.dtype.itemsize < 4:
            values = values.astype(np.int32)
        failed = _outside(values, self._highest[kind])
        if not is_traced(failed) and not failed.any():
            return values
        message = functools.partial(self.describe, "`put`", "object_type", "object_state")
        return self._world.check(values, failed & mask, message, kind=kind, state=values)

    def guarded(self, rule: Callable[..., T], culprit: str) -> Callable[..., T]:
        """Return `rule(state, ...)`, with a check of the arrays that it replaces."""
        if not is_checking(self._world):
            return rule

        def run(old: GridState, *arguments: object) -> Any:
            noted: set[str] = set()
            token = noted_writes.set(noted)
            try:
                new = rule(old, *arguments)
            finally:
                noted_writes.reset(token)
            if new is old or noted == _ONLY_CHECKED or not isinstance(new, GridState):
                return new
            replaced = replaced_arrays(old, new)
            return self._checked(old, new, replaced, noted, culprit) if replaced else new

        return run

    def _checked(
        self, old: GridState, new: GridState, replaced: list[str], noted: set[str], culprit: str
    ) -> GridState:
        before, after = bounded_arrays(old), bounded_arrays(new)
        world, backend = self._world, self._world.backend
        # A branch or a loop makes new arrays of those that only the engine's writers changed.
        names = {
            name
            for name in replaced
            if (name in noted or CHECKED not in noted)
            and getattr(after[name], "shape", None) == before[name].shape
        }
        checked: dict[str, Array] = {}

        def check(own: Sequence[str], zero: Array) -> Array:
            if own[0] in self._agent_limits:
                details = {"value": after[own[0]]}
                failed = _outside(after[own[0]], self._agent_limits[own[0]])
                message = functools.partial(self._describe_agent, culprit, own[0])
            else:
                types, states = next(layer for layer in _LAYERS if own[0] in layer)
                details = {"kind": after[types], "state": after.get(states, _ZERO)}
                failed = self._faults(*details.values())
                message = functools.partial(self.describe, culprit, types, states)
            # What an edited state had already is not this rule's fault.
            changed = functools.reduce(operator.or_, (after[n] != before[n] for n in own))
            zero = world.check(zero, failed := failed & changed, message, **details)
            # Where the check only sets a flag, NumPy must not go on to look the values up.
            if isinstance(failed, np.ndarray) and 1 in failed.tobytes():
                checked.update({name: before[name] for name in own})
            return zero

        for group in (*_LAYERS, *zip(self._agent_limits)):
            if not (own := [name for name in group if name in names]):
                continue
            if len(group) == 2 and own == [group[1]]:
                doubt = self._is_doubtful(after[group[0]], before[group[1]], after[group[1]])
                if doubt is False:
                    continue
                zero = backend.check_if(doubt, functools.partial(check, own), _ZERO)
            else:
                zero = check(own, _ZERO)
            if zero is not _ZERO:
                checked.update({name: backend.tie(after[name], zero) for name in own})
        tops = {name: checked.pop(name) for name in _LAYERS[1] if name in checked}
        return updated(new, **checked, memory=new.memory | tops) if checked or tops else new

    def _is_doubtful(self, kinds: Array, old: Array, new: Array) -> Any:
        """Tell, cheaply, whether new states of the same things might be out of range."""
        backend = self._world.backend
        if (scatter := fact_about(new, Scatter)) and scatter.array is old:
            there = fact_about(scatter.places, Standing)
            if there and there.types is kinds and self.always_allows([there.kind], scatter.values):
                return False
            written = backend.take(kinds.ravel(), scatter.places)
            return backend.any(self._faults(written, scatter.values))
        # A state that only falls towards 0, as a timer does, stays in range.
        unsigned = f"u{new.dtype.itemsize}"
        return backend.any(new.astype(unsigned) > old.astype(unsigned))

    def describe(self, culprit: str, types: str, states: str, values: Mapping[str, Any]) -> str:
        """Word a fault in a cell, or in what a contact holds. `types` and `states` name fields."""
        kind, cell = values["kind"], values.get("cell")
        if not 0 <= values.get("held", 0) <= self._last_id:
            return self._describe_id(culprit, "held", values["held"])
        place = values["index"] if cell is None else divmod(cell, self._world.width)
        if not 0 <= kind <= self._last_id:
            return self._describe_id(culprit, f"{types} at {place}", kind)
        if kind == EMPTY:
            cure = f"a cell's state is at most {MAX_CELL_STATE}. Give bare floor the state 0."
        else:
            cure = (
                f"{self._types[kind].name!r} has no such state: its max_state is "
                f"{self._highest[kind]}. Raise that, or keep the state in range, also when the "
                "type changes."
            )
        return f"{culprit} gave {states} at {place} the value {values['state']}, but {cure}"

    def _describe_id(self, culprit: str, field: str, kind: int) -> str:
        return (
            f"{culprit} gave {field} the type id {kind}, but this world's ids are 0 to "
            f"{self._last_id}. Look ids up in `world.ids`."
        )

    def _describe_agent(self, culprit: str, name: str, values: Mapping[str, Any]) -> str:
        field = f"{name}[{str(values['index']).strip('()')}]"
        if name == "agent_inv":
            return self._describe_id(culprit, field, values["value"])
        return (
            f"{culprit} gave {field} the value {values['value']}. Keep it from 0 to "
            f"{np.asarray(self._agent_limits[name]).tolist()}."
        )


def _outside(values: Any, last: Any) -> Any:
    return (values < 0) | (values > last)


def _is_known(value: object) -> bool:
    return isinstance(value, np.generic | np.ndarray | int) or not is_traced(value)

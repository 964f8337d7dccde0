"""Object types, numbered and compiled to lookup tables."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gridscope.arrays.backend import Backend
from gridscope.arrays.tree import Array
from gridscope.engine.frozen import UnknownName
from gridscope.errors import PluginError, suggest
from gridscope.grid.objects import COMMON_OBJECTS, MAX_CELL_STATE, ObjectType

# CoGrid's order, which differs from that of `DIRECTIONS`.
_FACINGS = tuple(ObjectType(f"agent_{name}") for name in ("up", "right", "down", "left"))


def numbered(own: Sequence[ObjectType], added: Sequence[ObjectType]) -> tuple[ObjectType, ...]:
    """Order all types by id. Added ones come last, so that they shift no other id."""
    for kind in (*own, *added):
        if not isinstance(kind, ObjectType):
            raise PluginError(f"Objects must be gs.ObjectType, but one is {kind!r:.80}.")
    by_name = sorted(own, key=lambda kind: kind.name)
    types = (*COMMON_OBJECTS, *by_name, *_FACINGS, *dict.fromkeys(added))
    names: set[str] = set()
    for kind in types:
        if kind.name in names:
            raise PluginError(f"There are two object types called {kind.name!r}. Rename one.")
        names.add(kind.name)
    if len(types) > MAX_CELL_STATE:
        raise PluginError(f"A world can have at most {MAX_CELL_STATE} object types.")
    return types


class ObjectIds(Mapping[str, int]):
    """Type ids by name.

    Handlers may add types, but are offered for a world that exists already. So a first draft of
    the world is lenient: it guesses at unknown names, and notes that it must be built again.
    """

    def __init__(self, types: Sequence[ObjectType], *, lenient: bool) -> None:
        self._ids = {kind.name: number for number, kind in enumerate(types)}
        self._lenient, self._guessed = lenient, False

    def __getitem__(self, name: str) -> int:
        if name in self._ids:
            return self._ids[name]
        if not self._lenient:
            raise UnknownName(f"There is no object type {name!r}. {suggest(name, self._ids)}")
        self._guessed = True
        return self._ids["unused"]

    def __contains__(self, name: object) -> bool:
        return name in self._ids

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)


class PropertyTable:
    """One property of every type in every state. Call it with arrays of ids and states."""

    def __init__(self, backend: Backend, types: Sequence[ObjectType], name: str) -> None:
        self._backend = backend
        rules = [getattr(kind, name) for kind in types]
        varying = [kind for kind, rule in zip(types, rules, strict=True) if callable(rule)]
        self._states = 1 + max((kind.max_state for kind in varying), default=0)
        values = np.zeros((len(types), self._states), bool)
        for row, kind, rule in zip(values, types, rules, strict=True):
            if callable(rule):
                row[:] = [bool(rule(min(state, kind.max_state))) for state in range(len(row))]
            else:
                row[:] = rule
        self.names = tuple(kind.name for kind, row in zip(types, values, strict=True) if row.any())
        self._table = backend.constant(values.ravel())
        self._stride, self._last = (
            np.array(self._states, np.int32),
            np.array(self._states - 1, np.int16),
        )

    def __call__(self, object_type: Array, object_state: Array) -> Array:
        if self._states == 1:
            return self._backend.take(self._table, object_type)
        state = self._backend.xp.minimum(object_state, self._last)
        return self._backend.take(self._table, object_type * self._stride + state)

"""Object types, numbered and compiled to lookup tables."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gridscope.arrays.backend import Backend
from gridscope.arrays.tree import Array
from gridscope.engine.frozen import UnknownName
from gridscope.errors import PluginError, suggest
from gridscope.grid import cogrid
from gridscope.grid.objects import BARE_FLOOR, MAX_CELL_STATE, WALL_TYPE, ObjectType

MAX_TABLE_ENTRIES = 2**26


class ObjectIds(Mapping[str, int]):
    """A world's type ids by name. Added types come last, so that they shift no other id.

    Attributes:
        types: the types by id.
        common: the first of them, which every scope of this preset has.
        missed: the unknown names that were looked up.
    """

    def __init__(
        self, preset: str | None, own: Sequence[ObjectType], added: Sequence[ObjectType]
    ) -> None:
        for kind in (*own, *added):
            if not isinstance(kind, ObjectType):
                raise PluginError(f"Objects must be gs.ObjectType, but one is {kind!r:.80}.")
        self.common = cogrid.FIRST_TYPES if preset else (BARE_FLOOR, WALL_TYPE)
        facings = cogrid.FACING_TYPES if preset else ()
        by_name = sorted(own, key=lambda kind: kind.name)
        self.types = (*self.common, *by_name, *facings, *dict.fromkeys(added))
        if len(self.types) > MAX_CELL_STATE:
            raise PluginError(f"A world can have at most {MAX_CELL_STATE} object types.")
        self.missed: dict[str, None] = {}
        self._ids: dict[str, int] = {}
        for number, kind in enumerate(self.types):
            if (first := self._ids.setdefault(kind.name, number)) != number:
                is_presets = self.types[first] in (*self.common, *facings)
                can_decline = is_presets and kind.name not in (BARE_FLOOR.name, WALL_TYPE.name)
                other_cure = ", or decline the preset with `preset=None`" if can_decline else ""
                raise PluginError(
                    f"There are two object types called {kind.name!r}. Rename one{other_cure}."
                )

    def __getitem__(self, name: str) -> int:
        if name not in self._ids:
            self.missed[name] = None
            raise UnknownName(f"There is no object type {name!r}. {suggest(name, self._ids)}")
        return self._ids[name]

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
        if len(types) * self._states > MAX_TABLE_ENTRIES:
            raise PluginError(
                f"{len(types):,} object types with up to {self._states:,} states are past the "
                f"limit of {MAX_TABLE_ENTRIES:,} entries for {name}. Use fewer types or states."
            )
        values = np.zeros((len(types), self._states), bool)
        for row, kind, rule in zip(values, types, rules, strict=True):
            if callable(rule):
                own = [bool(rule(state)) for state in range(kind.max_state + 1)]
                row[:], row[: len(own)] = own[-1], own
            else:
                row[:] = rule
        self.names = tuple(kind.name for kind, row in zip(types, values, strict=True) if row.any())
        self._table = backend.constant(values.ravel())
        # The maps are int16, and NumPy is quickest where it need not widen them.
        self._stride = np.array(self._states, np.int16 if values.size < 2**15 else np.int32)
        self._last = np.array(self._states - 1, np.int16)

    def __call__(self, object_type: Array, object_state: Array) -> Array:
        if self._states == 1:
            return self._backend.take(self._table, object_type)
        state = self._backend.xp.minimum(object_state, self._last)
        return self._backend.take(self._table, object_type * self._stride + state)

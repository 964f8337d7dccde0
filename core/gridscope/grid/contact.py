"""The small record that a handler works on."""

from typing import Any, Self

from jaxtyping import Int

from gridscope.arrays.tree import Array, ArrayLike, Record, static
from gridscope.engine.state import with_counts, with_values
from gridscope.errors import PluginError, suggest
from gridscope.grid.reach import Touch
from gridscope.grid.state import GridState

_OWN_FIELDS = ("held", "object_type", "object_state")
_OF_THE_TOUCH = ("direction", "agents", "others")


class Contact(Record):
    """One agent acting on one cell. Return a changed copy, and the engine writes it back.

    A handler's `layers` and `writes` are attributes too, and `replace` takes them.

    Attributes:
        agent: who acts.
        cell: where, as `row * width + column`.
        held: the type id of what the agent holds, or 0.
        object_type: the type id of the topmost thing in the cell.
        object_state: that thing's state.
        before: the state before any agent acted in this phase.
        direction: the way from the agent to the cell, or `gs.STAY` for its own.
        agents: a mask of the agent, and with `together=True` of all that act with it.
        others: a mask of the other agents that stand in the cell.
    """

    agent: Int[Array, ""]
    cell: Int[Array, ""]
    held: Int[Array, ""]
    object_type: Int[Array, ""]
    object_state: Int[Array, ""]
    events: dict[str, Array]
    memory: dict[str, Any]
    fields: dict[str, Array]
    before: GridState
    _touch: Touch | None = static(default=None)

    def __getattr__(self, name: str) -> Array:
        fields = vars(self).get("fields", {})
        if name in fields:
            return fields[name]
        if name in _OF_THE_TOUCH and self._touch:
            return getattr(self._touch, name)()
        known = [*_OWN_FIELDS, *_OF_THE_TOUCH, "agent", "cell", "before", *fields]
        raise AttributeError(f"A contact has no {name!r}. {suggest(name, known)}")

    def replace(self, **changes: object) -> Self:
        """Return a copy with `held`, `object_type`, `object_state`, layers or writes changed."""
        fields = {name: changes.pop(name) for name in changes.keys() & self.fields.keys()}
        for name in changes.keys() - _OWN_FIELDS:
            raise PluginError(
                f"a contact cannot replace {name!r}. If it is a field of the state, name it in "
                f"`writes=` or `layers=`. {suggest(name, [*_OWN_FIELDS, *self.fields])}"
            )
        if fields:
            changes["fields"] = self.fields | fields
        return Record.replace(self, **changes)

    def record(self, **counts: ArrayLike) -> Self:
        """Return a copy with numbers added to the events of each of `agents`."""
        return Record.replace(self, events=with_counts(self.events, counts))

    def remember(self, **values: object) -> Self:
        """Return a copy with the named parts' memory replaced."""
        return Record.replace(self, memory=with_values(self.memory, values))

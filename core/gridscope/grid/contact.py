"""The small record that a handler works on."""

from typing import Any, Self

from jaxtyping import Int

from gridscope.arrays.tree import Array, Record
from gridscope.engine.state import with_counts, with_values
from gridscope.errors import PluginError, suggest

_OWN_FIELDS = ("held", "object_type", "object_state")


class Contact(Record):
    """One agent acting on one cell. Return a changed copy, and the engine writes it back.

    A handler's `layers` and `writes` are attributes too, and `replace` takes them.

    Attributes:
        agent: who acts.
        cell: where, as `row * width + column`.
        held: the type id of what the agent holds, or 0.
        object_type, object_state: what is in the cell.
        before: the state before any agent acted in this phase.
    """

    agent: Int[Array, ""]
    cell: Int[Array, ""]
    held: Int[Array, ""]
    object_type: Int[Array, ""]
    object_state: Int[Array, ""]
    events: dict[str, Array]
    memory: dict[str, Any]
    fields: dict[str, Any]
    before: Any

    def __getattr__(self, name: str) -> Any:
        fields = vars(self).get("fields", {})
        if name in fields:
            return fields[name]
        known = [*_OWN_FIELDS, "agent", "cell", "before", *fields]
        raise AttributeError(f"A contact has no {name!r}. {suggest(name, known)}")

    def replace(self, **changes: Any) -> Self:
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

    def record(self, **counts: Any) -> Self:
        """Return a copy with numbers added to this agent's events."""
        return Record.replace(self, events=with_counts(self.events, counts))

    def remember(self, **values: Any) -> Self:
        """Return a copy with the named parts' memory replaced."""
        return Record.replace(self, memory=with_values(self.memory, values))

"""What every world's state has."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Int, UInt32
from typing_extensions import TypeVar

from gridscope.arrays.tree import Array, ArrayLike, Record, static, with_dtype_of
from gridscope.errors import PluginError, suggest


class State(Record):
    """One env's state. Subclass it, at module level, to add fields.

    Attributes:
        time: steps taken in this episode.
        events: what happened in the last step, by name, as one int32 for each agent.
        memory: the arrays that handlers and reward terms keep, by the part's name.
        world_id: a digest of the rules that it belongs to, so that another env can refuse it.
    """

    time: Int[Array, ""]
    rng_key: UInt32[Array, "2"]
    terminated: Bool[Array, " agents"]
    truncated: Bool[Array, " agents"]
    events: dict[str, Array]
    memory: dict[str, Any]
    n_agents: int = static()
    world_id: str = static()

    @classmethod
    def extending(cls, state: "State", **fields: object) -> Self:
        """Return `state` as this subclass, given the fields that the subclass adds."""
        return cls(**{**vars(state), **fields})

    def record(self, **counts: ArrayLike) -> Self:
        """Return a copy with numbers added to the named events."""
        return self.replace(events=with_counts(self.events, counts))

    def remember(self, **values: object) -> Self:
        """Return a copy with the named parts' memory replaced."""
        return self.replace(memory=with_values(self.memory, values))


def with_counts(events: dict[str, Array], counts: Mapping[str, ArrayLike]) -> dict[str, Array]:
    _require_declared(counts, events, "event", "Name it in `events=`.")
    return {**events, **{name: events[name] + _as_count(name, n) for name, n in counts.items()}}


def _as_count(name: str, count: Any) -> ArrayLike:
    """Refuse what int32 cannot hold here, since adding it to the event would hide that."""
    dtype = getattr(count, "dtype", None)
    if dtype == np.uint32 or (type(count) is int and not -(2**31) <= count < 2**31):
        return with_dtype_of(f"events.{name}", count, np.int32(0))
    return count


def with_values(memory: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    _require_declared(values, memory, "memory", "Give the part of that name `memory=`.")
    return {**memory, **values}


def _require_declared(used: Iterable[str], declared: Collection[str], kind: str, cure: str) -> None:
    for name in used:
        if name not in declared:
            raise PluginError(f"There is no {kind} {name!r}. {cure} {suggest(name, declared)}")


StateT = TypeVar("StateT", bound=State, default=Any)

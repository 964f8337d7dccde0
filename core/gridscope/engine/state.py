"""What every world's state has."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Self, TypeAlias

import numpy as np
from jaxtyping import Bool, Int, UInt32
from typing_extensions import TypeVar

from gridscope.arrays.backend import Backend
from gridscope.arrays.tree import (
    Array,
    ArrayLike,
    Record,
    assemble,
    children,
    static,
    updated,
    with_children,
    with_dtype_of,
)
from gridscope.errors import PluginError, suggest

_INT32, _UINT32 = np.dtype(np.int32), np.dtype(np.uint32)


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
        return updated(self, events=with_counts(self.events, counts))

    def remember(self, **values: object) -> Self:
        """Return a copy with the named parts' memory replaced."""
        return self.replace(memory=with_values(self.memory, values))


def with_counts(events: dict[str, Array], counts: Mapping[str, ArrayLike]) -> dict[str, Array]:
    _require_declared(counts, events, "event", "Name it in `events=`.")
    events = events.copy()
    for name, count in counts.items():
        total = events[name] + _as_count(name, count)
        events[name] = with_dtype_of(f"events.{name}", total, events[name])
    return events


def _as_count(name: str, count: Any) -> ArrayLike:
    """Refuse what int32 cannot hold here, since adding it to the event would hide that."""
    dtype = getattr(count, "dtype", None)
    if dtype == _UINT32 or (type(count) is int and not -(2**31) <= count < 2**31):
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


# A sum of two int8 wraps round before anything can check it. So a rule that changes the state gets
# its fields of 8 and 16 bits as int32, and what it returns is checked as it is narrowed again.


# The parts of a tree that lead to narrow arrays. That of such an array itself is empty.
_Plan: TypeAlias = dict[Any, "_Plan"]


def is_narrow(leaf: object) -> bool:
    dtype = getattr(leaf, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "iu" and dtype.itemsize < 4


def widening(
    backend: Backend, spared: Collection[str], rule: Callable[..., Any]
) -> Callable[..., Any]:
    """Return `rule`, run on records whose narrow fields, other than the `spared`, are int32."""

    plans: list[_Plan] = []

    def plan_of(node: Any) -> _Plan:
        own = {name: part for name, part in (children(node) or {}).items() if name not in spared}
        plans = {name: plan_of(part) for name, part in own.items()}
        return {name: plan for name, plan in plans.items() if plan or is_narrow(own[name])}

    def run(*given: object) -> object:
        if not plans:
            plans[:] = [plan_of(each) if isinstance(each, Record) else {} for each in given]
        wide = [*map(widened, given, plans)]
        result = rule(*wide)
        for own, old, plan in zip(wide, given, plans, strict=True):
            if plan and type(result) is type(own):
                return _restored("", result, own, old, plan)
        return result

    def widened(node: Any, plan: _Plan) -> Any:
        if not plan:
            return node
        parts = _parts(node).copy()
        for name, own in plan.items():
            part = parts[name]
            parts[name] = widened(part, own) if own else backend.read_only(part.astype(_INT32))
        return _rebuilt(node, parts)

    return run


def _restored(path: str, new: Any, wide: Any, old: Any, plan: _Plan) -> Any:
    if new is wide:
        return old
    if not plan:
        return with_dtype_of(path[1:], new, old)
    parts, wides, olds = _parts(new).copy(), _parts(wide), _parts(old)
    for name, own in plan.items():
        parts[name] = _restored(f"{path}.{name}", parts[name], wides[name], olds[name], own)
    return _rebuilt(new, parts)


def _parts(node: Any) -> Any:
    return node.__dict__ if isinstance(node, Record) else children(node)


def _rebuilt(node: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(node, Record):
        return assemble(type(node), parts)
    return with_children(node, parts.values())

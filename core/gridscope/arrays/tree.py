"""Arrays, frozen records of them, and the one walk over such trees, which needs no JAX."""

import dataclasses
import itertools
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar, dataclass_transform

import numpy as np
from wrapt import when_imported

from gridscope.arrays.dtypes import as_compiled, cannot_hold, fitted, surely_fits
from gridscope.arrays.rules import NO_RULES, Checker, running_rules
from gridscope.errors import StepError, suggest

C = TypeVar("C", bound=type)
T = TypeVar("T")

# An exported program names each class by its module. Ours keep the one that they were released in.
_EXPORTED_FROM = {
    "Contact": "grid.contact",
    "GridState": "grid.state",
    "PolicyNetwork": "policies.trained.network",
    "Rollout": "rollouts.result",
    "State": "engine.state",
    "Step": "engine.results",
}
_uses: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)

if TYPE_CHECKING:
    import jax
    from numpy.typing import NDArray

    Array: TypeAlias = NDArray[Any] | jax.Array
    ArrayLike: TypeAlias = Array | np.number[Any] | np.bool_ | bool | int | float
else:
    # Naming JAX's class would import JAX, so only type checkers see it.
    Array = ArrayLike = Any

_new, _set, _ARRAY = object.__new__, object.__setattr__, np.ndarray
_PLAIN_LEAVES = {np.ndarray, *np.sctypeDict.values()}
_ACCEPTED_KINDS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf"}


def register_record(cls: type, arrays: Sequence[str], statics: Sequence[str]) -> None:
    @when_imported("jax")
    def _(jax: ModuleType) -> None:
        jax.tree_util.register_dataclass(cls, list(arrays), list(statics))
        jax.export.register_pytree_node_serialization(
            cls,
            serialized_name=_export_name(cls),
            serialize_auxdata=lambda values: json.dumps(values).encode(),
            deserialize_auxdata=lambda data: _as_tuples(json.loads(data)),
        )


def exportable(cls: C) -> C:
    """Let `jax.export` serialise a function that takes or returns this named tuple."""

    @when_imported("jax")
    def _(jax: ModuleType) -> None:
        jax.export.register_namedtuple_serialization(cls, serialized_name=_export_name(cls))

    return cls


def _export_name(cls: type) -> str:
    module = cls.__module__
    if module.startswith("gridscope.") and cls.__qualname__ in _EXPORTED_FROM:
        module = f"gridscope.{_EXPORTED_FROM[cls.__qualname__]}"
    name = f"{module}.{cls.__qualname__}"
    # A notebook may define a class again, and JAX takes each name once.
    return name + "'" * next(_uses[name])


def _as_tuples(value: object) -> object:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def static(**field_arguments: Any) -> Any:
    """Mark a record's field as a plain hashable value that is never traced or batched."""
    return dataclasses.field(metadata={"static": True}, **field_arguments)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(static,))
class Record:
    """Subclass this to get a frozen, keyword-only dataclass that JAX treats as a pytree."""

    __array_fields__: ClassVar[tuple[str, ...]]
    __static_fields__: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        cls.__static_fields__ = tuple(f.name for f in fields if f.metadata.get("static"))
        cls.__array_fields__ = tuple(f.name for f in fields if not f.metadata.get("static"))
        register_record(cls, cls.__array_fields__, cls.__static_fields__)

    def __setstate__(self, fields: dict[str, object]) -> None:
        self.__dict__.update(fields)

    def replace(self, **changes: object) -> Self:
        """Return a copy with some fields changed.

        A new value takes its field's dtype, so lists and NumPy's 64-bit results are fine. Floats
        are never turned into integers: an env refuses them. Nor may an integer be too large for
        its field.
        """
        fields = self.__dict__.copy()
        for name, value in changes.items():
            if name not in fields:
                raise StepError(
                    f"{type(self).__name__} has no field {name!r}. {suggest(name, fields)}"
                )
            fields[name] = with_dtype_of(name, value, fields[name])
        return assemble(type(self), fields)


def assemble(cls: type[T], fields: dict[str, Any]) -> T:
    # Skips the frozen dataclass's slow __init__, since NumPy steps make many records.
    record = _new(cls)
    _set(record, "__dict__", fields)
    return record


def updated(record: T, **changes: object) -> T:
    """A quicker `replace` for the engine's own values, whose dtypes are right already."""
    copy = _new(type(record))
    _set(copy, "__dict__", record.__dict__ | changes)
    return copy


def conform(value: Any, like: Any) -> Any:
    """Give `value` the dtype of `like`, if it is of the same kind or a narrower one."""
    if value is like:
        return value
    dtype = getattr(like, "dtype", None)
    if dtype is None or getattr(value, "dtype", None) is dtype:
        return value
    if type(value) is int and getattr(dtype, "kind", "") == "i" and -128 <= value < 128:
        return dtype.type(value)
    if isinstance(value, int | float | list | tuple):
        value = _as_array(value)
    if not hasattr(value, "astype"):
        return value
    if not isinstance(value.dtype, np.dtype):
        return sys.modules["jax"].random.key_data(value)
    fits = value.dtype.kind in _ACCEPTED_KINDS.get(getattr(dtype, "kind", ""), "")
    return value.astype(dtype) if fits else value


def with_dtype_of(name: str, value: Any, like: Any) -> Any:
    """Like `conform`, but refuse an integer that does not fit the field `name`."""
    if type(value) is _ARRAY and value.dtype is getattr(like, "dtype", None):
        return value
    if value is like:
        return value
    if type(value) is dict and type(like) is dict:
        return {
            key: item
            if item is like.get(key)
            else with_dtype_of(f"{name}.{key}", item, like.get(key))
            for key, item in value.items()
        }
    if isinstance(like, tuple) and type(value) is type(like) and len(value) == len(like):
        names = (f"{name}.{part}" for part in children(like) or ())
        return with_children(value, map(with_dtype_of, names, value, like))
    converted = conform(value, like)
    return value if converted is value else _checked(name, value, converted)


def _checked(name: str, given: Any, converted: Any) -> Any:
    """Return `converted`, unless `conform` has wrapped an integer round to make it."""
    dtype = converted.dtype
    if surely_fits(given, dtype) or not isinstance(getattr(given, "dtype", dtype), np.dtype):
        return converted
    check: Checker = _refuse_known
    if checker := running_rules().checker:
        check, given = checker, as_compiled(given, dtype)
    elif running_rules() is not NO_RULES or is_traced(given):
        return converted
    given = _as_array(given) if isinstance(given, list | tuple) else given
    return fitted(check, converted, given, dtype, lambda value: cannot_hold(name, dtype, value))


def _refuse_known(result: object, failed: object, message: Callable[[object], str]) -> None:
    raise StepError(message({}))


def _as_array(value: object) -> Array:
    try:
        return (sys.modules["jax"].numpy if is_traced(value) else np).asarray(value)
    except ValueError as error:
        raise StepError(f"{value!r:.80} is not an array. Give its rows one length.") from error


def is_traced(tree: object) -> bool:
    """Tell whether JAX is tracing any leaf, so that its values are not known yet."""
    jax = sys.modules.get("jax")
    return jax is not None and any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(tree))


def children(node: object) -> dict[Any, Any] | None:
    """Return the parts of a record, dict, tuple or list by name or position. A leaf has none."""
    if isinstance(node, Record):
        return {name: getattr(node, name) for name in node.__array_fields__}
    if isinstance(node, dict):
        return node
    if isinstance(node, (tuple, list)):
        return dict(zip(getattr(node, "_fields", range(len(node))), node, strict=True))
    return None


def with_children(node: T, parts: Iterable[object]) -> T:
    """Undo `children`: return a node like `node` that holds `parts`, in the same order."""
    build: Any = type(node)
    if isinstance(node, Record):
        return updated(node, **dict(zip(node.__array_fields__, parts, strict=True)))
    if isinstance(node, dict):
        return dict(zip(node, parts, strict=True))  # type: ignore[return-value]
    return build(*parts) if hasattr(node, "_fields") else build(parts)


def tree_map(fn: Callable[..., Any], tree: T, *others: Any) -> T:
    """Map over the leaves of records, dicts, tuples and lists, without JAX.

    With `others`, which must have the same structure, `fn` gets one leaf of each tree.
    """
    if not callable(fn):
        raise StepError(f"tree_map takes a function first, and then the trees, not {fn!r:.80}.")
    own = children(tree)
    if own is None:
        return tree if tree is None else fn(tree, *others)
    groups: Sequence[Iterable[object]] = others
    try:
        if isinstance(tree, Record):
            groups = [[getattr(other, name) for name in own] for other in others]
        elif isinstance(tree, dict):
            groups = [[other[key] for key in own] for other in others]
        rows = list(zip(own.values(), *groups, strict=True))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise StepError(
            f"Trees that should match differ in structure: {tree!r:.80} and {others!r:.80}."
        ) from error
    return with_children(tree, [tree_map(fn, *row) for row in rows])


def named_leaves(tree: object, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its dotted path, in the order that JAX flattens them."""
    parts = children(tree)
    if parts is None:
        if tree is not None:
            yield path, tree
        return
    prefix = f"{path}." if path else ""
    for name in sorted(parts) if isinstance(tree, dict) else parts:
        if type(part := parts[name]) in _PLAIN_LEAVES:
            yield f"{prefix}{name}", part
        else:
            yield from named_leaves(part, f"{prefix}{name}")


def with_leaves(tree: T, leaves: Iterable[object]) -> T:
    """Undo `named_leaves`: return a tree like `tree` that holds `leaves`."""
    # Fields may share one array, so each first gets a placeholder of its own.
    skeleton = tree_map(lambda _: object(), tree)
    places = (place for _, place in named_leaves(skeleton))
    return tree_map(dict(zip(places, leaves, strict=True)).__getitem__, skeleton)


def tree_index(tree: T, index: object) -> T:
    """Index every leaf, as to pick one env from a batch."""
    return tree_map(lambda leaf: leaf[index], tree)


def tree_stack(trees: Sequence[T]) -> T:
    """Stack trees of one form into NumPy arrays, as to make a batch of envs."""
    return tree_map(lambda *leaves: np.array(leaves), *trees)

"""Frozen records of arrays, which become pytrees once JAX is loaded."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from gridscope.errors import StepError, suggest

# A NumPy or JAX array. jaxtyping's own `Array` would import JAX.
Array: TypeAlias = Any
T = TypeVar("T")

_unregistered: list[type["Record"]] = []


def static(**field_arguments: Any) -> Any:
    """Mark a record's field as a plain hashable value that is never traced or batched."""
    return dataclasses.field(metadata={"static": True}, **field_arguments)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(static,))
class Record:
    """Subclass this to get a frozen, keyword-only dataclass that JAX treats as a pytree."""

    _array_fields: ClassVar[tuple[str, ...]]
    _static_fields: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        cls._static_fields = tuple(f.name for f in fields if f.metadata.get("static"))
        cls._array_fields = tuple(f.name for f in fields if not f.metadata.get("static"))
        _unregistered.append(cls)
        register_records()

    def __setstate__(self, fields: dict[str, Any]) -> None:
        register_records()
        self.__dict__.update(fields)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed.

        A new value takes its field's dtype, so lists and NumPy's 64-bit results are fine. Floats
        are never turned into integers: an env refuses them.
        """
        fields = self.__dict__.copy()
        for name, value in changes.items():
            if name not in fields:
                raise StepError(
                    f"{type(self).__name__} has no field {name!r}. {suggest(name, fields)}"
                )
            fields[name] = conform(value, fields[name])
        return assemble(type(self), fields)

    def _with(self, **changes: Any) -> Self:
        """A quicker `replace` for the engine's own values, whose dtypes are right already."""
        return assemble(type(self), self.__dict__ | changes)


def assemble(cls: type[T], fields: dict[str, Any]) -> T:
    # Skips the frozen dataclass's slow __init__, since NumPy steps make many records.
    record = object.__new__(cls)
    object.__setattr__(record, "__dict__", fields)
    return record


def conform(value: Any, like: Any) -> Any:
    """Give `value` the dtype of `like`, if it is of the same kind or a narrower one."""
    if value is like:
        return value
    dtype = getattr(like, "dtype", None)
    if dtype is None:
        if type(value) is dict and type(like) is dict:
            return {name: conform(item, like.get(name)) for name, item in value.items()}
        if isinstance(like, tuple) and type(value) is type(like) and len(value) == len(like):
            items = list(map(conform, value, like))
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        return value
    if getattr(value, "dtype", None) is dtype:
        return value
    if type(value) is int and getattr(dtype, "kind", "") == "i":
        return dtype.type(value)
    if isinstance(value, int | float | list | tuple):
        value = _as_array(value)
    if not hasattr(value, "astype"):
        return value
    if not isinstance(value.dtype, np.dtype):
        return sys.modules["jax"].random.key_data(value)
    fits = {"b": "b", "i": "biu", "u": "biu", "f": "biuf"}.get(getattr(dtype, "kind", ""), "")
    return value.astype(dtype) if value.dtype.kind in fits else value


def _as_array(value: Any) -> Any:
    jax = sys.modules.get("jax")
    has_tracer = jax and any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(value))
    try:
        return (sys.modules["jax"].numpy if has_tracer else np).asarray(value)
    except ValueError as error:
        raise StepError(f"{value!r:.80} is not an array. Give its rows one length.") from error


def register_records() -> None:
    """Tell JAX of every record class, if the program has imported JAX."""
    if _unregistered and hasattr(sys.modules.get("jax"), "tree_util"):
        register = sys.modules["jax"].tree_util.register_dataclass
        while _unregistered:
            cls = _unregistered.pop()
            register(cls, list(cls._array_fields), list(cls._static_fields))


def tree_map(fn: Callable[..., Any], tree: T, *others: Any) -> T:
    """Map over the leaves of records, dicts, tuples and lists, without JAX."""
    node: Any = tree
    if isinstance(node, Record):
        fields = node.__dict__.copy()
        for name in node._array_fields:
            fields[name] = tree_map(fn, fields[name], *(getattr(o, name) for o in others))
        return assemble(type(tree), fields)
    if isinstance(node, dict):
        node = {key: tree_map(fn, node[key], *(o[key] for o in others)) for key in node}
    elif isinstance(node, tuple | list):
        items = [tree_map(fn, *group) for group in zip(node, *others, strict=True)]
        node = type(node)(*items) if hasattr(node, "_fields") else type(node)(items)
    elif node is not None:
        node = fn(node, *others)
    return node


def named_leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its dotted path, in the order that JAX flattens them."""
    children: Any
    if isinstance(tree, Record):
        children = ((name, getattr(tree, name)) for name in tree._array_fields)
    elif isinstance(tree, dict):
        children = ((key, tree[key]) for key in sorted(tree))
    elif isinstance(tree, tuple | list):
        children = zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True)
    else:
        if tree is not None:
            yield path, tree
        return
    for name, child in children:
        yield from named_leaves(child, f"{path}.{name}" if path else str(name))

"""Take the user's `extra` apart: its outline goes in the header, and its arrays in records."""

import contextlib
import copy
import copyreg
import dataclasses
import enum
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.tree import Array, Record, children, updated, with_children
from gridscope.engine.config import Config
from gridscope.engine.env import Env
from gridscope.engine.limits import MAX_NESTING
from gridscope.engine.state import State
from gridscope.errors import CheckpointError
from gridscope.files.checkpoint.records import bare, is_array

PLAIN_TYPES = (type(None), bool, int, float, str)
_DEFINITIONS = (type, np.dtype, types.ModuleType)
_Key = str | int

_WHAT_FITS = (
    "`extra` holds arrays, numbers, text and Enums, in dicts, lists, tuples, other pytrees, plain "
    "objects and functions. Save its data in one of those, and build it again after loading."
)


# How the user's `extra` comes apart: into data, which is saved, and code, which is not.
#
# A model, a closure or a partial holds both. It is opened like a dict, and later rebuilt from a
# template's code and the saved data.


class Branch(NamedTuple):
    """A node's children, and a function that makes a like node of others, given in that order.

    Attributes:
        static: what a pytree keeps beside its leaves. A template supplies it, unless it is among
            the children too and the file has it.
    """

    children: dict[_Key, Any]
    rebuild: Callable[[list[Any]], object]
    static: Mapping[str, object] = types.MappingProxyType({})


def branch_of(node: object) -> Branch | None:
    """Open a container, a pytree or an object. Return None for what cannot be rebuilt."""
    if _is_leaf(node) or isinstance(node, _DEFINITIONS):
        return None
    if branch := _container(node) or _function(node):
        return _with_attributes(node, branch)
    return _pytree(node) or _plain_object(node)


def is_code(node: object) -> bool:
    """Tell whether it is a function, a class or the like that holds no data."""
    if isinstance(node, _DEFINITIONS):
        return True
    if not callable(node) or _is_leaf(node) or _container(node) or _pytree(node):
        return False
    # A module's own function may have defaults and settings, which are part of its source.
    counts = is_array if _is_importable(node) else lambda leaf: leaf is not None
    return not any(map(counts, _held(node)))


def holds_arrays(node: object) -> bool:
    return any(map(is_array, _held(node)))


def _is_leaf(node: object) -> bool:
    return type(node) in PLAIN_TYPES or is_array(node) or isinstance(node, enum.Enum | Env | Config)


def _held(root: object) -> Iterator[object]:
    """Yield the leaves that `root` holds, and whatever cannot be looked into."""
    waiting, seen = [root], {id(root): root}
    while waiting:
        node = waiting.pop()
        if (branch := branch_of(node)) is not None:
            parts = list(branch.children.values())
        elif callable(node) and hasattr(node, "__wrapped__"):
            parts = [node.__wrapped__]
        elif inspect.isroutine(node) or isinstance(node, np.ufunc):
            parts = [getattr(node, "__self__", None)]
        else:
            parts = []
            yield node
        for part in parts:
            if not (id(part) in seen or isinstance(part, _DEFINITIONS) or _is_importable(part)):
                seen[id(part)] = part
                waiting.append(part)


def _is_importable(node: object) -> bool:
    if not callable(node):
        return False
    module, name = (getattr(node, attribute, None) for attribute in ("__module__", "__name__"))
    return getattr(sys.modules.get(str(module)), str(name), None) is node


def _container(node: object) -> Branch | None:
    if isinstance(node, dict):

        def refill(items: list[Any]) -> object:
            filled = copy.copy(node)
            filled.update(zip(node, items, strict=True))
            return filled

        return Branch(node, refill)
    if (parts := children(node)) is None:
        return None
    # A state's `world_id` may change with a release, while the state stays valid.
    names = set(node.__static_fields__) - {"world_id"} if isinstance(node, Record) else ()
    static = {name: getattr(node, name) for name in sorted(names)}
    return Branch(parts, functools.partial(with_children, node), static)


def _pytree(node: object) -> Branch | None:
    if (jax := sys.modules.get("jax")) is None:
        return None
    pairs, structure = jax.tree_util.tree_flatten_with_path(node, lambda item: item is not node)
    if pairs and pairs[0][1] is node:
        return None
    parts = {_label(path[0]): child for path, child in pairs}
    static: dict[str, object] = {}
    if isinstance(node, functools.partial):
        static = {"func": node.func}
    elif dataclasses.is_dataclass(node) and all(isinstance(key, str) for key in parts):
        fields = (field.name for field in dataclasses.fields(node))
        static = {name: getattr(node, name, None) for name in fields if name not in parts}
    elif holds_arrays(structure.node_data()[1]):
        return None
    held = {name: value for name, value in static.items() if holds_arrays(value)}

    def rebuild(items: list[Any]) -> object:
        rebuilt = structure.unflatten(items[: len(parts)])
        for name, item in zip(held, items[len(parts) :], strict=True):
            if isinstance(rebuilt, functools.partial):
                return type(rebuilt)(item, *rebuilt.args, **rebuilt.keywords)
            object.__setattr__(rebuilt, name, item)
        return rebuilt

    return Branch(parts | held, rebuild, static)


def _label(key: object) -> _Key:
    label = next((getattr(key, a) for a in ("name", "key", "idx") if hasattr(key, a)), key)
    return label if isinstance(label, int) else str(label)


def _function(node: object) -> Branch | None:
    if type(node) is functools.partial:
        return Branch(
            {"func": node.func, "args": node.args, "keywords": node.keywords},
            lambda items: functools.partial(items[0], *items[1], **items[2]),
        )
    if isinstance(node, types.MethodType):
        return Branch(
            {"self": node.__self__}, lambda items: types.MethodType(node.__func__, *items)
        )
    if not isinstance(node, types.FunctionType):
        return None
    cells = dict(zip(node.__code__.co_freevars, node.__closure__ or (), strict=True))
    closure = {}
    for name, cell in cells.items():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            closure[name] = cell.cell_contents

    def rebuild(items: list[Any]) -> object:
        values, defaults, keywords = items
        own = tuple(types.CellType(values[n]) if n in values else c for n, c in cells.items())
        function = types.FunctionType(node.__code__, node.__globals__, node.__name__, defaults, own)
        function.__kwdefaults__ = keywords
        return function

    parts: dict[_Key, object] = {
        "closure": closure,
        "defaults": node.__defaults__,
        "keywords": node.__kwdefaults__,
    }
    return Branch(parts, rebuild)


def _with_attributes(node: object, branch: Branch) -> Branch:
    """Add the attributes that were set on a function, or on a subclass of a container."""
    # `functools.wraps` copies those of the wrapped function, which is among the children already.
    copied = {"__wrapped__", *getattr(getattr(node, "__wrapped__", None), "__dict__", ())}
    attributes = {
        k: v for k, v in getattr(node, "__dict__", {}).items() if k not in branch.children
    }
    if not attributes or isinstance(node, Record):
        return branch
    own = {
        k: v for k, v in attributes.items() if k not in (*copied, *functools.WRAPPER_ASSIGNMENTS)
    }
    more = {"__dict__": own} if own else {}

    def rebuild(items: list[Any]) -> object:
        rebuilt = branch.rebuild(items[: len(branch.children)])
        vars(rebuilt).update(attributes | (items[-1] if own else {}))
        return rebuilt

    return Branch(branch.children | more, rebuild, more)


def _plain_object(node: object) -> Branch | None:
    """Open an object that is nothing but its attributes, as `copy` sees it."""
    try:
        maker, arguments = tuple(node.__reduce_ex__(4))[:2]
    except (TypeError, ValueError, RuntimeError):
        return None
    is_plain = maker is vars(copyreg)["__newobj__"] and len(arguments) == 1
    # A class that is written in C has state that no attribute shows.
    is_plain &= not any(inspect.isbuiltin(vars(c).get("__new__")) for c in type(node).__mro__[:-1])
    # PyTorch's modules keep their weights in a way of their own.
    if not (is_plain or isinstance(node, types.SimpleNamespace)) or hasattr(node, "state_dict"):
        return None
    state: Any = object.__getstate__(node)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    attributes = (in_dict or {}) | (in_slots or {})

    def rebuild(items: list[Any]) -> object:
        rebuilt = type(node).__new__(type(node))
        for name, item in zip(attributes, items, strict=True):
            if name in (in_slots or {}):
                object.__setattr__(rebuilt, name, item)
            else:
                vars(rebuilt)[name] = item
        return rebuilt

    return Branch(attributes, rebuild)


def outline(
    node: object, name: str, arrays: list[tuple[str, Array]], above: tuple[object, ...] = ()
) -> object:
    """Return the JSON that describes `node`, and append its arrays to `arrays`."""
    if type(node) in PLAIN_TYPES or isinstance(node, enum.Enum):
        return plain_form(node)
    if is_array(node):
        arrays.append((name, node))
        return {"array": len(arrays) - 1}
    if isinstance(node, Env | Config):
        config = node.config if isinstance(node, Env) else node
        return {"left_out": type(node).__name__, "config": config.to_dict()}
    if len(above) > MAX_NESTING or any(node is parent for parent in above):
        raise CheckpointError(
            f"{name:.80} holds itself, or is nested more than {MAX_NESTING} deep. Flatten it."
        )
    if is_code(node):
        return {"left_out": type(node).__name__, "name": plain_form(node)}
    if isinstance(node, State):
        node = updated(node, **{field: bare(value) for field, value in vars(node).items()})
    if (branch := branch_of(node)) is None:
        raise CheckpointError(
            f"{name} is a {type(node).__name__}, which cannot be saved. {_WHAT_FITS}"
        )
    for key in branch.children:
        if not isinstance(key, str | int):
            raise CheckpointError(f"{name} has the key {key!r:.80}. Use text or integers.")
    parts = [
        [k, outline(v, f"{name}.{k}", arrays, (*above, node))] for k, v in branch.children.items()
    ]
    if type(node) is list or type(node) is tuple:
        return {type(node).__name__: [part for _, part in parts]}
    static = static_values(branch)
    return {"items": parts} | ({"static": static} if static else {})


def plain_form(leaf: object) -> object:
    """Return a plain value as it is, an Enum's value or else its name, and the name of code."""
    if type(leaf) in PLAIN_TYPES:
        return leaf
    if isinstance(leaf, enum.Enum):
        return leaf.value if type(leaf.value) in PLAIN_TYPES else leaf.name
    return str(
        leaf if isinstance(leaf, np.dtype) else getattr(leaf, "__name__", type(leaf).__name__)
    )


def static_values(branch: Branch) -> dict[str, object]:
    """Return a pytree's plain static fields, so that a template can be compared with them."""
    return {
        field: plain_form(value)
        for field, value in branch.static.items()
        if type(value) in PLAIN_TYPES or isinstance(value, enum.Enum)
    }

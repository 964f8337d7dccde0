"""The user's `extra`, as an outline for the header and arrays for the records, and back again.

It comes apart into data, which is saved, and code, which is not. A model, a closure or a partial
holds both. It is opened like a dict, and later rebuilt from a template's code and the saved data.
"""

import contextlib
import copy
import copyreg
import dataclasses
import enum
import functools
import inspect
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gridscope.arrays.backend import backend_of
from gridscope.arrays.dtypes import narrowed
from gridscope.arrays.tree import Array, Record, children, tree_map, updated, with_children
from gridscope.engine.build import make
from gridscope.engine.config import Config
from gridscope.engine.env import Env
from gridscope.engine.limits import MAX_NESTING
from gridscope.engine.state import State
from gridscope.errors import CheckpointError, ConfigError
from gridscope.files.checkpoint import records
from gridscope.files.checkpoint.records import Damaged, StoredArray, bare, is_array
from gridscope.files.fit import may_be_missing

_PLAIN_TYPES = (type(None), bool, int, float, str)
_DEFINITIONS = (type, np.dtype, types.ModuleType)
_Key = str | int
NO_TEMPLATE = object()
# gridscope 0.1 noted only the type of what it left out. These are the types of ordinary code.
_TYPES_OF_CODE = re.compile(
    r"(builtin_)?function(_or_method)?|ufunc|_ArrayFunctionDispatcher|PjitFunction|custom_[jv][jv]p"
    r"|type|\w+Meta|EnumType|\w+DType"
)
_WHAT_FITS = (
    "`extra` holds arrays, numbers, text and Enums, in dicts, lists, tuples, other pytrees, plain "
    "objects and functions. Save its data in one of those, and build it again after loading."
)


class _Branch(NamedTuple):
    """A node's children, and a function that makes a like node of others, given in that order.

    Attributes:
        static: what a pytree keeps beside its leaves. A template supplies it, unless it is among
            the children too and the file has it.
    """

    children: dict[_Key, Any]
    rebuild: Callable[[list[Any]], object]
    static: Mapping[str, object] = types.MappingProxyType({})


def _branch_of(node: object) -> _Branch | None:
    """Open a container, a pytree or an object. Return None for what cannot be rebuilt."""
    if _is_leaf(node) or isinstance(node, _DEFINITIONS):
        return None
    if branch := _container(node) or _function(node):
        return _with_attributes(node, branch)
    return _pytree(node) or _plain_object(node)


def _is_code(node: object) -> bool:
    """Tell whether it is a function, a class or the like that holds no data."""
    if isinstance(node, _DEFINITIONS):
        return True
    if not callable(node) or _is_leaf(node) or _container(node) or _pytree(node):
        return False
    # A module's own function may have defaults and settings, which are part of its source.
    counts = is_array if _is_importable(node) else lambda leaf: leaf is not None
    return not any(map(counts, _held(node)))


def _holds_arrays(node: object) -> bool:
    return any(map(is_array, _held(node)))


def _is_leaf(node: object) -> bool:
    return (
        type(node) in _PLAIN_TYPES or is_array(node) or isinstance(node, enum.Enum | Env | Config)
    )


def _held(root: object) -> Iterator[object]:
    """Yield the leaves that `root` holds, and whatever cannot be looked into."""
    waiting, seen = [root], {id(root): root}
    while waiting:
        node = waiting.pop()
        if (branch := _branch_of(node)) is not None:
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


def _container(node: object) -> _Branch | None:
    if isinstance(node, dict):

        def refill(items: list[Any]) -> object:
            filled = copy.copy(node)
            filled.update(zip(node, items, strict=True))
            return filled

        return _Branch(node, refill)
    if (parts := children(node)) is None:
        return None
    # A state's `world_id` may change with a release, while the state stays valid.
    names = set(node.__static_fields__) - {"world_id"} if isinstance(node, Record) else ()
    static = {name: getattr(node, name) for name in sorted(names)}
    return _Branch(parts, functools.partial(with_children, node), static)


def _pytree(node: object) -> _Branch | None:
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
    elif _holds_arrays(structure.node_data()[1]):
        return None
    held = {name: value for name, value in static.items() if _holds_arrays(value)}

    def rebuild(items: list[Any]) -> object:
        rebuilt = structure.unflatten(items[: len(parts)])
        for name, item in zip(held, items[len(parts) :], strict=True):
            if isinstance(rebuilt, functools.partial):
                return type(rebuilt)(item, *rebuilt.args, **rebuilt.keywords)
            object.__setattr__(rebuilt, name, item)
        return rebuilt

    return _Branch(parts | held, rebuild, static)


def _label(key: object) -> _Key:
    label = next((getattr(key, a) for a in ("name", "key", "idx") if hasattr(key, a)), key)
    return label if isinstance(label, int) else str(label)


def _function(node: object) -> _Branch | None:
    if type(node) is functools.partial:
        return _Branch(
            {"func": node.func, "args": node.args, "keywords": node.keywords},
            lambda items: functools.partial(items[0], *items[1], **items[2]),
        )
    if isinstance(node, types.MethodType):
        return _Branch(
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
    return _Branch(parts, rebuild)


def _with_attributes(node: object, branch: _Branch) -> _Branch:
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

    return _Branch(branch.children | more, rebuild, more)


def _plain_object(node: object) -> _Branch | None:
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

    return _Branch(attributes, rebuild)


def outline(
    node: object, name: str, arrays: list[tuple[str, Array]], above: tuple[object, ...] = ()
) -> object:
    """Return the JSON that describes `node`, and append its arrays to `arrays`."""
    if type(node) in _PLAIN_TYPES or isinstance(node, enum.Enum):
        return _plain_form(node)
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
    if _is_code(node):
        return {"left_out": type(node).__name__, "name": _plain_form(node)}
    if isinstance(node, State):
        node = updated(node, **{field: bare(value) for field, value in vars(node).items()})
    if (branch := _branch_of(node)) is None:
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
    static = _static_values(branch)
    return {"items": parts} | ({"static": static} if static else {})


def _plain_form(leaf: object) -> object:
    """Return a plain value as it is, an Enum's value or else its name, and the name of code."""
    if type(leaf) in _PLAIN_TYPES:
        return leaf
    if isinstance(leaf, enum.Enum):
        return leaf.value if type(leaf.value) in _PLAIN_TYPES else leaf.name
    return str(
        leaf if isinstance(leaf, np.dtype) else getattr(leaf, "__name__", type(leaf).__name__)
    )


def _static_values(branch: _Branch) -> dict[str, object]:
    """Return a pytree's plain static fields, so that a template can be compared with them."""
    return {
        field: _plain_form(value)
        for field, value in branch.static.items()
        if type(value) in _PLAIN_TYPES or isinstance(value, enum.Enum)
    }


class Restorer:
    """Call it with an outline, a template and the name of their root.

    Attributes:
        doubts: sentences on what the template supplied that may not be what was saved.
    """

    def __init__(self, file: BinaryIO, entries: list[StoredArray], to_device: bool) -> None:
        self._file, self._to_device = file, to_device
        # Each is read when its turn comes, so that the host never holds what devices will.
        self._unread = dict(enumerate(entries))
        self.doubts: list[str] = []

    def __call__(self, saved: object, like: object, name: str, depth: int = 0) -> object:
        if depth > MAX_NESTING + 1:
            raise Damaged("the outline of `extra` is nested too deep")
        match saved:
            case None | bool() | int() | float() | str():
                return _plain(saved, like, name)
            case {"array": int(number)} if number in self._unread:
                return self._array(number, like)
            case {"left_out": str(), "config": dict(config)}:
                return config if like is NO_TEMPLATE else _configured(config, like, name)
            case {"left_out": str(), "name": str(called)}:
                return self._code(called, like, name)
            case {"left_out": str(kind)}:
                return self._unknown(kind, like, name)
            case {"list": list(items)}:
                return self._node(dict(enumerate(items)), list, like, name, depth)
            case {"tuple": list(items)}:
                return self._node(dict(enumerate(items)), tuple, like, name, depth)
            case {"items": list(pairs), **more} if all(map(_is_item, pairs)):
                if callable(like) and _is_outline_of(saved, like):
                    return like  # The very object, so that compiled code knows it again.
                self._compare_static(more.get("static"), like, name)
                return self._node(dict(pairs), dict, like, name, depth)
        raise Damaged(f"its header describes {name} as {saved!r:.80}")

    def _node(
        self, saved: dict[str | int, object], kind: type, like: object, name: str, depth: int
    ) -> Any:
        if like is NO_TEMPLATE:
            found = {k: self(v, like, f"{name}.{k}", depth + 1) for k, v in saved.items()}
            return found if kind is dict else kind(found.values())
        branch = _branch_of(like)
        if branch is None or (branch.children.keys() ^ saved.keys()) - (
            branch.static.keys() - saved.keys()
        ):
            wanted = _shown(like) if branch is None else f"the parts {[*branch.children]!r:.200}"
            raise _mismatch(name, f"the parts {list(saved)!r:.200}", wanted)

        def child(key: str | int, template: object) -> object:
            if key not in saved:
                return self._unknown(type(template).__name__, template, f"{name}.{key}")
            if isinstance(like, State) and isinstance(template, dict):
                return self._state_part(str(key), saved[key], template, name, depth + 1)
            is_wrapped = isinstance(like, State) and records.is_stand_in(template)
            if is_wrapped and (inner := _branch_of(template)):
                (array,) = inner.children.values()
                return inner.rebuild([child(key, array)])
            return self(saved[key], template, f"{name}.{key}", depth + 1)

        return branch.rebuild([child(*pair) for pair in branch.children.items()])

    def _state_part(
        self, field: str, saved: object, like: dict[str, object], name: str, depth: int
    ) -> object:
        """Restore a state's events or memory, which may have changed as those of `state` may."""
        match saved:
            case {"items": list(pairs)} if all(map(_is_item, pairs)):
                kept = {k: v for k, v in pairs if k in like or not may_be_missing(f"{field}.{k}")}
                new = {k for k in like if k not in kept and may_be_missing(f"{field}.{k}")}
                old = {k: v for k, v in like.items() if k not in new}
                found = self._node(kept, dict, old, f"{name}.{field}", depth)
                return {k: tree_map(_zeros, v) if k in new else found[k] for k, v in like.items()}
        return self(saved, like, f"{name}.{field}", depth)

    def _code(self, called: str, like: object, name: str) -> object:
        if like is NO_TEMPLATE:
            return None
        if like is not None and _plain_form(like) != called:
            self._doubt(name, called, _plain_form(like))
        return like

    def _unknown(self, kind: str, like: object, name: str) -> object:
        has_template = like is not NO_TEMPLATE and like is not None
        # The template tells best what the leaf held, if it is of the saved type.
        was_code = type(like).__name__ == kind or _TYPES_OF_CODE.fullmatch(kind)
        if not was_code or (has_template and not _is_code(like)):
            stand_in = "the template's value" if has_template else "None"
            self.doubts.append(
                f"{name}, a {kind}, was left out when the file was written. Any data that it "
                f"held is lost, and {stand_in} stands in for it."
            )
        return like if has_template else None

    def _compare_static(self, saved: object, like: object, name: str) -> None:
        branch = _branch_of(like) if saved and like is not NO_TEMPLATE else None
        if branch and isinstance(saved, dict):
            for field, value in _static_values(branch).items():
                if repr(saved.get(field, value)) != repr(value):
                    self._doubt(f"{name}.{field}", saved[field], value)

    def _doubt(self, name: str, saved: object, wanted: object) -> None:
        self.doubts.append(
            f"{name} was {saved!r:.80} when saved, but `like` supplies it, as {wanted!r:.80}."
        )

    def _array(self, number: int, like: object) -> Array:
        entry = self._unread.pop(number)
        array = records.read_record(self._file, entry)
        was_on_device = self._to_device and entry.kind in ("jax", "key")
        to_device = records.is_on_device(like) if is_array(like) else was_on_device
        if to_device:
            array = records.to_device(array, entry, like)
        if like is not NO_TEMPLATE and not _fits(array, like):
            raise _mismatch(entry.name, _shown(array), _shown(like))
        return array[()] if entry.kind == "scalar" and not to_device else array


def _plain(saved: object, like: object, name: str) -> object:
    if isinstance(like, enum.Enum):
        kind = type(like)
        try:
            members = [member for member in kind if _plain_form(member) == saved]
            return members[0] if members else kind(saved)
        except (ValueError, TypeError):
            raise _mismatch(
                name, repr(saved)[:80], f"a {kind.__name__}, with no such member"
            ) from None
    is_number = isinstance(saved, int | float) and getattr(like, "shape", None) == ()
    if like is NO_TEMPLATE or type(like) in _PLAIN_TYPES or is_number:
        return saved
    raise _mismatch(name, repr(saved)[:80], _shown(like))


def _configured(saved: dict[str, object], like: object, name: str) -> object:
    """Return the saved env or config. The template says which, and gives the plugins."""
    if not isinstance(like, Env | Config):
        return saved if like is None else like
    own = like.config if isinstance(like, Env) else like
    try:
        config = Config.from_dict({**saved, "backend": own.backend}, plugins=own.plugins)
        return like if config == own else make(config) if isinstance(like, Env) else config
    except ConfigError as error:
        raise CheckpointError(f"{name} cannot be rebuilt. {error}") from error


def _is_outline_of(saved: object, like: object) -> bool:
    if _holds_arrays(like):
        return False
    try:
        return repr(outline(like, "like", [])) == repr(saved)
    except CheckpointError:
        return False


def _zeros(like: Array) -> Array:
    return backend_of(like).xp.zeros(like.shape, like.dtype)


def _is_item(pair: object) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str | int)


def _fits(array: Array, like: object) -> bool:
    if not is_array(like):
        return isinstance(like, int | float) and array.shape == ()
    # Tracing a template narrows NumPy's 64-bit arrays.
    was_traced = type(like).__name__ == "ShapeDtypeStruct" and isinstance(array, np.ndarray)
    same_dtype = array.dtype == like.dtype or (was_traced and narrowed(array.dtype) == like.dtype)
    return same_dtype and array.shape == like.shape


def _shown(value: object) -> str:
    return f"{value.dtype} of shape {value.shape}" if is_array(value) else f"{value!r:.80}"


def _mismatch(name: str, saved: str, wanted: str) -> CheckpointError:
    return CheckpointError(
        f"For {name}, the checkpoint has {saved}, but `like` has {wanted}. Build `like` as the "
        "saved tree was built, or leave it out to get plain dicts of the saved arrays."
    )

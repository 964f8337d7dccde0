"""What a user's code reads besides its arguments, so that a later change to it can be noticed."""

import functools
import hashlib
import operator
import random
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

_VALUES = (bool, int, float, complex, str, bytes, np.generic)
_METHODS = (types.MethodType, types.BuiltinMethodType)
_LAZY = (property, functools.cached_property)
_STREAMS = (Iterator, np.random.Generator, np.random.RandomState, random.Random)
_MISSING = object()


class _Reading(NamedTuple):
    names: Sequence[object]
    read: Callable[[], Sequence[object]]
    values: Sequence[object]


class Snapshot:
    """The attributes, closed-over values and globals that can be reached from some objects.

    It follows the user's own code and the roots' packages, but not other libraries.

    Args:
        stops: with these, it follows gridscope's own objects too, up to those of these classes.

    Attributes:
        contents: with `stops`, what it reached. Copies give the same as their originals.
        has_stream: whether it reached an iterator or a random generator, which change unseen.
    """

    def __init__(self, roots: Sequence[object], stops: tuple[type, ...] = ()) -> None:
        self.has_stream, self._stops = False, stops
        self.contents: list[object] = []
        self._packages = {_module_of(root).partition(".")[0] for root in roots} - {"gridscope"}
        self._readings: list[_Reading] = []
        self._is_followed: dict[str, bool] = {}
        seen, ends = {id(root): root for root in roots}, (*_VALUES, *stops, type(None))
        waiting = [child for root in roots for child in self._children(root, is_root=True)]
        while waiting:
            value = waiting.pop()
            if stops:
                self.contents.append(_content_of(value))
            if id(value) not in seen and not isinstance(value, ends):
                seen[id(value)] = value
                waiting += self._children(value)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Snapshot)
            and len(self._readings) == len(other._readings)
            and all(
                _first_change(ours, theirs.values) is None
                for ours, theirs in zip(self._readings, other._readings, strict=True)
            )
        )

    def change(self) -> str | None:
        """Return the name of something that has changed since, if anything has."""
        for reading in self._readings:
            if (name := _first_change(reading, reading.read())) is not None:
                return name
        return None

    def _children(self, value: Any, *, is_root: bool = False) -> Sequence[object]:
        if isinstance(value, types.FunctionType):
            return self._of_function(value) if self._follows(value) else ()
        if isinstance(value, np.ndarray):
            is_fixed = not value.flags.writeable or value.dtype.hasobject
            return () if is_fixed else self._watch(["an array"], lambda: [_digest(value)])
        if isinstance(value, tuple | frozenset):
            return tuple(value)
        if isinstance(value, dict):
            return self._watch([*value, *value], lambda: [*value.values(), *value])
        if isinstance(value, list | set):
            return self._watch((), lambda: [*value])
        if isinstance(value, _METHODS):
            return value.__self__, getattr(value, "__func__", None)
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, types.ModuleType):
            # Its other names count only where a function reads them.
            hooks = (
                [name for name in vars(value) if name.startswith("gridscope_")] if is_root else []
            )
            return self._entries(vars(value), hooks)
        self.has_stream |= isinstance(value, _STREAMS)
        if is_root or isinstance(value, types.SimpleNamespace) or self._follows(value):
            names = _fields(value)
            return self._watch(names, functools.partial(_attributes, value, names)) if names else ()
        return [value.__wrapped__] if "__wrapped__" in getattr(value, "__dict__", ()) else ()

    def _of_function(self, fn: types.FunctionType) -> list[object]:
        used, scope = _names_in(fn.__code__), fn.__globals__
        names = [name for name in used if name in scope and not _is_cache(name, scope[name])]
        found = [*self._entries(scope, names)]
        if cells := fn.__closure__:
            found += self._watch(fn.__code__.co_freevars, lambda: [*map(_in_cell, cells)])
        for module in found.copy():
            if isinstance(module, types.ModuleType) and self._follows(module):
                found += self._entries(
                    vars(module), [name for name in used if name in vars(module)]
                )
        return [*found, fn.__defaults__, fn.__kwdefaults__]

    def _entries(self, namespace: dict[str, Any], names: Sequence[str]) -> Sequence[object]:
        return self._watch(names, lambda: [*map(namespace.get, names)]) if names else ()

    def _watch(self, names: Sequence[object], read: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        self._readings.append(_Reading(names, read, values := read()))
        return values

    def _follows(self, value: object) -> bool:
        if (name := _module_of(value)) not in self._is_followed:
            package = name.partition(".")[0]
            if package == "gridscope" or package in sys.stdlib_module_names:
                self._is_followed[name] = package == "gridscope" and bool(self._stops)
            else:
                file = getattr(sys.modules.get(name), "__file__", None) or ""
                self._is_followed[name] = package in self._packages or "-packages" not in file
        return self._is_followed[name]


def _module_of(value: object) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    owner = value if isinstance(value, (type, types.FunctionType)) else type(value)
    return owner.__module__ or ""


def _declared(owner: object) -> dict[str, object]:
    """Return what an object's classes declare, or a class and its bases, with nothing computed."""
    declared: dict[str, object] = {}
    for kind in (owner if isinstance(owner, type) else type(owner)).__mro__[-2::-1]:
        declared |= vars(kind)
    return declared


def _own(owner: object) -> dict[str, object]:
    return {} if isinstance(owner, type) else getattr(owner, "__dict__", {})


def _fields(owner: object) -> list[str]:
    """Return the names of its methods and data, less what it computes lazily."""
    declared = _declared(owner)
    return [
        name
        for name in sorted(declared | _own(owner))
        if (not name.startswith(("__", "_abc_")) or name == "__call__")
        and not isinstance(declared.get(name), _LAZY)
    ]


def _attributes(owner: object, names: Sequence[str]) -> list[object]:
    members, values = _declared(owner) | _own(owner), []
    for name in names:
        value = members.get(name, _MISSING)
        if type(value) is types.MemberDescriptorType and not isinstance(owner, type):
            values.append(getattr(owner, name, _MISSING))
        else:
            values.append(getattr(value, "__func__", value))
    return values


def _content_of(value: object) -> object:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.dtype, value.shape, _digest(value)
    if isinstance(value, _VALUES):
        return type(value), repr(value)
    return getattr(value, "__code__", None) or type(value).__qualname__


def _is_cache(name: str, value: object) -> bool:
    return name.startswith("_") and isinstance(value, (dict, list, set))


def _in_cell(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


@functools.lru_cache(4096)
def _names_in(code: types.CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return sorted({*code.co_names, *(name for each in inner for name in _names_in(each))})


def _digest(array: np.ndarray) -> bytes:
    return array.tobytes() if array.nbytes <= 2**16 else hashlib.sha1(array.tobytes()).digest()


def _first_change(reading: _Reading, now: Sequence[object]) -> str | None:
    if len(now) != len(reading.values):
        return "the length of a list or a dict"
    if all(map(operator.is_, now, reading.values)):
        return None
    for place, (old, new) in enumerate(zip(reading.values, now, strict=True)):
        if old is not new and not (
            isinstance(old, _VALUES) and type(old) is type(new) and old == new
        ):
            return f"`{reading.names[place]}`" if reading.names else "an entry of a list"
    return None

"""Hashable stand-ins for the lists and dicts that users pass."""

import enum
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gridscope.engine.limits import MAX_NESTING, MAX_SETTING_VALUES
from gridscope.errors import ConfigError, suggest

_LONGEST_INTEGER_BITS = 4096


class UnknownName(ConfigError, KeyError):
    """A failed lookup by name, which reads as a sentence rather than as a quoted key."""

    def __str__(self) -> str:
        return str(self.args[0])


class FrozenMap(Mapping[str, Any]):
    """An immutable, hashable dict."""

    def __init__(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, name: str) -> Any:
        try:
            return self._items[name]
        except KeyError:
            raise UnknownName(f"There is no {name!r}. {suggest(name, self._items)}") from None

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def get(self, name: str, default: Any = None) -> Any:
        return self._items.get(name, default)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


def freeze(value: Any) -> Any:
    """Return JSON-like data as scalars, tuples and frozen maps."""
    room = MAX_SETTING_VALUES

    def make_room(count: int) -> None:
        # Counted over the whole value, since a few lists can hold each other many times over.
        nonlocal room
        room -= count
        if room < 0:
            raise ConfigError(f"it holds more than the limit of {MAX_SETTING_VALUES:,} values")

    def frozen(value: Any, depth: int) -> Any:
        if value is None or type(value) in (bool, float, str):
            return value
        if type(value) is int:
            if value.bit_length() > _LONGEST_INTEGER_BITS:
                raise ConfigError("the number is far too large")
            return value
        if depth > MAX_NESTING:
            raise ConfigError(f"the value is nested more than {MAX_NESTING} deep")
        if isinstance(value, Mapping):
            if not all(isinstance(name, str) for name in value):
                raise ConfigError("the keys of a dict must be strings")
            make_room(len(value))
            return FrozenMap((str(name), frozen(item, depth + 1)) for name, item in value.items())
        if isinstance(value, list | tuple | range | set | frozenset):
            make_room(len(value[: room + 1] if isinstance(value, range) else value))
            items = [frozen(item, depth + 1) for item in value]
            return tuple(sorted(items, key=repr) if isinstance(value, set | frozenset) else items)
        if isinstance(value, os.PathLike):
            return frozen(os.fspath(value), depth + 1)
        if isinstance(value, enum.Enum):
            return frozen(value.value, depth + 1)
        if hasattr(value, "tolist") and not isinstance(value, type):
            make_room(math.prod(getattr(value, "shape", ())))
            return frozen(value.tolist(), depth + 1)
        for plain in (int, float, str):
            if isinstance(value, plain):
                return frozen(plain(value), depth + 1)
        raise ConfigError(
            f"a {type(value).__name__} cannot be stored as JSON; use numbers, text, lists and dicts"
        )

    return frozen(value, 0)


def thaw(value: Any) -> Any:
    """Undo `freeze`, giving what `json.dumps` accepts."""
    if isinstance(value, Mapping):
        return {name: thaw(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return [thaw(item) for item in value]
    return value

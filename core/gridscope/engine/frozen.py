"""Hashable stand-ins for the lists and dicts that users pass."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gridscope.engine.limits import MAX_NESTING
from gridscope.errors import ConfigError, suggest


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


def freeze(value: Any, depth: int = 0) -> Any:
    """Return JSON-like data as scalars, tuples and frozen maps."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if depth > MAX_NESTING:
        raise ConfigError(f"the value is nested more than {MAX_NESTING} deep")
    if isinstance(value, Mapping):
        if not all(isinstance(name, str) for name in value):
            raise ConfigError("the keys of a dict must be strings")
        return FrozenMap((str(name), freeze(item, depth + 1)) for name, item in value.items())
    if isinstance(value, list | tuple | range):
        return tuple(freeze(item, depth + 1) for item in value)
    if isinstance(value, set | frozenset):
        return tuple(sorted((freeze(item, depth + 1) for item in value), key=repr))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return freeze(value.tolist(), depth + 1)
    raise ConfigError(
        f"a {type(value).__name__} cannot be stored in a config; use numbers, text, lists and dicts"
    )


def thaw(value: Any) -> Any:
    """Undo `freeze`, giving what `json.dumps` accepts."""
    if isinstance(value, Mapping):
        return {name: thaw(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return [thaw(item) for item in value]
    return value

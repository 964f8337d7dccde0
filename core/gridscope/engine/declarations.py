"""Check what a plugin declares as soon as it does, so that the error points at its line."""

from collections.abc import Iterable, Sequence
from typing import Any

from gridscope.errors import PluginError


def check_name(name: object, owner: object) -> None:
    if not isinstance(name, str) or not name or any(c in name for c in ":/,= "):
        raise PluginError(
            f"{name!r:.80} cannot be the name of a {type(owner).__name__}. The name comes first, "
            "and is text without spaces or any of `:/,=`."
        )


def as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    is_many = isinstance(names, Iterable) and not isinstance(names, str)
    listed: tuple[Any, ...] = tuple(names) if is_many else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise PluginError(f"Expected a name or a list of names, not {names!r:.80}.")
    return listed


def check_fields(owner: object, kind: Any, words: str, *fields: str) -> None:
    """Raise unless each of the fields is None or an instance of `kind`, which `words` describe."""
    for field in fields:
        value = getattr(owner, field)
        if value is not None and not isinstance(value, kind):
            raise PluginError(
                f"`{field}` of {type(owner).__name__} {getattr(owner, 'name', '')!r} must be "
                f"{words}, not {value!r:.80}."
            )

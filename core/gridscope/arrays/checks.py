"""The wording of a failed run-time check, and whether checks are on."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from gridscope.errors import ConfigError, suggest

# Text with placeholders, or a function of the values that they would stand for.
Message: TypeAlias = str | Callable[[Mapping[str, Any]], str]

_MODES = ("raise", "breakpoint", "nan", "off")


def error_mode() -> str:
    """Return Equinox's setting for run-time errors, which NumPy honours too."""
    mode = os.environ.get("EQX_ON_ERROR", "raise")
    if mode not in _MODES:
        raise ConfigError(f"EQX_ON_ERROR cannot be {mode!r}. {suggest(mode, _MODES)}")
    return mode


def describe_failure(failed: Any, message: Message, details: Mapping[str, Any]) -> str:
    """Fill `message` in for the first true entry of one env's `failed`."""
    failed = np.asarray(failed)
    where = tuple(int(i) for i in np.argwhere(failed)[0])
    values = {name: np.broadcast_to(v, failed.shape)[where].item() for name, v in details.items()}
    values.setdefault("index", where[0] if len(where) == 1 else where)
    if callable(message):
        return message(values)
    # Not str.format, so that other braces, as in a name or a set, stay as they are.
    for name, value in values.items():
        message = message.replace(f"{{{name}}}", str(value))
    return message


def raise_now(error: Exception) -> None:
    """Raise a failed check whose values are known, stopping in the debugger first if asked."""
    if error_mode() == "breakpoint":
        print(error)
        breakpoint()
    raise error

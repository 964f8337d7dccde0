"""The wording of a failed run-time check, and whether it raises, sets a flag or does nothing."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gridscope.arrays.tree import ArrayLike
from gridscope.errors import ConfigError, StepError, suggest

# Text with placeholders, or a function of the values that they would stand for.
Message: TypeAlias = str | Callable[[Mapping[str, Any]], str]

_MODES = ("raise", "breakpoint", "nan", "off")


@dataclass
class Flag:
    """Where checks report instead of raising. One with no `trace` is for a mere trial."""

    trace: object
    failed: ArrayLike = False


_flag: ContextVar[Flag | None] = ContextVar("flag", default=None)
current_flag = _flag.get


@contextmanager
def flagging(trace: object = None) -> Iterator[Flag]:
    token = _flag.set(flag := Flag(None if is_trial() else trace))
    try:
        yield flag
    finally:
        _flag.reset(token)


@contextmanager
def in_earnest() -> Iterator[None]:
    """Leave any trial or flag, to compute something that is kept."""
    token = _flag.set(None)
    try:
        yield
    finally:
        _flag.reset(token)


def is_trial() -> bool:
    """Tell whether this code runs only to show the shapes and dtypes of its result."""
    flag = current_flag()
    return flag is not None and flag.trace is None


def error_mode() -> str:
    """Return Equinox's setting for run-time errors, which NumPy honours too."""
    mode = os.environ.get("EQX_ON_ERROR", "raise")
    if mode not in _MODES:
        raise ConfigError(f"EQX_ON_ERROR cannot be {mode!r}. {suggest(mode, _MODES)}")
    return mode


def describe_failure(failed: ArrayLike, message: Message, details: Mapping[str, ArrayLike]) -> str:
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


def fail(text: str) -> None:
    """Raise a failed check whose values are known, stopping in the debugger first if asked."""
    if error_mode() == "breakpoint":
        print(text)
        breakpoint()
    raise StepError(text)

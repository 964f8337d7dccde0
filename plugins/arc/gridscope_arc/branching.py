"""Branches whose cases are known to have one form.

Outside an env, a backend's own branches also try the case that is not taken, to learn its form.
That would make each call in `ops` several times slower on NumPy.
"""

from collections.abc import Callable
from typing import TypeVar

import gridscope as gs

T = TypeVar("T")


def either(condition: gs.Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if (backend := gs.backend_of(condition)).name == "numpy":
        return if_true() if condition else if_false()
    return backend.either(condition, if_true, if_false)


def when(condition: gs.Array, fn: Callable[[T], T], value: T) -> T:
    if (backend := gs.backend_of(condition)).name == "numpy":
        return fn(value) if condition else value
    return backend.when(condition, fn, value)

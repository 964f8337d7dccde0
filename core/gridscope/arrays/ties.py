"""Find a rule whose result depends on how an array's own `argsort` orders ties.

On NumPy that order differs from JAX's, and from one processor to the next. A method of NumPy's
arrays cannot be replaced, so a rule's trial is watched for it through Python's profiling hook.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from gridscope.errors import PluginError

_SORTS = ("ndarray.argsort", "ndarray.argpartition")
# The hook is not told a call's arguments, but the caller's constants include these.
_STABLE = ("stable", "mergesort")


@contextlib.contextmanager
def refusing_unstable_ties() -> Iterator[None]:
    if sys.getprofile() is not None:
        yield
        return
    found = []

    def watch(frame: FrameType, event: str, fn: Any) -> None:
        is_sort = event == "c_call" and fn.__qualname__ in _SORTS
        if is_sort and _has_ties(fn.__self__) and not _is_safe(frame):
            found.append((fn.__name__, frame.f_lineno, frame.f_code.co_filename))

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)
    for name, line, file in found:
        raise PluginError(
            f"line {line} of {file} calls an array's own `{name}`, whose order for ties depends on "
            f"the backend and the processor. Use `world.xp.{name}`, which is the same everywhere."
        )


def _has_ties(array: Any) -> bool:
    ordered = np.sort(np.atleast_1d(array))
    return bool((ordered[..., 1:] == ordered[..., :-1]).any())


def _is_safe(caller: FrameType) -> bool:
    is_numpy_s = caller.f_globals.get("__name__", "").startswith("numpy.")
    return is_numpy_s or any(f"'{word}'" in repr(caller.f_code.co_consts) for word in _STABLE)

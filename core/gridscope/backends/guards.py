"""Refuse rules that NumPy would run differently: writes in place, and sorts with unstable ties.

What a rule is given, other states and tables share, so it must not write into it.
"""

import contextlib
import itertools
import operator
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

import numpy as np

from gridscope.arrays.tree import Record, assemble, named_leaves, with_children
from gridscope.errors import PluginError

T = TypeVar("T")

_ARRAY, _NOTHING = np.ndarray, itertools.repeat(None)
_PLAIN = frozenset({*np.sctypeDict.values(), int, str, bool, type(None)})

_SORTS = {"argsort", "argpartition"}
# The hook is not told a call's arguments, but the caller's constants include these.
_STABLE = ("stable", "mergesort")


class Guarded(dict[str, Any]):
    """The fields of a record that `read_only` made. Any changed copy has a plain dict again."""

    __slots__ = ()

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


def read_only(tree: Any) -> Any:
    """Return a tree with read-only views for NumPy arrays. The arrays' owners can still write."""
    if type(tree) is _ARRAY:
        if tree.flags.writeable:
            tree = tree.view()
            tree.setflags(False)
        return tree
    if type(tree) is dict:
        return {name: read_only(value) for name, value in tree.items()}
    if isinstance(tree, Record):
        fields = tree.__dict__
        return tree if type(fields) is Guarded else assemble(type(tree), Guarded(read_only(fields)))
    return with_children(tree, map(read_only, tree)) if isinstance(tree, tuple | list) else tree


def locked(state: Any, previous: Any) -> Any:
    """A quicker `read_only` for the state that rules have made from a read-only one."""
    return assemble(type(state), _lock(Guarded(state.__dict__), previous.__dict__))


def _lock(fields: dict[Any, Any], before: dict[Any, Any]) -> dict[Any, Any]:
    # A value that is some part of `before` is read-only already, whatever its name was there.
    are_new = map(operator.is_not, fields.values(), itertools.chain(before.values(), _NOTHING))
    for name, value in itertools.compress(fields.items(), are_new):
        if (kind := type(value)) is _ARRAY:
            value.setflags(False)
        elif kind is dict:
            fields[name] = _lock(value.copy(), before.get(name) or {}) if value else {}
        elif kind not in _PLAIN:
            fields[name] = read_only(value)
    return fields


def watching(fn: Callable[..., T]) -> Callable[..., T]:
    """Return `fn` for a trial, which also finds the writes that no flag stops, as into a dict."""

    def run(*arguments: object) -> T:
        before = _contents(arguments)
        result = fn(*arguments)
        for name, _, _ in sorted(before.keys() ^ _contents(arguments).keys()):
            raise PluginError(
                f"it changed {name.partition('.')[2]} in place. Return a changed copy, as from "
                "`replace`, `record`, `remember` or `world.backend.set`."
            )
        return result

    return run


def _contents(tree: object) -> dict[tuple[str, int, bytes], object]:
    return {
        (name, id(leaf), leaf.tobytes() if type(leaf) is _ARRAY else b""): leaf
        for name, leaf in named_leaves(tree)
    }


# Find a rule whose result depends on how an array's own `argsort` orders ties.
#
# On NumPy that order differs from JAX's, and from one processor to the next. A method of NumPy's
# arrays cannot be replaced, so a rule's trial is watched for it through Python's profiling hook.


@contextlib.contextmanager
def refusing_unstable_ties() -> Iterator[None]:
    if sys.getprofile() is not None:
        yield
        return
    found = []

    def watch(frame: FrameType, event: str, fn: Any) -> None:
        if event != "c_call" or fn.__name__ not in _SORTS:
            return
        if isinstance(fn.__self__, _ARRAY) and _has_ties(fn.__self__) and not _is_safe(frame):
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

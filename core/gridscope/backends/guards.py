"""Keep rules from writing into what they are given, which other states and tables share."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gridscope.arrays.tree import Record, assemble, named_leaves, with_children
from gridscope.errors import PluginError

T = TypeVar("T")

_ARRAY = np.ndarray
_PLAIN = frozenset({*np.sctypeDict.values(), int, str, bool, type(None)})


class _Guarded(dict[str, Any]):
    """The fields of a record that `read_only` made. Any changed copy has a plain dict again."""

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
        return _guard(tree.copy())
    if isinstance(tree, Record):
        fields = tree.__dict__
        return tree if type(fields) is _Guarded else assemble(type(tree), _guard(_Guarded(fields)))
    return with_children(tree, map(read_only, tree)) if isinstance(tree, tuple | list) else tree


def _guard(fields: dict[Any, Any]) -> dict[Any, Any]:
    # Every step comes here, and most of its arrays are read-only already.
    for name, value in fields.items():
        if type(value) is _ARRAY:
            if value.flags.writeable:
                view: Any = value.view()
                fields[name] = view
                view.setflags(False)
        elif type(value) not in _PLAIN:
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

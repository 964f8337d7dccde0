"""The user's own tree: its outline goes in the header, and its arrays in records."""

import enum
import sys
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from gridscope.arrays.backend import narrowed
from gridscope.arrays.tree import Array, Record, assemble
from gridscope.checkpoint.container import Damaged
from gridscope.checkpoint.records import Entry, is_array, read_record, skip_record
from gridscope.engine.config import Config
from gridscope.engine.env import Env
from gridscope.engine.limits import MAX_NESTING
from gridscope.errors import CheckpointError

NO_TEMPLATE: Any = object()
_PLAIN_TYPES = (type(None), bool, int, float, str)
_Rebuild = Callable[[list[Any]], Any]


def outline(node: Any, name: str, arrays: list[tuple[str, Array]], depth: int = 0) -> Any:
    """Return the JSON that describes `node`, and append its arrays to `arrays`."""
    if type(node) in _PLAIN_TYPES:
        return node
    if is_array(node):
        arrays.append((name, node))
        return {"array": len(arrays) - 1}
    if depth > MAX_NESTING:
        raise CheckpointError(f"{name:.80} is nested more than {MAX_NESTING} deep. Flatten it.")
    if (branch := _branch(node, name)) is not None:
        children = {k: outline(v, f"{name}.{k}", arrays, depth + 1) for k, v in branch[0].items()}
        if type(node) is list or type(node) is tuple:
            return {type(node).__name__: list(children.values())}
        return {"items": list(children.items())}
    if _is_part_of_the_program(node):
        return {"left_out": type(node).__name__}
    raise CheckpointError(
        f"{name} is a {type(node).__name__}, which cannot be saved. `extra` holds arrays, numbers "
        "and text, in dicts, lists, tuples and other pytrees."
    )


def _is_part_of_the_program(leaf: Any) -> bool:
    """Activation functions and the like, which a template supplies again."""
    if isinstance(leaf, type | np.dtype | enum.Enum | Env | Config):
        return True
    held = getattr(leaf, "__dict__", {}).values()
    return callable(leaf) and not hasattr(leaf, "state_dict") and not any(map(is_array, held))


def _branch(node: Any, name: str) -> tuple[dict[Any, Any], _Rebuild] | None:
    """Return a node's children by key and a way to put others in their place; None for a leaf."""
    if isinstance(node, Record):
        fields = node.__array_fields__
        return {field: getattr(node, field) for field in fields}, lambda items: assemble(
            type(node), vars(node) | dict(zip(fields, items, strict=True))
        )
    if isinstance(node, dict):
        for key in node:
            if not isinstance(key, str | int):
                raise CheckpointError(f"{name} has the key {key!r:.80}. Use text or integers.")

        def refill(items: list[Any]) -> Any:
            copy = node.copy()
            copy.update(zip(node, items, strict=True))
            return copy

        return dict(node), refill
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return dict(zip(node._fields, node, strict=True)), lambda items: type(node)(*items)
    if isinstance(node, tuple | list):
        return dict(enumerate(node)), type(node)
    jax = sys.modules.get("jax")
    if jax is None:
        return None
    pairs, structure = jax.tree_util.tree_flatten_with_path(node, lambda item: item is not node)
    if pairs and pairs[0][1] is node:
        return None
    return {_label(path[0]): child for path, child in pairs}, structure.unflatten


def _label(key: Any) -> str | int:
    label = next((getattr(key, a) for a in ("name", "key", "idx") if hasattr(key, a)), key)
    return label if isinstance(label, int) else str(label)


class Restorer:
    """Rebuilds the tree from its outline, in the types of a template if there is one."""

    def __init__(self, file: BinaryIO, entries: list[Entry], on_jax: bool) -> None:
        self._file, self._on_jax = file, on_jax
        # Each is read when its turn comes, so that the host never holds what devices will.
        self._unread = {i: (entry, skip_record(file, entry)) for i, entry in enumerate(entries)}

    def __call__(self, saved: Any, like: Any, name: str, depth: int = 0) -> Any:
        if depth > MAX_NESTING + 1:
            raise Damaged("the outline of `extra` is nested too deep")
        match saved:
            case None | bool() | int() | float() | str():
                return self._plain(saved, like, name)
            case {"array": int(number)} if number in self._unread:
                return self._array(number, like)
            case {"left_out": str()}:
                return None if like is NO_TEMPLATE else like
            case {"list": list(items)}:
                return self._node(dict(enumerate(items)), list, like, name, depth)
            case {"tuple": list(items)}:
                return self._node(dict(enumerate(items)), tuple, like, name, depth)
            case {"items": list(pairs)} if all(map(_is_item, pairs)):
                return self._node(dict(pairs), dict, like, name, depth)
        raise Damaged(f"its header describes {name} as {saved!r:.80}")

    def _node(self, saved: dict[Any, Any], kind: type, like: Any, name: str, depth: int) -> Any:
        if like is NO_TEMPLATE:
            found = {k: self(v, like, f"{name}.{k}", depth + 1) for k, v in saved.items()}
            return found if kind is dict else kind(found.values())
        branch = None if like is None or is_array(like) else _branch(like, name)
        if branch is None or branch[0].keys() != saved.keys():
            wanted = _shown(like) if branch is None else f"the parts {list(branch[0])!r:.200}"
            raise _mismatch(name, f"the parts {list(saved)!r:.200}", wanted)
        children, rebuild = branch
        return rebuild([self(saved[k], v, f"{name}.{k}", depth + 1) for k, v in children.items()])

    def _plain(self, saved: Any, like: Any, name: str) -> Any:
        is_number = isinstance(saved, int | float) and getattr(like, "shape", None) == ()
        if like is NO_TEMPLATE or type(like) in _PLAIN_TYPES or is_number:
            return saved
        raise _mismatch(name, repr(saved)[:80], _shown(like))

    def _array(self, number: int, like: Any) -> Array:
        entry, start = self._unread.pop(number)
        self._file.seek(start)
        array = read_record(self._file, entry)
        on_jax = self._on_jax and entry.kind in ("jax", "key")
        if is_array(like) and not isinstance(like, np.ndarray | np.generic):
            on_jax = True
        elif is_array(like):
            on_jax = False
        if on_jax:
            from gridscope.checkpoint import jax_records

            array = jax_records.to_device(array, entry, like)
        if like is not NO_TEMPLATE and not _fits(array, like):
            raise _mismatch(entry.name, _shown(array), _shown(like))
        return array[()] if entry.kind == "scalar" and not on_jax else array


def _is_item(pair: Any) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str | int)


def _fits(array: Array, like: Any) -> bool:
    if not is_array(like):
        return isinstance(like, int | float) and array.shape == ()
    # Tracing a template narrows NumPy's 64-bit arrays.
    was_traced = type(like).__name__ == "ShapeDtypeStruct" and isinstance(array, np.ndarray)
    same_dtype = array.dtype == like.dtype or (was_traced and narrowed(array.dtype) == like.dtype)
    return same_dtype and array.shape == like.shape


def _shown(value: Any) -> str:
    return f"{value.dtype} of shape {value.shape}" if is_array(value) else f"{value!r:.80}"


def _mismatch(name: str, saved: str, wanted: str) -> CheckpointError:
    return CheckpointError(
        f"For {name}, the checkpoint has {saved}, but `like` has {wanted}. Build `like` as the "
        "saved tree was built, or leave it out to get plain dicts of the saved arrays."
    )

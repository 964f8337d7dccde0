"""Rebuild the user's own tree from its outline, in the types of a template if there is one."""

import enum
import re
from typing import Any, BinaryIO

import numpy as np

from gridscope.arrays.backend import backend_of
from gridscope.arrays.dtypes import narrowed
from gridscope.arrays.tree import Array, tree_map
from gridscope.engine.build import make
from gridscope.engine.config import Config
from gridscope.engine.env import Env
from gridscope.engine.limits import MAX_NESTING
from gridscope.engine.state import State
from gridscope.errors import CheckpointError, ConfigError
from gridscope.files.checkpoint import extras
from gridscope.files.checkpoint.extras import outline, plain_form, static_values
from gridscope.files.checkpoint.records import (
    Damaged,
    Entry,
    is_array,
    is_on_device,
    is_stand_in,
    read_record,
    skip_record,
)
from gridscope.files.fit import may_be_missing

NO_TEMPLATE = object()
# gridscope 0.1 noted only the type of what it left out. These are the types of ordinary code.
_TYPES_OF_CODE = re.compile(
    r"(builtin_)?function(_or_method)?|ufunc|_ArrayFunctionDispatcher|PjitFunction|custom_[jv][jv]p"
    r"|type|\w+Meta|EnumType|\w+DType"
)


class Restorer:
    """Call it with an outline, a template and the name of their root.

    Attributes:
        doubts: sentences on what the template supplied that may not be what was saved.
    """

    def __init__(self, file: BinaryIO, entries: list[Entry], to_device: bool) -> None:
        self._file, self._to_device = file, to_device
        # Each is read when its turn comes, so that the host never holds what devices will.
        self._unread = {i: (entry, skip_record(file, entry)) for i, entry in enumerate(entries)}
        self.doubts: list[str] = []

    def __call__(self, saved: object, like: object, name: str, depth: int = 0) -> object:
        if depth > MAX_NESTING + 1:
            raise Damaged("the outline of `extra` is nested too deep")
        match saved:
            case None | bool() | int() | float() | str():
                return _plain(saved, like, name)
            case {"array": int(number)} if number in self._unread:
                return self._array(number, like)
            case {"left_out": str(), "config": dict(config)}:
                return config if like is NO_TEMPLATE else _configured(config, like, name)
            case {"left_out": str(), "name": str(called)}:
                return self._code(called, like, name)
            case {"left_out": str(kind)}:
                return self._unknown(kind, like, name)
            case {"list": list(items)}:
                return self._node(dict(enumerate(items)), list, like, name, depth)
            case {"tuple": list(items)}:
                return self._node(dict(enumerate(items)), tuple, like, name, depth)
            case {"items": list(pairs), **more} if all(map(_is_item, pairs)):
                if callable(like) and _is_outline_of(saved, like):
                    return like  # The very object, so that compiled code knows it again.
                self._compare_static(more.get("static"), like, name)
                return self._node(dict(pairs), dict, like, name, depth)
        raise Damaged(f"its header describes {name} as {saved!r:.80}")

    def _node(
        self, saved: dict[str | int, object], kind: type, like: object, name: str, depth: int
    ) -> Any:
        if like is NO_TEMPLATE:
            found = {k: self(v, like, f"{name}.{k}", depth + 1) for k, v in saved.items()}
            return found if kind is dict else kind(found.values())
        branch = extras.branch_of(like)
        if branch is None or (branch.children.keys() ^ saved.keys()) - (
            branch.static.keys() - saved.keys()
        ):
            wanted = _shown(like) if branch is None else f"the parts {[*branch.children]!r:.200}"
            raise _mismatch(name, f"the parts {list(saved)!r:.200}", wanted)

        def child(key: str | int, template: object) -> object:
            if key not in saved:
                return self._unknown(type(template).__name__, template, f"{name}.{key}")
            if isinstance(like, State) and isinstance(template, dict):
                return self._state_part(str(key), saved[key], template, name, depth + 1)
            if isinstance(like, State) and is_stand_in(template):
                inner = extras.branch_of(template)
                if inner is not None:
                    (array,) = inner.children.values()
                    return inner.rebuild([child(key, array)])
            return self(saved[key], template, f"{name}.{key}", depth + 1)

        return branch.rebuild([child(*pair) for pair in branch.children.items()])

    def _state_part(
        self, field: str, saved: object, like: dict[str, object], name: str, depth: int
    ) -> object:
        """Restore a state's events or memory, which may have changed as those of `state` may."""
        match saved:
            case {"items": list(pairs)} if all(map(_is_item, pairs)):
                kept = {k: v for k, v in pairs if k in like or not may_be_missing(f"{field}.{k}")}
                new = {k for k in like if k not in kept and may_be_missing(f"{field}.{k}")}
                old = {k: v for k, v in like.items() if k not in new}
                found = self._node(kept, dict, old, f"{name}.{field}", depth)
                return {k: tree_map(_zeros, v) if k in new else found[k] for k, v in like.items()}
        return self(saved, like, f"{name}.{field}", depth)

    def _code(self, called: str, like: object, name: str) -> object:
        if like is NO_TEMPLATE:
            return None
        if like is not None and plain_form(like) != called:
            self._doubt(name, called, plain_form(like))
        return like

    def _unknown(self, kind: str, like: object, name: str) -> object:
        has_template = like is not NO_TEMPLATE and like is not None
        # The template tells best what the leaf held, if it is of the saved type.
        is_code = type(like).__name__ == kind or _TYPES_OF_CODE.fullmatch(kind)
        if not is_code or (has_template and not extras.is_code(like)):
            stand_in = "the template's value" if has_template else "None"
            self.doubts.append(
                f"{name}, a {kind}, was left out when the file was written. Any data that it "
                f"held is lost, and {stand_in} stands in for it."
            )
        return like if has_template else None

    def _compare_static(self, saved: object, like: object, name: str) -> None:
        branch = extras.branch_of(like) if saved and like is not NO_TEMPLATE else None
        if branch and isinstance(saved, dict):
            for field, value in static_values(branch).items():
                if repr(saved.get(field, value)) != repr(value):
                    self._doubt(f"{name}.{field}", saved[field], value)

    def _doubt(self, name: str, saved: object, wanted: object) -> None:
        self.doubts.append(
            f"{name} was {saved!r:.80} when saved, but `like` supplies it, as {wanted!r:.80}."
        )

    def _array(self, number: int, like: object) -> Array:
        entry, start = self._unread.pop(number)
        self._file.seek(start)
        array = read_record(self._file, entry)
        was_on_device = self._to_device and entry.kind in ("jax", "key")
        to_device = is_on_device(like) if is_array(like) else was_on_device
        if to_device:
            from gridscope.files.checkpoint import jax_records

            array = jax_records.to_device(array, entry, like)
        if like is not NO_TEMPLATE and not _fits(array, like):
            raise _mismatch(entry.name, _shown(array), _shown(like))
        return array[()] if entry.kind == "scalar" and not to_device else array


def _plain(saved: object, like: object, name: str) -> object:
    if isinstance(like, enum.Enum):
        kind = type(like)
        try:
            members = [member for member in kind if plain_form(member) == saved]
            return members[0] if members else kind(saved)
        except (ValueError, TypeError):
            raise _mismatch(
                name, repr(saved)[:80], f"a {kind.__name__}, with no such member"
            ) from None
    is_number = isinstance(saved, int | float) and getattr(like, "shape", None) == ()
    if like is NO_TEMPLATE or type(like) in extras.PLAIN_TYPES or is_number:
        return saved
    raise _mismatch(name, repr(saved)[:80], _shown(like))


def _configured(saved: dict[str, object], like: object, name: str) -> object:
    """Return the saved env or config. The template says which, and gives the plugins."""
    if not isinstance(like, Env | Config):
        return saved if like is None else like
    own = like.config if isinstance(like, Env) else like
    try:
        config = Config.from_dict({**saved, "backend": own.backend}, plugins=own.plugins)
        return like if config == own else make(config) if isinstance(like, Env) else config
    except ConfigError as error:
        raise CheckpointError(f"{name} cannot be rebuilt. {error}") from error


def _is_outline_of(saved: object, like: object) -> bool:
    if extras.holds_arrays(like):
        return False
    try:
        return repr(outline(like, "like", [])) == repr(saved)
    except CheckpointError:
        return False


def _zeros(like: Array) -> Array:
    return backend_of(like).xp.zeros(like.shape, like.dtype)


def _is_item(pair: object) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str | int)


def _fits(array: Array, like: object) -> bool:
    if not is_array(like):
        return isinstance(like, int | float) and array.shape == ()
    # Tracing a template narrows NumPy's 64-bit arrays.
    was_traced = type(like).__name__ == "ShapeDtypeStruct" and isinstance(array, np.ndarray)
    same_dtype = array.dtype == like.dtype or (was_traced and narrowed(array.dtype) == like.dtype)
    return same_dtype and array.shape == like.shape


def _shown(value: object) -> str:
    return f"{value.dtype} of shape {value.shape}" if is_array(value) else f"{value!r:.80}"


def _mismatch(name: str, saved: str, wanted: str) -> CheckpointError:
    return CheckpointError(
        f"For {name}, the checkpoint has {saved}, but `like` has {wanted}. Build `like` as the "
        "saved tree was built, or leave it out to get plain dicts of the saved arrays."
    )

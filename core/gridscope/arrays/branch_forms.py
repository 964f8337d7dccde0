"""Give the results of branches one shape and dtype, though a backend may run only one of them.

The other branches are tried for their form. An env remembers what it found at each place, which is
nearly always that they agree already.
"""

import functools
import warnings
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from gridscope.arrays.checks import is_trial
from gridscope.arrays.dtypes import DType, narrowed, range_of
from gridscope.arrays.rules import AGREED, NO_RULES, running_rules
from gridscope.arrays.tree import named_leaves, tree_map
from gridscope.errors import PluginError

T = TypeVar("T")

_NUMBERS = (bool, int, float)
_NUMPY_VALUES = (np.ndarray, np.generic)


class _Prober(Protocol):
    xp: Any

    def probe(self, fn: Callable[..., T], *arguments: object) -> T: ...


class _Leaf(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    # A Python number takes the dtype of the arrays beside it, if it fits.
    is_weak: bool
    number: float = 0


class Form:
    """The shape and dtype of one array. It is no tuple, so that trees treat it as a leaf."""

    def __init__(self, leaves: Sequence[_Leaf]) -> None:
        self.shape = np.broadcast_shapes(*(leaf.shape for leaf in leaves))
        self.dtype = _common_dtype(leaves)
        self.is_shared = all(leaf[:3] == (self.shape, self.dtype, False) for leaf in leaves)


def place_of(*functions: Callable[..., object]) -> Hashable:
    """Name a place in a rule by the code of its branches."""
    try:
        codes = [getattr(fn, "func", fn).__code__ for fn in functions]
    except AttributeError:
        return None
    return codes[0] if len(codes) == 1 else tuple(codes)


def converter(
    backend: _Prober, what: str, place: Hashable, branches: Sequence[Callable[[], object]]
) -> Callable[[T], T] | None:
    """Return what gives any branch's result their common form, or None if they all have it."""
    rules = running_rules()
    if (found := rules.places.get(place)) is None:
        found = _compare(backend, what, branches) or AGREED
        if place and rules is not NO_RULES and not is_trial():
            rules.places[place] = found
    if found is AGREED:
        return None

    def convert(result: T) -> T:
        # A helper may branch at one place on values of several forms.
        own = found if _outline(result) in found.outlines else _compare(backend, what, branches)
        return tree_map(functools.partial(_cast, backend.xp), result, own.forms) if own else result

    return convert


class _Difference(NamedTuple):
    forms: object
    outlines: list[object]


def _compare(
    backend: _Prober, what: str, branches: Sequence[Callable[[], object]]
) -> _Difference | None:
    # A branch that is not taken may well index out of range or divide by zero.
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        results = [result for branch in branches for result in _tried(backend, branch)]
    leaves = [dict(named_leaves(result)) for result in results]
    is_named_alike = all([*each] == [*leaves[0]] for each in leaves)
    if is_named_alike and all(map(_plainly_agree, zip(*map(dict.values, leaves), strict=True))):
        return None
    try:
        if not is_named_alike:
            raise ValueError
        forms = tree_map(_form_of, *results)
    except (ValueError, TypeError, KeyError, AttributeError):
        shown = " and ".join(dict.fromkeys(map(_described, results)))
        raise PluginError(
            f"The results of `{what}` cannot be given one form: they are {shown}. Return the "
            "same structure and shapes in every case."
        ) from None
    if all(form.is_shared for _, form in named_leaves(forms) if isinstance(form, Form)):
        return None
    return _Difference(forms, list(map(_outline, results)))


def _plainly_agree(leaves: Sequence[Any]) -> bool:
    """A quick test that spares nearly all branches the rest. It may give a false no."""
    first = leaves[0]
    for leaf in leaves:
        if not isinstance(leaf, _NUMPY_VALUES) or leaf.dtype is not first.dtype:
            return False
        if leaf.shape != first.shape:
            return False
    return first.itemsize <= 4


def _outline(tree: object) -> object:
    return [
        (leaf.shape, leaf.dtype) if hasattr(leaf, "dtype") else np.min_scalar_type(leaf).itemsize
        for _, leaf in named_leaves(tree)
    ]


def is_same(one: object, other: object) -> bool:
    """Tell whether a converter left every leaf as it was."""
    pairs = zip(named_leaves(one), named_leaves(other), strict=True)
    return all(new is old for (_, new), (_, old) in pairs)


def _tried(backend: _Prober, branch: Callable[[], object]) -> list[object]:
    numbers: dict[str, float] = {}

    def run() -> object:
        result = branch()
        numbers.update([(n, leaf) for n, leaf in named_leaves(result) if type(leaf) in _NUMBERS])
        return result

    try:
        result = backend.probe(run)
    except Exception:
        return []
    if not numbers:
        return [result]
    # JAX's probe forgets the values of Python numbers.
    by_identity = {id(leaf): numbers[n] for n, leaf in named_leaves(result) if n in numbers}
    return [tree_map(lambda leaf: by_identity.get(id(leaf), leaf), result)]


def _is_number(leaf: object) -> bool:
    return type(leaf) in _NUMBERS


def _form_of(*leaves: Any) -> object:
    if not all(_is_number(x) or isinstance(getattr(x, "dtype", 0), np.dtype) for x in leaves):
        return leaves[0]
    return Form([_leaf_of(leaf) for leaf in leaves])


def _leaf_of(leaf: Any) -> _Leaf:
    if _is_number(leaf):
        return _Leaf((), narrowed(type(leaf)), True, leaf)
    return _Leaf(tuple(leaf.shape), leaf.dtype, getattr(leaf, "weak_type", False))


def _common_dtype(leaves: Sequence[_Leaf]) -> DType:
    dtypes = [narrowed(leaf.dtype) for leaf in leaves if not leaf.is_weak]
    for leaf in leaves:
        if leaf.is_weak and not any(_holds(dtype, leaf) for dtype in dtypes):
            dtypes.append(narrowed(leaf.dtype))
    common = np.result_type(*dtypes)
    if common.kind == "i" and common.itemsize > 4:
        # No 32-bit dtype holds both uint32 and negative numbers, so the first result decides.
        return next(dtype for dtype in [*dtypes, narrowed(common)] if dtype.itemsize == 4)
    return narrowed(common)


def _holds(dtype: DType, weak: _Leaf) -> bool:
    low, high = range_of(dtype)
    kinds = {"b": "biuf", "f": "f"}.get(weak.dtype.kind, "iuf")
    return dtype.kind in kinds and (dtype.kind == "f" or low <= weak.number <= high)


def _cast(xp: ModuleType, leaf: Any, form: object) -> object:
    if not isinstance(form, Form) or _leaf_of(leaf)[:3] == (form.shape, form.dtype, False):
        return leaf
    array = (np if _is_number(leaf) else xp).asarray(leaf).astype(form.dtype)
    return xp.array(array if array.shape == form.shape else xp.broadcast_to(array, form.shape))[()]


def _described(tree: object) -> str:
    shapes = [f"{name} of shape {np.shape(leaf)}".strip() for name, leaf in named_leaves(tree)]
    return f"{type(tree).__name__} {', '.join(shapes)}"[:300]

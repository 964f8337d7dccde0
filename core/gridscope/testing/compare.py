"""Find the first entry in which two trees of arrays differ."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from gridscope.arrays.tree import Array, Record, named_leaves

TOLERANCE = 1e-5
Tree: TypeAlias = Mapping[str, object]


class Mismatch(Exception):
    """A field has different values on two sides, which `values` names."""

    def __init__(self, field: str, values: dict[str, object], problem: str = "") -> None:
        sides = ", but ".join(f"{value} {side}" for side, value in values.items())
        super().__init__(problem or f"{field} is {sides}.")
        self.field, self.values = field, values


def require_equal(first: Tree, second: Tree, sides: tuple[str, str], tolerance: float = 0) -> None:
    """Raise `Mismatch` unless the trees agree in form, and in value up to floats' tolerance."""
    for name, one, other in _aligned(first, second, sides):
        if one.tobytes() == other.tobytes():
            continue
        wrong = one != other
        if one.dtype.kind == "f":
            wrong = ~np.isclose(one, other, rtol=tolerance, atol=tolerance, equal_nan=True)
        if wrong.any():
            index = first_index(wrong)
            values = one[index].item(), other[index].item()
            raise Mismatch(entry(name, index), dict(zip(sides, values, strict=True)))


def require_same_form(first: Tree, second: Tree, sides: tuple[str, str]) -> None:
    """Raise `Mismatch` unless the trees have the same fields, shapes and dtypes."""
    for _ in _aligned(first, second, sides):
        pass


def first_index(mask: Array) -> tuple[int, ...]:
    return tuple(np.argwhere(mask)[0].tolist())


def entry(name: str, index: tuple[int, ...]) -> str:
    return f"{name}{list(index)}" if index else name


def _aligned(
    first: Tree, second: Tree, sides: tuple[str, str]
) -> Iterator[tuple[str, Array, Array]]:
    ours, theirs = _fields(first), _fields(second)
    for name in ours | theirs:
        one, other = ours.get(name), theirs.get(name)
        if not _alike(one, other):
            raise Mismatch(name, {sides[0]: _form(one), sides[1]: _form(other)})
        if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
            yield name, one, other


def _fields(tree: Tree) -> dict[str, Array | str]:
    """Return the arrays by name in the order of `tree`, and the static fields as their text."""
    fields: dict[str, Array | str] = {}
    for root, branch in tree.items():
        fields |= {name: np.asarray(leaf) for name, leaf in named_leaves(branch, root)}
        if isinstance(branch, Record):
            fields |= {f"{root}.{n}": repr(getattr(branch, n)) for n in branch.__static_fields__}
    return fields


def _alike(one: object, other: object) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return one.dtype == other.dtype and one.shape == other.shape
    return type(one) is type(other) and one == other


def _form(field: object) -> str:
    if isinstance(field, np.ndarray):
        return f"{field.dtype} of shape {field.shape}"
    return str(field or "missing")

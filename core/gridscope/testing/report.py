"""What the checks find: the first entry in which two trees differ, and each check's result."""

import dataclasses
import sysconfig
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from gridscope.arrays.tree import Array, Record, named_leaves
from gridscope.errors import GridscopeError

TOLERANCE = 1e-5
_LIBRARIES = ("gridscope", "jax", "jaxlib", "equinox", "numpy", "pluggy", "gymnasium", "PIL")
_GENERATED = (
    "\nThis was on a layout that the check generated. If the scope builds its own map, do that in "
    "`generate=`; if it cannot play such a map, raise gs.LayoutError for it."
)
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


@dataclass(frozen=True, kw_only=True)
class Failure:
    """One broken promise, on the smallest episode found that shows it.

    Attributes:
        check: the check's name.
        step: the step that went wrong: 0 for the reset, and None if it was outside an episode.
        field: the entry that is wrong, such as `state.agent_pos[1, 0]`, or None for an exception.
        values: what each side had there, by the side's name.
        problem: the same in words.
        reproduce: one line of Python that raises this failure again. It is empty for `parity_env`.
        is_generated: whether the checks generated the layout.
    """

    check: str
    step: int | None
    field: str | None
    values: dict[str, Any]
    problem: str
    reproduce: str
    is_generated: bool = dataclasses.field(default=False, compare=False)

    def __str__(self) -> str:
        return self.summary + (self.reproduce and f"\nTo reproduce it:\n    {self.reproduce}")

    @property
    def summary(self) -> str:
        """The failure without the line that reproduces it."""
        when = {None: "", 0: " at the reset (step 0)"}.get(self.step, f" at step {self.step}")
        layout = _GENERATED if self.is_generated else ""
        return f"The check {self.check!r} failed{when}: {self.problem}{layout}"


def failure_of(
    check: str, step: int | None, error: Exception, reproduce: str = "", is_generated: bool = False
) -> Failure:
    problem = str(error)
    if isinstance(error, AssertionError):
        # Under pytest, the lines that follow are the addresses of objects.
        problem = problem.partition("\n")[0]
    if not isinstance(error, Mismatch):
        problem = f"{type(error).__name__}: {problem}{origin(error)}"
    return Failure(
        check=check,
        step=step,
        field=getattr(error, "field", None),
        values=getattr(error, "values", {}),
        problem=problem,
        reproduce=reproduce,
        is_generated=is_generated,
    )


def origin(error: BaseException | None) -> str:
    """Point at the innermost line outside the libraries, which is where the plugin went wrong."""
    place = ""
    while error is not None:
        for frame, line in traceback.walk_tb(error.__traceback__):
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            file = Path(frame.f_code.co_filename)
            standard = "site-packages" not in file.parts and file.is_relative_to(
                sysconfig.get_path("stdlib")
            )
            if package not in _LIBRARIES and not standard and not file.name.startswith("<frozen"):
                place = f" (raised at {file}:{line}, in {frame.f_code.co_name})"
        error = error.__cause__
    return place


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of one check. `note` says how much was tried, or why it was skipped."""

    check: str
    status: Literal["passed", "failed", "skipped"]
    note: str = ""
    failure: Failure | None = None


class CheckError(GridscopeError, AssertionError):
    """One or more checks failed. They are in `failures`."""

    def __init__(self, failures: Sequence[Failure]) -> None:
        super().__init__(failures)
        self.failures = tuple(failures)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.failures))

"""What `xp` is on every backend: an array library, less its differences from the others."""

import functools
import inspect
import operator
import pkgutil
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import numpy as np

from gridscope.arrays.dtypes import narrowed, range_of
from gridscope.arrays.tree import with_children
from gridscope.backends.guards import read_only

_RUNNING_TOTALS = {
    *("cumsum", "nancumsum", "cumulative_sum", "cumprod", "nancumprod", "cumulative_prod")
}

_WIDE = {np.dtype(code): narrowed(code) for code in ("i8", "u8", "f8")}
# Steps use these so often that looking them up in NumPy would show.
_ARRAY, _INT32, _ZERO = np.ndarray, np.int32, np.int32(0)
_NUMPY_VALUES = (np.ndarray, np.generic)
_WIDE_NAMES = {form for each in _WIDE for form in (each, each.type, each.name, each.str[1:])}
_HALF, _BYTE = np.dtype(np.float16), np.dtype(np.int8)
_AGREED = frozenset(map(np.dtype, ("?", "u1", "i2", "u2", "i4", "u4", "f4")))
_UFUNC_METHODS = ("reduce", "accumulate", "outer", "reduceat")
# Steps call these often. The first never widen an array, and the others are quicker as methods.
_UNCHANGED = {"isfinite", "logical_and", "zeros_like"}
_METHODS = {"all", "any", "argmax", "argmin", "cumsum", "max", "min", "sum"}
_CHOOSERS = {"minimum": operator.le, "maximum": operator.ge}
_WHOLE_NUMBERS = {np.int32, int}
# JAX works these out in floats, even for integers.
_IN_FLOATS = {"convolve", "correlate", "frexp", "modf", "reciprocal", "trapezoid", "unwrap"}
# NumPy gives int8 for these on booleans.
_COUNTING = {"left_shift", "right_shift", "power", "square", "remainder", "floor_divide", "divmod"}


class Adjusted(ModuleType):
    """A module each of whose members is `adjust(name, member)`. Its home says how to import it."""

    def __init__(self, module: ModuleType, adjust: Callable[[str, Any], Any], home: str) -> None:
        super().__init__(module.__name__)
        self._module, self._home = module, home

        def look_up(name: str) -> Any:
            setattr(self, name, found := adjust(name, getattr(module, name)))
            return found

        # As a method of the class, it would slow the lookup of the names that are there already.
        vars(self)["__getattr__"] = look_up

    def __dir__(self) -> list[str]:
        return dir(self._module)

    def __reduce__(self) -> tuple[object, ...]:
        return pkgutil.resolve_name, (self._home,)


def adjust_jax_s(name: str, member: Any) -> Any:
    """Keep ties in order, and make running totals as wide as sums, so that they do not wrap."""
    if name == "argsort":
        return lambda *arguments, **keywords: member(*arguments, **keywords | {"stable": True})
    if name not in _RUNNING_TOTALS:
        return member

    @functools.wraps(member)
    def total(array: Any, *arguments: Any, **keywords: Any) -> Any:
        dtype = np.dtype(getattr(array, "dtype", bool))
        if dtype.kind in "iu" and dtype.itemsize < 4:
            array = array.astype(f"{dtype.kind}4")
        return member(array, *arguments, **keywords)

    return total


# NumPy's `xp`, whose functions give JAX's dtypes, ties and results at the edges.
#
# They also take the arguments, such as `size=`, without which JAX cannot compile them. A call that
# is given 64 bits keeps them, so that input which is far too large never turns into a valid number.


def _adjust(name: str, member: Any) -> Any:
    if name == "linalg":
        return Adjusted(member, _adjust, f"{__name__}:XP.linalg")
    if name in _QUICK:
        return _QUICK[name]
    if name in _UNCHANGED or not callable(member) or isinstance(member, type):
        return member
    fn = _as_method(member) if name in _METHODS else _REPLACED.get(name) or _direct(member)
    if name in _IN_FLOATS:
        fn = functools.partial(_call_as, np.float32, fn)
    fn = _in_32_bits(fn, getattr(member, "__name__", ""))
    if name in _CHOOSERS:
        fn = _choosing(fn, _CHOOSERS[name])
    adjusted = functools.wraps(member, updated=())(fn)
    if isinstance(member, np.ufunc):
        methods = {each: _in_32_bits(getattr(member, each), each) for each in _UFUNC_METHODS}
        vars(adjusted).update(methods, at=functools.partial(_write, member.at))
    return adjusted


def _direct(fn: Any) -> Any:
    """Skip NumPy's search for other libraries' arrays, which takes as long as a small call."""
    return inspect.unwrap(fn) if type(fn) is type(np.where) else fn


_choose = _direct(np.where)


def _asarray(a: Any, dtype: Any = None, *more: Any, **how: Any) -> Any:
    if type(a) is _ARRAY and not (more or how) and (dtype is None or a.dtype.type is dtype):
        return a
    return _converted(a, dtype, *more, **how)


def _broadcast_to(array: Any, shape: Any, **how: Any) -> Any:
    # NumPy's own is slow, even where it has only to add axes of length 1.
    is_plain = type(array) is _ARRAY and type(shape) is tuple
    if is_plain and shape == (1,) * (len(shape) - array.ndim) + array.shape:
        return read_only(array.reshape(shape))
    return np.broadcast_to(array, shape, **how)


def _write(fn: Any, array: Any, *arguments: Any, inplace: bool = True, **keywords: Any) -> Any:
    array = array if inplace else np.array(array)
    # NumPy's own `at` pays no heed to the flag.
    if not array.flags.writeable:
        raise ValueError("the array is read-only")
    fn(array, *arguments, **keywords)
    return None if inplace else array


def _in_32_bits(fn: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        result = fn(*arguments, **keywords)
        dtype: Any = getattr(result, "dtype", None)
        if dtype in _AGREED or "out" in keywords:
            return result
        given = (*arguments, *keywords.values()) if keywords else arguments
        if dtype is None or dtype in _WIDE:
            return _narrow(result) if _are_narrow(given) else result
        if dtype is _HALF and isinstance(fn, np.ufunc) and not any(map(_is_half, given)):
            return _call_as(np.float32, fn, *arguments, **keywords)
        if dtype is _BYTE and name in _COUNTING and np.result_type(*arguments).kind == "b":
            return result.astype(np.int32)
        return result

    return call


def _choosing(fn: Callable[..., Any], comes_first: Callable[..., Any]) -> Callable[..., Any]:
    """Between two whole numbers, a comparison chooses several times as soon as NumPy does."""

    def call(x: Any, y: Any, /, *more: Any, **how: Any) -> Any:
        if type(x) is _INT32 and type(y) in _WHOLE_NUMBERS and not (more or how):
            # The sum is an int32, and refuses a Python number that is too large, as `fn` does.
            return x if comes_first(x, y := y + _ZERO) else y
        return fn(x, y, *more, **how)

    return call


_converted = _in_32_bits(np.asarray, "asarray")


def _narrow(result: Any) -> Any:
    if narrow := _WIDE.get(getattr(result, "dtype", _BYTE)):
        return result.astype(narrow)
    is_several = isinstance(result, tuple | list)
    return with_children(result, map(_narrow, result)) if is_several else result


def _are_narrow(arguments: Iterable[Any]) -> bool:
    """Tell whether a call was given nothing that is 64 bits wide, or needs to be."""
    for argument in arguments:
        if isinstance(argument, _NUMPY_VALUES):
            is_narrow = argument.itemsize < 8
        elif type(argument) is int:
            is_narrow = -(2**31) <= argument < 2**31
        elif isinstance(argument, list | tuple | range):
            is_narrow = _are_narrow(argument)
        elif isinstance(argument, str | type | np.dtype):
            is_narrow = argument not in _WIDE_NAMES
        else:
            is_narrow = argument is None or isinstance(argument, bool | float)
        if not is_narrow:
            return False
    return True


def _as_method(fn: Callable[..., Any]) -> Callable[..., Any]:
    method = getattr(np.ndarray, fn.__name__)
    return lambda a, *more, **how: (method if type(a) is _ARRAY else fn)(a, *more, **how)


def _is_half(argument: Any) -> bool:
    return argument is np.float16 or getattr(argument, "dtype", argument) is _HALF


def _call_as(dtype: Any, fn: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call `fn` with its arrays of booleans and integers converted."""

    def converted(argument: Any) -> Any:
        is_whole = getattr(getattr(argument, "dtype", None), "kind", "f") in "biu"
        return argument.astype(dtype) if is_whole else argument

    return fn(*map(converted, arguments), **keywords)


# Sorting. NumPy's own order for ties depends on the processor.


def _argsort(a: Any, axis: Any = -1, *_: Any, descending: bool = False, **how: Any) -> Any:
    if not descending:
        return np.argsort(a, axis, stable=True, order=how.get("order"))
    backwards = np.flip(np.argsort(np.flip(a, axis), axis, stable=True), axis)
    return np.size(a, axis) - 1 - backwards


def _sort(a: Any, axis: Any = -1, *_: Any, descending: bool = False, **how: Any) -> Any:
    rising = np.sort(a, axis, stable=True, order=how.get("order"))
    return np.flip(rising, axis) if descending else rising


def _argpartition(a: Any, kth: int, axis: int = -1) -> Any:
    least, rest = _split_after(_argsort(a, axis), kth, axis)
    return np.concatenate([least, np.sort(rest, axis)], axis)


def _partition(a: Any, kth: int, axis: int = -1) -> Any:
    least, rest = _split_after(_sort(a, axis), kth, axis)
    return np.concatenate([least, np.flip(rest, axis)], axis)


def _split_after(ordered: Any, kth: Any, axis: int) -> Any:
    places = np.arange(np.size(ordered, axis))
    return np.split(ordered, [places[np.asarray(kth)].max() + 1], axis or 0)


def _stack(arrays: Any, axis: int = 0, *more: Any, **how: Any) -> Any:
    # NumPy's own takes five times as long over numbers.
    are_alike = type(arrays) is list and len(kinds := {*map(type, arrays)}) == 1
    if are_alike and issubclass(kinds.pop(), np.number) and not (axis or more or how):
        return np.array(arrays)
    return np.stack(arrays, axis, *more, **how)


def _searchsorted(*arguments: Any, method: object = None, **keywords: Any) -> Any:
    return np.searchsorted(*arguments, **keywords)


# Indices out of range, and division by zero.


def _take(
    a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = None, **how: Any
) -> Any:
    if mode not in (None, "fill"):
        return np.take(a, indices, axis, out, mode)
    try:
        return np.take(a, indices, axis, out)
    except IndexError:
        length = np.size(a, axis)
        outside = _is_outside(indices, length)
        later_axes = 0 if axis is None else np.ndim(a) - 1 - axis % np.ndim(a)
        taken = np.take(a, np.where(outside, 0, indices), axis)
        return _filled(taken, outside[(..., *[None] * later_axes)], how.get("fill_value"))


def _take_along_axis(
    arr: Any, indices: Any, axis: Any = -1, mode: Any = None, fill_value: Any = None
) -> Any:
    try:
        return np.take_along_axis(arr, indices, axis)
    except IndexError:
        length = np.size(arr, axis)
        taken = np.take_along_axis(arr, np.clip(indices, -length, length - 1), axis)
        return taken if mode == "clip" else _filled(taken, _is_outside(indices, length), fill_value)


def _is_outside(indices: Any, length: int) -> Any:
    return (np.asarray(indices) < -length) | (np.asarray(indices) >= length)


def _filled(taken: Any, outside: Any, value: Any) -> Any:
    low, high = range_of(taken.dtype)
    usual = {"f": np.nan, "i": low}.get(taken.dtype.kind, high)
    return np.where(outside, taken.dtype.type(usual if value is None else value), taken)


def _floor_divide(x: Any, y: Any, **keywords: Any) -> Any:
    quotient = np.floor_divide(x, y, **keywords)
    if quotient.dtype.kind == "f" or np.all(y):
        return quotient
    # XLA's quotient has every bit set, and JAX then rounds a signed one down.
    is_rounded = np.not_equal(x, 0) & (quotient.dtype.kind == "i")
    return np.where(np.equal(y, 0), ~quotient - is_rounded, quotient)


# Results of a fixed size.


def _resized(array: Any, size: int | None, fill: Any, axis: int = 0) -> Any:
    if size is None:
        return array
    rows = np.moveaxis(array, axis, 0)[:size]
    rest = np.broadcast_to(np.asarray(fill, rows.dtype), (size - len(rows), *rows.shape[1:]))
    return np.moveaxis(np.concatenate([rows, rest]), 0, axis)


def _sized(
    fn: Any, *arguments: Any, size: int | None = None, fill_value: Any = None, **keywords: Any
) -> Any:
    result = fn(*arguments, **keywords)
    if size is not None and fill_value is None:
        fill_value = result[0] if fn in _SETS and result.size else 0
    return _resized(result, size, fill_value, keywords.get("axis") or 0)


def _nonzero(a: Any, *, size: int | None = None, fill_value: Any = None) -> Any:
    fills = np.broadcast_to(0 if fill_value is None else fill_value, np.ndim(a))
    return tuple(
        _resized(each, size, fill) for each, fill in zip(np.nonzero(a), fills, strict=True)
    )


def _where(condition: Any, x: Any = None, y: Any = None, **how: Any) -> Any:
    if x is None:
        return _narrow(_nonzero(condition, **how))
    chosen = _choose(condition, x, y)
    return chosen if chosen.itemsize < 8 or not _are_narrow((x, y)) else _narrow(chosen)


def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: Any = None,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    values, index, inverse, counts = np.unique(ar, True, True, True, axis, equal_nan=equal_nan)
    if size is not None:
        fill = values.take(0, axis) if fill_value is None else fill_value
        values = _resized(values, size, fill, axis or 0)
        index, counts = _resized(index, size, index[0]), _resized(counts, size, 0)
    asked = (index,) * return_index + (inverse,) * return_inverse + (counts,) * return_counts
    return (values, *asked) if asked else values


def _bincount(x: Any, weights: Any = None, minlength: int = 0, *, length: int | None = None) -> Any:
    counts = np.bincount(np.clip(np.asarray(x, np.int64), 0, length), weights, minlength)
    counts = counts if weights is None else counts.astype(np.asarray(weights).dtype)
    return _resized(counts, length, 0)


def _repeat(a: Any, repeats: Any, axis: Any = None, *, total_repeat_length: Any = None) -> Any:
    repeated = np.repeat(a, repeats, axis)
    if total_repeat_length is None or not np.size(a):
        return repeated
    return _resized(repeated, total_repeat_length, np.take(a, -1, axis), axis or 0)


# Steps call these so often that they narrow their own results.
_QUICK = {"asarray": _asarray, "broadcast_to": _broadcast_to, "where": _where}
_SETS = (np.intersect1d, np.setxor1d, np.union1d)
_PICKERS = (np.compress, np.extract, np.setdiff1d)
_WRITERS = (np.fill_diagonal, np.place, np.put, np.put_along_axis)
_REPLACED: dict[str, Callable[..., Any]] = {
    **{fn.__name__: functools.partial(_sized, fn) for fn in (*_SETS, *_PICKERS)},
    **{fn.__name__: functools.partial(_write, fn) for fn in _WRITERS},
    "argpartition": _argpartition,
    "argsort": _argsort,
    "argwhere": lambda a, **how: np.stack(_nonzero(a, **how), axis=-1),
    "bincount": _bincount,
    "divmod": lambda x, y: (XP.floor_divide(x, y), XP.remainder(x, y)),
    "flatnonzero": lambda a, **how: _nonzero(np.ravel(a), **how)[0],
    "floor_divide": _floor_divide,
    "nonzero": _nonzero,
    "partition": _partition,
    "repeat": _repeat,
    "searchsorted": _searchsorted,
    "sort": _sort,
    "stack": _stack,
    "take": _take,
    "take_along_axis": _take_along_axis,
    "unique": _unique,
    "unique_values": _unique,
}

XP: Any = Adjusted(np, _adjust, f"{__name__}:XP")

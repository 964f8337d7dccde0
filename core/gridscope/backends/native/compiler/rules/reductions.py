"""Primitives that combine many entries: reductions, running totals, products, windows, sorts.

A sort finds the stable order of every row, and its results are views through that.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from gridscope.arrays.dtypes import DType
from gridscope.backends.native.compiler import values
from gridscope.backends.native.compiler.code import SMALL, Buffer, Code, Index, Registers
from gridscope.backends.native.compiler.frame import Frame, Rule
from gridscope.backends.native.compiler.graph import Op, Var
from gridscope.backends.native.compiler.rules.indexing import padded, reversed_index
from gridscope.backends.native.compiler.scalars import BOOL, Scalar
from gridscope.backends.native.compiler.values import Value

_NAMES = {"sum": "add", "prod": "mul"}

_PLACE = np.dtype(np.int32)
# Up to this length, comparing every pair in vectors is quicker than merging.
_LONGEST_COUNTED = 128
_DIGITS = 256


def _combine(kind: str, total: Scalar, entry: Scalar) -> Scalar:
    if kind in ("max", "min"):
        return total.extreme(kind, entry)
    # Floats may be summed in any order, as XLA sums them, or the loop could not be vectorised.
    return total.binary(_NAMES.get(kind, kind), entry, " reassoc")


def _neutral(code: Code, kind: str, dtype: DType) -> Scalar:
    if kind not in ("max", "min"):
        return code.literal({"prod": 1, "and": -1}.get(kind, 0), dtype)
    if dtype.kind in "iu":
        return code.literal(np.iinfo(dtype).min if kind == "max" else np.iinfo(dtype).max, dtype)
    least, most = (-np.inf, np.inf) if dtype.kind == "f" else (False, True)
    return code.literal(least if kind == "max" else most, dtype)


def as_rows(x: Value, axes: Sequence[int]) -> Value:
    """Return a matrix in each of whose rows only the indices on `axes` vary."""
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    lengths = (math.prod(x.shape[axis] for axis in group) for group in (others, axes))
    return x.transpose([*others, *axes]).reshape(lengths)


def from_rows(rows: Value, shape: Sequence[int], axis: int) -> Value:
    """Undo `as_rows` for one axis."""
    last = len(shape) - 1
    moved = rows.reshape([*shape[:axis], *shape[axis + 1 :], shape[axis]])
    return moved.transpose([*range(axis), last, *range(axis, last)])


def _for_each_row(at: Callable[[Index], Scalar], output: Var, *rows: Value) -> Value:
    length = rows[0].shape[1] or 1
    cuts = frozenset(cut // length for each in rows for cut in each.cuts if not cut % length)
    return dataclasses.replace(values.computed(at, output.shape, output.dtype, rows), cuts=cuts)


def _total(kind: str, rows: Value, row: Index) -> Scalar:
    return rows.code.total(
        values.loops(rows.shape[1], rows.cuts),
        lambda i: rows.get([row, i]),
        functools.partial(_combine, kind),
        _neutral(rows.code, kind, rows.dtype),
    )


def _reduced(kind: str, rows: Value, output: Var) -> Value:
    return _for_each_row(functools.partial(_total, kind, rows), output, rows)


def _reduce(frame: Frame, op: Op, x: Value) -> Value:
    rows = as_rows(x, sorted(op.params["axes"]))
    return _reduced(op.name.removeprefix("reduce_"), rows, op.outputs[0])


def _custom(frame: Frame, op: Op, rows: Sequence[Value], first: Sequence[Value]) -> list[Value]:
    """Reduce several arrays together, by the operation's own function."""
    combine, start = frame.function(op.blocks[0]), [value.at(Index()) for value in first]

    def at(place: int, row: Index) -> Scalar:
        def add(i: Index, carry: Registers) -> Registers:
            return combine(*carry, *(each.get([row, i]) for each in rows))

        return frame.code.fold(values.loops(rows[0].shape[1], rows[0].cuts), add, start)[place]

    return [
        _for_each_row(functools.partial(at, place), output, *rows)
        for place, output in enumerate(op.outputs)
    ]


def _reduce_custom(frame: Frame, op: Op, *inputs: Value) -> list[Value]:
    count, axes = len(op.outputs), sorted(op.params["dimensions"])
    return _custom(frame, op, [as_rows(x, axes) for x in inputs[:count]], inputs[count:])


def _arg_extreme(frame: Frame, op: Op, x: Value) -> Value:
    """Find the extreme, then its first place: both loops vectorise, where one would not."""
    code, kind, (output,) = frame.code, op.name.removeprefix("arg"), op.outputs
    if x.dtype.kind == "f":
        whole = np.dtype(f"i{x.dtype.itemsize}")
        # The first NaN wins either way.
        x = values.mapped(lambda v, k=kind: (v if k == "max" else -v).ordered(), [x], whole)
        kind = "max"
    rows = as_rows(x if x.size <= SMALL else x.cheap(), op.params["axes"])

    def at(row: Index) -> Scalar:
        best, last = _total(kind, rows, row), code.literal(rows.shape[1] - 1, output.dtype)

        def place(i: Index) -> Scalar:
            return rows.get([row, i]).equals(best).choose(code.number(i).astype(output.dtype), last)

        shape = values.loops(rows.shape[1], rows.cuts)
        return code.total(shape, place, functools.partial(_combine, "min"), last)

    return _for_each_row(at, output, rows)


def _cumulative(frame: Frame, op: Op, x: Value) -> Value:
    code, kind, axis = frame.code, op.name.removeprefix("cum"), op.params["axis"]
    rows = as_rows(x, [axis])
    buffer, length = code.allocate(x.size, x.dtype), x.shape[axis]

    def run(row: Index) -> None:
        def add(i: Index, carry: Registers) -> Registers:
            i = reversed_index(frame, i, length) if op.params["reverse"] else i
            total = _combine(kind, carry[0], rows.get([row, i]))
            code.store(buffer, row * length + i, total)
            return [total]

        code.fold((length,), add, [_neutral(code, kind, x.dtype)])

    code.each(rows.shape[:1], run)
    return from_rows(values.stored(code, buffer, rows.shape), x.shape, axis)


def _windows(
    frame: Frame,
    x: Value,
    fill: Scalar,
    places: Sequence[int],
    window: Sequence[int],
    spacing: Sequence[Sequence[int]],
    padding: Sequence[Sequence[int]],
) -> Value:
    """Return the array of shape (*places, *window) of a sliding window's contents.

    `spacing` has, for each axis, the window's step, the array's dilation and the window's.
    """
    edges = [(*ends, gaps[1] - 1) for ends, gaps in zip(padding, spacing, strict=True)]
    rank = len(places)
    return (
        padded(frame, x, fill, edges)
        .cheap()
        .view(
            [*places, *window],
            lambda new: [new[a] * s + new[rank + a] * d for a, (s, _, d) in enumerate(spacing)],
        )
    )


def _reduce_window(frame: Frame, op: Op, *inputs: Value) -> Value | list[Value]:
    params, output, count = op.params, op.outputs[0], len(op.outputs)
    names = "window_strides", "base_dilation", "window_dilation"
    spacing = list(zip(*(params[name] for name in names), strict=True))

    def rows(x: Value, fill: Scalar) -> Value:
        window = params["window_dimensions"]
        windows = _windows(frame, x, fill, output.shape, window, spacing, params["padding"])
        return windows.reshape([output.size, math.prod(window)])

    if op.blocks:
        pairs = zip(inputs[:count], inputs[count:], strict=True)
        return _custom(frame, op, [rows(x, fill.at(Index())) for x, fill in pairs], inputs[count:])
    kind = op.name.removeprefix("reduce_window_")
    return _reduced(kind, rows(inputs[0], _neutral(frame.code, kind, output.dtype)), output)


def _product(frame: Frame, left: Value, right: Value, dtype: DType) -> Value:
    """Multiply matrices of shapes (batch, rows, inner) and (batch, inner, columns)."""
    (batch, rows, inner), columns = left.shape, right.shape[2]
    output, terms = Var((batch, rows, columns), dtype), (batch, rows, inner, columns)

    def times(a: Scalar, b: Scalar) -> Scalar:
        return a.astype(dtype) * b.astype(dtype)

    factors = [left.broadcast(terms, (0, 1, 2)), right.broadcast(terms, (0, 2, 3))]
    products = values.mapped(times, factors, dtype)
    if columns < SMALL or inner <= SMALL or not frame.code.has_vectors:
        return _reduced("sum", as_rows(products, [2]), output)
    # Adding a whole row at a time reads memory in order, and so vectorises.
    code, result = frame.code, frame.blank(output)
    values.copy(values.uniform(code.literal(0, dtype), output.shape), result)
    totals = result.broadcast(terms, (0, 1, 3))
    values.copy(values.mapped(lambda a, b: a + b, [totals, products], dtype), totals)
    return result


def _grouped(x: Value, *groups: Sequence[int]) -> Value:
    """Return `x` with one axis for each group of its axes."""
    moved = x.transpose([axis for group in groups for axis in group])
    return moved.reshape([math.prod(x.shape[axis] for axis in group) for group in groups])


def _dot(frame: Frame, op: Op, left: Value, right: Value) -> Value:
    (left_inner, right_inner), (left_batch, right_batch) = op.params["dimension_numbers"]
    rows = [a for a in range(len(left.shape)) if a not in (*left_inner, *left_batch)]
    columns = [a for a in range(len(right.shape)) if a not in (*right_inner, *right_batch)]
    left = _grouped(left, left_batch, rows, left_inner)
    right = _grouped(right, right_batch, right_inner, columns)
    return _product(frame, left, right, op.outputs[0].dtype).reshape(op.outputs[0].shape)


def _convolve(frame: Frame, op: Op, x: Value, kernel: Value) -> Value:
    """Multiply the matrix of windows by that of the kernel, for each group of features."""
    params, (output,) = op.params, op.outputs
    x_order, kernel_order, output_order = params["dimension_numbers"]
    x, kernel = x.transpose(x_order), kernel.transpose(kernel_order)
    batch, made, *places = (output.shape[axis] for axis in output_order)
    groups = params["feature_group_count"] * params["batch_group_count"]
    names = "window_strides", "lhs_dilation", "rhs_dilation"
    step = kernel.shape[1]
    spacing = [(1, 1, 1), (step, 1, 1), *zip(*(params[name] for name in names), strict=True)]
    windows = _windows(
        frame,
        x,
        frame.code.literal(0, x.dtype),
        [x.shape[0], params["feature_group_count"], *places],
        [1, *kernel.shape[1:]],
        spacing,
        [(0, 0), (0, 0), *params["padding"]],
    )
    count, inner = math.prod(places), math.prod(kernel.shape[1:])
    split = [params["batch_group_count"], batch, params["feature_group_count"], count, inner]
    left = _grouped(windows.reshape(split), [0, 2], [1, 3], [4])
    right = kernel.reshape([groups, made // groups, inner]).transpose([0, 2, 1])
    result = _product(frame, left, right, output.dtype)
    result = result.reshape([groups, batch, count, made // groups]).transpose([1, 0, 3, 2])
    return result.reshape([batch, made, *places]).transpose(np.argsort(output_order).tolist())


def _precedes(keys: Sequence[Value], row: Index, first: Index, second: Index) -> Scalar:
    code = keys[0].code
    result = code.number(first).astype(_PLACE) < code.number(second).astype(_PLACE)
    for key in reversed(keys):
        own, other = key.get([row, first]), key.get([row, second])
        result = (own < other) | (own.equals(other) & result)
    return result


def _by_counting(code: Code, keys: Sequence[Value], row: Index, order: Buffer) -> None:
    length = keys[0].shape[1]

    def place(i: Index) -> None:
        def count(other: Index, carry: Registers) -> Registers:
            return [carry[0] + _precedes(keys, row, other, i).astype(_PLACE)]

        (rank,) = code.fold((length,), count, [code.literal(0, _PLACE)])
        code.store(order, row * length + code.clamp(rank, length), code.number(i).astype(_PLACE))

    code.each((length,), place)


def _by_digits(code: Code, keys: Sequence[Value], row: Index, order: Buffer) -> None:
    """A radix sort, a byte at a time. It skips the bytes in which all keys agree."""
    length, zero = keys[0].shape[1], code.literal(0, _PLACE)
    spread, heads = code.allocate(length, _PLACE), code.allocate(_DIGITS, _PLACE)

    def sort_by(key: Value) -> None:
        size = key.dtype.itemsize
        sign = 1 << 8 * size - 1 if key.dtype.kind == "i" else 0

        def bits(place: Index) -> Scalar:
            return key.get([row, place]).astype(np.dtype(f"u{size}")).binary("xor", sign)

        def differences(i: Index, carry: Registers) -> Registers:
            return [carry[0].binary("or", bits(i).binary("xor", bits(Index())))]

        (varying,) = code.fold((length,), differences, [bits(Index()).like(0)])

        def byte(number: Index, value: Scalar) -> Scalar:
            shift = code.number(number * 8).astype(value.dtype)
            return value.binary("lshr", shift).binary("and", _DIGITS - 1)

        def one_pass(number: Index) -> None:
            def claim(place: Index) -> Scalar:
                digit = code.clamp(byte(number, bits(place)), _DIGITS)
                code.store(heads, digit, (head := code.load(heads, digit)) + 1)
                return head

            def accumulate(digit: Index, total: Registers) -> Registers:
                count = code.load(heads, digit)
                code.store(heads, digit, total[0])
                return [total[0] + count]

            def move(i: Index) -> None:
                place = code.load(order, row * length + i)
                code.store(spread, code.clamp(claim(code.clamp(place, length)), length), place)

            code.each((_DIGITS,), lambda digit: code.store(heads, digit, zero))
            code.count(length, lambda i, _: [claim(i)], [zero])
            code.count(_DIGITS, accumulate, [zero])
            code.in_order((length,), move)
            code.copy((order, row * length), (spread, Index()), length)

        def turn(number: Index, _: Registers) -> Registers:
            code.when(byte(number, varying).astype(BOOL), lambda: one_pass(number))
            return ()

        code.count(size, turn, ())

    code.each(
        (length,), lambda i: code.store(order, row * length + i, code.number(i).astype(_PLACE))
    )
    for key in reversed(keys):
        sort_by(key)


def _order(code: Code, keys: Sequence[Value]) -> Value:
    """Return, for matrices of integer keys, the places of each row's entries in rising order."""
    keys = [key if key.buffer or key.scalars else key.in_memory() for key in keys]
    shape, order = keys[0].shape, code.allocate(keys[0].size, _PLACE)
    sort = _by_counting if shape[1] <= _LONGEST_COUNTED else _by_digits
    code.count(shape[0], lambda row, _: sort(code, keys, row, order) or (), ())
    return values.stored(code, order, shape)


def _reordered(rows: Value, order: Value) -> Value:
    def place(new: Sequence[Index]) -> list[Index]:
        return [new[0], rows.code.clamp(order.get(new), rows.shape[1])]

    return dataclasses.replace(rows.view(order.shape, place, using=[order]), locate=None)


def _keys(rows: Value) -> Value:
    if rows.dtype.kind != "f":
        return rows
    return values.mapped(Scalar.ordered, [rows], np.dtype(f"i{rows.dtype.itemsize}"))


def _sort(frame: Frame, op: Op, *inputs: Value) -> list[Value]:
    axis = op.params["dimension"]
    rows = [as_rows(x, [axis]) for x in inputs]
    order = _order(frame.code, list(map(_keys, rows[: op.params["num_keys"]])))
    return [from_rows(_reordered(each, order), inputs[0].shape, axis) for each in rows]


def _top(frame: Frame, op: Op, x: Value) -> list[Value]:
    axis, shape = op.params["axis"], op.outputs[0].shape
    rows = as_rows(x, [axis])
    keys = _keys(rows)
    order = _order(frame.code, [values.mapped(Scalar.__invert__, [keys], keys.dtype)])
    first = order.window([Index(), Index()], (rows.shape[0], shape[axis]))
    return [from_rows(each, shape, axis) for each in (_reordered(rows, first), first)]


RULES: dict[str, Rule] = {
    "conv_general_dilated": _convolve,
    "dot_general": _dot,
    "reduce": _reduce_custom,
    **dict.fromkeys(["argmax", "argmin"], _arg_extreme),
    **{f"cum{kind}": _cumulative for kind in ("sum", "prod", "max", "min")},
    **{f"reduce_{kind}": _reduce for kind in ("sum", "prod", "max", "min", "and", "or", "xor")},
    **{f"reduce_window{kind}": _reduce_window for kind in ("", "_sum", "_max", "_min")},
    "sort": _sort,
    "top_k": _top,
}

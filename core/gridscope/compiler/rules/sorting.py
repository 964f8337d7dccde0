"""Sorts. Each finds the stable order of every row, and its results are views through that."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from gridscope.compiler import values
from gridscope.compiler.code import Buffer, Carry, Code, Index
from gridscope.compiler.frame import Frame, Rule
from gridscope.compiler.graph import Op
from gridscope.compiler.rules.reductions import as_rows, from_rows
from gridscope.compiler.scalars import Scalar
from gridscope.compiler.values import Value

_PLACE = np.dtype(np.int32)
# Up to this length, comparing every pair in vectors is quicker than merging.
_LONGEST_COUNTED = 128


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
        def count(other: Index, carry: Carry) -> Carry:
            return [carry[0] + _precedes(keys, row, other, i).astype(_PLACE)]

        (rank,) = code.fold((length,), count, [code.literal(0, _PLACE)])
        code.store(order, row * length + code.clamp(rank, length), code.number(i).astype(_PLACE))

    code.each((length,), place)


def _by_merging(code: Code, keys: Sequence[Value], row: Index, order: Buffer) -> None:
    length = keys[0].shape[1]
    merged, zero = code.allocate(length, _PLACE), code.literal(0)

    def entry(place: Scalar) -> Index:
        return code.clamp(code.load(order, row * length + code.clamp(place, length)), length)

    def merge_runs(_: Index, carry: Carry) -> Carry:
        (width,) = carry

        def take_next(i: Index, heads: Carry) -> Carry:
            start = code.number(i) & -(width * 2)
            middle, end = start + width, (start + width * 2).extreme("min", length)
            is_first = code.number(i).equals(start)
            left, right = is_first.choose(start, heads[0]), is_first.choose(middle, heads[1])
            a, b = entry(left), entry(right)
            from_right = (right < end) & ((left >= middle) | _precedes(keys, row, b, a))
            code.store(merged, i, from_right.choose(code.number(b), code.number(a)).astype(_PLACE))
            return [from_right.choose(left, left + 1), from_right.choose(right + 1, right)]

        code.count(length, take_next, [zero, zero])
        code.copy((order, row * length), (merged, Index()), length)
        return [width * 2]

    code.each(
        (length,), lambda i: code.store(order, row * length + i, code.number(i).astype(_PLACE))
    )
    code.count((length - 1).bit_length(), merge_runs, [code.literal(1)])


def _order(code: Code, keys: Sequence[Value]) -> Value:
    """Return, for matrices of integer keys, the places of each row's entries in rising order."""
    keys = [key if key.buffer or key.scalars else key.in_memory() for key in keys]
    shape, order = keys[0].shape, code.allocate(keys[0].size, _PLACE)
    sort = _by_counting if shape[1] <= _LONGEST_COUNTED else _by_merging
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


RULES: dict[str, Rule] = {"sort": _sort, "top_k": _top}

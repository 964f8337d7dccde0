"""Primitives that rearrange entries in a way that is known when compiling."""

import dataclasses
import itertools
from collections.abc import Sequence

from gridscope.compiler import values
from gridscope.compiler.code import SMALL, Index, Shape
from gridscope.compiler.frame import Frame, Rule
from gridscope.compiler.graph import Op, Var
from gridscope.compiler.scalars import Scalar
from gridscope.compiler.values import Value


def _reshape(frame: Frame, op: Op, x: Value) -> Value:
    if op.name == "reshape" and op.params["dimensions"] is not None:
        x = x.transpose(op.params["dimensions"])
    return x.reshape(op.outputs[0].shape)


def _broadcast(frame: Frame, op: Op, x: Value) -> Value:
    return x.broadcast(op.outputs[0].shape, op.params["broadcast_dimensions"])


def _tile(frame: Frame, op: Op, x: Value) -> Value:
    pairs = [n for pair in zip(op.params["reps"], x.shape, strict=True) for n in pair]
    return x.broadcast(pairs, range(1, len(pairs), 2)).reshape(op.outputs[0].shape)


def _slice(frame: Frame, op: Op, x: Value) -> Value:
    starts = [Index(int(start)) for start in op.params["start_indices"]]
    return x.window(starts, op.outputs[0].shape, op.params["strides"])


def reversed_index(frame: Frame, index: Index, length: int) -> Index:
    return frame.code.bounded(frame.code.literal(length - 1) - frame.code.number(index), length)


def _reverse(frame: Frame, op: Op, x: Value) -> Value:
    axes = op.params["dimensions"]
    return x.view(
        x.shape,
        lambda new: [
            reversed_index(frame, index, x.shape[axis]) if axis in axes else index
            for axis, index in enumerate(new)
        ],
        [None if axis in axes else axis for axis in range(len(x.shape))],
    )


def _iota(frame: Frame, op: Op) -> Value:
    code, (output,), axis = frame.code, op.outputs, op.params["dimension"]
    line = Value(
        code, (output.shape[axis],), output.dtype, lambda i: code.number(i).astype(output.dtype)
    )
    return line.broadcast(output.shape, [axis])


def _pieces(whole: Value, axis: int, lengths: Sequence[int]) -> list[Value]:
    def along(others: Sequence[int], own: int) -> Shape:
        return (*others[:axis], own, *others[axis + 1 :])

    origin, starts = [0] * len(whole.shape), itertools.accumulate([0, *lengths])
    return [
        whole.window(list(map(Index, along(origin, start))), along(whole.shape, length))
        for start, length in zip(starts, lengths, strict=False)
    ]


def _split(frame: Frame, op: Op, x: Value) -> list[Value]:
    axis = op.params["axis"]
    lengths = [int(n) for n in op.params.get("sizes", [1] * x.shape[axis])]
    pieces = _pieces(x, axis, lengths)
    return [piece.reshape(var.shape) for piece, var in zip(pieces, op.outputs, strict=True)]


def _concatenate(frame: Frame, op: Op, *inputs: Value) -> Value:
    (output,), axis = op.outputs, op.params["axis" if op.name == "stack" else "dimension"]
    lengths = [1 if op.name == "stack" else piece.shape[axis] for piece in inputs]
    if output.size <= SMALL:
        rows = output.size // output.shape[axis] // values.strides(output.shape)[axis]
        entries = [
            piece.at(Index(flat))
            for row in range(rows)
            for piece in inputs
            for flat in range(row * piece.size // rows, (row + 1) * piece.size // rows)
        ]
        return values.listed(frame.code, entries, output.shape, output.dtype)
    result = frame.blank(output, *inputs)
    for piece, place in zip(inputs, _pieces(result, axis, lengths), strict=True):
        values.copy(piece, place)
    return result


def padded(
    frame: Frame, x: Value, fill: Scalar, edges: Sequence[Sequence[int]], var: Var | None = None
) -> Value:
    """Pad each axis by (before, after, between), of which the first two may be negative."""
    if not any(map(any, edges)):
        return x
    edges = [list(map(int, edge)) for edge in edges]
    spread = [n + max(n - 1, 0) * gap for n, (_, _, gap) in zip(x.shape, edges, strict=True)]
    shape = tuple(n + low + high for n, (low, high, _) in zip(spread, edges, strict=True))
    grown = tuple(n + max(lo, 0) + max(hi, 0) for n, (lo, hi, _) in zip(spread, edges, strict=True))
    result = frame.blank(var if var and grown == shape else Var(grown, x.dtype), x)
    values.copy(values.uniform(fill, grown), result)
    starts, steps = [Index(max(edge[0], 0)) for edge in edges], [edge[2] + 1 for edge in edges]
    values.copy(x, result.window(starts, x.shape, steps))
    return result.window([Index(max(-edge[0], 0)) for edge in edges], shape)


def _pad(frame: Frame, op: Op, x: Value, fill: Value) -> Value:
    return padded(frame, x, fill.at(Index()), op.params["padding_config"], op.outputs[0])


def _empty(frame: Frame, op: Op) -> Value:
    zeros = values.uniform(frame.code.literal(0, op.outputs[0].dtype), op.outputs[0].shape)
    return dataclasses.replace(zeros, is_unspecified=op.name == "unspecified")


RULES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "iota": _iota,
    "pad": _pad,
    "rev": _reverse,
    "slice": _slice,
    "tile": _tile,
    "transpose": lambda frame, op, x: x.transpose(op.params["permutation"]),
    **dict.fromkeys(["concatenate", "stack"], _concatenate),
    **dict.fromkeys(["empty", "empty2", "unspecified"], _empty),
    **dict.fromkeys(["reshape", "squeeze"], _reshape),
    **dict.fromkeys(["split", "unstack"], _split),
}

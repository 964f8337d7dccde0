"""Primitives that rearrange entries, by indices known when compiling or only at run time."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from jax.lax import GatherScatterMode

from gridscope.backends.native.compiler import values
from gridscope.backends.native.compiler.code import ATOMICS, SMALL, Index, Shape
from gridscope.backends.native.compiler.frame import Frame, Rule
from gridscope.backends.native.compiler.graph import Op, Var
from gridscope.backends.native.compiler.scalars import BOOL, Scalar
from gridscope.backends.native.compiler.values import Value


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


# Primitives that read or write at indices known only at run time.
#
# As in XLA, a window that does not fit is moved inside, or else filled or dropped as a whole.


class _Windows(NamedTuple):
    """The windows that an array of indices picks out of an operand."""

    operand: Value
    sizes: Sequence[int]
    indices: Value
    indexed_axes: Sequence[int]
    batch_axes: Sequence[tuple[int, int]]

    def _asked(self, which: Sequence[Index]) -> list[tuple[int, Scalar, int]]:
        """Return each indexed axis, the start that was asked for, and how many starts fit."""
        shape = self.operand.shape
        return [
            (axis, self.indices.get([*which, Index(k)]), shape[axis] - self.sizes[axis] + 1)
            for k, axis in enumerate(self.indexed_axes)
        ]

    def starts(self, which: Sequence[Index]) -> list[Index]:
        code, starts = self.operand.code, [Index()] * len(self.sizes)
        for axis, own in self.batch_axes:
            starts[axis] = which[own]
        for axis, start, count in self._asked(which):
            starts[axis] = code.clamp(start, count)
        return starts

    def fits(self, which: Sequence[Index]) -> Scalar:
        fits = self.operand.code.literal(True, BOOL)
        for _, start, count in self._asked(which):
            wide = start if start.dtype.itemsize >= 4 else start.astype(start.code.index_type)
            fits &= (wide >= 0) & (wide < count)
        return fits


def _gather(frame: Frame, op: Op, x: Value, indices: Value) -> Value:
    numbers, (output,) = op.params["dimension_numbers"], op.outputs
    fills = op.params["mode"] == GatherScatterMode.FILL_OR_DROP
    if output.size > max(x.size, SMALL):
        x = x.cheap()
    if output.size > max(indices.size, SMALL) or (fills and output.size > SMALL):
        indices = indices.cheap()
    shape, offset_dims, split = output.shape, numbers.offset_dims, len(indices.shape) - 1
    is_flat = indices.size > SMALL and not numbers.operand_batching_dims
    if is_flat and offset_dims[:1] == (split,):
        # Rows follow each other, so one loop will do for all the axes of the indices.
        indices = indices.reshape([math.prod(shape[:split]), indices.shape[-1]])
        shape = (indices.shape[0], *shape[split:])
        offset_dims = range(1, len(shape))
    batch = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    windows = _Windows(x, op.params["slice_sizes"], indices, numbers.start_index_map, list(batch))
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    kept = [axis for axis in range(len(x.shape)) if axis not in dropped]
    walks = dict(zip(offset_dims, kept, strict=True))

    def which(new: Sequence[Index]) -> list[Index]:
        return [index for axis, index in enumerate(new) if axis not in walks]

    def place(new: Sequence[Index]) -> list[Index]:
        old = windows.starts(which(new))
        for axis, own in walks.items():
            old[own] += new[axis]
        return old

    def filled(flat: Index) -> Scalar:
        fits = windows.fits(which(frame.code.unravel(flat, shape)))
        return fits.choose(result.at(flat), op.params["fill_value"])

    result = x.view(shape, place, list(map(walks.get, range(len(shape)))), [indices])
    result = result.reshape(output.shape)
    if indices.size == output.size and not walks and not windows.batch_axes:
        # Each entry has one index of its own, so the loop may follow theirs.
        result = dataclasses.replace(result, cuts=indices.cuts)
    return dataclasses.replace(result, at=filled, locate=None) if fills else result


def _scatter(frame: Frame, op: Op, old: Value, indices: Value, updates: Value) -> Value:
    code, numbers = frame.code, op.params["dimension_numbers"]
    if not updates.size:
        return old
    indices = indices if indices.size <= SMALL else indices.cheap()
    if old.buffer in updates.reads:
        updates = updates.in_memory()
    result = frame.updatable(op.outputs[0], old, indices, updates)
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    lengths = (updates.shape[axis] for axis in numbers.update_window_dims)
    sizes = [1 if axis in dropped else next(lengths) for axis in range(len(old.shape))]
    batch = zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    windows = _Windows(old, sizes, indices, numbers.scatter_dims_to_operand_dims, list(batch))
    others = [axis for axis in range(len(updates.shape)) if axis not in numbers.update_window_dims]
    rows = updates.transpose([*others, *numbers.update_window_dims])
    # Where their order cannot matter, a GPU's lanes share out the writes.
    are_many = math.prod(indices.shape[:-1]) > SMALL and math.prod(sizes) == 1 and old.size > SMALL
    kind = op.name.removeprefix("scatter-")
    is_atomic = are_many and not code.has_vectors and (kind, old.dtype.name) in ATOMICS
    is_unordered = is_atomic or (are_many and updates.is_uniform and not op.blocks)

    def write(which: list[Index]) -> None:
        target = result.window(windows.starts(which), sizes)
        inner = [Index()] * len(numbers.update_window_dims)
        shape = [1] * len(which) + list(rows.shape[len(which) :])
        new = rows.window([*which, *inner], shape).reshape(sizes)
        if is_atomic:
            assert target.locate
            return code.update_at_once(*target.locate(Index()), kind, new.at(Index()))
        if op.blocks:
            combine = frame.function(op.blocks[0])
            new = values.mapped(lambda *pair: combine(*pair)[0], [target, new], old.dtype)
        return values.copy(new, target)

    def update(flat: Index) -> None:
        which = code.unravel(flat, indices.shape[:-1])
        if op.params["mode"] == GatherScatterMode.CLIP:
            write(which)
        else:
            code.when(windows.fits(which), lambda: write(which))

    (code.each if is_unordered else code.in_order)(indices.shape[:-1], update)
    return result


def _starts(x: Value, sizes: Sequence[int], starts: Sequence[Value]) -> list[Index]:
    return [
        x.code.clamp(start.at(Index()), length - size + 1)
        for start, length, size in zip(starts, x.shape, sizes, strict=True)
    ]


def _dynamic_slice(frame: Frame, op: Op, x: Value, *starts: Value) -> Value:
    shape = op.outputs[0].shape
    return x.window(_starts(x, shape, starts), shape)


def _dynamic_update(frame: Frame, op: Op, old: Value, new: Value, *starts: Value) -> Value:
    if old.buffer in new.reads:
        new = new.in_memory()
    result = frame.updatable(op.outputs[0], old, new)
    values.copy(new, result.window(_starts(old, new.shape, starts), new.shape))
    return result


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
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "gather": _gather,
    **{f"scatter{kind}": _scatter for kind in ("", "-add", "-sub", "-mul", "-min", "-max")},
}

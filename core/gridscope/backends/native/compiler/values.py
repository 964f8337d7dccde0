"""Arrays in generated code.

An array is a formula: given a flat index, it writes the code for that entry. So a chain of
operations becomes one loop, at the place where something at last stores or reduces it, and a
reshape is free.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gridscope.arrays.dtypes import DType
from gridscope.backends.native.compiler.code import (
    SMALL,
    Buffer,
    Code,
    Index,
    Locate,
    Shape,
    carrying_nothing,
    ravel,
)
from gridscope.backends.native.compiler.scalars import Scalar

# An array whose entries cost more instructions than this is stored, if they are read repeatedly.
CHEAP = 2.5
_VIEW_COST = 0.25
_SHORTEST_BLOCK_COPY, _SHORTEST_REPEAT, _WIDEST_MOVE = 3, 64, 64


@dataclass(frozen=True, eq=False)
class Value:
    """An array.

    Attributes:
        at: writes the code for the entry at a flat index.
        cost: about how many instructions that takes.
        reads: the buffers that it loads from, which must not change while it is in use.
        displaced: those of them in which an entry reads another index than its own.
        cuts: the strides at which a loop over it should split, to spare `at` a division.
        locate: if its entries are in memory just as they are, where the one at an index is.
        run: then how many lie side by side there, from each multiple of that number.
        buffer: the buffer that holds exactly this array, if there is one.
        scalars: its entries, if they are in registers.
        repeats: the array of which it is several copies, end to end, if there is one.
        is_uniform: whether all its entries are one number.
        is_unspecified: whether nobody will read it, so that it need not be written.
    """

    code: Code
    shape: Shape
    dtype: DType
    at: Callable[[Index], Scalar]
    cost: float = 0
    reads: frozenset[Buffer] = frozenset()
    displaced: frozenset[Buffer] = frozenset()
    cuts: frozenset[int] = frozenset()
    locate: Locate | None = None
    run: int = 1
    buffer: Buffer | None = None
    scalars: tuple[Scalar, ...] | None = None
    repeats: Value | None = None
    is_uniform: bool = False
    is_unspecified: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def get(self, indices: Sequence[Index]) -> Scalar:
        return self.at(ravel(indices, self.shape))

    def entries(self) -> Sequence[Scalar]:
        return self.scalars or [self.at(Index(flat)) for flat in range(self.size)]

    def reshape(self, shape: Iterable[int]) -> Value:
        return dataclasses.replace(self, shape=tuple(shape))

    def in_memory(self) -> Value:
        """Return the array computed into a new buffer."""
        result = stored(self.code, self.code.allocate(self.size, self.dtype), self.shape)
        copy(self, result)
        return result

    def cheap(self) -> Value:
        """Return the array in a form whose entries may be read many times."""
        return self if self.cost <= CHEAP else self.in_memory()

    def shared(self, users: int) -> Value:
        """Return the array for several users in one loop, who then compute each entry once."""

        def at(flat: Index) -> Scalar:
            name = self.code.once((self, flat), lambda: self.at(flat).text)
            return Scalar(self.code, name, self.dtype)

        return dataclasses.replace(self, at=at, cost=self.cost / users + _VIEW_COST)

    def view(
        self,
        shape: Sequence[int],
        place: Callable[[list[Index]], Sequence[Index]],
        walks: Sequence[int | None] = (),
        using: Sequence[Value] = (),
    ) -> Value:
        """Return an array whose entry at `indices` is this one's at `place(indices)`.

        Args:
            walks: for each new axis, the old axis along which it takes single steps, if any.
            using: the arrays that `place` reads.
        """
        code, shape, locate = self.code, tuple(shape), self.locate

        def old(flat: Index) -> Index:
            return ravel(place(code.unravel(flat, shape)), self.shape)

        whole, partial = _kept_runs(self.shape, shape, walks)
        reads = self.reads.union(*(value.reads for value in using))
        return Value(
            code,
            shape,
            self.dtype,
            lambda flat: self.at(old(flat)),
            cost=self.cost + _VIEW_COST + sum(value.cost + 2 for value in using),
            reads=reads,
            displaced=reads,
            cuts=frozenset(
                {s for s in strides(shape) if s >= whole} | {c for c in self.cuts if c < whole}
            ),
            locate=(lambda flat: locate(old(flat))) if locate else None,
            run=partial if self.run == self.size else math.gcd(whole, self.run),
        )

    def broadcast(self, shape: Sequence[int], axes: Sequence[int] | None = None) -> Value:
        """Repeat the array to fill `shape`, in which its own axes are `axes`, or else the last."""
        if math.prod(shape) == self.size:
            return self if tuple(shape) == self.shape else self.reshape(shape)
        if self.size == 1:
            return uniform(self.at(Index()), tuple(shape))
        own = list(range(len(shape) - len(self.shape), len(shape)) if axes is None else axes)
        kept = {axis: old for old, axis in enumerate(own) if self.shape[old] != 1}
        count = math.prod(shape) // max(self.size, 1)
        is_repeat = (
            math.prod(shape[: min(kept, default=0)]) == count and self.size >= _SHORTEST_REPEAT
        )
        # A few repeats are usually just copied somewhere, and `copy` then computes them once.
        is_left = math.prod(shape) <= SMALL or (is_repeat and count <= 4)
        source = self if is_left else self.cheap()
        result = source.view(
            shape,
            lambda new: [new[axis] if axis in kept else Index() for axis in own],
            [kept.get(axis) for axis in range(len(shape))],
        )
        return dataclasses.replace(result, repeats=source) if is_repeat else result

    def transpose(self, order: Sequence[int]) -> Value:
        shape, moved = [self.shape[a] for a in order], [a for a in order if self.shape[a] != 1]
        if moved == sorted(moved):
            return self.reshape(shape)
        back = np.argsort(order).tolist()
        return self.view(shape, lambda new: [new[axis] for axis in back], order)

    def window(
        self, starts: Sequence[Index], shape: Sequence[int], steps: Sequence[int] | None = None
    ) -> Value:
        """Return a slice."""
        if tuple(shape) == self.shape:
            return self
        steps = steps or [1] * len(shape)
        return self.view(
            shape,
            lambda new: [s + i * step for s, i, step in zip(starts, new, steps, strict=True)],
            [axis if step == 1 else None for axis, step in enumerate(steps)],
        )


def stored(code: Code, buffer: Buffer, shape: Shape) -> Value:
    return Value(
        code,
        shape,
        buffer.dtype,
        functools.partial(code.load, buffer),
        reads=frozenset([buffer]),
        locate=lambda flat: (buffer, flat),
        run=buffer.size,
        buffer=buffer,
    )


def uniform(scalar: Scalar, shape: Shape) -> Value:
    return Value(scalar.code, shape, scalar.dtype, lambda _: scalar, is_uniform=True)


def listed(code: Code, scalars: Sequence[Scalar], shape: Shape, dtype: DType) -> Value:
    def at(flat: Index) -> Scalar:
        entry = scalars[flat.offset]
        step = math.gcd(*(scale for _, scale, _ in flat.terms)) or 1
        for other in range(flat.offset + step, flat.greatest + 1, step):
            entry = code.number(flat).equals(other).choose(scalars[other], entry)
        return entry

    return Value(code, shape, dtype, at, cost=len(scalars) - 1, scalars=tuple(scalars))


def constant(code: Code, array: np.ndarray) -> Value:
    def at(flat: Index) -> Scalar:
        if flat.terms:
            return code.load(code.constant(array), flat)
        return code.literal(array.flat[flat.offset], array.dtype)

    if 0 < array.size <= 2**16 and array.tobytes() == array.flat[0].tobytes() * array.size:
        return uniform(at(Index()), array.shape)
    return Value(
        code,
        array.shape,
        array.dtype,
        at,
        locate=lambda flat: (code.constant(array), flat),
        run=array.size,
    )


def mapped(fn: Callable[..., Scalar], operands: Sequence[Value], dtype: DType) -> Value:
    """Apply `fn` to the entries of arrays of one shape."""
    return Value(
        operands[0].code,
        operands[0].shape,
        dtype,
        lambda flat: fn(*(operand.at(flat) for operand in operands)),
        cost=1 + sum(operand.cost for operand in operands),
        reads=frozenset().union(*(operand.reads for operand in operands)),
        displaced=frozenset().union(*(operand.displaced for operand in operands)),
        cuts=frozenset().union(*(operand.cuts for operand in operands)),
    )


def computed(
    at: Callable[[Index], Scalar], shape: Shape, dtype: DType, using: Sequence[Value]
) -> Value:
    """Return an array each of whose entries may take a loop over the arrays `using`."""
    reads = frozenset().union(*(value.reads for value in using))
    cost = SMALL + sum(value.cost for value in using)
    return Value(using[0].code, shape, dtype, at, cost, reads, reads, frozenset(strides(shape)))


def copy(source: Value, target: Value) -> None:
    """Write `source` into `target`, which is a buffer or a view of one."""
    whole = target.buffer
    if whole and whole.changes and source.buffer is whole.twin:
        source.code.catch_up(whole)
    elif source.size and not source.is_unspecified:
        with source.code.overwriting(whole):
            _copy(source, target)


def _copy(source: Value, target: Value) -> None:
    code, origin, destination = source.code, source.locate, target.locate
    assert destination is not None
    if source.repeats and source.repeats.buffer is None and not target.run % source.repeats.size:
        length = source.repeats.size
        first = target.reshape([target.size]).window([Index()], [length])
        copy(source.repeats, dataclasses.replace(first, run=length, cuts=frozenset()))
        code.copy_rows(
            (source.size // length - 1,),
            length,
            lambda flat: destination(flat + length),
            lambda flat: destination(Index()),
        )
        return
    cuts, run = source.cuts | target.cuts, math.gcd(source.run, target.run)
    if origin and run >= _SHORTEST_BLOCK_COPY:
        if not (code.has_vectors and _copy_overlapping(source, target, run)):
            rows = loops(source.size // run, [cut // run for cut in cuts if not cut % run])
            code.copy_rows(rows, run, destination, origin)
    else:
        may_repeat = not source.reads & target.reads
        code.fill(loops(source.size, cuts), target.run, destination, source.at, may_repeat)


def _copy_overlapping(source: Value, target: Value, run: int) -> bool:
    """Copy each short row with one move that is too wide, where the next row mends the excess."""
    code, origin, destination = source.code, source.locate, target.locate
    assert origin
    assert destination
    wide, rows = 1 << (run - 1).bit_length(), target.run // run
    if wide == run or wide * source.dtype.itemsize > _WIDEST_MOVE or rows < 2:
        return False
    if source.reads & target.reads or any(run < cut < target.run for cut in source.cuts):
        return False

    def row(start: Index, is_last: bool = False) -> None:
        buffer, index = place = origin(start)
        if is_last or index.greatest + wide > buffer.size:
            code.copy(destination(start), place, run)
        else:
            code.move(destination(start), place, wide)

    def stretch(number: Index) -> None:
        # Unlike `each`, this loop keeps its clamps as branches.
        code.count(rows - 1, carrying_nothing(lambda i: row(number * target.run + i * run)), ())
        row(number * target.run + (target.run - run), is_last=True)

    cuts = [cut // target.run for cut in source.cuts | target.cuts if not cut % target.run]
    code.each(loops(source.size // target.run, cuts), stretch)
    return True


def loops(size: int, cuts: Iterable[int]) -> Shape:
    """Return the lengths of nested loops over `size` entries that split at `cuts`, if they can."""
    lengths = []
    for cut in sorted(cuts, reverse=True):
        if 1 < cut < size and not size % cut:
            lengths.append(size // cut)
            size = cut
    return (*lengths, size)


def strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _kept_runs(old: Shape, new: Shape, walks: Sequence[int | None]) -> tuple[int, int]:
    """Return how many entries a view keeps side by side: in whole axes, and with part of one."""
    old_axes = [axis for axis, length in enumerate(old) if length != 1]
    new_axes = [(walk, length) for walk, length in zip(walks, new, strict=False) if length != 1]
    run = 1
    for axis, (walk, length) in zip(reversed(old_axes), reversed(new_axes), strict=False):
        if walk != axis:
            break
        if length != old[axis]:
            return run, run * length
        run *= length
    return run, run

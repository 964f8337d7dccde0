"""Write one function in LLVM's text: its memory, its indices, its loops and its branches.

Memory safety rests on `Index`, which knows the greatest value that it can have at run time.
Every address is made by `Code.address`, which refuses an index that could leave its buffer.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gridscope.arrays.dtypes import DType
from gridscope.backends.native.compiler.scalars import BOOL, INT64, TYPES, Scalar, literal

Shape: TypeAlias = tuple[int, ...]
Registers: TypeAlias = Sequence[Scalar]
Formula: TypeAlias = Callable[["Index"], Scalar]
Combine: TypeAlias = Callable[[Scalar, Scalar], Scalar]
# Tells where in memory the entry at an index is.
Locate: TypeAlias = Callable[["Index"], tuple["Buffer", "Index"]]

# Arrays of up to this many entries live in registers, and loops this short are written out.
SMALL = 8
# Larger buffers, and those past the total, go in scratch space so that the stack stays small.
_LARGEST_ON_STACK, _STACK_BYTES = 2048, 32768
_LARGEST_EMBEDDED = 4096
# A table ends in spare bytes, so that even its last row can be read with one move.
_SPARE_BYTES, _LARGEST_PADDED = 32, 2**20
# LLVM turns a copy of up to this many bytes into a few moves, and a longer one into a call.
_COPY_CHUNK, _LONGEST_CHUNKED = 128, 1280
_LANES, CACHE_LINE, _MOST_PREFETCHED = 16, 64, 2048
_CHUNKS = 64
_LIKELY = ', !prof !{!"branch_weights", i32 2000, i32 1}'
_BYTE = np.dtype(np.uint8)
# LLVM's names for the updates that threads can make to one entry at the same time.
ATOMICS = {(kind, "int32"): kind for kind in ("add", "min", "max")}
ATOMICS |= {("add", "uint32"): "add", ("min", "uint32"): "umin", ("max", "uint32"): "umax"}


@dataclass(frozen=True, slots=True)
class Index:
    """`offset + sum(register * scale)`, where each register is at least 0 and below its count.

    Attributes:
        terms: (register, scale, count) for each register.
    """

    offset: int = 0
    terms: tuple[tuple[str, int, int], ...] = ()

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, Index):
            return Index(self.offset + other.offset, self.terms + other.terms)
        return Index(self.offset + other, self.terms)

    def __mul__(self, factor: int) -> Index:
        terms = tuple((name, scale * factor, count) for name, scale, count in self.terms)
        return Index(self.offset * factor, terms)

    @property
    def greatest(self) -> int:
        return self.offset + sum(scale * (count - 1) for _, scale, count in self.terms)


def ravel(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    flat = Index()
    for index, length in zip(indices, shape, strict=True):
        flat = flat * length + index
    return flat


@dataclass(eq=False)
class Buffer:
    """Memory for one array. It may be overwritten when it is writable and has no readers.

    Attributes:
        twin: a buffer that it equals, except in the chunks that `changes` marks.
        changes: one int64, with a bit for each chunk.
    """

    pointer: str
    size: int
    dtype: DType
    writable: bool = True
    readers: int = 0
    promise: str = ""
    twin: Buffer | None = None
    changes: Buffer | None = None

    @property
    def chunk(self) -> int:
        return 1 << ((self.size - 1) // _CHUNKS).bit_length()


class Code:
    """The function being written. It returns a number, or -1 if a check fails.

    Attributes:
        tables: large constants, which the function takes as arguments, by argument name.
        scratch: the offset in scratch space of each further argument.
        has_vectors: whether to shape loops and copies for a processor's vector registers.
        library: what comes before the name of a function of C's math library.
    """

    index_type: DType = INT64
    has_vectors, library = True, ""

    def __init__(self) -> None:
        self.tables: dict[str, np.ndarray] = {}
        self.scratch: dict[str, int] = {}
        self.scratch_bytes = 0
        self._stack_bytes = 0
        self._may_vectorise = False
        self._globals: dict[str, None] = {}
        self._entry: list[str] = []
        self._lines = ["start:"]
        self._label = "start"
        self._numbers = itertools.count()
        self._computed: dict[Hashable, str] = {}
        self._constants: dict[int, tuple[np.ndarray, Buffer]] = {}

    def text(self, name: str, pointers: Sequence[str], result: Scalar) -> str:
        arguments = ", ".join(f"ptr noalias {p}" for p in (*pointers, *self.tables, *self.scratch))
        head = f"define internal i64 @{name}({arguments}) noinline #0 {{"
        body = [*self._entry, "  br label %start", *self._lines, f"  ret {result}"]
        return "\n".join([*self._globals, head, *body, "failed:", "  ret i64 -1", "}"])

    def declare(self, line: str) -> None:
        self._globals[line] = None

    def write(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def name(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def fresh(self, instruction: str) -> str:
        name = self.name()
        self._lines.append(f"  {name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """Return the register that holds the result, reusing an earlier one where there is one."""
        return self.once(instruction, lambda: self.fresh(instruction))

    def once(self, key: Hashable, write: Callable[[], str]) -> str:
        if key not in self._computed:
            self._computed[key] = write()
        return self._computed[key]

    def has_computed(self, instruction: str, result: Scalar) -> bool:
        return self._computed.get(instruction) == result.text

    def literal(self, value: Any, dtype: DType | None = None) -> Scalar:
        return literal(self, value, dtype or self.index_type)

    # Indices.

    def number(self, index: Index) -> Scalar:
        total, kind = None, TYPES[self.index_type]
        for name, scale, _ in index.terms:
            term = name if scale == 1 else self.pure(f"mul nuw nsw {kind} {name}, {scale}")
            total = term if total is None else self.pure(f"add nuw nsw {kind} {total}, {term}")
        if total is None:
            return self.literal(index.offset)
        if index.offset:
            total = self.pure(f"add nuw nsw {kind} {total}, {index.offset}")
        return Scalar(self, total, self.index_type)

    def clamp(self, number: Scalar, count: int) -> Index:
        """Return the index from 0 to `count - 1` that is nearest to an integer."""

        def nearest(number: Scalar) -> Scalar:
            if number.dtype.kind == "i":
                number = number.extreme("max", 0)
            if number.dtype != BOOL and np.iinfo(number.dtype).max >= count:
                number = number.extreme("min", count - 1)
            return number

        number = self.unless_in_range(number, count, nearest)
        if number.known is None and count > 1:
            number = number if number.dtype == BOOL else number.astype(_unsigned(number.dtype))
        return self.bounded(number, count)

    def unless_in_range(self, number: Scalar, count: int, fn: Callable[[Scalar], Scalar]) -> Scalar:
        """Return `fn(number)`, where `fn` keeps each number from 0 to `count - 1` as it is.

        An index is nearly always in range, so with a branch nothing need wait for its clamp. A
        loop over entries gains more from vectors, which a branch would prevent.
        """
        usual, dtype = number.usual or number, number.dtype
        is_plain = self._may_vectorise or not self.has_vectors or usual.known is not None
        if is_plain or dtype.kind != "i" or not 1 < count <= np.iinfo(dtype).max:
            return fn(number)

        def write() -> str:
            fits = usual.astype(_unsigned(dtype)) < count
            return self.branch(fits, [lambda: [fn(number)], lambda: [usual]], _LIKELY)[0].text

        return Scalar(self, self.once((number.text, dtype, count, fn.__code__), write), dtype)

    def bounded(self, number: Scalar, count: int) -> Index:
        """Return an integer as an index. The caller has made sure that it is in range."""
        if count == 1 or number.known is not None:
            return Index(0 if count == 1 else number.known)
        return Index(0, ((number.astype(self.index_type).text, 1, count),))

    def divide(self, index: Index, by: int) -> tuple[Index, Index]:
        """Return the quotient and the remainder. Those of loop counters usually cost nothing."""
        whole = tuple((name, scale // by, n) for name, scale, n in index.terms if not scale % by)
        rest = Index(index.offset % by, tuple(term for term in index.terms if term[1] % by))
        quotient = Index(index.offset // by, whole)
        if rest.greatest < by:
            return quotient, rest
        # Taking out a common factor tightens the remainder's bound, and lets neighbours share it.
        if (factor := math.gcd(by, *(scale for _, scale, _ in rest.terms))) > 1:
            multiples, odd = self.divide(rest, factor)
            part, remainder = self.divide(multiples, by // factor)
            return quotient + part, remainder * factor + odd
        number = self.number(rest)
        if rest.greatest < 2**32:
            number = number.astype(np.dtype(np.uint32))
        more, left = (number.binary(name, by) for name in ("udiv", "urem"))
        return quotient + self.bounded(more, rest.greatest // by + 1), self.bounded(left, by)

    def unravel(self, flat: Index, shape: Sequence[int]) -> list[Index]:
        indices = []
        for length in reversed(shape[1:]):
            flat, index = self.divide(flat, length)
            indices.append(index)
        return [flat, *reversed(indices)] if shape else []

    # Memory.

    def allocate(self, size: int, dtype: DType) -> Buffer:
        length = size * dtype.itemsize
        if length <= 8 * SMALL or (
            length <= _LARGEST_ON_STACK and self._stack_bytes + length <= _STACK_BYTES
        ):
            self._stack_bytes += length
            return self._on_stack(size, dtype)
        self.scratch[name := self.name("%buffer")] = self.scratch_bytes
        self.scratch_bytes += -(-length // CACHE_LINE) * CACHE_LINE
        return Buffer(name, size, dtype)

    def _on_stack(self, size: int, dtype: DType) -> Buffer:
        name = self.name("%buffer")
        self._entry.append(f"  {name} = alloca [{size} x {_stored(dtype)}], align 16")
        return Buffer(name, size, dtype)

    def field(self, record: str, offset: int) -> str:
        """Return a pointer into one of the function's arguments."""
        name = self.name("%field")
        self._entry.append(f"  {name} = getelementptr inbounds i8, ptr {record}, i64 {offset}")
        return name

    def constant(self, array: np.ndarray) -> Buffer:
        if id(array) not in self._constants:
            own = array
            if array.ndim > 1 and array.nbytes <= _LARGEST_PADDED:
                own = np.append(array, np.zeros(_SPARE_BYTES // array.itemsize, array.dtype))
            if array.nbytes > _LARGEST_EMBEDDED:
                name = self.name("%table")
                # Its owner must not change it, since indices read from it go unclamped.
                own = array.copy() if own is array and array.flags.writeable else own
                self.tables[name] = np.require(own, requirements=["C", "A"])
            else:
                name, data = self.name("@table"), own.tobytes().hex("\\")
                form = f'[{own.nbytes} x i8] c"\\{data}"'
                self.declare(f"{name} = private unnamed_addr constant {form}, align 16")
            buffer = Buffer(name, own.size, array.dtype, False, promise=self._range(array))
            self._constants[id(array)] = array, buffer
        return self._constants[id(array)][1]

    def _range(self, array: np.ndarray) -> str:
        """Tell LLVM what a table holds, so that it can drop the clamps of indices read from it."""
        if array.dtype.kind not in "iu":
            return ""
        low, high = (self.literal(n, array.dtype) for n in (array.min(), int(array.max()) + 1))
        return "" if low.text == high.text else f", !range !{{{low}, {high}}}"

    def address(self, buffer: Buffer, index: Index, count: int = 1) -> str:
        """Return a pointer to `count` entries."""
        if index.offset < 0 or index.greatest + count > buffer.size:
            raise AssertionError(f"{count} entries at {index} may lie outside {buffer}.")
        if index == Index():
            return buffer.pointer
        element = _stored(buffer.dtype)
        return self.pure(
            f"getelementptr inbounds {element}, ptr {buffer.pointer}, {self.number(index)}"
        )

    def load(self, buffer: Buffer, index: Index) -> Scalar:
        instruction = (
            f"load {_stored(buffer.dtype)}, ptr {self.address(buffer, index)}{buffer.promise}"
        )
        name = self.fresh(instruction) if buffer.writable else self.pure(instruction)
        dtype = _BYTE if buffer.dtype == BOOL else buffer.dtype
        return Scalar(self, name, dtype).astype(buffer.dtype)

    def store(self, buffer: Buffer, index: Index, value: Scalar) -> None:
        self._mark(buffer, index, 1)
        value = value.astype(_BYTE) if value.dtype == BOOL else value
        self.write(f"store {value}, ptr {self.address(buffer, index)}")

    def update_at_once(self, buffer: Buffer, index: Index, kind: str, value: Scalar) -> None:
        name, address = ATOMICS[kind, value.dtype.name], self.address(buffer, index)
        self.fresh(f'atomicrmw {name} ptr {address}, {value} syncscope("block") monotonic')

    def copy(self, target: tuple[Buffer, Index], source: tuple[Buffer, Index], count: int) -> None:
        self.declare("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
        self._mark(*target, count)
        width = target[0].dtype.itemsize
        chunk = _COPY_CHUNK // width if count * width <= _LONGEST_CHUNKED else count
        for start in range(0, count, chunk):
            length = min(chunk, count - start)
            to, of = (self.address(b, index + start, length) for b, index in (target, source))
            self.write(
                f"call void @llvm.memcpy.p0.p0.i64(ptr {to}, ptr {of}, i64 {length * width}, i1 0)"
            )

    def copy_rows(self, rows: Shape, length: int, target: Locate, source: Locate) -> None:
        """Copy an array in which each `length` entries lie side by side, at both ends."""
        self.each(rows, lambda row: self.copy(target(row * length), source(row * length), length))

    def fill(
        self, shape: Shape, run: int, target: Locate, entry: Formula, may_repeat: bool
    ) -> None:
        """Store each entry of an array, of which each `run` lie side by side in the target."""
        each = self._each_at_least_once if may_repeat else self.each
        each(shape, lambda flat: self.store(*target(flat), entry(flat)))

    def move(self, target: tuple[Buffer, Index], source: tuple[Buffer, Index], count: int) -> None:
        """Copy through one vector register. LLVM would trim a `copy` that is partly overwritten."""
        self._mark(*target, count)
        vector = f"<{count * target[0].dtype.itemsize} x i8>"
        row = self.fresh(f"load {vector}, ptr {self.address(*source, count)}, align 1")
        self.write(f"store {vector} {row}, ptr {self.address(*target, count)}, align 1")

    def catch_up(self, buffer: Buffer) -> None:
        """Make a buffer equal to its twin, by copying only the chunks that may differ."""
        twin, changes, chunk = buffer.twin, buffer.changes, buffer.chunk
        assert twin
        assert changes
        marks, last = self.load(changes, Index()), buffer.size - chunk

        def refresh(number: Index) -> None:
            start = self.bounded(self.number(number * chunk).extreme("min", last), last + 1)
            is_marked = marks.binary("lshr", self.number(number)).binary("and", 1).astype(BOOL)
            self.when(is_marked, lambda: self.copy((buffer, start), (twin, start), chunk))

        with self.overwriting(buffer, 0):
            self.when(marks.astype(BOOL), lambda: self.each((-(-buffer.size // chunk),), refresh))

    @contextlib.contextmanager
    def overwriting(self, buffer: Buffer | None, marks: int = -1) -> Iterator[None]:
        """Mark all of a buffer's chunks at once, so that a loop over it need mark none."""
        if buffer is None or (changes := buffer.changes) is None:
            yield
            return
        buffer.changes = None
        self.store(changes, Index(), self.literal(marks))
        yield
        buffer.changes = changes

    def _mark(self, buffer: Buffer, index: Index, count: int) -> None:
        if buffer.changes:
            marks = self.load(buffer.changes, Index())
            for offset in sorted({*range(0, count, buffer.chunk), count - 1}):
                number = self.number(index + offset).binary("udiv", buffer.chunk)
                marks = marks.binary("or", self.literal(1).binary("shl", number))
            self.store(buffer.changes, Index(), marks)

    def prefetch(self, buffer: Buffer) -> None:
        """Ask early for memory that will be written. A large batch's is not in the cache."""
        self.declare("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        width = buffer.dtype.itemsize
        for start in range(0, min(buffer.size * width, _MOST_PREFETCHED), CACHE_LINE):
            line = self.address(buffer, Index(start // width))
            self.write(f"call void @llvm.prefetch.p0(ptr {line}, i32 1, i32 3, i32 1)")

    # Control flow. Registers that change across a loop or a branch are passed as a carry.

    @contextlib.contextmanager
    def _block(self, label: str) -> Iterator[None]:
        """Start code that may not run, whose registers must not be used after it."""
        self._begin(label)
        known = len(self._computed)
        yield
        while len(self._computed) > known:
            self._computed.popitem()

    def _begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._label = label

    def _phi(self, name: str, arrivals: Sequence[tuple[Scalar, str]]) -> str:
        choices = ", ".join(f"[{value.text}, %{label}]" for value, label in arrivals)
        return f"  {name} = phi {TYPES[arrivals[0][0].dtype]} {choices}"

    def branch(
        self, index: Scalar, branches: Sequence[Callable[[], Registers]], odds: str = ""
    ) -> Registers:
        """Run one of the branches. An index out of range chooses the last."""
        if index.known is not None:
            return branches[index.known if 0 <= index.known < len(branches) else -1]()
        labels, end = [self.name("case") for _ in branches], self.name("join")
        cases = " ".join(f"{index.like(i)}, label %{label}" for i, label in enumerate(labels[:-1]))
        self.write(f"switch {index}, label %{labels[-1]} [{cases}]{odds}")
        arrivals = []
        for label, branch in zip(labels, branches, strict=True):
            with self._block(label):
                arrivals.append([(value, self._label) for value in branch()])
                self.write(f"br label %{end}")
        self._begin(end)
        merged = []
        for group in zip(*arrivals, strict=True):
            value = group[0][0]
            if any(other.text != value.text for other, _ in group):
                value = Scalar(self, self.name(), value.dtype)
                self._lines.append(self._phi(value.text, group))
            merged.append(value)
        return merged

    def repeat(
        self,
        going: Callable[[Registers], Scalar],
        body: Callable[[Registers], Registers],
        first: Registers,
    ) -> Registers:
        head, inside, end = self.name("loop"), self.name("body"), self.name("done")
        self.write(f"br label %{head}")
        before = self._label
        self._begin(head)
        carry = [Scalar(self, self.name(), value.dtype) for value in first]
        place = len(self._lines)
        self.write(f"br {going(carry)}, label %{inside}, label %{end}")
        with self._block(inside):
            following = body(carry)
            self.write(f"br label %{head}")
        self._lines[place:place] = [
            self._phi(value.text, [(start, before), (later, self._label)])
            for value, start, later in zip(carry, first, following, strict=True)
        ]
        self._begin(end)
        return carry

    def count(
        self, count: int, body: Callable[[Index, Registers], Registers], first: Registers
    ) -> Registers:
        """Apply `carry = body(i, carry)` for each i below `count`, as a loop."""
        if count <= 1:
            return body(Index(), first) if count else first

        def turn(carry: Registers) -> Registers:
            rest = body(self.bounded(carry[0], count), carry[1:])
            return [carry[0].emit(f"add nuw nsw {carry[0]}, 1"), *rest]

        return self.repeat(lambda carry: carry[0] < count, turn, [self.literal(0), *first])[1:]

    def fold(
        self, shape: Shape, body: Callable[[Index, Registers], Registers], first: Registers
    ) -> Registers:
        """Like `count`, over the flat indices of `shape`, with a loop for each axis."""
        size = math.prod(shape)
        if size <= SMALL:
            for flat in range(size):
                first = body(Index(flat), first)
            return first

        def nest(axis: int, flat: Index, carry: Registers) -> Registers:
            if axis == len(shape):
                return body(flat, carry)
            length = shape[axis]
            return self.count(length, lambda i, c: nest(axis + 1, flat * length + i, c), carry)

        was, self._may_vectorise = self._may_vectorise, True
        last = nest(0, Index(), first)
        self._may_vectorise = was
        return last

    def total(self, shape: Shape, entry: Formula, combine: Combine, neutral: Scalar) -> Scalar:
        """Combine the entries, in any order."""
        return self.fold(shape, lambda i, carry: [combine(carry[0], entry(i))], [neutral])[0]

    def in_order(self, shape: Shape, body: Callable[[Index], None]) -> None:
        self.fold(shape, carrying_nothing(body), ())

    def each(self, shape: Shape, body: Callable[[Index], None]) -> None:
        """Like `in_order`, for turns of which none touches an entry that another one writes."""
        self.in_order(shape, body)

    def _each_at_least_once(self, shape: Shape, body: Callable[[Index], None]) -> None:
        """Like `each`, but a row's last vector may overlap another, to spare a long scalar tail."""
        length, last = shape[-1], shape[-1] - _LANES
        if not (_LANES < length < 8 * _LANES and length % _LANES > _LANES // 2):
            return self.each(shape, body)
        vectors = length // _LANES + 1

        def vector(flat: Index) -> None:
            row, number = self.divide(flat, vectors)
            start = self.bounded(self.number(number * _LANES).extreme("min", last), last + 1)
            self.each((_LANES,), lambda lane: body(row * length + start + lane))

        return self.each((*shape[:-1], vectors), vector)

    def when(
        self, condition: Scalar, body: Callable[[], None], otherwise: Callable[[], object] = tuple
    ) -> None:
        def taken(fn: Callable[[], object]) -> Registers:
            fn()
            return ()

        self.branch(condition, [lambda: taken(otherwise), lambda: taken(body)])

    def fail_if(self, failed: Scalar) -> None:
        passed = self.name("passed")
        self.write(f"br {failed}, label %failed, label %{passed}")
        self._begin(passed)

    def has_failed(self) -> Scalar:
        """Tell whether a check has failed, where code goes on after that."""
        return self.literal(False, BOOL)


def carrying_nothing(body: Callable[[Index], None]) -> Callable[[Index, Registers], Registers]:
    def turn(flat: Index, carry: Registers) -> Registers:
        body(flat)
        return carry

    return turn


def _stored(dtype: DType) -> str:
    return "i8" if dtype == BOOL else TYPES[dtype]


def _unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")

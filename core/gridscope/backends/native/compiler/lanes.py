"""Write a function that a group of a GPU's threads, its lanes, run together for one member.

Every lane computes every single number, so all take the same branches. They share out the turns of
a loop over entries. Large arrays are in memory that all of them see, and they wait for each other
wherever one could touch what another has written, or has yet to read.
"""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gridscope.arrays.dtypes import DType
from gridscope.backends.native.compiler.code import (
    SMALL,
    Buffer,
    Code,
    Combine,
    Formula,
    Index,
    Locate,
    Registers,
    Shape,
    carrying_nothing,
)
from gridscope.backends.native.compiler.scalars import BOOL, Scalar

WARP, ALIGNMENT = 32, 16
_AHEAD, _MOST_NARROW_BYTES = 4, 32
_WORDS = {1: "i8", 2: "i16", 4: "i32", 8: "<2 x i32>", 16: "<4 x i32>"}


class Unfit(Exception):
    """A function cannot be a GPU's kernel. The text says why."""


class _Access(NamedTuple):
    """A use of some bytes of the memory that `space` points to."""

    space: str
    start: int = 0
    stop: int = 1
    writes: bool = False
    by_first_lane: bool = False


def _clash(earlier: Iterable[_Access], later: Iterable[_Access]) -> bool:
    return any(
        (a.space == b.space and a.start < b.stop and b.start < a.stop)
        and (a.writes or b.writes)
        and not (a.by_first_lane and b.by_first_lane)
        for b in set(later)
        for a in earlier
    )


class LaneCode(Code):
    """Its caller defines `%lane`, `%group` as a mask of the warp, `%shared` and `%scratch`.

    A failed check is only noted, since leaving would keep a warp's groups from coming together.

    Args:
        n_lanes: a power of two. A group of more than a warp must be a whole block.
        room: the bytes of shared memory that it may use. Other arrays go to scratch space.

    Attributes:
        used: the bytes that it needs behind `%shared` and `%scratch`.
    """

    index_type, has_vectors, library = np.dtype(np.int32), False, "__nv_"

    def __init__(self, n_lanes: int, room: int) -> None:
        super().__init__()
        self.n_lanes, self._room = n_lanes, room
        self.used = {"%shared": 0, "%scratch": 0}
        self._tops = dict(self.used)
        self._lane = Scalar(self, "%lane", self.index_type)
        self._places: dict[Buffer, _Access] = {}
        # Every access to common memory, and those since the lanes last waited for each other.
        self._log: list[_Access] = []
        self._pending: frozenset[_Access] = frozenset()
        self._are_apart = False
        self._failed = self._on_stack(1, BOOL)
        self.store(self._failed, Index(), self.literal(False, BOOL))

    def function(self, head: str, opening: Sequence[str]) -> str:
        """Return the whole text. A thread for which `opening` makes `%is.busy` false just ends."""
        entry = [*opening, *self._entry, "  br i1 %is.busy, label %start, label %end"]
        body = [*entry, *self._lines, "  br label %end", "end:", "  ret void"]
        return "\n".join([*self._globals, f"{head} {{", *body, "}"])

    def number(self, index: Index) -> Scalar:
        if index.greatest >= 2**31:
            raise Unfit("an array of its rules has over 2**31 entries")
        return super().number(index)

    def fail_if(self, failed: Scalar) -> None:
        self.store(self._failed, Index(), self.has_failed() | failed)

    def has_failed(self) -> Scalar:
        return self.load(self._failed, Index())

    # Memory.

    def common(self, buffer: Buffer) -> Buffer:
        """Note that the lanes all use this buffer of the caller's, and may write to it."""
        self._places[buffer] = _Access(buffer.pointer)
        return buffer

    def allocate(self, size: int, dtype: DType) -> Buffer:
        if size <= SMALL or self._are_apart:
            return self._on_stack(size, dtype)
        length = -(-size * dtype.itemsize // ALIGNMENT) * ALIGNMENT
        space = "%shared" if self._tops["%shared"] + length <= self._room else "%scratch"
        buffer = Buffer(self.field(space, start := self._tops[space]), size, dtype)
        self._places[buffer] = _Access(space, start, start + length)
        self._tops[space] += length
        self.used[space] = max(self.used[space], self._tops[space])
        return buffer

    def load(self, buffer: Buffer, index: Index) -> Scalar:
        self._note(buffer, writes=False)
        return super().load(buffer, index)

    def store(self, buffer: Buffer, index: Index, value: Scalar) -> None:
        if buffer in self._places and not self._are_apart:
            with self._apart(by_first_lane=True):
                self.when(self._lane.equals(0), lambda: self.store(buffer, index, value))
        else:
            self._note(buffer, writes=True)
            super().store(buffer, index, value)

    def update_at_once(self, buffer: Buffer, index: Index, kind: str, value: Scalar) -> None:
        self._note(buffer, writes=True)
        super().update_at_once(buffer, index, kind, value)

    def fill(
        self, shape: Shape, run: int, target: Locate, entry: Formula, may_repeat: bool
    ) -> None:
        """A lane takes several narrow entries, which share their arithmetic and their store."""
        size = math.prod(shape)
        if self._are_apart or size <= SMALL:
            return super().fill(shape, run, target, entry, False)
        count = _narrow_group(shape, run, target(Index())[0].dtype.itemsize, self.n_lanes)

        def fetch(group: Index) -> list[Callable[[], None]]:
            flats = [group * count + number for number in range(count)]
            return [functools.partial(self.store, *target(flat), entry(flat)) for flat in flats]

        return self._fetching_ahead(size // count, fetch, max(1, _AHEAD // count))

    def copy(self, target: tuple[Buffer, Index], source: tuple[Buffer, Index], count: int) -> None:
        self.copy_rows((1,), count, lambda _: target, lambda _: source)

    def copy_rows(self, rows: Shape, length: int, target: Locate, source: Locate) -> None:
        """Neighbouring lanes move neighbouring words, which are as wide as the rows allow."""
        (buffer, start), count = target(Index()), math.prod(rows)
        size, steps = buffer.dtype.itemsize, [scale for _, scale, _ in start.terms]
        width = math.gcd(ALIGNMENT // size, length, buffer.size, start.offset, *steps)

        def fetch(flat: Index) -> list[Callable[[], None]]:
            row, word = self.divide(flat, length // width)
            (to, place), (of, origin) = target(row * length), source(row * length)
            self._note(of, writes=False)
            kind, address = _WORDS[width * size], self.address(of, origin + word * width, width)
            value = self.fresh(f"load {kind}, ptr {address}, align {size}")
            self._note(to, writes=True)
            address = self.address(to, place + word * width, width)
            return [lambda: self.write(f"store {kind} {value}, ptr {address}, align {size}")]

        if buffer in self._places and not self._are_apart:
            self._fetching_ahead(count * length // width, fetch, _AHEAD)
        else:
            self.in_order((count * length // width,), lambda flat: fetch(flat)[0]())

    # Loops and branches.

    def each(self, shape: Shape, body: Callable[[Index], None]) -> None:
        if self._are_apart or math.prod(shape) <= SMALL:
            self.in_order(shape, body)
        else:
            self._shared_out(math.prod(shape), body)

    def total(self, shape: Shape, entry: Formula, combine: Combine, neutral: Scalar) -> Scalar:
        size = math.prod(shape)
        if self._are_apart or size <= SMALL:
            return super().total(shape, entry, combine, neutral)

        def parts_of(size: int, width: int, entry: Formula) -> Scalar:
            """Have each of some lanes combine a part, and then combine those."""
            parts = self.allocate(max(width, SMALL + 1), neutral.dtype)

            def add(i: Index, carry: Registers) -> Registers:
                return [combine(carry[0], entry(i))]

            def part(lane: Index) -> None:
                self.store(parts, lane, self._strided(size, width, add, [neutral])[0])

            self._shared_out(width, part)
            if width > WARP:
                return parts_of(width, width // SMALL, lambda i: self.load(parts, i))
            return Code.total(self, (width,), lambda i: self.load(parts, i), combine, neutral)

        with self._borrowing():
            return parts_of(size, min(size, self.n_lanes), entry)

    def branch(
        self, index: Scalar, branches: Sequence[Callable[[], Registers]], odds: str = ""
    ) -> Registers:
        if self._are_apart:
            return super().branch(index, branches, odds)
        afterwards: list[_Access] = []

        def taken(branch: Callable[[], Registers]) -> Registers:
            self._pending = frozenset()
            with self._borrowing():
                carry = branch()
            afterwards.extend(self._pending)
            return carry

        with self._stretch():
            carry = super().branch(index, [functools.partial(taken, b) for b in branches], odds)
            self._pending = frozenset(afterwards)
        return carry

    def repeat(
        self,
        going: Callable[[Registers], Scalar],
        body: Callable[[Registers], Registers],
        first: Registers,
    ) -> Registers:
        if self._are_apart:
            return super().repeat(going, body, first)
        start = len(self._log)
        left: list[_Access] = []

        def test(carry: Registers) -> Scalar:
            is_going = going(carry)
            left.extend(self._pending)
            return is_going

        def turn(carry: Registers) -> Registers:
            with self._borrowing():
                following = body(carry)
            self._wait_for(self._log[start:], len(self._lines))
            return following

        with self._stretch():
            last = super().repeat(test, turn, first)
            self._pending = self._pending.union(left)
        return last

    def _fetching_ahead(
        self, size: int, fetch: Callable[[Index], list[Callable[[], None]]], ahead: int
    ) -> None:
        """Share out turns that load, and return their stores. Several turns' loads go first.

        No compiler could know that this is safe, and each turn would wait for its own load.
        """
        stretch = ahead * self.n_lanes
        done = size - size % stretch

        def take(*flats: Index) -> None:
            for store in [store for flat in flats for store in fetch(flat)]:
                store()

        def turns(number: Index) -> None:
            first = number * stretch + self.bounded(self._lane, self.n_lanes)
            take(*(first + n * self.n_lanes for n in range(ahead)))

        with self._apart():
            self.count(size // stretch, carrying_nothing(turns), ())
            self._strided(size - done, self.n_lanes, carrying_nothing(lambda i: take(i + done)), ())

    def _shared_out(self, size: int, body: Callable[[Index], None]) -> None:
        with self._apart():
            self._strided(size, self.n_lanes, carrying_nothing(body), ())

    def _strided(
        self, size: int, width: int, body: Callable[[Index, Registers], Registers], first: Registers
    ) -> Registers:
        """Like `count`, over a lane's own of the indices, where `width` lanes take part."""
        turns, left = divmod(size, width)
        lane = self.bounded(self._lane, width)
        carry = self.count(turns, lambda turn, carry: body(turn * width + lane, carry), first)
        last = self.bounded(self._lane, left) + turns * width
        is_left = self._lane < left if left else self.literal(False, BOOL)
        return self.branch(is_left, [lambda: carry, lambda: body(last, carry)])

    # Waiting.

    def _note(self, buffer: Buffer, *, writes: bool) -> None:
        if place := self._places.get(buffer):
            self._log.append(access := place._replace(writes=writes))
            if not self._are_apart:
                self._wait_for([access], len(self._lines))
                self._pending |= {access}

    def _wait_for(self, accesses: Iterable[_Access], line: int) -> None:
        """Have the lanes wait at a line, if what they do from there on depends on each other."""
        if _clash(self._pending, accesses):
            is_block = self.n_lanes > WARP
            call = "barrier0()" if is_block else "bar.warp.sync(i32 %group)"
            self.declare(f"declare void @llvm.nvvm.{call}")
            self._lines.insert(line, f"  call void @llvm.nvvm.{call}")
            self._pending = frozenset()

    @contextlib.contextmanager
    def _stretch(self) -> Iterator[None]:
        """Write code that need not wait for what came before it, since its start does that."""
        line, start, before = len(self._lines), len(self._log), self._pending
        self._pending = frozenset()
        yield
        own, self._pending = self._pending, before
        self._wait_for(self._log[start:], line)
        self._pending |= own

    @contextlib.contextmanager
    def _apart(self, *, by_first_lane: bool = False) -> Iterator[None]:
        """Write code in which each lane goes its own way, and so cannot wait."""
        with self._stretch():
            start, self._are_apart = len(self._log), True
            yield
            self._are_apart = False
            self._log[start:] = [a._replace(by_first_lane=by_first_lane) for a in self._log[start:]]
            self._pending = frozenset(self._log[start:])

    @contextlib.contextmanager
    def _borrowing(self) -> Iterator[None]:
        """Write code whose arrays are not used after it, so that their memory may serve again."""
        tops = dict(self._tops)
        yield
        self._tops = tops


def _narrow_group(shape: Shape, run: int, item: int, n_lanes: int) -> int:
    """Return how many neighbouring entries a lane should take, if each has `item` bytes."""
    cuts = [*itertools.accumulate(shape[::-1], operator.mul)]
    for count in range(_MOST_NARROW_BYTES // item if item < 4 else 1, 1, -1):
        word = math.gcd(count * item, ALIGNMENT)
        is_few_words = word >= 4 and count * item <= 4 * word
        follows_rows = not run % count and all(not c % count or not count % c for c in cuts)
        # The code grows with the count, which pays only where each lane has many turns.
        if is_few_words and follows_rows and cuts[-1] >= count * count * n_lanes // 4:
            return count
    return 1

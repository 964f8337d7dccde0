"""Walk one block of the graph, and decide where each of its arrays lives.

A buffer counts the live variables that read it, and may be overwritten when there are none. So
an update happens in place unless somebody still needs the old array. To save a last copy, the
buffer that a result must end in is offered to the operations that lead up to it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from gridscope.backends.native.compiler import values
from gridscope.backends.native.compiler.code import SMALL, Buffer, Code
from gridscope.backends.native.compiler.graph import Block, Op, Var
from gridscope.backends.native.compiler.scalars import Scalar
from gridscope.backends.native.compiler.values import CHEAP, Value

# A rule takes the frame, the operation and its inputs, and returns its output or outputs.
Rule: TypeAlias = Callable[..., Value | Sequence[Value]]

# A longer chain of operations is cut, which bounds the depth of Python's recursion.
_COSTLIEST = 48
_KEEP_FIRST_INPUT = ("reshape", "squeeze", "dynamic_update_slice", "scatter")


class Frame:
    def __init__(
        self,
        code: Code,
        rules: Mapping[str, Rule],
        block: Block,
        homes: Sequence[Buffer | None] = (),
    ) -> None:
        """`homes` are the buffers in which the block's results will be wanted."""
        self.code, self._rules, self._block = code, rules, block
        self._values: dict[Var, Value] = {}
        self._uses = block.uses.copy()
        self._fused = _fused(block, lambda op: rules[op.name] is rules["add"])
        self._homes = {var: home for var, home in zip(block.results, homes, strict=False) if home}
        for op in reversed(block.ops if self._homes else ()):
            for output in op.outputs:
                if output in self._homes:
                    for var in predecessors(op, output):
                        self._homes.setdefault(var, self._homes[output])

    def run(self, given: Mapping[Var, Value]) -> list[Value]:
        """Write the block's code, given its arguments and the outer variables that it uses."""
        self._bind(given)
        for op in self._block.ops:
            used = [*op.inputs, *op.captured]
            inputs = [self._read(var) for var in used]
            self._release(used)
            if op.has_effect or any(var.size for var in op.outputs):
                outputs = self._rules[op.name](self, op, *inputs)
            else:
                outputs = [values.listed(self.code, (), v.shape, v.dtype) for v in op.outputs]
            outputs = [outputs] if isinstance(outputs, Value) else outputs
            self._bind(dict(zip(op.outputs, outputs, strict=True)))
        results = [self._read(var) for var in self._block.results]
        self._release(self._block.results)
        return results

    def enter(
        self, block: Block, given: Mapping[Var, Value], homes: Sequence[Buffer | None] = ()
    ) -> list[Value]:
        return Frame(self.code, self._rules, block, homes).run(given)

    def function(self, block: Block) -> Callable[..., list[Scalar]]:
        """Return a block on single numbers, such as a reduction's, as a function."""

        def apply(*scalars: Scalar) -> list[Scalar]:
            given = [values.uniform(scalar, ()) for scalar in scalars]
            results = self.enter(block, dict(zip(block.arguments, given, strict=True)))
            return [result.entries()[0] for result in results]

        return apply

    def home(self, var: Var, avoiding: Iterable[Buffer | None] = ()) -> Buffer:
        """Return a buffer for `var`: the one where it is wanted if that is free, or a new one."""
        wanted = self._homes.get(var)
        if wanted and not wanted.readers and wanted not in avoiding:
            return wanted
        return self.code.allocate(var.size, var.dtype)

    def blank(self, var: Var, *inputs: Value) -> Value:
        """Return memory for `var`, which can be written while `inputs` are being read."""
        return values.stored(self.code, self.home(var, reads_of(inputs)), var.shape)

    def updatable(self, var: Var, old: Value, *inputs: Value) -> Value:
        """Like `blank`, but holding `old`. It is `old` itself if nothing else needs that."""
        if is_spare(old) and old.buffer not in reads_of(inputs):
            return old
        home = self.home(var, old.displaced | reads_of(inputs))
        result = values.stored(self.code, home, var.shape)
        values.copy(old, result)
        return result

    def _read(self, var: Var) -> Value:
        if var.constant is not None:
            return values.constant(self.code, var.constant)
        return self._values[var]

    def _bind(self, given: Mapping[Var, Value]) -> None:
        live = {var: value for var, value in given.items() if self._uses[var]}
        for value in live.values():
            _count(value, 1)
        for var, value in live.items():
            _count(value, -1)
            is_reused = self._uses[var] > 1
            if value.size <= SMALL:
                # What cannot change is better loaded where it is used.
                if value.scalars is None and (value.buffer is None or value.buffer.writable):
                    value = values.listed(self.code, value.entries(), var.shape, var.dtype)
            elif value.cost > (CHEAP if is_reused and var not in self._fused else _COSTLIEST):
                value = self.updatable(var, value)
            elif var in self._homes and any(
                buffer.twin and buffer.size > var.size for buffer in value.reads
            ):
                # Left until the end, this result would keep a large array from changing in place.
                value = self.updatable(var, value)
            elif value.cost > CHEAP and is_reused:
                value = value.shared(self._uses[var])
            _count(value, 1)
            self._values[var] = value

    def _release(self, used: Iterable[Var]) -> None:
        for var in used:
            if var.constant is None:
                self._uses[var] -= 1
                if not self._uses[var]:
                    _count(self._values.pop(var), -1)


def move(sources: Sequence[Value], buffers: Sequence[Buffer]) -> None:
    """Write each array into its buffer, as if all at once."""
    moves = [(v, b) for v, b in zip(sources, buffers, strict=True) if v.buffer is not b]
    written: set[Buffer] = set()
    for place, (value, buffer) in enumerate(moves):
        if buffer in value.displaced or value.reads & written:
            moves[place] = value.in_memory(), buffer
        written.add(buffer)
    for value, buffer in moves:
        values.copy(value, values.stored(value.code, buffer, value.shape))


@contextlib.contextmanager
def holding(held: Iterable[Value]) -> Iterator[None]:
    """Keep arrays from being overwritten, as a loop must those that its next turn reads."""
    held = list(held)
    for value in held:
        _count(value, 1)
    yield
    for value in held:
        _count(value, -1)


def is_spare(value: Value) -> bool:
    return value.buffer is not None and value.buffer.writable and not value.buffer.readers


def reads_of(arrays: Iterable[Value]) -> frozenset[Buffer]:
    return frozenset().union(*(value.reads for value in arrays))


def predecessors(op: Op, output: Var) -> list[Var]:
    """Return the variables of which `output` may be an updated version."""
    if output.size <= SMALL:
        return []
    if op.name.startswith(_KEEP_FIRST_INPUT):
        return op.inputs[:1]
    place = op.outputs.index(output)
    if op.name == "while" or (op.name == "scan" and place < op.params["carried"]):
        return [op.inputs[place]]
    found = []
    for block in op.blocks if op.name == "cond" else ():
        line = {block.results[place]}
        for inner in reversed(block.ops):
            for var in line.intersection(inner.outputs):
                line.update(predecessors(inner, var))
        found += [var for var in block.captured if var in line]
    return found


def _fused(block: Block, is_entrywise: Callable[[Op], bool]) -> set[Var]:
    """Return the variables whose every use leads, entry by entry, to one and the same array.

    However often they are used, as in a hash's rounds, they belong in that array's loop.
    """
    ends: dict[Var, Var] = {var: var for var in block.results}
    for op in reversed(block.ops):
        for var in (*op.inputs, *op.captured):
            follows = is_entrywise(op) and var.size == op.outputs[0].size
            end = ends.get(op.outputs[0], var) if follows else var
            ends[var] = end if ends.get(var, end) is end else var
    return {var for var, end in ends.items() if end is not var}


def _count(value: Value, change: int) -> None:
    for buffer in value.reads:
        buffer.readers += change

"""Branches and loops. Small arrays pass through them in registers, and large ones in buffers."""

import functools
from collections.abc import Sequence

from gridscope.backends.native.compiler import values
from gridscope.backends.native.compiler.code import SMALL, Buffer, Index, Registers
from gridscope.backends.native.compiler.frame import (
    Frame,
    Rule,
    holding,
    is_spare,
    move,
    predecessors,
)
from gridscope.backends.native.compiler.graph import Block, Op, Var
from gridscope.backends.native.compiler.rules.indexing import reversed_index
from gridscope.backends.native.compiler.scalars import Scalar
from gridscope.backends.native.compiler.values import Value


class _Slots:
    """Where the arrays that leave a branch, or go round a loop, are kept.

    Attributes:
        homes: a buffer for each large array. It is that of an array that it replaces, if spare.
    """

    def __init__(self, frame: Frame, forms: Sequence[Var], olds: Sequence[list[Value]]) -> None:
        self._code, self._forms = frame.code, forms
        self.homes: list[Buffer | None] = [None] * len(forms)
        for place, (var, candidates) in enumerate(zip(forms, olds, strict=True)):
            if var.size > SMALL:
                spare = [v.buffer for v in candidates if is_spare(v) and v.buffer not in self.homes]
                self.homes[place] = spare[0] if spare else frame.home(var, self.homes)

    def put(self, arrays: Sequence[Value]) -> Registers:
        pairs = list(zip(arrays, self.homes, strict=True))
        carry = [entry for value, home in pairs if not home for entry in value.entries()]
        move([value for value, home in pairs if home], [home for home in self.homes if home])
        return carry

    def get(self, carry: Registers) -> list[Value]:
        entries = iter(carry)
        return [
            values.stored(self._code, home, var.shape)
            if home
            else values.listed(
                self._code, [next(entries) for _ in range(var.size)], var.shape, var.dtype
            )
            for var, home in zip(self._forms, self.homes, strict=True)
        ]


def _cond(frame: Frame, op: Op, index: Value, *captured: Value) -> list[Value]:
    outer = dict(zip(op.captured, captured, strict=True))
    olds = [[outer[var] for var in predecessors(op, output)] for output in op.outputs]
    slots = _Slots(frame, op.outputs, olds)

    def branch(block: Block) -> Registers:
        return slots.put(frame.enter(block, outer, slots.homes))

    branches = [functools.partial(branch, block) for block in op.blocks]
    return slots.get(frame.code.branch(index.at(Index()), branches))


def _invariants(op: Op, inputs: Sequence[Value]) -> dict[Var, Value]:
    captured = zip(op.captured, inputs[len(op.inputs) :], strict=True)
    return {var: value if var.size <= SMALL else value.cheap() for var, value in captured}


def _while(frame: Frame, op: Op, *inputs: Value) -> list[Value]:
    (test, body), first, outer = op.blocks, inputs[: len(op.inputs)], _invariants(op, inputs)

    def going(carry: Registers) -> Scalar:
        current = slots.get(carry)
        with holding(current):
            given = outer | dict(zip(test.arguments, current, strict=True))
            return frame.enter(test, given)[0].at(Index()) & ~frame.code.has_failed()

    def turn(carry: Registers) -> Registers:
        given = outer | dict(zip(body.arguments, slots.get(carry), strict=True))
        return slots.put(frame.enter(body, given, slots.homes))

    with holding(outer.values()):
        slots = _Slots(frame, op.outputs, [[value] for value in first])
        return slots.get(frame.code.repeat(going, turn, slots.put(first)))


def _scan(frame: Frame, op: Op, *inputs: Value) -> list[Value]:
    (body,), split, length = op.blocks, op.params["carried"], op.params["length"]
    first, scanned, outer = inputs[:split], inputs[split : len(op.inputs)], _invariants(op, inputs)

    def row(array: Value, i: Index) -> Value:
        rest = array.shape[1:]
        return array.window([i, *[Index()] * len(rest)], (1, *rest)).reshape(rest)

    def turn(i: Index, carry: Registers) -> Registers:
        i = reversed_index(frame, i, length) if op.params["reverse"] else i
        arguments = [*slots.get(carry), *(row(array, i) for array in scanned)]
        given = outer | dict(zip(body.arguments, arguments, strict=True))
        results = frame.enter(body, given, slots.homes)
        for result, stack in zip(results[split:], stacks, strict=True):
            values.copy(result, row(stack, i))
        return slots.put(results[:split])

    with holding([*outer.values(), *scanned]):
        slots = _Slots(frame, op.outputs[:split], [[value] for value in first])
        start = slots.put(first)
        stacks: list[Value] = []
        for var in op.outputs[split:]:
            stacks.append(frame.blank(var, *slots.get(start), *stacks))
        return [*slots.get(frame.code.count(length, turn, start)), *stacks]


def _fail_if(frame: Frame, op: Op, failed: Value) -> list[Value]:
    frame.code.fail_if(failed.at(Index()))
    return []


RULES: dict[str, Rule] = {"cond": _cond, "fail_if": _fail_if, "scan": _scan, "while": _while}

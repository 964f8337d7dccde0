"""A traced function, compiled with a loop over a batch around it."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from gridscope.compiler import graph, machine, values
from gridscope.compiler.code import Buffer, Code, Index
from gridscope.compiler.frame import Frame, move
from gridscope.compiler.graph import Block, Op
from gridscope.compiler.rules import RULES
from gridscope.compiler.scalars import INT64, TYPES

_LIBRARIES = (jax.__path__[0] + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
_LOOP = """
define i64 @run(ptr %arrays, ptr %scratch, i64 %start, i64 %stop) #0 {{
entry:
{setup}
  br label %member
member:
  %index = phi i64 [%start, %entry], [%following, %passed]
  %total = phi i64 [0, %entry], [%sum, %passed]
{offsets}
  %count = call i64 @one({arguments})
  %failed = icmp slt i64 %count, 0
  br i1 %failed, label %failure, label %passed
passed:
  %sum = add i64 %total, %count
  %following = add i64 %index, 1
  %more = icmp slt i64 %following, %stop
  br i1 %more, label %member, label %finished
finished:
  ret i64 %sum
failure:
  %inverted = xor i64 %index, -1
  ret i64 %inverted
}}
attributes #0 = {{ nounwind }}
"""


class Unsupported(Exception):
    """A function uses something that the compiler cannot compile. The message says where."""


class Layout:
    """A tree of arrays packed into one record. A batch is a contiguous array of records.

    A tree that is one array has the same bytes as that array.
    """

    def __init__(self, example: Any) -> None:
        self.leaves, self.structure = jax.tree.flatten(example)
        fields = [(str(i), leaf.dtype, leaf.shape) for i, leaf in enumerate(self.leaves)]
        self.dtype = np.dtype(fields, align=True)
        self.offsets = [(self.dtype.fields or {})[name][1] for name, _, _ in fields]

    def views(self, records: np.ndarray) -> Any:
        """Return a batch of records as a tree of arrays that share its memory."""
        return self.structure.unflatten([records[name] for name in self.dtype.names or ()])


class Kernel:
    """Machine code that applies a function to each member of a batch. `calls.Caller` runs it.

    Args:
        fn: takes trees like `examples`, and returns a list of trees and a count, which is summed
            over the batch. Each tree is one record.

    Attributes:
        text: what was generated, in LLVM's language.
        tables: the large constants, which follow the inputs and the outputs as arguments.
    """

    def __init__(self, fn: Callable[..., tuple[list[Any], Any]], examples: Sequence[Any]) -> None:
        block, (outputs, _) = graph.trace(fn, *examples)
        require_supported(block)
        self.inputs, self.outputs = list(map(Layout, examples)), list(map(Layout, outputs))
        layouts, code = [*self.inputs, *self.outputs], Code()
        records = [f"%record{number}" for number in range(len(layouts))]
        buffers = [
            Buffer(code.field(record, offset), int(np.prod(leaf.shape)), np.dtype(leaf.dtype))
            for record, layout in zip(records, layouts, strict=True)
            for leaf, offset in zip(layout.leaves, layout.offsets, strict=True)
        ]
        given = {}
        for var, buffer in zip(block.arguments, buffers, strict=False):
            buffer.writable = False
            given[var] = values.stored(code, buffer, var.shape)
        homes = buffers[len(given) :]
        *results, count = Frame(code, RULES, block, homes).run(given)
        move(results, homes)
        one = code.text("one", records, count.at(Index()).astype(INT64))
        self.tables, self.scratch_bytes = list(code.tables.values()), code.scratch_bytes
        strides = [layout.dtype.itemsize for layout in layouts] + [0] * len(self.tables)
        self.text = one + _loop(strides, list(code.scratch.values()))

    @functools.cached_property
    def machine_code(self) -> machine.MachineCode:
        return machine.MachineCode(self.text)


def _loop(strides: Sequence[int], scratch: Sequence[int]) -> str:
    """Return the function that calls `one` for a range of the batch. A failure gives `~index`."""
    setup, offsets = [], []
    for n, stride in enumerate(strides):
        setup.append(f"  %slot{n} = getelementptr ptr, ptr %arrays, i64 {n}")
        setup.append(f"  %array{n} = load ptr, ptr %slot{n}")
        offsets.append(f"  %own{n} = getelementptr [{stride} x i8], ptr %array{n}, i64 %index")
    for n, offset in enumerate(scratch, len(strides)):
        setup.append(f"  %own{n} = getelementptr i8, ptr %scratch, i64 {offset}")
    arguments = ", ".join(f"ptr %own{n}" for n in range(len(strides) + len(scratch)))
    return _LOOP.format(setup="\n".join(setup), offsets="\n".join(offsets), arguments=arguments)


def require_supported(block: Block) -> None:
    """Raise `Unsupported` for the first operation that has no rule, or is on a strange dtype."""
    for op in block.walk():
        if op.name not in RULES:
            raise Unsupported(f"JAX's primitive {op.name!r}{_whereabouts(op)}")
        for var in (*op.inputs, *op.outputs):
            if var.dtype not in TYPES:
                raise Unsupported(f"arrays of {var.dtype}{_whereabouts(op)}")
    for var in (*block.arguments, *block.results):
        if var.dtype not in TYPES:
            raise Unsupported(f"arrays of {var.dtype}")


def _whereabouts(op: Op) -> str:
    traceback = op.origin.traceback
    for frame in traceback.frames if traceback else ():
        if not frame.file_name.startswith(_LIBRARIES):
            return f", which line {frame.line_num} of {frame.file_name} uses"
    return ""

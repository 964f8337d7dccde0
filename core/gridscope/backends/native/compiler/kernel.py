"""A traced function, compiled with a loop over a batch around it."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from gridscope.backends.jax.internals import source_lines
from gridscope.backends.native.compiler import graph, values
from gridscope.backends.native.compiler.code import Buffer, Code, Index
from gridscope.backends.native.compiler.frame import Frame, move
from gridscope.backends.native.compiler.graph import Block
from gridscope.backends.native.compiler.rules import RULES
from gridscope.backends.native.compiler.scalars import INT64, TYPES
from gridscope.errors import PluginError

_LIBRARIES = (jax.__path__[0] + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
_LEAST_PAIRED_BYTES = 4096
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


class RecordFormat:
    """A tree of arrays packed into one record. A batch is a contiguous array of records.

    A tree that is one array has the same bytes as that array.
    """

    def __init__(self, example: Any) -> None:
        self.leaves, self._structure = jax.tree.flatten(example)
        fields = [(str(i), leaf.dtype, leaf.shape) for i, leaf in enumerate(self.leaves)]
        self.dtype = np.dtype(fields, align=True)
        places: Any = self.dtype.fields
        self.offsets: list[int] = [places[name][1] for name, _, _ in fields]

    def views(self, records: np.ndarray) -> Any:
        """Return a batch of records as a tree of arrays that share its memory."""
        return jax.tree.unflatten(self._structure, [records[n] for n in self.dtype.names or ()])


class Kernel:
    """Machine code that applies a function to each member of a batch. `calls.Caller` runs it.

    Args:
        fn: takes trees like `examples`, and returns a list of trees and a count, which is summed
            over the batch. Each tree is one record.
        n_shared: so many of the last examples are the same for every member of the batch.
        is_held: the first result replaces the first argument, and the two then change places. So
            they differ only where the last call wrote, and a large array need not be copied whole.
            The second argument says where: it is `changes_of` the first, and all ones at first.

    Attributes:
        text: what was generated, in LLVM's language.
        one: the part of it that does one member. It takes the address of each record, of each
            table, and of each offset in `scratch`.
        tables: the large constants, which follow the inputs and the outputs as arguments.
    """

    def __init__(
        self,
        fn: Callable[..., tuple[list[Any], Any]],
        examples: Sequence[Any],
        n_shared: int = 0,
        *,
        is_held: bool = False,
    ) -> None:
        block, (outputs, _) = graph.trace(fn, *examples)
        block = graph.pruned(block)
        require_supported(block)
        self.inputs, self.outputs = (
            list(map(RecordFormat, examples)),
            list(map(RecordFormat, outputs)),
        )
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
        if is_held:
            _pair(code, buffers[: len(self.inputs[0].leaves)], homes, records[1])
        if homes:
            code.prefetch(max(homes, key=lambda b: b.size * b.dtype.itemsize * (not b.twin)))
        *results, count = Frame(code, RULES, block, homes).run(given)
        move(results, homes)
        self.one = code.text("one", records, count.at(Index()).astype(INT64))
        self.tables, self.scratch_bytes = list(code.tables.values()), code.scratch_bytes
        strides = [layout.dtype.itemsize for layout in layouts] + [0] * len(self.tables)
        strides[len(examples) - n_shared : len(examples)] = [0] * n_shared
        self.scratch = list(code.scratch.values())
        self.text = self.one + _loop(strides, self.scratch)


def changes_of(tree: Any) -> jax.ShapeDtypeStruct:
    """Return the form of the marks of a held kernel: 64 bits for each large array."""
    return jax.ShapeDtypeStruct((sum(map(_is_large, jax.tree.leaves(tree))), 2), np.int32)


def _is_large(array: Any) -> bool:
    return bool(array.size * array.dtype.itemsize >= _LEAST_PAIRED_BYTES)


def _pair(code: Code, old: Sequence[Buffer], new: Sequence[Buffer], record: str) -> None:
    pairs = [pair for pair in zip(old, new, strict=False) if _is_large(pair[0])]
    for number, (twin, home) in enumerate(pairs):
        home.twin, home.changes = twin, Buffer(code.field(record, 8 * number), 1, INT64)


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
    """Refuse the first operation that has no rule, or that is on an unknown dtype."""
    for op in block.walk():
        unknown = [var.dtype for var in (*op.inputs, *op.outputs) if var.dtype not in TYPES]
        if op.name not in RULES or unknown:
            calls = source_lines(op.origin)
            lines = [f"line {n} of {file}" for file, n in calls if not file.startswith(_LIBRARIES)]
            what = f"JAX's primitive {op.name!r}" + (f" on {unknown[0]}" if unknown else "")
            raise PluginError(
                f"{lines[0] if lines else 'a function'} uses {what}, which the native backend "
                "cannot compile. Write it with other array functions, or use backend='jax'."
            )

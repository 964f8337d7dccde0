"""A traced function as a kernel for NVIDIA's GPUs, which XLA launches from its PTX."""

import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from gridscope.arrays.tree import Array
from gridscope.backends.executor import COMPILING
from gridscope.backends.native.compiler import graph, machine, values
from gridscope.backends.native.compiler.code import SMALL, Buffer, Index
from gridscope.backends.native.compiler.frame import Frame, move
from gridscope.backends.native.compiler.graph import Block, Var
from gridscope.backends.native.compiler.kernel import RecordFormat
from gridscope.backends.native.compiler.lanes import ALIGNMENT, WARP, LaneCode, Unfit
from gridscope.backends.native.compiler.rules import RULES
from gridscope.backends.native.compiler.scalars import BOOL

TARGET = "__gpu$xla.gpu.ptx"
_NAME = "gridscope"
_BYTE = np.dtype(np.uint8)
# What every GPU allows: the bytes of a block's shared memory, and the pointers of a launch.
_SHARED_BYTES, _MOST_ARRAYS = 48 * 1024, 512
_MOST_SCRATCH_BYTES = 2**32
_LEAST_THREADS = 64
# These were tuned on an H200. So many threads fill it, and more shared memory for each empties it.
_FILLING_THREADS, _SHARED_FOR_A_LANE, _LEAST_SHARED = 2**16, 384, 6144
# Inputs and results up to these sizes pass through shared memory, and so are moved in wide words.
_LARGEST_FETCHED, _STAGED_BYTES = 256, 4096

_OPENING = """\
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x(), !range !{{i32 0, i32 {threads}}}
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %lane = urem i32 %thread, {lanes}
  %seat = udiv i32 %thread, {lanes}
  %first.thread = sub i32 %thread, %lane
  %first.lane = urem i32 %first.thread, 32
  %group = shl i32 {mask}, %first.lane
  %first.member = mul nuw i32 %block, {groups}
  %narrow = add nuw i32 %first.member, %seat
  %member = zext i32 %narrow to i64
  %all.shared = addrspacecast ptr addrspace(3) @shared to ptr
  %shared = getelementptr inbounds [{shared} x i8], ptr %all.shared, i32 %seat
  call void @llvm.assume(i1 true) ["align"(ptr %shared, i64 16)]
  %is.busy = icmp ult i32 %narrow, {size}"""
_GLOBALS = """
@shared = internal addrspace(3) global [{} x i8] undef, align 16
declare void @llvm.assume(i1)
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
"""


def note_format(inputs: Sequence[Any]) -> RecordFormat:
    """Return the format of a member's note: whether it has failed, and its inputs when it did."""
    return RecordFormat([jax.ShapeDtypeStruct((), bool), *inputs])


class GpuKernel:
    """Code that applies a function to each member of a batch, in one launch.

    It returns the function's results, and then a flag for each member that failed a check.

    Args:
        fn: takes arrays like `inputs`, and returns a list of arrays.
        batch: the axes that come first in all arrays.
        updates: for some inputs, the number of the result that replaces it in place. A member
            that fails keeps those, and has zeros in its other results.
        takes_notes: each member's note, as bytes, is a last input, and replaces the flags. It is
            written at the member's first failure.

    Raises:
        Unfit: if there can be no such kernel.
    """

    def __init__(
        self,
        fn: Callable[..., list[Any]],
        inputs: Sequence[Any],
        batch: tuple[int, ...],
        updates: Mapping[int, int],
        *,
        takes_notes: bool = False,
    ) -> None:
        block = graph.pruned(graph.trace(fn, *inputs)[0])
        size, note = math.prod(batch), note_format(inputs) if takes_notes else None
        self.n_lanes = lanes = _lanes_for(block, size)
        groups = max(1, _LEAST_THREADS // lanes)
        self.threads, self.blocks = groups * lanes, -(-size // groups)
        room = min(_SHARED_BYTES // groups, max(_LEAST_SHARED, lanes * _SHARED_FOR_A_LANE))
        code = LaneCode(lanes, room - 2 * ALIGNMENT)

        last = Var((note.dtype.itemsize,), _BYTE) if note else Var((), BOOL)
        given, made = [*block.arguments, *[last] * takes_notes], [*block.results, last]
        self._aliases = {**updates, **({len(inputs): len(block.results)} if note else {})}
        outputs = [
            code.common(Buffer(f"%output{n}", var.size, var.dtype)) for n, var in enumerate(made)
        ]
        own = [
            outputs[updates[n]] if n in updates else Buffer(f"%input{n}", var.size, var.dtype)
            for n, var in enumerate(block.arguments)
        ]
        _write(code, block, own, outputs, note)

        self._tables, scratch = list(code.tables.values()), Var((code.used["%scratch"],), _BYTE)
        if len(given) + len(self._tables) + len(made) >= _MOST_ARRAYS:
            raise Unfit(f"it takes and returns over {_MOST_ARRAYS} arrays")
        if size * scratch.size > _MOST_SCRATCH_BYTES or size >= 2**31:
            raise Unfit(f"a batch of {size:,} would need over 4 GiB of working memory")
        read = {f"%input{n}": var for n, var in enumerate(given)}
        written = {f"%output{n}": var for n, var in enumerate(made)}
        written |= {"%scratch": scratch} if scratch.size else {}
        self._forms = [jax.ShapeDtypeStruct((*batch, *v.shape), v.dtype) for v in written.values()]
        self._n_results = len(made)

        # An odd multiple puts the same entry of neighbouring members in different banks.
        shared = (code.used["%shared"] // ALIGNMENT | 1) * ALIGNMENT
        opening = _OPENING.format(
            threads=self.threads,
            lanes=lanes,
            mask=2 ** min(lanes, WARP) - 1,
            groups=groups,
            shared=shared,
            # Left out where it can be, so that batches of many sizes share one kernel.
            size=size if size % groups else 2**31,
        )
        rows = [
            f"  {name} = getelementptr inbounds [{_bytes(var)} x i8], ptr {name}.all, i64 %member"
            for name, var in (read | written).items()
        ]
        fixed = [*(f"{name}.all" for name in read), *code.tables]
        arguments = [f"ptr noalias readonly align {ALIGNMENT} {name}" for name in fixed]
        arguments += [f"ptr align {ALIGNMENT} {name}.all" for name in written]
        head = f"define ptx_kernel void @{_NAME}({', '.join(arguments)}) convergent nounwind"
        head += f' "nvvm.maxntid"="{self.threads}"'
        self.text = _GLOBALS.format(groups * shared) + code.function(head, [opening, *rows])
        self.ptx = machine.ptx(self.text)

    def __call__(self, *operands: Array) -> Sequence[Array]:
        return self.launch(self._forms, self._aliases, *operands, *self._tables)[: self._n_results]

    def launch(self, forms: Any, aliases: dict[int, int], *operands: Array) -> Sequence[Array]:
        settings = {"name": _NAME, "kernel_type": "ptx", "kernel_data": self.ptx}
        sizes = {"grid_x": self.blocks, "block_x": self.threads, "shared_mem_bytes": 0}
        sizes |= dict.fromkeys(["grid_y", "grid_z", "block_y", "block_z"], 1)
        # XLA reads these as a dictionary in MLIR's syntax, whose strings are JSON's for PTX.
        pairs = [f"{name} = {json.dumps(text)}" for name, text in settings.items()]
        pairs += [f"{name} = {number} : i32" for name, number in sizes.items()]
        return jax.ffi.ffi_call(
            TARGET,
            forms,
            input_output_aliases=aliases,
            custom_call_api_version=2,
            legacy_backend_config=f"{{{', '.join(pairs)}}}",
        )(*operands)


def _write(
    code: LaneCode,
    block: Block,
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    note: RecordFormat | None,
) -> None:
    """Write one member's work. An input that is also an output changes only once all has passed."""
    *outputs, last = outputs
    given = {}
    for var, buffer in zip(block.arguments, inputs, strict=True):
        buffer.writable = False
        value = values.stored(code, buffer, var.shape)
        # Asked for together, they take no longer to come than one does.
        if var.size <= SMALL:
            value = values.listed(code, value.entries(), var.shape, var.dtype)
        elif block.uses[var] and _bytes(var) <= _LARGEST_FETCHED:
            value = value.in_memory()
        given[var] = value
    homes: list[Buffer | None] = []
    room = _STAGED_BYTES
    for buffer in outputs:
        is_staged = buffer not in inputs and _bytes(buffer) <= room
        room -= _bytes(buffer) * is_staged
        homes.append(None if is_staged or buffer in inputs else buffer)
    results = Frame(code, RULES, block, homes).run(given)
    olds = {buffer: var for var, buffer in zip(block.arguments, inputs, strict=True)}

    def succeed() -> None:
        ends = zip(block.results, results, outputs, strict=True)
        moves = [(value, buffer) for var, value, buffer in ends if olds.get(buffer) is not var]
        # The inputs change last, so that what is computed from them need not be kept aside.
        moves.sort(key=lambda each: each[1] in olds)
        move([value for value, _ in moves], [buffer for _, buffer in moves])

    def fail() -> None:
        fresh = [buffer for buffer in outputs if buffer not in olds]
        move([values.uniform(code.literal(0, b.dtype), (b.size,)) for b in fresh], fresh)
        if note:
            mark, *copies = (
                code.common(Buffer(code.field(last.pointer, offset), leaf.size, leaf.dtype))
                for leaf, offset in zip(note.leaves, note.offsets, strict=True)
            )
            first = [values.uniform(code.literal(True, BOOL), ())]
            first += [values.stored(code, buffer, (buffer.size,)) for buffer in inputs]
            code.when(~code.load(mark, Index()), lambda: move(first, [mark, *copies]))

    code.when(failed := code.has_failed(), fail, otherwise=succeed)
    if not note:
        code.store(last, Index(), failed)


def _bytes(array: Var | Buffer) -> int:
    return array.size * array.dtype.itemsize


def _lanes_for(block: Block, size: int) -> int:
    """Few lanes repeat the least work, but a small batch has threads to spare, and ends sooner."""
    moved = sum(map(_bytes, (*block.arguments, *block.results)))
    fewest, most = min(max(moved // 400, 8), 256), min(max(moved // 64, WARP), 512)
    return 1 << max(fewest, min(_FILLING_THREADS // size, most)).bit_length() - 1


@functools.cache
def trouble() -> str | None:
    """Launch a tiny kernel, and return why that failed, if it did."""
    try:
        devices = jax.local_devices(backend="cuda")
    except RuntimeError:
        return None  # The program is being lowered for another machine.
    numbers = np.arange(2 * WARP, dtype=np.int32)
    with COMPILING:
        kernel = GpuKernel(lambda x: [x + x.sum()], [numbers], (), {0: 0})
    try:
        found = jax.device_get(jax.jit(kernel)(jax.device_put(numbers, devices[0]))[0])
    except jax.errors.JaxRuntimeError as error:
        return f"this JAX or driver cannot launch it ({error!s:.200})"
    return None if (found == numbers + numbers.sum()).all() else "a trial of it went wrong"

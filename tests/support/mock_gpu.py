"""Run the kernels written for a GPU on the processor, in the order that is hardest on them.

Each thread runs alone until it waits for its group, so a missing wait gives a wrong result. The
threads go first to last in one block, and last to first in the next.
"""

import contextlib
import ctypes
import functools
import itertools
import re
from unittest import mock

import jax
import numpy as np
from gridscope.backends.jax import internals
from gridscope.backends.native import in_jax
from gridscope.backends.native.compiler import gpu, machine

_STAND_INS = """
@thread = global i32 0
@block = global i32 0
@wait = global ptr null
define internal i32 @read.ptx.sreg.tid.x() {
  %number = load i32, ptr @thread
  ret i32 %number
}
define internal i32 @read.ptx.sreg.ctaid.x() {
  %number = load i32, ptr @block
  ret i32 %number
}
define internal void @bar.warp.sync(i32 %group) {
  %wait = load ptr, ptr @wait
  call void %wait(i32 %group)
  ret void
}
define internal void @barrier0() {
  call void @bar.warp.sync(i32 -1)
  ret void
}
"""
IS_REAL = jax.default_backend() == "gpu"
_RUBBISH, _MARGIN = 0xA5, 64
_ORDERS = itertools.cycle([1, -1])


def _for_the_processor(text):
    text = re.sub(r"declare \w+ @llvm\.nvvm.*", "", text).replace("llvm.nvvm.", "")
    text = text.replace("addrspacecast ptr addrspace(3) @shared to ptr", "freeze ptr @shared")
    text = text.replace("internal addrspace(3) global", "global").replace("ptx_kernel ", "")
    return text.replace("@__nv_", "@") + _STAND_INS


def _fenced(nbytes):
    """Return aligned rubbish with a margin on each side."""
    memory = np.full(nbytes + 3 * _MARGIN, _RUBBISH, np.uint8)
    return memory[-memory.ctypes.data % _MARGIN :][: nbytes + 2 * _MARGIN]


@functools.cache
def _group(seat, n_lanes):
    threads = set(range(seat * n_lanes, (seat + 1) * n_lanes))
    return threads, sum({1 << thread % 32 for thread in threads})


def _run(kernel, code, forms, aliases, *operands):
    import greenlet

    variable = code._engine.get_global_value_address
    arrays = [*map(np.asarray, operands), *forms]
    memories = [_fenced(each.size * each.dtype.itemsize) for each in arrays]
    for place, output in aliases.items():
        memories[len(operands) + output] = memories[place]
    views = [
        memory[_MARGIN:-_MARGIN].view(each.dtype).reshape(each.shape)
        for memory, each in zip(memories, arrays, strict=True)
    ]
    for view, operand in zip(views, operands, strict=False):
        view[...] = operand
    pointers = [memory.ctypes.data + _MARGIN for memory in memories]
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(pointers))(code.address("gridscope"))
    wait = ctypes.CFUNCTYPE(None, ctypes.c_uint32)(lambda g: greenlet.getcurrent().parent.switch(g))
    ctypes.c_void_p.from_address(variable("wait")).value = ctypes.cast(wait, ctypes.c_void_p).value
    shared_bytes = int(re.search(r"@shared = .*\[(\d+) x", kernel.text)[1])
    for block in range(kernel.blocks):
        ctypes.c_int32.from_address(variable("block")).value = block
        ctypes.memset(variable("shared"), _RUBBISH, shared_bytes)
        numbers = range(kernel.threads)[:: next(_ORDERS)]
        threads = {number: greenlet.greenlet(lambda *_: run(*pointers)) for number in numbers}
        while threads:
            masks = {}
            for number, thread in threads.items():
                ctypes.c_int32.from_address(variable("thread")).value = number
                masks[number] = thread.switch()
            threads = {number: thread for number, thread in threads.items() if not thread.dead}
            for number in threads:
                group, mask = _group(number // kernel.n_lanes, kernel.n_lanes)
                assert threads.keys() >= group, "A thread waits for one that has ended."
                assert masks[number] == mask
    for memory in memories:
        assert (np.delete(memory, np.s_[_MARGIN:-_MARGIN]) == _RUBBISH).all(), (
            "A write went astray."
        )
    return views[len(operands) :]


def _launch(kernel, forms, aliases, *operands):
    code = machine.MachineCode(_for_the_processor(kernel.text))
    run = functools.partial(_run, kernel, code, forms, aliases)
    return internals.varying(jax.pure_callback(run, forms, *operands))


def _platform_of(context, real=in_jax._platform_of):
    return "cuda" if real(context) == "cpu" else real(context)


@contextlib.contextmanager
def gpu_or_mock(lanes=None):
    """Have new programs run on a GPU. Without one, they take the same path to the mock."""
    from jax._src.interpreters.mlir import _platform_specific_lowerings

    with contextlib.ExitStack() as stack:
        if lanes:
            stack.enter_context(mock.patch.object(gpu, "_lanes_for", return_value=lanes))
        if not IS_REAL:
            stack.enter_context(mock.patch.object(machine, "ptx", return_value=""))
            stack.enter_context(mock.patch.object(gpu.GpuKernel, "launch", _launch))
            stack.enter_context(mock.patch.object(in_jax, "_platform_of", _platform_of))
            stack.enter_context(mock.patch.dict(_platform_specific_lowerings["cpu"]))
            internals.intercept_scans("cpu", in_jax._checking_at_the_end)
        yield


def as_gpu_kernel(lanes, fn, updates=None):
    """Return `fn` as a kernel, which runs for a few members that must all agree."""

    def leaves(*arguments):
        return jax.tree.leaves(fn(*arguments))

    def run(*arguments):
        with gpu_or_mock(lanes):
            kernel = gpu.GpuKernel(leaves, arguments, (2,), updates or {})
            *results, failed = jax.jit(kernel)(*(np.stack([each] * 2) for each in arguments))
        assert not failed.any()
        for result in results:
            np.testing.assert_array_equal(result[0], result[1])
        return [result[0] for result in results]

    return run

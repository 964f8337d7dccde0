"""Call a kernel from Python, on one thread or several, with the GIL released.

A call through ctypes, with each array's address looked up in Python, would cost more than a
small kernel does. So the entry is a built-in function of one list of NumPy arrays, and reads
their addresses itself.

The batch is cut into a share for each thread. Whichever thread is awake takes the next share,
so a call never waits for a sleeping thread, nor for one that a fork has left behind.
"""

import ctypes
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from gridscope.backends.executor import COMPILING
from gridscope.backends.native.compiler.code import CACHE_LINE
from gridscope.backends.native.compiler.kernel import Kernel
from gridscope.backends.native.compiler.machine import MachineCode, compiled

# The words at the start of a job. The addresses of its arrays follow them.
_FIELDS = ("run", "scratch", "size", "shares", "count", "left", "busy", "total", "worst", "arrays")
_PYTHON_API = ("PyList_GetItem", "PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromLongLong")
# A helper looks for work this often before it sleeps. Waking takes as long as 1,000 small steps.
_LOOKS_BEFORE_SLEEP = 1000
_METH_O = 8
# In NumPy's C interface: data, ndim, shape, strides, base, dtype, flags and weak references.
_ARRAY_FIELDS, _SHAPE_AND_STRIDES = 8, (2, 3)
_TEXT = """
declare ptr @PyList_GetItem(ptr, i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare i32 @{yield_now}()

; In NumPy's C interface, an array's address is the first field after the object's header.
define internal ptr @data(ptr %array) alwaysinline {{
  %field = getelementptr i8, ptr %array, i64 {header}
  %address = load ptr, ptr %field
  ret ptr %address
}}

; Run one share, if any is left, and tell whether there was one.
define internal i1 @take_share(ptr %job, ptr %scratch) noinline {{
{fields}
  %left = load atomic i64, ptr %left. acquire, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %none
claim:
  %share = sub i64 %left, 1
  %exchange = cmpxchg ptr %left., i64 %left, i64 %share acq_rel acquire
  %won = extractvalue {{i64, i1}} %exchange, 1
  br i1 %won, label %work, label %some
work:
  %size = load i64, ptr %size.
  %shares = load i64, ptr %shares.
  %low = mul i64 %share, %size
  %high = mul i64 %left, %size
  %start = udiv i64 %low, %shares
  %stop = udiv i64 %high, %shares
  %run = load ptr, ptr %run.
  %result = call i64 %run(ptr %arrays., ptr %scratch, i64 %start, i64 %stop)
  atomicrmw add ptr %total., i64 %result monotonic
  ; As unsigned numbers, failures are above counts, and that of the lowest index is the highest.
  atomicrmw umax ptr %worst., i64 %result monotonic
  atomicrmw sub ptr %busy., i64 1 release
  br label %some
some:
  ret i1 true
none:
  ret i1 false
}}

define void @help(ptr %job, ptr %scratch) {{
entry:
  br label %look
look:
  %looks = phi i64 [0, %entry], [0, %look], [%more_looks, %idle]
  %worked = call i1 @take_share(ptr %job, ptr %scratch)
  br i1 %worked, label %look, label %idle
idle:
  call i32 @{yield_now}()
  %more_looks = add i64 %looks, 1
  %patient = icmp slt i64 %more_looks, {looks}
  br i1 %patient, label %look, label %sleep
sleep:
  ret void
}}

; Compare words of memory with what they were, in order. The list is pairs, and ends in a null.
define ptr @is_unchanged(ptr %unused, ptr %array) {{
entry:
  %first = call ptr @data(ptr %array)
  br label %read
read:
  %pair = phi ptr [%first, %entry], [%next, %compare]
  %address = load ptr, ptr %pair
  %is_last = icmp eq ptr %address, null
  br i1 %is_last, label %end, label %compare
compare:
  %second = getelementptr i64, ptr %pair, i64 1
  %next = getelementptr i64, ptr %pair, i64 2
  %was = load i64, ptr %second
  %is = load i64, ptr %address
  %same = icmp eq i64 %was, %is
  br i1 %same, label %read, label %end
end:
  %result = zext i1 %is_last to i64
  %number = call ptr @PyLong_FromLongLong(i64 %result)
  ret ptr %number
}}

define ptr @call(ptr %job_array, ptr %list) {{
entry:
  %job = call ptr @data(ptr %job_array)
{fields}
  %count = load i64, ptr %count.
  br label %read
read:
  %i = phi i64 [0, %entry], [%next, %read]
  %array = call ptr @PyList_GetItem(ptr %list, i64 %i)
  %address = call ptr @data(ptr %array)
  %slot = getelementptr ptr, ptr %arrays., i64 %i
  store ptr %address, ptr %slot
  %next = add i64 %i, 1
  %unread = icmp slt i64 %next, %count
  br i1 %unread, label %read, label %begin
begin:
  %thread = call ptr @PyEval_SaveThread()
  %scratch = load ptr, ptr %scratch.
  %shares = load i64, ptr %shares.
  %is_alone = icmp eq i64 %shares, 1
  br i1 %is_alone, label %alone, label %offer
alone:
  %run = load ptr, ptr %run.
  %size = load i64, ptr %size.
  %own = call i64 %run(ptr %arrays., ptr %scratch, i64 0, i64 %size)
  br label %end
offer:
  store i64 0, ptr %total.
  store i64 0, ptr %worst.
  store i64 %shares, ptr %busy.
  store atomic i64 %shares, ptr %left. release, align 8
  br label %work
work:
  %worked = call i1 @take_share(ptr %job, ptr %scratch)
  br i1 %worked, label %work, label %ask
wait:
  call i32 @{yield_now}()
  br label %ask
ask:
  %busy = load atomic i64, ptr %busy. acquire, align 8
  %finished = icmp eq i64 %busy, 0
  br i1 %finished, label %gather, label %wait
gather:
  %total = load i64, ptr %total.
  %worst = load i64, ptr %worst.
  %failed = icmp slt i64 %worst, 0
  %shared = select i1 %failed, i64 %worst, i64 %total
  br label %end
end:
  %result = phi i64 [%own, %alone], [%shared, %gather]
  call void @PyEval_RestoreThread(ptr %thread)
  %number = call ptr @PyLong_FromLongLong(i64 %result)
  ret ptr %number
}}
"""


class Caller:
    """Runs a kernel over batches of one size, one call at a time.

    Attributes:
        call: takes a list of the kernel's inputs, outputs and tables. It trusts that they are
            contiguous, aligned arrays of `size` records, and that no output overlaps another
            array. It returns the sum of the counts, or `~index` of the first member to fail.
        is_unchanged: takes what `watch` returned.
    """

    def __init__(self, kernel: Kernel, size: int, threads: int = 1) -> None:
        count = len(kernel.inputs) + len(kernel.outputs) + len(kernel.tables)
        self._code, self._job = compiled(kernel.text), np.zeros(len(_FIELDS) + count, np.int64)
        self._scratch = [aligned_bytes(kernel.scratch_bytes) for _ in range(min(threads, size))]
        run, scratch = self._code.address("run"), self._scratch[0].ctypes.data
        self._job[:5] = run, scratch, size, len(self._scratch), count
        with COMPILING:
            self._enter = _runtime().bind("call", self._job, self._code, self._scratch)
            self.is_unchanged = _runtime().bind("is_unchanged", None)
        self._helpers: list[_Helper] = []
        self._process = 0
        # The collector may run in any thread and hold any lock, so this must never wait.
        weakref.finalize(self, _dismiss, self._helpers)

    @property
    def call(self) -> Callable[[list[np.ndarray]], int]:
        return self._enter if len(self._scratch) == 1 else self._call_with_helpers

    def close(self) -> None:
        """End the helper threads. A later call starts new ones."""
        ended = self._helpers.copy() if self._process == os.getpid() else []
        _dismiss(self._helpers)
        self._process = 0
        for helper in ended:
            helper.join()

    def _call_with_helpers(self, arrays: list[np.ndarray]) -> int:
        if self._process != os.getpid():
            self._process = os.getpid()
            self._helpers[:] = [_Helper(self._job, scratch) for scratch in self._scratch[1:]]
        for helper in self._helpers:
            if helper.alarm.locked():
                helper.alarm.release()
        return self._enter(arrays)


def _dismiss(helpers: list["_Helper"]) -> None:
    while helpers:
        helpers.pop().dismiss()


class _Helper(threading.Thread):
    """Takes shares of a job while they keep coming, then sleeps until its alarm is released."""

    def __init__(self, job: np.ndarray, scratch: np.ndarray) -> None:
        super().__init__(name="gridscope-native", daemon=True)
        self.alarm, self._memory, self._is_needed = threading.Lock(), (job, scratch), True
        self.start()

    def run(self) -> None:
        runtime, addresses = _runtime(), [array.ctypes.data for array in self._memory]
        while self._is_needed and self.alarm.acquire() and self._is_needed:
            runtime.help(*addresses)

    def dismiss(self) -> None:
        self._is_needed = False
        if self.alarm.locked():
            self.alarm.release()


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Runtime:
    def __init__(self) -> None:
        pointer, anything = ctypes.c_void_p, ctypes.py_object
        for name in _PYTHON_API:
            llvm.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], pointer).value)
        fields = [f"  %{f}. = getelementptr i64, ptr %job, i64 {n}" for n, f in enumerate(_FIELDS)]
        self._code = MachineCode(
            _TEXT.format(
                fields="\n".join(fields),
                header=object.__basicsize__,
                looks=_LOOKS_BEFORE_SLEEP,
                yield_now="SwitchToThread" if sys.platform == "win32" else "sched_yield",
            )
        )
        self.help = ctypes.CFUNCTYPE(None, pointer, pointer)(self._code.address("help"))
        self._methods = {
            name: _MethodDefinition(name.encode(), self._code.address(name), _METH_O, None)
            for name in ("call", "is_unchanged")
        }
        form = ctypes.PYFUNCTYPE(anything, pointer, anything, anything)
        self._new_builtin = form(("PyCFunction_NewEx", ctypes.pythonapi))

    def bind(self, name: str, first: object, *needed: object) -> Callable[[Any], int]:
        # A built-in reads its definition even while it is being destroyed, so it owns this object,
        # and the code and memory that it runs on, in the place of a module.
        return self._new_builtin(ctypes.addressof(self._methods[name]), first, (self, *needed))


_runtime = functools.cache(_Runtime)


def watch(holder: list[Any], place: int) -> np.ndarray:
    """Note how a tuple of arrays, `holder[place]`, is now. It must outlive the note.

    While the note is unchanged, nobody else refers to them, even weakly or through a view, and
    none has another shape, dtype or flag. So nobody could tell them from new arrays.
    """
    # No variable may refer to them here, since that would count, and a debugger could keep it.
    arrays = [*zip(map(id, holder[place]), map(attrgetter("ndim"), holder[place]), strict=True)]
    start, header, word = id(holder[place]), object.__basicsize__, ctypes.c_int64.from_address
    addresses = [*range(start, start + header, 8)]
    for start, ndim in arrays:
        addresses += range(start, start + header + 8 * _ARRAY_FIELDS, 8)
        for field in _SHAPE_AND_STRIDES:
            first = word(start + header + 8 * field).value
            addresses += range(first, first + 8 * ndim, 8)
    return np.array([*((each, word(each).value) for each in addresses), (0, 0)], np.int64)


def aligned_bytes(count: int) -> np.ndarray:
    """Return zeroed memory that starts on a cache line."""
    memory = np.zeros(count + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:count]

"""Offer a kernel to XLA, as a handler of its foreign function interface (`xla/ffi/api/c_api.h`).

A program names the handler by a digest of its code and tables, and holds no address. So whatever
JAX has cached, in memory or on disk, finds the same rules or none.
"""

import ctypes
import hashlib
from collections.abc import Mapping

import jax
import numpy as np

from gridscope.backends.executor import COMPILING
from gridscope.backends.native.compiler.code import CACHE_LINE
from gridscope.backends.native.compiler.kernel import Kernel
from gridscope.backends.native.compiler.machine import compiled

# XLA never forgets a handler, so its code and tables live as long as the process.
_registered: dict[str, object] = {}

_TEXT = """
; Version 0.3 of the interface. XLA refuses a handler whose version it no longer reads.
%Extension = type {{i64, i32, ptr, ptr}}        ; size, kind, next, metadata
%Metadata = type {{i64, i64, ptr, i32, i32, i32}} ; size, (size, extension, major, minor), traits
%List = type {{i64, ptr, i64, ptr, ptr}}        ; size, extension, count, kinds, buffers
%Call = type {{i64, ptr, ptr, ptr, i32, %List, %List}} ; size, extension, api, context, stage, ...
%Buffer = type {{i64, ptr, i32, ptr, i64, ptr}} ; size, extension, dtype, data, rank, lengths
%Api = type {{[6 x i64], ptr}}                  ; ..., the function that makes an error
%Error = type {{i64, ptr, ptr, i32}}            ; size, extension, message, code

@tables = internal global ptr null
@message = private constant [14 x i8] c"Out of memory\\00"
declare ptr @malloc(i64)
declare void @free(ptr)

define void @use_tables(ptr %tables) {{
  store ptr %tables, ptr @tables
  ret void
}}

define internal ptr @item(ptr %list, i64 %number) alwaysinline {{
  %slot = getelementptr ptr, ptr %list, i64 %number
  %item = load ptr, ptr %slot
  ret ptr %item
}}

define internal ptr @buffer(ptr %list, i64 %number) alwaysinline {{
  %buffers = call ptr @item(ptr %list, i64 4)
  %buffer = call ptr @item(ptr %buffers, i64 %number)
  ret ptr %buffer
}}

define internal ptr @data(ptr %list, i64 %number) alwaysinline {{
  %buffer = call ptr @buffer(ptr %list, i64 %number)
  %field = getelementptr %Buffer, ptr %buffer, i64 0, i32 3
  %data = load ptr, ptr %field
  ret ptr %data
}}

define ptr @handle(ptr %call) #0 {{
entry:
  %error = alloca %Error
{stack}
  %extension = call ptr @item(ptr %call, i64 1)
  %is_plain = icmp eq ptr %extension, null
  br i1 %is_plain, label %begin, label %extended
extended:
  %kind. = getelementptr %Extension, ptr %extension, i64 0, i32 1
  %kind = load i32, ptr %kind.
  %asks_version = icmp eq i32 %kind, 1
  br i1 %asks_version, label %describe, label %begin
describe:
  %metadata = call ptr @item(ptr %extension, i64 3)
  %version = getelementptr %Metadata, ptr %metadata, i64 0, i32 1
  store {{i64, ptr}} {{i64 24, ptr null}}, ptr %version
  %numbers = getelementptr %Metadata, ptr %metadata, i64 0, i32 3
  store [3 x i32] [i32 0, i32 3, i32 0], ptr %numbers
  ret ptr null
begin:
  %inputs = getelementptr %Call, ptr %call, i64 0, i32 5
  %outputs = getelementptr %Call, ptr %call, i64 0, i32 6
  ; The flags have the shape of the batch, or of this device's share of it.
  %flags = call ptr @data(ptr %outputs, i64 {n_outputs})
  %form = call ptr @buffer(ptr %outputs, i64 {n_outputs})
  %rank. = getelementptr %Buffer, ptr %form, i64 0, i32 4
  %rank = load i64, ptr %rank.
  %lengths = call ptr @item(ptr %form, i64 5)
  br label %measure
measure:
  %axis = phi i64 [0, %begin], [%next_axis, %multiply]
  %size = phi i64 [1, %begin], [%product, %multiply]
  %is_measured = icmp eq i64 %axis, %rank
  br i1 %is_measured, label %allocate, label %multiply
multiply:
  %length. = getelementptr i64, ptr %lengths, i64 %axis
  %length = load i64, ptr %length.
  %product = mul i64 %size, %length
  %next_axis = add i64 %axis, 1
  br label %measure
allocate:
  %memory = call ptr @malloc(i64 {memory})
  %is_refused = icmp eq ptr %memory, null
  br i1 %is_refused, label %refuse, label %prepare
refuse:
  store %Error {{i64 28, ptr null, ptr @message, i32 8}}, ptr %error
  %api = call ptr @item(ptr %call, i64 2)
  %create. = getelementptr %Api, ptr %api, i64 0, i32 1
  %create = load ptr, ptr %create.
  %refusal = call ptr %create(ptr %error)
  ret ptr %refusal
prepare:
  %address = ptrtoint ptr %memory to i64
  %negated = sub i64 0, %address
  %gap = urem i64 %negated, {line}
  %scratch = getelementptr i8, ptr %memory, i64 %gap
  %tables = load ptr, ptr @tables
{setup}
  br label %ask
ask:
  %index = phi i64 [0, %prepare], [%following, %note]
  %more = icmp slt i64 %index, %size
  br i1 %more, label %member, label %finish
member:
{before}
  %count = call i64 @one({arguments})
  %failed = icmp slt i64 %count, 0
  br i1 %failed, label %undo, label %note
undo:
{undo}
  br label %note
note:
  %flag = zext i1 %failed to i8
  %flag. = getelementptr i8, ptr %flags, i64 %index
  store i8 %flag, ptr %flag.
  %following = add i64 %index, 1
  br label %ask
finish:
  call void @free(ptr %memory)
  ret ptr null
}}
attributes #0 = {{ nounwind }}
"""
_COPY = "  call void @llvm.memcpy.p0.p0.i64(ptr {}, ptr {}, i64 {}, i1 0)"
_CLEAR = "  call void @llvm.memset.p0.i64(ptr {}, i8 0, i64 {}, i1 0)"


def register(kernel: Kernel, updates: Mapping[int, int]) -> str:
    """Return the name of a custom call that gives a kernel's outputs, then a flag for each member.

    Args:
        updates: for some inputs, the number of an output that may share its buffer. A member that
            fails has those inputs in those outputs, and zeros in the others.
    """
    text = _text(kernel, updates)
    digest = hashlib.sha256(text.encode())
    for table in kernel.tables:
        digest.update(table.data)
    name = f"gridscope_{digest.hexdigest()[:32]}"
    with COMPILING:
        if name not in _registered:
            # The name keeps kernels that differ only in their tables from sharing `@tables`.
            code = compiled(f"; {name}\n{text}")
            tables = np.array([table.ctypes.data for table in kernel.tables], np.uintp)
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address("use_tables"))(tables.ctypes.data)
            handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(code.address("handle"))
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler))
            jax.ffi.register_ffi_target_as_batch_partitionable(name)
            _registered[name] = code, tables, kernel.tables
    return name


def _text(kernel: Kernel, updates: Mapping[int, int]) -> str:
    sizes = [layout.dtype.itemsize for layout in (*kernel.inputs, *kernel.outputs)]
    n_inputs, used = len(kernel.inputs), kernel.scratch_bytes
    stack, setup, before, undo = [], [], [], []
    for n, size in enumerate(sizes):
        side, place = ("inputs", n) if n < n_inputs else ("outputs", n - n_inputs)
        own = f"%given{n}" if n in updates else f"%own{n}"
        setup.append(f"  %array{n} = call ptr @data(ptr %{side}, i64 {place})")
        before.append(f"  {own} = getelementptr [{size} x i8], ptr %array{n}, i64 %index")
        if n in updates:
            # The kernel reads a copy of one member, which stays in the processor's cache.
            if size <= CACHE_LINE:
                stack.append(f"  %own{n} = alloca [{size} x i8], align 16")
            else:
                setup.append(f"  %own{n} = getelementptr i8, ptr %scratch, i64 {used}")
                used += -(-size // CACHE_LINE) * CACHE_LINE
            before.append(_COPY.format(f"%own{n}", own, size))
            undo.append(_COPY.format(f"%own{n_inputs + updates[n]}", f"%own{n}", size))
        elif side == "outputs" and place not in updates.values():
            undo.append(_CLEAR.format(own, size))
    others = [f"call ptr @item(ptr %tables, i64 {n})" for n in range(len(kernel.tables))]
    others += [f"getelementptr i8, ptr %scratch, i64 {offset}" for offset in kernel.scratch]
    setup += [f"  %own{n} = {source}" for n, source in enumerate(others, len(sizes))]
    # Passing an address for each array of each member would take a seventh of a small step.
    return kernel.one.replace(" noinline ", " alwaysinline ", 1) + _TEXT.format(
        stack="\n".join(stack),
        n_outputs=len(kernel.outputs),
        memory=used + CACHE_LINE,
        line=CACHE_LINE,
        setup="\n".join(setup),
        before="\n".join(before),
        arguments=", ".join(f"ptr %own{n}" for n in range(len(sizes) + len(others))),
        undo="\n".join(undo),
    )

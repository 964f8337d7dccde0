"""Single numbers in generated code. Python's operators on them write instructions.

No operation here can trap or give LLVM's "poison", whatever the numbers are. Results at the
edges, such as a division by zero or a shift past the width, are XLA's.
"""

from __future__ import annotations

import operator
import struct
from typing import Any, TypeAlias

import numpy as np

from gridscope.arrays.dtypes import DType

Operand: TypeAlias = "Scalar | int | float"

BOOL, INT64, FLOAT32 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)
TYPES: dict[DType, str] = {
    BOOL: "i1",
    **{np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{np.dtype("f2"): "half", FLOAT32: "float", np.dtype("f8"): "double"},
}
_FOLDS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}

# Both round to the nearest, ties to even. Subnormal halves are whole multiples of 2**-24, which
# is also the spacing of the float32 values just above 0.5.
_CONVERSIONS = """
define float @__extendhfsf2(half %x) nounwind {
  %narrow = bitcast half %x to i16
  %bits = zext i16 %narrow to i32
  %size = and i32 %bits, 32767
  %top = xor i32 %bits, %size
  %sign = shl i32 %top, 16
  %moved = shl i32 %size, 13
  %normal = add i32 %moved, u0x38000000
  %special = or i32 %moved, u0x7F800000
  %count = sitofp i32 %size to float
  %scaled = fmul float %count, 0x3E70000000000000
  %subnormal = bitcast float %scaled to i32
  %is_subnormal = icmp ult i32 %size, 1024
  %is_special = icmp uge i32 %size, 31744
  %finite = select i1 %is_subnormal, i32 %subnormal, i32 %normal
  %unsigned = select i1 %is_special, i32 %special, i32 %finite
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define half @__truncsfhf2(float %x) nounwind {
  %bits = bitcast float %x to i32
  %size = and i32 %bits, u0x7FFFFFFF
  %top = xor i32 %bits, %size
  %sign = lshr i32 %top, 16
  %kept = lshr i32 %size, 13
  %odd = and i32 %kept, 1
  %nudge = add i32 %odd, 4095
  %rebased = sub i32 %size, u0x38000000
  %rounded = add i32 %rebased, %nudge
  %normal = lshr i32 %rounded, 13
  %magnitude = bitcast i32 %size to float
  %lifted = fadd float %magnitude, 0.5
  %lifted_bits = bitcast float %lifted to i32
  %subnormal = sub i32 %lifted_bits, u0x3F000000
  %is_subnormal = icmp ult i32 %size, u0x38800000
  %is_huge = icmp uge i32 %size, u0x47800000
  %is_nan = icmp ugt i32 %size, u0x7F800000
  %finite = select i1 %is_subnormal, i32 %subnormal, i32 %normal
  %number = select i1 %is_huge, i32 31744, i32 %finite
  %unsigned = select i1 %is_nan, i32 32256, i32 %number
  %signed = or i32 %unsigned, %sign
  %narrow = trunc i32 %signed to i16
  %result = bitcast i16 %narrow to half
  ret half %result
}
"""


class Scalar:
    """A register or a literal. `known` is a literal's value, so that it can be folded.

    An index that counts from the end if it is negative has the number that was given as `usual`.
    """

    __slots__ = ("code", "dtype", "known", "text", "usual")

    def __init__(self, code: Any, text: str, dtype: DType, known: Any = None) -> None:
        self.code, self.text, self.dtype, self.known = code, text, dtype, known
        self.usual: Scalar | None = None

    def __str__(self) -> str:
        return f"{TYPES[self.dtype]} {self.text}"

    def like(self, other: Operand) -> Scalar:
        return other if isinstance(other, Scalar) else literal(self.code, other, self.dtype)

    def emit(self, instruction: str, dtype: DType | None = None) -> Scalar:
        return Scalar(self.code, self.code.pure(instruction), dtype or self.dtype)

    def binary(self, name: str, other: Operand, flags: str = "") -> Scalar:
        other = self.like(other)
        if self.dtype.kind == "f":
            return self.emit(f"f{name}{flags} {self}, {other.text}")
        if self.dtype == BOOL:
            name = {"add": "or", "mul": "and"}.get(name, name)
        if name in _FOLDS:
            if self.known is not None and other.known is not None:
                return self.like(_FOLDS[name](self.known, other.known))
            if self.known is not None and name != "sub":
                return other.binary(name, self)
            if other.known == 0:
                return other if name in ("mul", "and") else self
            if other.known == 1 and (name == "mul" or (name == "and" and self.dtype == BOOL)):
                return self
        return self.emit(f"{name} {self}, {other.text}")

    def __add__(self, other: Operand) -> Scalar:
        return self.binary("add", other)

    def __sub__(self, other: Operand) -> Scalar:
        return self.binary("sub", other)

    def __mul__(self, other: Operand) -> Scalar:
        return self.binary("mul", other)

    def __and__(self, other: Operand) -> Scalar:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Scalar:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Scalar:
        return self.binary("xor", other)

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __neg__(self) -> Scalar:
        return self.emit(f"fneg {self}") if self.dtype.kind == "f" else self.like(0) - self

    def compare(self, name: str, other: Operand) -> Scalar:
        other = self.like(other)
        if self.known is not None and other.known is not None:
            return literal(self.code, getattr(operator, name)(self.known, other.known), BOOL)
        if self.dtype.kind == "f":
            test = "fcmp une" if name == "ne" else f"fcmp o{name}"
        else:
            sign = "" if name in ("eq", "ne") else "s" if self.dtype.kind == "i" else "u"
            test = f"icmp {sign}{name}"
        return self.emit(f"{test} {self}, {other.text}", BOOL)

    def equals(self, other: Operand) -> Scalar:
        return self.compare("eq", other)

    def __lt__(self, other: Operand) -> Scalar:
        return self.compare("lt", other)

    def __le__(self, other: Operand) -> Scalar:
        return self.compare("le", other)

    def __gt__(self, other: Operand) -> Scalar:
        return self.compare("gt", other)

    def __ge__(self, other: Operand) -> Scalar:
        return self.compare("ge", other)

    def choose(self, if_true: Scalar, if_false: Operand) -> Scalar:
        if_false = if_true.like(if_false)
        if self.known is not None or if_true.text == if_false.text:
            return if_true if self.known else if_false
        chosen = if_true.emit(f"select {self}, {if_true}, {if_false}")
        if if_false.dtype.kind == "i" and self.code.has_computed(f"icmp slt {if_false}, 0", self):
            chosen.usual = if_false
        return chosen

    def call(self, function: str, *others: Operand | str, dtype: DType | None = None) -> Scalar:
        """Call one of LLVM's intrinsics or a function of C's math library."""
        arguments = [str(self), *(o if isinstance(o, str) else str(self.like(o)) for o in others)]
        result = TYPES[dtype or self.dtype]
        types = ", ".join(argument.split()[0] for argument in arguments)
        self.code.declare(f"declare {result} @{function}({types}) nounwind willreturn memory(none)")
        return self.emit(f"call {result} @{function}({', '.join(arguments)})", dtype)

    def intrinsic(self, name: str, *others: Operand | str) -> Scalar:
        return self.call(f"llvm.{name}.{_suffix(self.dtype)}", *others)

    def extreme(self, name: str, other: Operand) -> Scalar:
        """Return the "min" or "max" of two. A NaN wins."""
        other = self.like(other)
        if self.dtype.kind == "f":
            return self.intrinsic(f"{name}imum", other)
        if self.dtype == BOOL:
            return self | other if name == "max" else self & other
        if self.known is not None and other.known is not None:
            return self.like((max if name == "max" else min)(self.known, other.known))
        return self.intrinsic(("s" if self.dtype.kind == "i" else "u") + name, other)

    def divide(self, name: str, other: Scalar) -> Scalar:
        """Return the quotient ("div") or the remainder ("rem"), rounding toward zero."""
        if self.dtype.kind == "f":
            return self.binary(name, other)
        is_zero = unsafe = other.equals(0)
        if self.dtype.kind == "i":
            unsafe |= self.equals(np.iinfo(self.dtype).min) & other.equals(-1)
        sign = "s" if self.dtype.kind == "i" else "u"
        result = self.binary(sign + name, unsafe.choose(self.like(1), other))
        return is_zero.choose(self.like(-1) if name == "div" else self, result)

    def shift(self, name: str, distance: Operand) -> Scalar:
        """Shift by "shl", "lshr" or "ashr"."""
        last = 8 * self.dtype.itemsize - 1
        bits = self.like(distance).astype(np.dtype(f"u{self.dtype.itemsize}"))
        shifted = self.binary(name, bits.extreme("min", last).astype(self.dtype))
        return shifted if name == "ashr" else (bits <= last).choose(shifted, 0)

    def astype(self, dtype: DType) -> Scalar:
        old = self.dtype
        if old == dtype:
            return self
        if dtype == BOOL:
            return self.compare("ne", 0)
        if self.known is not None and old.kind != "f":
            return literal(self.code, self.known, dtype)
        if old.kind == "f" and dtype.kind != "f":
            name = "fptosi" if dtype.kind == "i" else "fptoui"
            return self.call(f"llvm.{name}.sat.{_suffix(dtype)}.{_suffix(old)}", dtype=dtype)
        if TYPES[old] == TYPES[dtype]:
            return Scalar(self.code, self.text, dtype)
        if dtype.kind == "f" and old.kind != "f":
            name = "sitofp" if old.kind == "i" else "uitofp"
        elif dtype.itemsize < old.itemsize:
            name = "fptrunc" if old.kind == "f" else "trunc"
        else:
            name = {"f": "fpext", "i": "sext"}.get(old.kind, "zext")
        return self.emit(f"{name} {self} to {TYPES[dtype]}", dtype)

    def bitcast(self, dtype: DType) -> Scalar:
        if "f" not in (self.dtype.kind, dtype.kind):
            return self.astype(dtype)
        return self.emit(f"bitcast {self} to {TYPES[dtype]}", dtype)

    def ordered(self) -> Scalar:
        """Return an integer that sorts as this does: both zeros together, and NaN last."""
        if self.dtype.kind != "f":
            return self
        whole = np.dtype(f"i{self.dtype.itemsize}")
        bits = self.bitcast(whole)
        key = (bits < 0).choose(bits.like(np.iinfo(whole).min) - bits, bits)
        return self.equals(self).choose(key, np.iinfo(whole).max)


def literal(code: Any, value: Any, dtype: DType) -> Scalar:
    """Return a number as `dtype`. Integers wrap around."""
    if dtype.kind == "f":
        value = float(dtype.type(value))
        return Scalar(code, f"0x{struct.pack('>d', value).hex()}", dtype, value)
    if dtype.kind == "b":
        return Scalar(code, "true" if value else "false", dtype, int(bool(value)))
    span = 1 << 8 * dtype.itemsize
    signed = (int(value) + span // 2) % span - span // 2
    return Scalar(code, str(signed), dtype, signed if dtype.kind == "i" else signed % span)


def _suffix(dtype: DType) -> str:
    return f"f{8 * dtype.itemsize}" if dtype.kind == "f" else TYPES[dtype]


# The conversions that LLVM calls where a processor has no instruction for float16.
#
# A C compiler would link them from its runtime library. This process may not have that library, so
# a module that uses float16 brings its own, under the names that LLVM expects.


def with_conversions(text: str) -> str:
    """Return a module's text, with the conversions if it uses float16."""
    return text + _CONVERSIONS if " half" in text else text

"""The conversions that LLVM calls where a processor has no instruction for float16.

A C compiler would link them from its runtime library. This process may not have that library, so
a module that uses float16 brings its own, under the names that LLVM expects.
"""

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


def with_conversions(text: str) -> str:
    """Return a module's text, with the conversions if it uses float16."""
    return text + _CONVERSIONS if " half" in text else text

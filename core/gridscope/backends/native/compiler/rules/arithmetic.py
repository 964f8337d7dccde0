"""Primitives that work entry by entry."""

import functools
import operator
from collections.abc import Callable

import numpy as np
from jax import lax

from gridscope.backends.native.compiler import values
from gridscope.backends.native.compiler.code import Index
from gridscope.backends.native.compiler.frame import Frame, Rule
from gridscope.backends.native.compiler.graph import Op
from gridscope.backends.native.compiler.scalars import BOOL, FLOAT32, Scalar
from gridscope.backends.native.compiler.values import Value

_FROM_LLVM = ("ceil", "floor", "sqrt")
_FROM_C = (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh", "erf"),
    *("erfc", "exp", "exp2", "expm1", "lgamma", "log", "log1p", "log2", "nextafter", "pow", "sin"),
    *("sinh", "tan", "tanh"),
)


def _c_function(name: str, x: Scalar, *others: Scalar) -> Scalar:
    wide = np.promote_types(x.dtype, FLOAT32)
    function = x.code.library + name + "f" * (wide == FLOAT32)
    return x.astype(wide).call(function, *(other.astype(wide) for other in others)).astype(x.dtype)


def _abs(x: Scalar) -> Scalar:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).choose(-x, x)


def _sign(x: Scalar) -> Scalar:
    return (x > 0).choose(x.like(1), x if x.dtype.kind == "u" else (x < 0).choose(x.like(-1), x))


def _select(which: Scalar, first: Scalar, *others: Scalar) -> Scalar:
    for number, other in enumerate(others, 1):
        first = (which if which.dtype == BOOL else which >= number).choose(other, first)
    return first


def _integer_power(op: Op, x: Scalar) -> Scalar:
    result = x.like(1)
    for bit in f"{abs(op.params['y']):b}":
        result = result * result * x if bit == "1" else result * result
    return result if op.params["y"] >= 0 else x.like(1).divide("div", result)


def _round(op: Op, x: Scalar) -> Scalar:
    to_even = op.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
    return x.intrinsic("rint" if to_even else "round")


def _compare(name: str, x: Scalar, y: Scalar) -> Scalar:
    if name.endswith("_to"):
        return x.ordered().compare(name.removesuffix("_to"), y.ordered())
    return x.compare(name, y)


def _intrinsic(name: str, x: Scalar) -> Scalar:
    return x.intrinsic(name)


_PLAIN: dict[str, Callable[..., Scalar]] = {
    "abs": _abs,
    "add": operator.add,
    "add_any": operator.add,
    "and": operator.and_,
    "clamp": lambda low, x, high: x.extreme("max", low).extreme("min", high),
    "clz": lambda x: x.intrinsic("ctlz", "i1 false"),
    "div": lambda x, y: x.divide("div", y),
    "is_finite": lambda x: x.intrinsic("fabs") < np.inf,
    "logistic": lambda x: x.like(1).divide("div", _c_function("exp", -x) + 1),
    "max": lambda x, y: x.extreme("max", y),
    "min": lambda x, y: x.extreme("min", y),
    "neg": operator.neg,
    "not": operator.invert,
    "or": operator.or_,
    "population_count": lambda x: x.intrinsic("ctpop"),
    "rem": lambda x, y: _c_function("fmod", x, y) if x.dtype.kind == "f" else x.divide("rem", y),
    "rsqrt": lambda x: x.like(1).divide("div", x.intrinsic("sqrt")),
    "select_n": _select,
    "shift_left": lambda x, y: x.shift("shl", y),
    "shift_right_arithmetic": lambda x, y: x.shift("ashr", y),
    "shift_right_logical": lambda x, y: x.shift("lshr", y),
    "sign": _sign,
    "square": lambda x: x * x,
    "sub": operator.sub,
    "xor": operator.xor,
    **{
        name: functools.partial(_compare, name)
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to")
    },
    **{name: functools.partial(_intrinsic, name) for name in _FROM_LLVM},
    **{name: functools.partial(_c_function, name) for name in _FROM_C},
}
_WITH_OP: dict[str, Callable[..., Scalar]] = {
    "convert_element_type": lambda op, x: x.astype(op.outputs[0].dtype),
    "integer_pow": _integer_power,
    "mul": lambda op, x, y: x.astype(op.outputs[0].dtype) * y.astype(op.outputs[0].dtype),
    "round": _round,
}


def _entrywise(frame: Frame, op: Op, *inputs: Value) -> Value:
    (output,) = op.outputs
    if op.name == "convert_element_type" and inputs[0].dtype == output.dtype:
        return inputs[0]
    fn = _PLAIN.get(op.name) or functools.partial(_WITH_OP[op.name], op)
    return values.mapped(fn, [value.broadcast(output.shape) for value in inputs], output.dtype)


def _bitcast(frame: Frame, op: Op, x: Value) -> Value:
    """Between widths, the narrow array has a last axis of the wide entries' parts."""
    code, (output,) = frame.code, op.outputs
    narrow, wide = sorted([x.dtype.itemsize, output.dtype.itemsize])
    part, whole, count = np.dtype(f"u{narrow}"), np.dtype(f"u{wide}"), wide // narrow
    if count == 1:
        return values.mapped(lambda entry: entry.bitcast(output.dtype), [x], output.dtype)

    def joined(flat: Index) -> Scalar:
        parts = (x.at(flat * count + i).bitcast(part).astype(whole) for i in range(count))
        placed = (bits.shift("shl", 8 * narrow * i) for i, bits in enumerate(parts))
        return functools.reduce(operator.or_, placed).bitcast(output.dtype)

    def taken_apart(flat: Index) -> Scalar:
        entry, place = code.divide(flat, count)
        distance = code.number(place * (8 * narrow)).astype(whole)
        return x.at(entry).bitcast(whole).shift("lshr", distance).astype(part).bitcast(output.dtype)

    at = joined if x.dtype.itemsize == narrow else taken_apart
    return values.computed(at, output.shape, output.dtype, [x])


RULES: dict[str, Rule] = {
    **dict.fromkeys([*_PLAIN, *_WITH_OP], _entrywise),
    **dict.fromkeys(["bitcast_convert_type", "random_wrap", "random_unwrap"], _bitcast),
}

"""Each of the compiler's rules gives what JAX gives, over shapes, dtypes and extreme values."""

import functools
import math

import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

jax = pytest.importorskip("jax")
pytest.importorskip("llvmlite")

import jax.numpy as jnp  # noqa: E402
from gridscope.backends.native.compiler import graph  # noqa: E402
from gridscope.backends.native.compiler.function import CompiledFunction  # noqa: E402
from gridscope.backends.native.compiler.rules import RULES  # noqa: E402
from jax import lax  # noqa: E402
from mock_gpu import as_gpu_kernel  # noqa: E402

pytestmark = pytest.mark.native

INTEGERS = ["int32", "int8", "uint8", "int16", "uint16", "uint32"]
FLOATS = ["float32"]
NUMBERS = [*INTEGERS, *FLOATS]
ANY = [*NUMBERS, "bool"]
# Small arrays live in registers and large ones in loops, so lengths lie on both sides of that.
LENGTHS = [1, 2, 3, 5, 9, 26]


class Draws:
    """Forms and values from a seed. Drawn one by one, the first few would all be trivial."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one_of(self, choices):
        return choices[self.number(0, len(choices) - 1)]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def shape(self, least=0, most=3):
        return tuple(self.one_of(LENGTHS) for _ in range(self.number(least, most)))

    def array(self, shape, dtype, *, extreme=True):
        dtype = np.dtype(dtype)
        values = self.rng.integers(-4 * (dtype.kind != "u"), 9, shape)
        if dtype.kind == "b":
            return np.asarray(values > 2)
        if dtype.kind == "f":
            values = np.where(values % 2, values / 2, self.rng.normal(size=shape))
            edges = [np.inf, -np.inf, np.nan, -0.0, 3e9, -3e9]
        else:
            edges = [np.iinfo(dtype).min, np.iinfo(dtype).max, -1, 8 * dtype.itemsize]
        if extreme:
            values = np.where(self.rng.random(shape) < 0.25, self.rng.choice(edges, shape), values)
        return np.asarray(values).astype(dtype)

    def arrays(self, count, dtypes, least=0, most=3, **how):
        shape, dtype = self.shape(least, most), self.one_of(dtypes)
        return [self.array(shape, dtype, **how) for _ in range(count)]

    def indices(self, shape):
        return self.array(shape, self.one_of(["int32", "int32", "uint32", "int16"]))


def comparisons(d):
    def fn(x, y, z):
        tests = [x == y, x != y, x < y, x <= y, x > y, x >= y]
        picks = [jnp.where(x > y, x, z), jnp.maximum(x, y), jnp.minimum(x, y[..., None].max(-1))]
        return tests, picks, lax.select_n((x > y).astype("i4") + (y > z), x, y, z)

    return fn, d.arrays(3, ANY)


def arithmetic(d):
    def fn(x, y, z):
        plain = [x + y, x - y, x * y, lax.div(x, y), lax.rem(x, y), x // y, x % y, -x, abs(x)]
        return plain, jnp.sign(x), lax.square(x), x**3, lax.clamp(x, y, z)

    return fn, d.arrays(3, INTEGERS)


def bits(d):
    def fn(x, y):
        shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
        counts = lax.clz(x), lax.population_count(x)
        return x & y, x | y, x ^ y, ~x, counts, [shift(x, y) for shift in shifts]

    return fn, d.arrays(2, INTEGERS)


def float_arithmetic(d):
    def fn(x, y):
        roundings = jnp.floor(x), jnp.ceil(x), jnp.round(x), lax.round(x)
        plain = x + y, x - y, x * y, x / y, -x, abs(x), jnp.sign(x), x**-2, lax.rem(x, y)
        return roundings, plain, jnp.isfinite(x), jnp.isnan(x), lax.clamp(x, y, x + 1)

    return fn, d.arrays(2, FLOATS)


def float_functions(d):
    names = (
        "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc erf_inv exp exp2 expm1 lgamma log "
        "log1p logistic rsqrt sin sinh sqrt tan tanh"
    )

    def fn(x, y):
        pairs = lax.atan2(x, y), abs(x) ** y, lax.nextafter(x + 20, y), jnp.log2(x)
        pairs += jnp.polyval(jnp.arange(3.0), x), jnp.sinc(x), jnp.hanning(5), jnp.hypot(x, y)
        wrapped = jax.nn.relu(x), jax.checkpoint(jax.nn.softplus)(x), jax.jit(jax.nn.gelu)(x)
        slope = jax.grad(lambda v: (v * v + v).sum())(x)
        return [getattr(lax, name)(x) for name in names.split()], pairs, wrapped, slope

    return fn, d.arrays(2, FLOATS, extreme=False)


def conversions(d):
    def fn(x):
        raw = x.astype("u1") if x.dtype == bool else x
        parts = lax.bitcast_convert_type(raw, "uint8")
        back = lax.bitcast_convert_type(parts, raw.dtype)
        return [x.astype(dtype) for dtype in [*ANY, "float16"]], parts, back

    return fn, d.arrays(1, ANY)


def rearrangements(d):
    x, y = d.arrays(2, ANY, 1)
    axis, order, step = d.number(0, x.ndim - 1), d.rng.permutation(x.ndim), d.number(1, 3)

    def fn(x, y):
        views = x.transpose(order), jnp.flip(x, axis), x[..., 1::step], x[len(x) // 2 :].ravel()
        joined = jnp.concatenate([x, y[..., :0].sum() + y > 0, y], axis), jnp.stack([x, y], axis)
        repeated = jnp.tile(x, (2, 1, 2)), x.T[None].repeat(2, 0).reshape(-1, len(x))[::-1].T
        pieces = jnp.array_split(x, 2, axis), jnp.unstack(x)[:2]
        return views, joined, repeated, pieces, jnp.indices(x.shape), jnp.empty(3).shape[0] + x

    return fn, [x, y]


def pads(d):
    (x,) = d.arrays(1, ANY, 1)
    edges = [(d.number(-1, 2), d.number(0, 2), d.number(0, 1)) for _ in x.shape]
    edges = [(high, low, gap) if d.one_of([0, 1]) else (low, high, gap) for low, high, gap in edges]
    return lambda x: (lax.pad(x, x.ravel()[0], edges), jnp.pad(x, 1, "edge")), [x]


def dynamic_slices(d):
    (x,) = d.arrays(1, ANY, 1)
    sizes = [d.number(1, length) for length in x.shape]

    def fn(x, new, starts):
        updated = lax.dynamic_update_slice(x, new, list(starts))
        return lax.dynamic_slice(x, list(starts), sizes), updated, jnp.roll(x, starts[0] % 50, 0)

    return fn, [x, d.array(sizes, x.dtype), d.indices(x.ndim)]


def _index_forms(d, x):
    """Return a way to index with two arrays, and such arrays."""
    forms = [lambda i, j: i, lambda i, j: (i, j), lambda i, j: (..., j), lambda i, j: (i, ..., j)]
    forms.append(lambda i, j: (slice(0, 2), i))
    shape = d.shape(0, 2)
    return d.one_of(forms), d.indices(shape), d.indices(shape)


def gathers(d):
    (x,) = d.arrays(1, ANY, 2)
    index, i, j = _index_forms(d, x)
    axis = d.number(0, x.ndim - 1)

    def fn(x, i, j, each):
        modes = [x.at[index(i, j)].get(mode=mode) for mode in ("clip", "fill")]
        window = jax.vmap(
            lambda row, start: lax.dynamic_slice_in_dim(row, start, 1 + len(row) // 2)
        )
        batched = jnp.take_along_axis(x, each, axis), window(x, each.reshape(len(x), -1)[:, 0])
        return x[index(i, j)], modes, batched, jnp.take(x == x[::-1], i, axis)

    return fn, [x, i, j, d.array(x.shape, "int32")]


def scatters(d):
    (x,) = d.arrays(1, NUMBERS, 2, extreme=False)
    index, i, j = _index_forms(d, x)
    mode = d.one_of(["drop", "clip", None])

    def fn(x, i, j, each):
        place, new = x.at[index(i, j)], x[index(j, i)]
        kinds = place.add, place.subtract, place.multiply, place.min, place.max
        combined = [kind(new % 2, mode=mode) for kind in kinds]
        batched = jax.vmap(lambda row, k: row.at[k].set(row[0] + 1, mode=mode))(x, each)
        return place.set(7, mode=mode), place.apply(jnp.negative), combined, batched

    return fn, [x, i, j, d.indices(len(x))]


def reductions(d):
    (x,) = d.arrays(1, ANY, 1)
    axes = tuple(d.rng.permutation(x.ndim)[: d.number(1, x.ndim)].tolist())

    def fn(x):
        plain = [f(x, axes) for f in (jnp.max, jnp.min, jnp.any, jnp.all)]
        small = jnp.nan_to_num(x).clip(-1, 1) if x.dtype.kind == "f" else x
        totals = small.sum(axes), small.prod(axes), x[:0].sum(0)
        places = x.argmax(axes[0]), x.argmin(axes[0]), x.argmax()
        whole = x.astype("i4")
        custom = lax.reduce((whole, whole), (0, 0), lambda a, b: (a[0] ^ b[0], a[1] + b[1]), axes)
        return plain, totals, places, custom, lax.reduce_xor(whole, axes)

    return fn, [x]


def running_totals(d):
    (x,) = d.arrays(1, NUMBERS, 1, extreme=False)
    how = d.number(0, x.ndim - 1), d.one_of([False, True])

    def fn(x):
        totals = [f(x, *how) for f in (lax.cumsum, lax.cummax, lax.cummin)]
        return totals, lax.cumprod(x % 3, *how), lax.cumlogsumexp(x.astype("f4"), *how)

    return fn, [x]


def windows(d):
    (x,) = d.arrays(1, ["int32", "float32"], 1, 2, extreme=False)
    window, steps, gaps, holes = ([d.number(1, most) for _ in x.shape] for most in (3, 2, 2, 2))
    how = window, steps, [(2, d.number(2, 3)) for _ in x.shape], gaps, holes
    least, most = (-np.inf, np.inf) if x.dtype.kind == "f" else (-(2**31), 2**31 - 1)
    kinds = [(0, lax.add), (least, lax.max), (most, lax.min), (1, lambda a, b: a * b)]
    return lambda x: [lax.reduce_window(x, x.dtype.type(v), f, *how) for v, f in kinds], [x]


def products(d):
    batch, rows, inner, columns = d.shape(4, 4)
    dtype = d.one_of(["float32", "int32", "int8", "bool"])
    shapes = (batch, rows, inner), (batch, inner, columns)

    def fn(x, y):
        wide = jnp.dot(x[0], y[0], preferred_element_type="float32" if dtype == "int8" else None)
        return x @ y, wide, jnp.einsum("bri,bic->cr", x, y), x[0, 0] @ x[0, 0]

    return fn, [d.array(shape, dtype, extreme=False) for shape in shapes]


def convolutions(d):
    groups, size = d.number(1, 2), d.number(1, 3)
    grouping = {d.one_of(["feature_group_count", "batch_group_count"]): groups}
    features = 2 * grouping.get("feature_group_count", 1)
    steps, gaps, holes = ([d.number(1, 2), d.number(1, 2)] for _ in range(3))
    shapes = (2, 5, 4, features), (size, 2, 2, d.one_of([2, 16]))

    def fn(x, kernel):
        how = steps, [(1, 2), (0, 1)], gaps, holes, ("NHWC", "HWIO", "NHWC")
        plain = jax.scipy.signal.convolve2d(x[0, ..., 0], kernel[..., 0, 0], "same")
        return lax.conv_general_dilated(x, kernel, *how, **grouping), plain

    return fn, [d.array(shape, "float32", extreme=False) for shape in shapes]


def sorts(d):
    length, dtype = d.one_of([131, 1, 4, 7, 30, 256, 300]), d.one_of(ANY)
    x, y = (d.array((d.number(1, 2), length)[::side], dtype) for side in [d.one_of([1, -1])] * 2)
    axis, k = x.shape.index(length), d.number(1, length)

    def fn(x, y):
        y = y.ravel()[0] != x
        plain = jnp.sort(x, axis), jnp.argsort(x, axis, descending=True), jnp.lexsort((x, y), axis)
        finite = jnp.nan_to_num(x).ravel() + 1
        return plain, lax.top_k(finite, k), jnp.searchsorted(jnp.sort(x.ravel()), x.ravel()[:3])

    return fn, [x, y]


def library_functions(d):
    def fn(x):
        found = jnp.nonzero(x > 2, size=4), jnp.unique(x, size=3), jnp.bincount(x[0], length=5)
        return found, jnp.median(x), jnp.isin(x, x[0]), jax.nn.one_hot(x, 4), jnp.triu(x), x.std()

    return fn, d.arrays(1, ["int32"], 2, 2, extreme=False)


def control_flow(d):
    x, y = d.arrays(2, ["int32", "uint8"], 1)
    reverse = d.one_of([False, True])

    def fn(x, y, n):
        def turn(carry, row):
            return (carry[1] + row, carry[0][::-1]), (carry[0] * 2, row.sum())

        branches = [lambda: (x, y), lambda: (y, x + 1), lambda: (x.at[n].set(0), x)]
        looped = lax.fori_loop(0, n % 5, lambda i, v: (v[1], v[0].at[i].add(1)), (x, y))
        return lax.scan(turn, (x, y), x, reverse=reverse), lax.switch(n, branches), looped

    return fn, [x, y, d.array((), "int32")]


def random_numbers(d):
    shape, random = d.shape(0, 2), jax.random

    def fn(words, seed):
        keys = random.split(random.fold_in(random.wrap_key_data(words), seed), 3)
        draws = random.uniform(keys[0], shape), random.normal(keys[seed], shape)
        draws += (random.randint(keys[1], shape, -3, 1000),)
        return draws, jax.vmap(random.bits)(keys), random.key_data(random.key(seed))

    return fn, [d.array(2, "uint32"), d.array((), "int32")]


CASES = [
    *(comparisons, arithmetic, bits, float_arithmetic, float_functions, conversions),
    *(rearrangements, pads, dynamic_slices, gathers, scatters, reductions, running_totals),
    *(windows, products, convolutions, sorts, library_functions, control_flow, random_numbers),
]


def assert_agrees_with_jax(fn, arguments, compiler=CompiledFunction):
    untouched = [argument.copy() for argument in arguments]
    # On a GPU, XLA's own products are less exact.
    on_cpu = jax.device_put(arguments, jax.devices("cpu")[0])
    compiled = jax.jit(fn).lower(*on_cpu).compile({"xla_backend_optimization_level": 0})
    expected, found = jax.tree.leaves(compiled(*on_cpu)), compiler(fn)(*arguments)
    for number, pair in enumerate(zip(jax.tree.leaves(found), expected, strict=True)):
        own, other = map(np.asarray, pair)
        if own.dtype.kind == "f":
            close = {"rtol": 2e-5, "atol": 2e-5, "err_msg": f"result {number}"}
            np.testing.assert_allclose(own, other, strict=True, **close)
        else:
            np.testing.assert_array_equal(own, other, f"result {number}", strict=True)
    for argument, before in zip(arguments, untouched, strict=True):
        np.testing.assert_array_equal(argument, before)


def check_case(case, share, salt, compiler=CompiledFunction):
    # Each example compiles twice, and a smaller seed would be no simpler, so nothing is shrunk.
    @settings(max_examples=math.ceil(settings().max_examples * share), phases=[Phase.generate])
    @given(st.integers(0, 2**32 - 1))
    def check(seed):
        fn, arguments = case(Draws([seed, salt, *case.__name__.encode()]))
        note([jax.typeof(argument) for argument in arguments])
        assert_agrees_with_jax(fn, arguments, compiler)

    check()


@pytest.mark.parametrize("case", CASES)
def test_rules_agree_with_jax(case):
    check_case(case, 0.04, salt=0)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_rules_agree_with_jax_on_more_forms(case):
    check_case(case, 0.12, salt=1)


def on_gpu(lanes, **settings):
    return functools.partial(as_gpu_kernel, lanes, **settings)


@pytest.mark.gpu
@pytest.mark.parametrize("lanes", [4, pytest.param(64, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES)
def test_rules_agree_with_jax_on_a_gpus_lanes(case, lanes):
    check_case(case, 0.04, salt=lanes, compiler=on_gpu(lanes))


@pytest.mark.slow
def test_the_cases_reach_every_rule():
    reached = set()
    for case in CASES:
        fn, arguments = case(Draws(0))
        reached |= {op.name for op in graph.trace(fn, *arguments)[0].walk()}
    # Which of these JAX makes depends on its version and on the dtypes drawn.
    varying = {"empty", "empty2", "log2", "eq_to", "lt_to", "le_to", "stack", "unstack", "tile"}
    assert set(RULES) - reached - varying == {"fail_if", "unspecified"}


@pytest.mark.parametrize(
    ("dtype", "length", "rows"), [("u1", 26, 200), ("f4", 7, 9), ("i2", 3, 5), ("?", 33, 4)]
)
def test_rows_copied_with_wide_moves_spill_on_nothing(dtype, length, rows):
    d = Draws(length)
    table, edge = d.array((rows, length), dtype), d.array((3, 5), dtype)

    def fn(given, i, edge):
        def framed(x):
            return jnp.concatenate([edge, x.at[i].get(mode="clip").reshape(3, -1), edge], 1)

        return (
            framed(jnp.asarray(table)),
            framed(given),
            jnp.asarray(table).at[i.T].get(mode="fill"),
        )

    i = np.resize([rows - 1, -1, 0, rows, -rows - 1, 2**31 - 1, 1, -(2**31), -rows, 2], (3, 4))
    assert_agrees_with_jax(fn, [table, i.astype(np.int32), edge])


STEPS = {
    "poke": lambda a, b, n: a.at[n % 3, b[0, 0] % 4].add(b[1, n % 4] + 1),
    "row": lambda a, b, n: a.at[n % 3].set(b[(n + 1) % 3]),
    "mix": lambda a, b, n: jnp.where(a % 3 == 0, b, a * 3 + n),
    "flip": lambda a, b, n: a[::-1, ::-1],
    "turn": lambda a, b, n: a.T.reshape(a.shape),
    "join": lambda a, b, n: jnp.concatenate([b[2:], a[:2]]),
    "total": lambda a, b, n: a - b.sum(0),
    "copy": lambda a, b, n: b,
}
SLOTS = st.integers(0, 2)
PROGRAMS = st.recursive(
    st.lists(st.tuples(st.sampled_from(list(STEPS)), SLOTS, SLOTS, SLOTS), min_size=1, max_size=3),
    lambda inner: st.lists(
        st.tuples(st.sampled_from(["if", "for", "while", "then"]), inner, inner, SLOTS),
        min_size=1,
        max_size=2,
    ),
    max_leaves=8,
)


def interpret(program, arrays, n):
    """Update three arrays, in ways that tempt the compiler to overwrite what is still needed."""
    for name, first, second, slot in program:

        def body(own, i, first=first, slot=slot, outer=arrays):
            new = interpret(first, own, i)
            return [*new[:2], new[2] + outer[slot]] if slot else new

        if name in STEPS:
            new = STEPS[name](arrays[first], arrays[second], n)
            arrays = [new if place == slot else old for place, old in enumerate(arrays)]
        elif name == "if":
            branches = [lambda a, p=p: interpret(p, a, n) for p in (first, second)]
            arrays = lax.cond((n + slot) % 2 == 0, *branches, arrays)
        elif name == "then":
            arrays = interpret(second, body(arrays, n), n)
        else:
            count = 3 if name == "for" else n % 4
            arrays = lax.fori_loop(0, count, lambda i, own, body=body: body(own, i), arrays)
    return arrays


@pytest.mark.parametrize("lanes", [None, pytest.param(4, marks=pytest.mark.gpu)])
@settings(max_examples=settings().max_examples // 2)
@given(PROGRAMS, st.integers(0, 11))
def test_updates_in_place_never_change_an_array_that_is_still_needed(lanes, program, n):
    arrays = np.random.default_rng(n).integers(0, 99, (3, 3, 4), np.int32)
    fn = lambda n, *arrays: interpret(program, list(arrays), n)  # noqa: E731
    compiler = on_gpu(lanes, updates={1: 0, 2: 2}) if lanes else CompiledFunction
    assert_agrees_with_jax(fn, [np.array(n, np.int32), *arrays], compiler)


@pytest.mark.gpu
def test_a_result_is_not_overwritten_while_an_update_in_place_still_reads_it():
    def fn(x):
        # It is built where the second result belongs, since it is too large for shared memory.
        draft = x.at[0, 0].add(1)
        return draft[::-1], draft.at[1, 1].set(-1)

    x = np.arange(2000, dtype=np.int32).reshape(40, 50)
    assert_agrees_with_jax(fn, [x], on_gpu(8, updates={0: 0}))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bool", "int8", "int16", "int32", "uint32"])
def test_lanes_share_out_large_arrays_of_any_width(dtype):
    d = Draws(0)

    def fn(x, i):
        flat, new = x.ravel()[:50], x.ravel()[50:150]
        turned = x.transpose(1, 0, 2)[::-1, :, ::-1], jnp.where(x > x[0], x, x[:, :1])
        totals = [] if dtype == "bool" else [f(new) for f in (flat.at[i].add, flat.at[i].max)]
        return turned, totals, flat.at[i].min(new), flat.at[i].set(x[0, 0, 0]), x.max(), x.argmin()

    arguments = d.array((13, 16, 6), dtype), d.rng.integers(-60, 60, 100, np.int32)
    assert_agrees_with_jax(fn, arguments, on_gpu(4))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint32", "float32"])
def test_long_rows_with_ties_sort_stably(dtype):
    rng = np.random.default_rng(0)
    x = (rng.integers(-40, 40, (2, 300)) * 0x01010101).astype(dtype)
    y = rng.integers(-2, 2, x.shape, np.int32) << 16
    assert_agrees_with_jax(lambda x, y: (jnp.argsort(x), jnp.lexsort((x, y))), [x, y])

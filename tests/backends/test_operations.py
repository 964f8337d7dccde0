"""Every primitive has the meaning that `gs.Backend` states, however it is run.

Each row draws a rule and its arrays, and works out the right answer by a plain model of its own.
"""

import functools

import gridscope as gs
import numpy as np
import pytest
from backend_modes import REFUSED, assert_everywhere, plain
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

DTYPES = st.sampled_from(["bool", "int8", "uint8", "int16", "int32", "float32"])
INDEX_DTYPES = st.sampled_from(["int8", "uint8", "int16", "int32", "uint32"])
# One shape is large, since JAX updates small arrays in another way.
SHAPES = st.sampled_from([(3,), (2, 3), (130, 2), (1, 2, 2)])
TRUTHS = st.sampled_from([np.False_, np.True_, np.int32(0), np.int32(-2)])
ROWS = {}


def row(fn):
    ROWS[fn.__name__] = st.composite(fn)()
    return fn


def arrays(shape=SHAPES, dtype=DTYPES):
    def of(dtype):
        low, high = {"bool": (0, 1), "int8": (-99, 99), "uint8": (0, 250)}.get(dtype, (-300, 300))
        # Halves add up exactly, in any order.
        scale = 0.5 if dtype == "float32" else 1
        values = hnp.arrays(np.int32, shape, elements=st.integers(low, high))
        return values.map(lambda drawn: (drawn * scale).astype(dtype))

    return dtype.flatmap(of)


def indices(draw, length, shape):
    """Draw integers that are in range, negative or out of range."""
    dtype = np.dtype(draw(INDEX_DTYPES))
    low, high = max(np.iinfo(dtype).min, -length - 3), min(np.iinfo(dtype).max, length + 3)
    edges = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return draw(hnp.arrays(dtype, shape, elements=st.integers(low, high) | st.sampled_from(edges)))


def from_start(index, length):
    return int(index) + (length if index < 0 else 0)


def common(*values):
    dtype = np.result_type(*values)
    return np.dtype(np.float32) if dtype == np.float64 else dtype


@row
def constant(draw):
    values = draw(st.sampled_from([[1, -2], [[0.5]], [True], 7, np.arange(3), np.uint8([9])]))
    dtype = draw(st.sampled_from([None, np.int16, np.float32]))
    own = np.asarray(values).dtype
    narrow = {"int64": np.int32, "float64": np.float32}.get(own.name, own)
    return lambda b, _: b.constant(values, dtype), [np.True_], np.array(values, dtype or narrow)


@row
def take(draw):
    table = draw(arrays())
    index = indices(draw, len(table), draw(st.sampled_from([(), (3,), (2, 1), (0,)])))
    rows = [min(max(from_start(i, len(table)), 0), len(table) - 1) for i in index.ravel()]
    expected = table[np.array(rows, int).reshape(index.shape)]
    if index.shape == () and draw(st.booleans()):
        return lambda b, table: b.take(table, int(index)), [table], expected
    return lambda b, table, index: b.take(table, index), [table, index], expected


@row
def windows(draw):
    array, corners = draw(arrays((4, 5))), indices(draw, 5, (3, 2))
    starts = [(min(max(int(r), 0), 2), min(max(int(c), 0), 2)) for r, c in corners]
    expected = np.array([array[r : r + 2, c : c + 3] for r, c in starts])
    return lambda b, a, c: b.windows(a, c, (2, 3)), [array, corners], expected


@row
def set_rows(draw):
    array, value = draw(arrays()), draw(arrays((), st.sampled_from(["bool", "int8", "int32"])))
    index, expected = indices(draw, len(array), draw(st.sampled_from([(), (), (3,)]))), array.copy()
    for place in (from_start(i, len(array)) for i in index.ravel()):
        if 0 <= place < len(array):
            expected[place] = value.astype(array.dtype)
    if draw(st.booleans()):
        return lambda b, a, v: b.set(a, index.tolist(), v), [array, value], expected
    return lambda b, a, i, v: b.set(a, i, v), [array, index, value], expected


@row
def set_parts(draw):
    array = draw(arrays((3, 4)))
    index, expected = indices(draw, 4, ()), array.copy()
    lead = draw(st.sampled_from([..., slice(1, None), slice(None, None, -2), -1, [0, 2]]))
    if 0 <= from_start(index, 4) < 4:
        expected[lead, from_start(index, 4)] = 1
    return lambda b, a, i: b.set(a, (lead, i), 1), [array, index], expected


@row
def set_masked(draw):
    array = draw(arrays((3, 2), st.just("int16")))
    mask = draw(hnp.arrays(bool, draw(st.sampled_from([(3,), (3, 2)]))))
    rest = draw(st.sampled_from([(), (1,)])) if mask.ndim == 1 else ()
    expected, count = array.copy(), int(mask.sum())
    is_one_each = count and (rest or mask.ndim == 2) and draw(st.booleans())
    expected[mask, *rest] = value = np.arange(count, dtype=np.int32) if is_one_each else np.int32(7)
    return lambda b, a, m: b.set(a, (m, *rest), value), [array, mask], expected


@row
def scatter(draw):
    array = draw(arrays())
    index = indices(draw, array.size, draw(st.sampled_from([(), (3,), (2, 2), (0,)])))
    places = np.array([from_start(i, array.size) for i in index.ravel()], int)
    values, expected = (places % 7).astype(np.int32), array.copy()
    for place, value in zip(places, values, strict=True):
        if 0 <= place < array.size:
            expected.flat[place] = value
    values = values.reshape(index.shape)
    if draw(st.booleans()) and index.size:
        return lambda b, a, v: b.scatter(a, index.tolist(), v), [array, values], expected
    return lambda b, a, i, v: b.scatter(a, i, v), [array, index, values], expected


@row
def any_all_and_sum(draw):
    array = draw(arrays(st.sampled_from([(3,), (2, 5), (0, 2), (4, 1, 2)])))
    axis = draw(st.sampled_from([None, 0, -1]))
    total = array.astype(float).sum(axis).astype("f4" if array.dtype.kind == "f" else "i4")
    expected = (array != 0).any(axis), (array != 0).all(axis), total
    return lambda b, a: (b.any(a, axis), b.all(a, axis), b.sum(a, axis)), [array], expected


@row
def pad(draw):
    array = draw(arrays(st.sampled_from([(3,), (2, 3), (0, 2)])))
    extra = [draw(st.integers(0, 2)) for _ in array.shape]
    shape = tuple(int(side) for side in np.add(array.shape, extra))
    return lambda b, a: b.pad(a, shape), [array], np.pad(array, [(0, more) for more in extra])


@row
def join(draw):
    shapes = st.sampled_from([(2,), (1, 3), (2, 2, 2), (2, 0), (1, 130)])
    pieces, dtype = draw(st.lists(arrays(shapes), min_size=1, max_size=3)), np.float32
    rows = [
        [value for piece in pieces for value in np.ravel(piece[i % len(piece)])] for i in (0, 1)
    ]
    return lambda b, *pieces: b.join(pieces, dtype, 2), pieces, np.array(rows, dtype)


@row
def select(draw):
    truth, new, old = draw(TRUTHS), draw(arrays((2,))), draw(arrays((2,)))
    ranks = {"b": 0, "i": 1, "u": 1, "f": 2}
    dtype = common(new, old) if ranks[new.dtype.kind] > ranks[old.dtype.kind] else old.dtype
    expected = {"x": (new if truth else old).astype(dtype)}
    return lambda b, c, n, o: b.select(c, {"x": n}, {"x": o}), [truth, new, old], expected


@row
def either(draw):
    truth, yes, no = draw(TRUTHS), draw(arrays(st.sampled_from([(), (2,)]))), draw(arrays((2,)))
    expected = np.broadcast_to(yes if truth else no, 2).astype(common(yes, no))
    return lambda b, c, y, n: b.either(c, lambda: y, lambda: n), [truth, yes, no], expected


@row
def when(draw):
    truth, new, old, rare = (
        draw(TRUTHS),
        draw(arrays((2,))),
        draw(arrays((2,))),
        draw(st.booleans()),
    )
    expected = ((new if truth else old).astype(common(new, old)), old)

    def rule(backend, truth, new, old):
        return backend.when(truth, lambda pair: (new, pair[1]), (old, old), rare=rare)

    return rule, [truth, new, old], expected


@row
def switch(draw):
    results = [draw(arrays(())) for _ in range(3)]
    index = indices(draw, 3, ())
    expected = results[min(max(from_start(index, 3), 0), 2)].astype(common(*results))

    def rule(backend, index, first, second, third):
        return backend.switch(index, [lambda same: same, lambda _: second, lambda _: third], first)

    return rule, [index, *results], expected


@row
def shortcut(draw):
    counts = draw(arrays((2,)))

    def rule(backend, counts):
        return backend.shortcut(lambda: counts, lambda: counts, np.zeros(2, np.int8))

    return rule, [counts], counts.astype(common(counts, np.int8))


@row
def fori_loop(draw):
    count, start = draw(st.integers(0, 3)), draw(arrays((2,), st.sampled_from(["bool", "int16"])))
    step = draw(arrays((), st.sampled_from(["int16", "int32", "float32"])))
    expected = (start + float(step) * count + sum(range(count))).astype(common(start, step))

    def rule(backend, start, step):
        return backend.fori_loop(count, lambda i, total: total + step + i, start)

    return rule, [start, step], expected


@row
def while_loop(draw):
    limit = np.int32(draw(st.integers(0, 4)))
    step = draw(st.sampled_from([np.int8(1), np.int32(2), np.float32(0.5), 1.5]))
    dtype = np.float32 if isinstance(step, float) else common(step, np.int8)

    def rule(backend, limit):
        return backend.while_loop(lambda x: x < limit, lambda x: x + step, np.int8(0))

    return rule, [limit], np.array(np.ceil(limit / step) * step, dtype)


@row
def materialize(draw):
    array = draw(arrays())
    return lambda b, a: b.materialize({"a": a}), [array], {"a": array}


def mixed(word):
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        word = (word ^ word >> shift) * factor % 2**32
    return word ^ word >> 16


def block(key, counter):
    high = mixed((int(key[0]) + (counter + 1) * 0x9E3779B9) % 2**32)
    low = mixed(int(key[1]) ^ high)
    return mixed((high + low) % 2**32), low


def bits(key, shape):
    return np.array([block(key, i)[0] for i in range(np.prod(shape, dtype=int))], int).reshape(
        shape
    )


KEYS = hnp.arrays(np.uint32, 2)


@row
def random_keys(draw):
    key, number = draw(KEYS), np.int32(draw(st.integers(-2, 2**31 - 1)))
    counters = 0x4000_0000, 0x4000_0001, 0x8000_0000 + int(number)
    expected = [np.array(block(key, counter), np.uint32) for counter in counters]

    def rule(backend, key, number):
        return [*gs.Random(backend).split(key), gs.Random(backend).fold_in(key, number)]

    return rule, [key, number], expected


@row
def random_numbers(draw):
    key, shape = draw(KEYS), draw(st.sampled_from([(), (3,), (0,), (2, 2)]))
    ends = st.integers(-3, 3) | st.sampled_from([-(2**31), 2**31 - 1])
    low, high, drawn = draw(ends), draw(ends), bits(key, shape)
    fractions = ((drawn >> 8) / 2**24).astype(np.float32)
    integers = np.array(low + drawn % max(high - low, 1), np.int32)

    def rule(backend, key, traced_low, traced_high):
        random = gs.Random(backend)
        whole = (
            random.randint(key, low, high, shape),
            random.randint(key, traced_low, traced_high, shape),
        )
        return (
            random.bits(key, shape),
            whole,
            random.uniform(key, shape),
            random.bernoulli(key, 0.5, shape),
        )

    expected = drawn.astype(np.uint32), (integers, integers), fractions, fractions < 0.5
    return rule, [key, np.int32(low), np.int32(high)], expected


@row
def random_choices(draw):
    key, mask = draw(KEYS), draw(hnp.arrays(bool, st.sampled_from([(0,), (4,), (2, 2)])))
    drawn = bits(key, (mask.size,))
    order = np.array(sorted(range(mask.size), key=drawn.__getitem__), np.int32)
    chosen = np.int32(max(np.flatnonzero(mask), key=lambda i: drawn[i] >> 1, default=0))

    def rule(backend, key, mask):
        return gs.Random(backend).permutation(key, mask.size), gs.Random(backend).choice(key, mask)

    return rule, [key, mask], (order, chosen)


@pytest.mark.parametrize("name", ROWS)
@settings(max_examples=max(6, settings().max_examples // 5))
@given(data=st.data())
def test_every_backend_gives_the_stated_result(name, data):
    rule, arguments, expected = data.draw(ROWS[name])
    assert_everywhere(rule, *arguments, gives=expected)


def test_the_table_has_a_row_for_every_primitive():
    primitives = {name for name in vars(gs.Backend) if not name.startswith("_")}
    assert {name for name in primitives if not any(name in row for row in ROWS)} == {"is_concrete"}


THREE, ONE = np.arange(3, dtype=np.int32), np.int32(1)
CASES = {
    "wide and narrow": (
        lambda b, x: b.either(x == 1, lambda: np.int32(300), lambda: np.int8(0)),
        np.int32(300),
    ),
    "a number that fits": (
        lambda b, x: b.either(x == 1, lambda: 5, lambda: np.int8(0)),
        np.int8(5),
    ),
    "one that does not": (
        lambda b, x: b.either(x == 1, lambda: 300, lambda: np.int8(0)),
        np.int32(300),
    ),
    "a half": (
        lambda b, x: b.switch(x, [lambda v: v, lambda v: v + np.float32(0.5)], x),
        np.float32(1.5),
    ),
    "negative set": (lambda b, x: b.set(THREE, -x, 9), np.int32([0, 1, 9])),
    "negative take": (lambda b, x: b.take(THREE, -x), np.int32(2)),
    "plain scatter": (lambda b, x: b.scatter(THREE * x, 1, 5), np.int32([0, 5, 2])),
    "narrowing write": (lambda b, x: b.set(np.zeros(1, np.int8), 0, x * 300), np.int8([44])),
    "endless loop not taken": (
        lambda b, x: b.when(x == 2, lambda v: b.while_loop(lambda w: w > 0, lambda w: w, v), x),
        ONE,
    ),
    "is_concrete": (lambda b, x: np.bool_(b.is_concrete(THREE)), np.True_),
    "two shapes": (lambda b, x: b.either(x == 1, lambda: THREE, lambda: THREE[:2]), REFUSED),
    "two structures": (lambda b, x: b.when(x == 2, lambda v: (v, v), x), REFUSED),
    "growing loop": (lambda b, x: b.fori_loop(2, lambda i, v: v[None], x), REFUSED),
    "many conditions": (lambda b, x: b.when(x == THREE, lambda v: v, x), REFUSED),
    "float take": (lambda b, x: b.take(THREE, x * np.float32([1, 0])), REFUSED),
    "float set": (lambda b, x: b.set(THREE, x * np.float32(1), 0), REFUSED),
    "float switch": (lambda b, x: b.switch(x * np.float32(1), [lambda v: v], x), REFUSED),
    "empty table": (lambda b, x: b.take(THREE[:0], x), REFUSED),
    "too many axes": (lambda b, x: b.set(THREE, (x, x), 0), REFUSED),
    "short mask": (lambda b, x: b.set(THREE, THREE[:2] == x, 0), REFUSED),
    "short padding": (lambda b, x: b.pad(THREE * x, (2,)), REFUSED),
    "vast constant": (lambda b, x: b.constant([2**40]), REFUSED),
}


@pytest.mark.parametrize("name", CASES)
def test_the_edges_are_the_same_everywhere(name):
    rule, expected = CASES[name]
    assert_everywhere(rule, ONE, gives=expected)


@pytest.mark.parametrize("place", [5, 2**31, 2**32 - 1])
def test_an_unsigned_index_never_counts_from_the_end(place):
    table, index = np.arange(7, dtype=np.int32), np.array([place, 1], np.uint32)
    written = np.where(np.isin(table, [place, 1]), -1, table)

    def rule(backend, table, index):
        changed = backend.set(table, index, -1), backend.scatter(table, index, -1)
        return backend.take(table, index), *changed

    assert_everywhere(rule, table, index, gives=(table[[min(place, 6), 1]], written, written))


def test_windows_are_blocks_that_stay_inside(backend):
    backend, array = gs.get_backend(backend), np.arange(20, dtype=np.int32).reshape(4, 5)
    found = backend.windows(array, np.int32([[1, 1], [-1, 9]]), (2, 3))
    assert found.tolist() == [array[1:3, 1:4].tolist(), array[:2, 2:].tolist()]
    with pytest.raises(gs.PluginError, match="cannot cut"):
        backend.windows(array, np.int32([[0, 0]]), (5, 1))


def test_an_index_past_31_bits_is_out_of_range():
    array, far = np.arange(6, dtype=np.int32).reshape(2, 3), np.uint32([[2**32 - 1, 0]])
    assert_everywhere(lambda b, a: b.scatter(a, [2**32 - 1], 9), array, gives=array)
    assert_everywhere(lambda b, a: b.set(a, [2**32 - 1], 9), array, gives=array)
    assert_everywhere(lambda b, a, c: b.windows(a, c, (1, 3)), array, far, gives=array[None, 1:])


@pytest.mark.jax
@pytest.mark.parametrize("count", [6, 3000])
def test_the_last_write_to_a_place_wins_on_a_device_that_keeps_no_order(count, monkeypatch):
    import jax

    backend, rng = gs.get_backend("jax"), np.random.default_rng(0)
    monkeypatch.setattr(type(backend), "_writes_in_order", lambda self: False)
    rows, columns = rng.integers(-2, 2, (2, count), np.int32)
    rows[:2], values = 50, np.arange(1, count + 1, dtype=np.int32)

    def rule(backend, array, rows, columns):
        return (
            backend.scatter(array, rows * 3 + columns, values),
            backend.set(array, (rows[2:, None] % 3, columns[:3]), values[2:, None] + values[:3]),
            backend.set(array, (slice(None), columns), values),
        )

    arguments = np.zeros((60, 4), np.int32), rows, columns
    found = jax.jit(functools.partial(rule, backend))(*arguments)
    assert plain(found) == plain(rule(gs.get_backend("numpy"), *arguments))
    kept = backend._unless_overwritten([np.array([1, 2, 1, 3]), np.array([0, 0, 0, 9])], [4, 9])
    assert kept[:3].tolist() == [4, 2, 1]

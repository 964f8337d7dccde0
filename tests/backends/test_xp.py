"""The functions of `xp` give the same dtypes and values on NumPy, on JAX and in machine code."""

import pickle

import gridscope as gs
import numpy as np
import pytest
from backend_modes import MODES, run
from small_grids import after, grid

_draws = np.random.default_rng(0)
ARRAYS = {
    "ties": _draws.integers(-2, 4, 40).astype(np.int32),
    "other": _draws.integers(-3, 36, 40).astype(np.int32) * (np.arange(40) % 5 > 0),
    "square": _draws.integers(-4, 9, (5, 5)).astype(np.int32),
    "halves": (np.arange(-20, 20) / 2).astype(np.float32),
    "small": _draws.integers(1, 127, 40).astype(np.int8),
    "mask": _draws.random((5, 5)) < 0.3,
}

# Each row is evaluated with `xp` and the arrays above.
CALLS = {
    "ties": """
        xp.argsort(ties)
        xp.argsort(ties, stable=False)
        xp.argsort(ties, descending=True)
        xp.argsort(square // 4, axis=0, descending=True)
        xp.argsort(square // 4, axis=None)
        xp.sort(square, axis=0, descending=True)
        xp.argpartition(ties, 7), xp.argpartition(square // 4, -2, axis=0)
        xp.partition(ties, 7), xp.partition(square, 1, axis=0)
        xp.lexsort((ties, other // 9)), xp.argmax(ties), xp.argmin(square, axis=1)
        xp.searchsorted(xp.sort(ties), other, side="right", method="compare_all")
        xp.digitize(ties, xp.arange(3)), xp.median(ties), xp.percentile(ties, 30)
    """,
    "dtypes": """
        xp.zeros(2), xp.ones(2, int), xp.full(2, 3), xp.eye(2), xp.linspace(0, 1, 3)
        xp.array([1, 2]), xp.asarray([0.5]), xp.where(mask, 1, 0), xp.where(mask, square, 0.5)
        xp.arange(40) * 2**30 > 0
        xp.sum(small), xp.sum(mask), xp.prod(ties + 9), xp.count_nonzero(mask), xp.mean(ties)
        xp.cumsum(small), xp.cumsum(small.astype("u1")), xp.cumsum(mask), xp.cumprod(small)
        xp.cumsum(small, dtype="i1"), xp.cumulative_sum(small), xp.maximum.accumulate(ties)
        xp.sqrt(small), xp.exp(mask), xp.arctan2(small, small[::-1]), xp.modf(small)
        xp.sqrt(small.astype("f2") * 0), xp.divide(ties, 4), xp.add.reduce(ties)
        xp.add.at(other, ties, 1, inplace=False)
        xp.square(mask), xp.left_shift(mask, mask), xp.reciprocal(small)
        xp.convolve(ties, other), xp.trapezoid(small)
        xp.linalg.norm(square), xp.indices((2, 2)), xp.unravel_index(xp.abs(other), (6, 6))
    """,
    "edges": """
        xp.round(halves), xp.rint(halves), xp.floor(halves), xp.trunc(halves), xp.round(ties)
        xp.left_shift(ties, other), xp.right_shift(ties, other)
        xp.floor_divide(ties, other), xp.divmod(ties, other), xp.mod(ties, other)
        xp.fmod(ties, other), xp.floor_divide(halves, 3), xp.floor_divide(small, 0)
        xp.floor_divide(small.astype("u1"), other.astype("u1"))
        xp.take(square, other), xp.take(halves[:9], other), xp.take(mask, other)
        xp.take(square, ties * 3, axis=0, fill_value=7), xp.take(square, ties * 3, axis=-1)
        xp.take(square, other, mode="clip"), xp.take(square, other, mode="wrap")
        xp.take_along_axis(square, square, 0), xp.take_along_axis(square, -square, 1, mode="clip")
    """,
    "sizes": """
        xp.nonzero(mask, size=3), xp.nonzero(mask, size=20, fill_value=(5, 6))
        xp.where(mask, size=20), xp.argwhere(mask, size=20, fill_value=-1)
        xp.flatnonzero(mask, size=20, fill_value=25)
        xp.unique(ties, True, True, True, size=9), xp.unique(ties, size=9, fill_value=-9)
        xp.unique_values(other, size=4), xp.unique(square // 9, axis=1, size=6)
        xp.setdiff1d(other, ties, size=40), xp.union1d(ties, ties + 1, size=9)
        xp.intersect1d(other, ties, size=9), xp.setxor1d(ties, ties + 1, size=4, fill_value=7)
        xp.compress(mask[0], square, axis=1, size=4), xp.extract(mask, square, size=20)
        xp.bincount(ties, length=3), xp.bincount(ties, halves, length=9)
        xp.repeat(square, xp.abs(ties[:5]), 1, total_repeat_length=17)
    """,
    "shapes": """
        xp.diagonal(square), xp.diagonal(square, 1), xp.diag(square), xp.diag(ties)
        xp.trace(square), xp.tril(square), xp.kron(square, square), xp.corrcoef(square)
        xp.fill_diagonal(square, 3, inplace=False), xp.put(ties, other, 9, inplace=False)
        xp.i0(halves * 4), xp.roll(square, ties[0], 1), xp.rot90(square), xp.isin(ties, other)
        [xp.pad(square, 2, mode) for mode in ("edge", "wrap", "reflect", "maximum")]
    """,
}


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("mode", [mode for mode in MODES if mode in ("jit", "native")])
@pytest.mark.parametrize("subject", CALLS)
def test_functions_agree_with_numpy_s(subject, mode):
    rows = [row.strip() for row in CALLS[subject].strip().splitlines()]

    def rule(backend, *arrays):
        names = {"xp": backend.xp, **dict(zip(ARRAYS, arrays, strict=True))}
        return [eval(row, names) for row in rows]

    results = (run(each, rule, ARRAYS.values()) for each in ("numpy", mode))
    for row, *pair in zip(rows, *results, strict=True):
        gs.tree_map(
            lambda ours, theirs, row=row: np.testing.assert_allclose(
                ours, theirs, *[1e-5 * (ours.dtype.kind == "f")] * 2, err_msg=row, strict=True
            ),
            *pair,
        )


def test_ties_keep_their_order_and_totals_do_not_wrap_round(backend):
    xp = gs.get_backend(backend).xp
    assert xp.argsort(xp.arange(40) % 2).tolist() == [*range(0, 40, 2), *range(1, 40, 2)]
    assert xp.cumsum(xp.full(3, 100, np.int8)).tolist() == [100, 200, 300]
    assert pickle.loads(pickle.dumps(xp)) is xp


@pytest.mark.native
@pytest.mark.skipif("native" not in MODES, reason="needs llvmlite")
def test_a_table_that_a_hook_computes_for_machine_code_is_the_same():
    from gridscope.backends.native.operations import BACKEND

    order = BACKEND.xp.argsort(ARRAYS["ties"])
    assert (order.dtype, order.tolist()) == ("i4", ARRAYS["ties"].argsort(stable=True).tolist())


def test_an_array_s_own_argsort_is_refused_where_it_meets_ties():
    def sorting(sort):
        return grid(["+ +"], tick=lambda world, state: state.replace(agent_dir=sort(state)))

    with pytest.raises(gs.PluginError, match=r"tick.*line \d+ of .*test_xp.py.*world.xp.argsort"):
        sorting(lambda state: state.agent_inv.argsort())
    for sort in (lambda s: s.agent_inv.argsort(stable=True), lambda s: s.agent_pos[:, 1].argsort()):
        assert after(sorting(sort), "noop noop").agent_dir.tolist() == [0, 1]


def test_numpy_keeps_64_bits_where_it_is_given_them():
    xp = gs.get_backend("numpy").xp
    wide = xp.zeros(1, np.int64), xp.arange(2, dtype="int64"), xp.full(1, 2**40)
    wide += xp.maximum(wide[2], 0), xp.where(True, wide[2], 0), xp.stack([wide[2]])
    assert {array.dtype.name for array in (*wide, xp.asarray([2**32 + 1]))} == {"int64"}


@pytest.mark.parametrize("name", ["minimum", "maximum"])
def test_choosing_between_two_numbers_gives_what_numpy_gives(name):
    ours, numpy_s = getattr(gs.get_backend("numpy").xp, name), getattr(np, name)
    for first in map(np.int32, (-(2**31), -1, 7)):
        for second in (-3, 7, 2**31 - 1, np.int32(2), np.int8(2), True, np.float16(0.5)):
            chosen, expected = ours(first, second), numpy_s(first, second)
            assert (chosen, chosen.dtype.kind) == (expected, expected.dtype.kind)
            assert type(chosen) is type(expected) or expected.itemsize > 4
    with pytest.raises(OverflowError):
        ours(np.int32(1), 2**31)

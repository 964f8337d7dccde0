"""The stand-alone operations: examples, laws, and a cell-by-cell model of the rules."""

from collections import deque

import gridscope as gs
import numpy as np
import pytest
from gridscope_arc import Operation, ops
from hypothesis import given
from hypothesis import strategies as st

SIDES = st.sampled_from([1, 2, 3, 5, 8, 9, 17, 30, 31, 32])
SEEDS = st.integers(0, 2**32 - 1)


def cells(text):
    return np.array([[int(char) for char in row] for row in text.split("/")])


def padded(grid, canvas=32):
    return np.pad(grid, [(0, n) for n in np.subtract(canvas, grid.shape)], constant_values=-1)


def searched(grid, start):
    """A plain breadth-first search."""
    region, queue = {start}, deque([start])
    while queue:
        r, c = queue.popleft()
        for cell in ((r + 1, c), (r - 1, c), (r, c + 1), (r, c - 1)):
            is_inside = 0 <= cell[0] < len(grid) and 0 <= cell[1] < grid.shape[1]
            if is_inside and cell not in region and grid[cell] == grid[start]:
                region.add(cell)
                queue.append(cell)
    return tuple(np.array(list(region)).T)


def modelled(grid, mask, op, clipboard, original):
    """The rules on an unpadded grid, sharing nothing with the bit planes."""
    grid, (height, width) = grid.copy(), grid.shape
    inside = mask[:height, :width]
    chosen = np.argwhere(inside)
    corners = chosen if len(chosen) else np.array([(0, 0), (height - 1, width - 1)])
    (top, left), (bottom, right) = corners.min(0), corners.max(0)
    box = grid[top : bottom + 1, left : right + 1]
    if op in (28, 30):
        clipboard = np.zeros_like(clipboard)
        clipboard[:height, :width] = grid * inside
    if op < 10:
        grid[inside] = op
    elif op < 20 and len(chosen) == 1:
        grid[searched(grid, (top, left))] = op - 10
    elif 20 <= op <= 23:
        box[:] = np.roll(box, 1 if op % 2 else -1, axis=(op - 20) // 2)
    elif op in (24, 25) and len(box) == box.shape[1]:
        box[:] = np.rot90(box, -1 if op == 24 else 1).copy()
    elif op in (26, 27):
        box[:] = np.flip(box, 27 - op).copy()
    elif op == 29 and clipboard.any():
        y, x = np.argwhere(clipboard).min(0)
        rows, columns = chosen.T
        grid[rows, columns] = np.pad(clipboard, (0, 128))[rows - top + y, columns - left + x]
    elif op in (30, 31):
        grid[inside if len(chosen) or op == 30 else ...] = 0
    elif op == 32:
        grid = original
    elif op == 33 and mask.any():
        r, c = np.argwhere(mask)[-1]
        grid = np.pad(grid, (0, 128))[: r + 1, : c + 1]
    return grid, clipboard


def random_case(rng, canvas):
    sides = np.array(canvas)
    grid, original = (rng.integers(10, size=rng.integers(1, sides + 1)) for _ in range(2))
    grid = np.where(rng.random(grid.shape) < rng.random(), 7, grid)
    mask, clipboard = np.zeros(canvas, bool), np.zeros(canvas, int)
    top, left = rng.integers(grid.shape if rng.random() < 0.8 else canvas)
    height, width = rng.integers(1, sides + 1)
    square = min(height, *(grid.shape - np.array([top, left])))
    height, width = [(0, 0), (1, 1), (square, square), (height, width)][rng.integers(4)]
    mask[top : top + height, left : left + width] = True
    mask &= rng.random(mask.shape) < rng.choice([1, 1, 0.5])
    corner = clipboard[rng.integers(sides[0] + 1) :, rng.integers(sides[1]) :]
    corner[:] = rng.integers(10, size=corner.shape)
    return grid, mask, clipboard, original


def any_operation(grid, mask, op, clipboard, original):
    return ops.apply(grid, mask, op, clipboard=clipboard, input=original)


@pytest.mark.parametrize(
    ("backend", "canvas"),
    [
        *(
            ("numpy", c)
            for c in [(5, 5), (32, 32), (1, 33), (3, 128), (70, 5), (40, 70), (128, 128)]
        ),
        pytest.param("jax", (32, 32), marks=pytest.mark.jax),
        pytest.param("jax", (9, 70), marks=[pytest.mark.jax, pytest.mark.slow]),
    ],
    ids=str,
)
def test_every_operation_follows_the_model_and_leaves_the_padding(backend, canvas):
    apply = any_operation if backend == "numpy" else pytest.importorskip("jax").jit(any_operation)
    rng = np.random.default_rng(canvas)
    for op in [*range(35), *range(20, 34)] * (12 if max(canvas) <= 32 else 4):
        grid, mask, clipboard, original = random_case(rng, canvas)
        wanted, copied = modelled(grid, mask, op, clipboard, original)
        found = apply(padded(grid, canvas), mask, op, clipboard, padded(original, canvas))
        assert np.array_equal(found[0], padded(wanted, canvas)), Operation(op)
        assert np.array_equal(found[1], copied), Operation(op)


@pytest.mark.parametrize(
    ("function", "direction", "result"),
    [
        (ops.move, "up", "456/789/123"),
        (ops.move, "down", "789/123/456"),
        (ops.move, "left", "231/564/897"),
        (ops.move, "right", "312/645/978"),
        (ops.rotate, "clockwise", "741/852/963"),
        (ops.rotate, "anticlockwise", "369/258/147"),
        (ops.flip, "horizontal", "321/654/987"),
        (ops.flip, "vertical", "789/456/123"),
    ],
)
def test_directions_are_the_named_ones(function, direction, result):
    everything = ops.select_bbox(0, 0, 29, 29)
    found = function(padded(cells("123/456/789"), 30), everything, direction)
    assert np.array_equal(found, padded(cells(result), 30))


def test_the_named_functions_are_their_operations():
    grid, chosen = cells("103/456"), ops.select_bbox(1, 2, 0, 1, canvas=(2, 3))
    left = ops.select_bbox(0, 0, 1, 1, canvas=(2, 3))
    assert np.array_equal(ops.fill(grid, chosen, 9), cells("199/499"))
    assert np.array_equal(ops.clear(grid, chosen), cells("100/400"))
    assert np.array_equal(ops.copy(grid, chosen), cells("003/056"))
    assert np.array_equal(ops.cut(grid, chosen), (cells("100/400"), cells("003/056")))
    assert np.array_equal(ops.paste(grid, left, cells("003/056")), cells("033/566"))
    grown = ops.resize(padded(cells("123/456/789"), 30), ops.select_point(1, 3))
    assert np.array_equal(grown, padded(cells("1230/4560"), 30))


@given(
    SIDES, SEEDS, st.sampled_from([(24,) * 4, (25,) * 4, (24, 25), (26, 26), (27, 27), (20, 21)])
)
def test_turns_and_flips_that_cancel_are_the_identity(side, seed, operations):
    rng = np.random.default_rng(seed)
    start = grid = rng.integers(10, size=(32, 32))
    top, left = rng.integers(33 - side, size=2)
    box = ops.select_bbox(top, left, top + side - 1, left + side - 1, canvas=32)
    for operation in operations:
        grid, _ = ops.apply(grid, box, operation)
    assert np.array_equal(grid, start)


@given(SIDES, SIDES, SEEDS, st.floats(0.5, 1))
def test_flood_fill_is_a_breadth_first_search(height, width, seed, density):
    rng = np.random.default_rng(seed)
    grid = np.where(rng.random((height, width)) < density, 0, rng.integers(1, 3, (height, width)))
    start = tuple(rng.integers(grid.shape))
    found = ops.flood_fill(padded(grid), ops.select_point(*start, canvas=32), 9)
    grid[searched(grid, start)] = 9
    assert np.array_equal(found, padded(grid))


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize(("canvas", "length"), [((30, 30), 465), ((10, 100), 505)])
def test_flood_fill_reaches_the_end_of_a_snake(turns, canvas, length):
    snake = np.ones(canvas, int)
    snake[::2] = snake[1::4, -1] = snake[3::4, 0] = 0
    start = np.zeros(canvas, bool)
    start[0, 0] = True
    found = ops.flood_fill(np.rot90(snake, turns), np.rot90(start, turns), 5)
    assert np.count_nonzero(found == 5) == np.count_nonzero(snake == 0) == length


def test_similarity_counts_target_cells_and_solved_needs_the_size():
    assert ops.similarity(cells("12/40"), cells("123/456")) == 0.5
    assert ops.similarity(padded(cells("0")), cells("00")) == 0.5
    assert ops.similarity(cells("123/456/789"), cells("1")) == 1
    assert not ops.is_solved(cells("123/456/789"), cells("1"))
    assert ops.is_solved(padded(cells("12")), cells("12"))
    assert ops.similarity(np.ones((40, 3), int), np.ones((1, 100), int)) == np.float32(0.03)


def test_coordinates_are_clamped():
    assert np.argwhere(ops.select_point(-3, 2**40)).tolist() == [[0, 29]]
    assert np.argwhere(ops.select_bbox(35, 1, 28, 1)).tolist() == [[28, 1], [29, 1]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ops.fill([[1]], [[True]], 10), "color is 10"),
        (lambda: ops.apply([[1]], [[True]], 35), "operation is 35"),
        (lambda: ops.move([[1]], [[True]], "upp"), "Did you mean 'up'"),
        (lambda: ops.fill([[1, 12]], [[True, True]], 1), "12 at row 0, column 1"),
        (lambda: ops.fill([[1, -1], [1, 1]], [[True] * 2] * 2, 1), "1 at row 1, column 1"),
        (lambda: ops.fill([[1.5]], [[True]], 1), "must hold integers"),
        (lambda: ops.fill([[1]], ops.select_point(0, 0), 1), "selection has shape"),
        (lambda: ops.similarity(np.zeros((129, 1), int), [[1]]), r"shape \(129, 1\)"),
        (lambda: ops.select_point(0.5, 0), "must hold integers"),
        (lambda: ops.fill(np.array([["1"]]), [[True]], 1), "must hold integers"),
        (lambda: ops.fill(np.ones((1, 1), int).dtype, [[True]], 1), "must hold integers"),
        (lambda: ops.fill(np.int8, [[True]], 1), "must hold integers"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(gs.GridscopeError, match=words):
        call()


@pytest.mark.jax
def test_the_decoders_and_the_similarity_can_be_jitted_alone():
    import jax

    grid = padded(cells("12/34"), 30)
    for function, arguments in [
        (ops.select_point, (3, 40)),
        (ops.select_bbox, (9, 2, -1, 5)),
        (ops.select_mask, (grid > 2,)),
        (ops.similarity, (grid, cells("13"))),
        (ops.is_solved, (grid, cells("12/34"))),
    ]:
        assert np.array_equal(jax.jit(function)(*arguments), function(*arguments))


@pytest.mark.jax
def test_every_grid_operation_can_be_traced_alone():
    import jax

    grid, mask = np.zeros((4, 5), np.int32), np.ones((4, 5), bool)
    extra = {"fill": [1], "flood_fill": [1], "move": [1], "rotate": [1], "paste": [grid]}
    for name in [*extra, "flip", "copy", "cut", "clear", "resize"]:
        result = jax.eval_shape(getattr(ops, name), grid, mask, *extra.get(name, []))
        assert {(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(result)} == {
            (grid.shape, grid.dtype)
        }

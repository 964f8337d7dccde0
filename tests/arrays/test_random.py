"""The random generator: its statistics, and the same bits on both backends."""

import itertools

import gridscope as gs
import numpy as np
import pytest
from gridscope import testing
from hypothesis import given
from stepping import assert_same

RANDOM = gs.Random(gs.get_backend("numpy"))
KEY = np.array([0, 0], np.uint32)


def keys_of(pairs):
    return np.array(list(pairs), np.uint32)


def bits_of(words):
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8).reshape(len(words), -1), axis=1)


@pytest.mark.jax
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("number", [7, -1, 2**32 - 1, np.int32(7), np.array(7, np.int16)])
def test_known_numbers_fold_in_as_traced_ones_do_and_give_no_warning(number):
    import jax

    random, key = gs.Random(gs.get_backend("jax")), np.array([2**32 - 1] * 2, np.uint32)
    traced = jax.jit(random.fold_in)(key, np.asarray(number).astype(np.uint32))
    assert random.fold_in(key, number).tolist() == traced.tolist()
    assert RANDOM.fold_in(key, number).tolist() == traced.tolist()


def assert_uniform(values, bins):
    """Chi-squared must be within five standard deviations of its mean, on either side."""
    counts = np.bincount(np.ravel(values).astype(int), minlength=bins)
    assert len(counts) == bins
    chi_squared = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert abs(chi_squared - (bins - 1)) < 5 * (2 * (bins - 1)) ** 0.5


def successive_keys(count):
    return itertools.accumulate(range(count - 1), lambda key, _: RANDOM.split(key)[0], initial=KEY)


STREAMS = {
    "one key": lambda n: RANDOM.bits(KEY, n),
    "neighbouring seeds": lambda n: [RANDOM.bits(k) for k in keys_of((0, i) for i in range(n))],
    "neighbouring high words": lambda n: [
        RANDOM.bits(k) for k in keys_of((i, 0) for i in range(n))
    ],
    "seeds far apart": lambda n: [RANDOM.bits(k) for k in keys_of((0, i << 18) for i in range(n))],
    "one split": lambda n: [RANDOM.bits(key) for key in RANDOM.split(KEY, n)],
    "successive splits": lambda n: [RANDOM.bits(RANDOM.split(k)[1]) for k in successive_keys(n)],
    "folds": lambda n: [RANDOM.bits(RANDOM.fold_in(KEY, i)) for i in range(n)],
}


@pytest.mark.parametrize("stream", STREAMS)
def test_draws_are_uniform_and_independent_of_their_neighbours(stream):
    words = np.array(STREAMS[stream](8192))
    for shift in (0, 8, 16, 24):
        assert_uniform((words >> shift) & 255, 256)
    for shift in (0, 28):
        nibbles = (words >> shift) & 15
        assert_uniform(nibbles[:-1] * 16 + nibbles[1:], 256)
    signs = bits_of(words) * 2.0 - 1
    correlations = signs[:-1].T @ signs[1:] / len(words) ** 0.5
    assert np.abs(correlations).max() < 5
    assert len(set(words.tolist())) >= len(words) - 1


def test_each_bit_of_a_key_flips_each_bit_of_what_it_gives_half_the_time():
    def outputs(keys):
        return bits_of(np.array([[*RANDOM.split(key, 1)[0], RANDOM.bits(key)] for key in keys]))

    keys = keys_of((0, seed * 3) for seed in range(300))
    plain = outputs(keys)
    for flip in keys_of(divmod(1 << bit, 2**32) for bit in range(64)):
        share = (outputs(keys ^ flip) ^ plain).mean(axis=0)
        assert np.abs(share - 0.5).max() < 5.5 * 0.5 / len(keys) ** 0.5, flip


def test_neighbouring_seeds_share_no_run_of_draws():
    pairs = [(0, n) for n in range(16)] + [(n, 0) for n in range(1, 16)]
    words = np.concatenate([RANDOM.bits(key, 256) for key in keys_of(pairs)])
    assert len(set(words.tolist())) >= len(words) - 1


def test_splits_and_folds_of_neighbouring_seeds_all_differ():
    keys = keys_of((0, seed) for seed in range(200))
    children = [child for key in keys for child in RANDOM.split(key, 5)]
    children += [RANDOM.fold_in(key, number) for key in keys for number in range(5)]
    assert len({key.tobytes() for key in [*keys, *children]}) == 200 * 11


def test_the_distributions_are_right():
    assert_uniform(RANDOM.randint(KEY, -3, 34, 20_000) + 3, 37)
    assert_uniform(RANDOM.uniform(KEY, (200, 100)) * 50, 50)
    assert abs(RANDOM.bernoulli(KEY, 0.02, 50_000).mean() - 0.02) < 0.003
    assert RANDOM.bernoulli(KEY, 1, 1000).all()
    assert not RANDOM.bernoulli(KEY, 0, 1000).any()
    keys = keys_of((0, seed) for seed in range(2400))
    orders = list(itertools.permutations(range(4)))
    assert_uniform([orders.index(tuple(RANDOM.permutation(key, 4))) for key in keys], 24)
    allowed = np.arange(60).reshape(6, 10) % 3 == 0
    chosen = np.array([RANDOM.choice(key, allowed) for key in keys])
    assert allowed.ravel()[chosen].all()
    assert_uniform(chosen // 3, 20)


def test_a_range_of_millions_shows_no_bias():
    span = 3 * 2**20
    assert_uniform(RANDOM.randint(KEY, 0, span, 20_000) // (span // 24), 24)


def all_draws(random, key):
    return {
        "split": random.split(key, 3),
        "fold_in": random.fold_in(key, key[1] >> 1),
        "bits": (random.bits(key), random.bits(key, (2, 3))),
        "randint": (
            random.randint(key, -2, 5),
            random.randint(key, 0, np.array([1, 2**31 - 1]), 2),
        ),
        "uniform": (random.uniform(key), random.uniform(key, 4)),
        "bernoulli": random.bernoulli(key, 0.3, 4),
        "permutation": random.permutation(key, 6),
        "choice": random.choice(key, np.arange(6) > 1),
    }


@pytest.mark.jax
@pytest.mark.parametrize("x64", [False, True])
def test_both_backends_draw_the_same_bits(x64):
    import jax

    jitted = jax.jit(lambda key: all_draws(gs.Random(gs.get_backend("jax")), key))

    @given(testing.seeds(), testing.seeds())
    def agree(high, low):
        key = np.array([high, low], np.uint32)
        assert_same(jitted(key), all_draws(RANDOM, key))

    with jax.enable_x64(x64):
        agree()

"""Gymnasium's seeding contract, on every adapter that holds its own state."""

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from hypothesis import given
from hypothesis import strategies as st

TALLY = gs.make("tally", plugins=[toy_scopes])
every_adapter = pytest.mark.parametrize(
    "make",
    [gs.parallel_env, gs.gymnasium_env, lambda env: gs.vector_env(env, 3)],
    ids=["parallel", "gymnasium", "vector"],
)


def keys_after(env, *seeds):
    found = []
    for seed in seeds:
        env.reset(seed=seed)
        found.append(np.ravel(env.functional_state.rng_key).tolist())
    return found


@every_adapter
@pytest.mark.parametrize("seed", [0, 7, 2**32 - 1])
def test_a_seed_gives_the_functional_envs_episodes(make, seed):
    first = TALLY.reset(seed)[0].rng_key
    second = TALLY.reset(first)[0].rng_key
    assert [key[:2] for key in keys_after(make(TALLY), seed, None)] == [[*first], [*second]]


@every_adapter
def test_every_bit_of_a_long_seed_counts(make):
    seeds = [0, *(2**bit for bit in range(0, 130, 3))]
    keys = keys_after(make(TALLY), *seeds)
    assert len({tuple(key) for key in keys}) == len(seeds)
    assert keys == keys_after(make(TALLY), *seeds)


@every_adapter
def test_the_reported_seed_replays_an_unseeded_run(make):
    env = make(TALLY)
    keys = keys_after(env, None, None)
    assert keys == keys_after(make(TALLY), env.np_random_seed, None)
    assert keys != keys_after(make(TALLY), None, None)


@every_adapter
def test_a_seed_also_seeds_the_generator_and_a_plain_reset_leaves_it(make):
    env, wanted = make(TALLY), np.random.default_rng(2**100)
    env.reset(seed=2**100)
    assert env.np_random.random() == wanted.random()
    env.reset()
    assert (env.np_random.random(), env.np_random_seed) == (wanted.random(), 2**100)


@every_adapter
def test_an_assigned_generator_decides_the_next_episodes(make):
    def keys(seed_before, seed):
        env = make(TALLY)
        env.reset(seed=seed_before)
        env.np_random = np.random.default_rng(seed)
        assert env.np_random_seed == -1
        return keys_after(env, None, None)

    assert keys(0, 5) == keys(1, 5) != keys(0, 6)


@given(seed=st.integers(0, 2**128).filter(lambda seed: seed % 2**32 < 2**32 - 2))
def test_a_vector_env_counts_up_from_its_seed(seed):
    singles = keys_after(gs.gymnasium_env(TALLY), seed, seed + 1, seed + 2)
    envs = gs.vector_env(TALLY, 3)
    for given_seed in (seed, [seed, seed + 1, seed + 2]):
        assert keys_after(envs, given_seed) == [np.ravel(singles).tolist()]


def test_counting_up_wraps_at_32_bits_as_it_always_has():
    envs = gs.vector_env(TALLY, 2)
    assert keys_after(envs, 2**32 - 1) == keys_after(envs, [2**32 - 1, 0])


@every_adapter
@pytest.mark.parametrize("seed", [-1, -(10**5000), 1.0, "0", True], ids=range(5))
def test_a_bad_seed_is_refused_and_changes_nothing(make, seed):
    env = make(TALLY)
    env.reset(seed=3)
    with pytest.raises(gs.ConfigError, match="not a seed"):
        env.reset(seed=seed)
    assert env.np_random_seed == 3

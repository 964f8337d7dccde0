"""Ways to run an env that are the same on both backends."""

import re

import gridscope as gs
import numpy as np
import pytest
from gridscope.arrays.tree import named_leaves, tree_index, tree_stack


def compiled(env, fn):
    """Return `fn`, jitted if `env` is on JAX."""
    if env.config.backend == "numpy":
        return fn
    import jax

    return jax.jit(fn)


def numbers(env, *names):
    return np.array([env.action_names.index(name) for name in names], np.int32)


def play(env, state, *joint_actions):
    """Step through strings such as "up noop", and return the last step's result."""
    for names in joint_actions:
        result = env.step(state, numbers(env, *names.split()))
        state = result.state
    return result


def as_numpy(tree):
    return gs.tree_map(np.asarray, tree)


def each(fn, *rows):
    """Do what `jax.vmap(fn)(*rows)` does, one row after another."""
    _, first = next(named_leaves(rows))
    return tree_stack([fn(*tree_index(rows, n)) for n in range(len(first))])


def fails(message, fn, *arguments):
    """Compiled code raises an error of JAX's, and perhaps only once its result is read."""
    import jax

    with pytest.raises(Exception, match=re.escape(message)):
        jax.block_until_ready(fn(*arguments))


def assert_same(actual, expected):
    """Integers must match exactly and floats within 1e-5, with equal shapes and dtypes."""
    actual, expected = dict(named_leaves(actual)), dict(named_leaves(expected))
    assert actual.keys() == expected.keys()
    for name, leaf in actual.items():
        found, wanted = np.asarray(leaf), np.asarray(expected[name])
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), name
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5, err_msg=name)
        else:
            np.testing.assert_array_equal(found, wanted, err_msg=name)

"""Ways to run an env that are the same on both backends."""

import gridscope as gs
import numpy as np
from gridscope.arrays.tree import named_leaves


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

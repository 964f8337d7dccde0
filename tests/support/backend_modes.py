"""Run one rule, `rule(backend, *arrays)`, in each way that gridscope can."""

import functools
import importlib.util

import gridscope as gs
import numpy as np
from gridscope.arrays.tree import named_leaves

MODES = ["numpy"]
if importlib.util.find_spec("jax"):
    MODES += ["eager", "jit", "jit(vmap)"]
if importlib.util.find_spec("llvmlite"):
    MODES += ["native"]

REFUSED = "refused"


def run(mode, rule, arrays):
    if mode == "numpy":
        return rule(gs.get_backend("numpy"), *arrays)
    if mode == "native":
        from gridscope.backends.native.compiler.function import CompiledFunction
        from gridscope.backends.native.operations import BACKEND

        return CompiledFunction(BACKEND.entry(functools.partial(rule, BACKEND)))(*arrays)
    import jax

    fn = functools.partial(rule, gs.get_backend("jax"))
    # Optimising takes most of the time on programs this small.
    jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
    if mode == "eager":
        return fn(*map(jax.numpy.asarray, arrays))
    if mode == "jit":
        return jit(fn)(*arrays)
    # Beside an env of zeros, so that the two may take different branches.
    batch = [np.stack([np.zeros_like(array), array]) for array in arrays]
    return gs.tree_map(lambda leaf: np.asarray(leaf)[1], jit(jax.vmap(fn))(*batch))


def plain(tree):
    """Return each leaf's dtype, shape and values, which compare with `==`."""
    arrays = {name: np.asarray(leaf) for name, leaf in named_leaves(tree)}
    return {name: (a.dtype.name, a.shape, a.tolist()) for name, a in arrays.items()}


def outcome(mode, rule, *arrays):
    try:
        return plain(run(mode, rule, arrays))
    except gs.GridscopeError:
        return REFUSED


def assert_everywhere(rule, *arrays, gives):
    expected = gives if gives is REFUSED else plain(gives)
    for mode in MODES:
        assert outcome(mode, rule, *arrays) == expected, mode

"""The uncompiled side of a native env, which checks arguments, words errors and draws."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from gridscope.arrays.backend import Backend, get_backend
from gridscope.arrays.tree import is_traced, tree_map
from gridscope.backends.jax.operations import JaxBackend, JaxRuntime
from gridscope.engine.pipeline import Pipeline
from gridscope.errors import PluginError

T = TypeVar("T")
P = ParamSpec("P")


class _ReturningNumpy(JaxRuntime):
    def entry(self, fn: Callable[P, T]) -> Callable[P, T]:
        on_jax = super().entry(fn)

        def run(*arguments: P.args, **keywords: P.kwargs) -> T:
            result = on_jax(*arguments, **keywords)
            return result if is_traced(result) else tree_map(np.array, result)

        return run


def host_pipeline(build: Callable[[Backend], Pipeline]) -> Pipeline:
    """Build on NumPy, or else on JAX, for rules that use what only JAX has, such as `.at`."""
    try:
        return build(get_backend("native"))
    except PluginError as error:
        try:
            return build(JaxBackend(_ReturningNumpy()))
        except PluginError:
            raise error from error.__cause__

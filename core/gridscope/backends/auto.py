"""NumPy for short use, and machine code for long. It also finds each backend's executor."""

import importlib.util
import pkgutil
import sys
import warnings
from collections.abc import Callable
from typing import Any, Self

from gridscope.arrays.backend import get_backend
from gridscope.arrays.tree import is_traced
from gridscope.backends.executor import COMPILING, Build, Executor, Job, Reader
from gridscope.backends.numpy.executor import NumpyExecutor
from gridscope.errors import GridscopeError, PluginError, PluginWarning

# NumPy takes about as long for so many steps as it takes to import JAX.
STEPS_BEFORE_COMPILING = 2000
_LONG_USE = sys.maxsize

_EXECUTORS = {
    "auto": "auto:AutoExecutor",
    "numpy": "numpy.executor:NumpyExecutor",
    "jax": "jax.executor:JaxExecutor",
    "native": "native.executor:NativeExecutor",
}


def open_executor(backend: str, build: Build, rebuild: Build) -> Executor:
    with COMPILING:
        get_backend(backend)  # It says what to install.
        kind = pkgutil.resolve_name(f"gridscope.backends.{_EXECUTORS[backend]}")
        return kind.open(build, rebuild)


class AutoExecutor(NumpyExecutor):
    """It counts steps rather than seconds, so that a program always changes over at one place."""

    takes = ("threads",)
    serves_jax = True
    _n_steps = 0
    _has_warned = False
    _settled: Executor | None = None

    @classmethod
    def open(cls, build: Build, rebuild: Build) -> Self:
        executor = cls(build(get_backend("auto")))
        executor._rebuild = rebuild
        return executor

    @property
    def is_settled(self) -> bool:
        return self._settled is not None

    def chosen(self, n_steps: int) -> Executor:
        if self._settled is None:
            self._n_steps += n_steps
            if self._n_steps <= STEPS_BEFORE_COMPILING:
                return self
            with COMPILING:
                self._settled = self._settled or self._compiled()
        return self._settled

    def method(
        self, job: Job, read: Reader | None = None, *, flags: bool = False
    ) -> Callable[..., Any]:
        on_numpy = job(self.env)

        def plain(*arguments: Any) -> Any:
            return (self.on_jax.method(job) if is_traced(arguments) else on_numpy)(*arguments)

        return self._changing(plain, lambda executor: executor.method(job, read, flags=flags), 1)

    def function(self, job: Job) -> Callable[..., Any]:
        def plain(*arguments: Any) -> Any:
            return self.on_jax.function(job)(*arguments)

        return self._changing(plain, lambda executor: executor.function(job), _LONG_USE)

    def _changing(
        self, plain: Callable[..., Any], make: Callable[[Executor], Any], n_steps: int
    ) -> Callable[..., Any]:
        """Return `plain`, until machine code is due. A call counts as so many steps."""
        run: Callable[..., Any]

        def counting(*arguments: Any) -> Any:
            nonlocal run
            executor = self.chosen(_LONG_USE if is_traced(arguments) else n_steps)
            if not executor.compiles:
                run = plain if self._settled else run
                return plain(*arguments)
            compiled = make(executor)
            try:
                result, run = compiled(*arguments), compiled
            except PluginError as error:
                result, run = plain(*arguments), plain
                if not self._has_warned:
                    self._has_warned = True
                    warn_of_fallback("This", error)
            return result

        run = counting
        return lambda *arguments: run(*arguments)

    def code(self, job: Job, stage: str, *examples: Any) -> str:
        executor = self.chosen(_LONG_USE)
        code = executor.code if executor.compiles else super().code
        return code(job, stage, *examples)

    def _compiled(self) -> Executor:
        if not all(map(importlib.util.find_spec, ("jax", "equinox", "llvmlite"))):
            return self
        try:
            get_backend("native")
            from gridscope.backends.native.executor import NativeExecutor

            executor = NativeExecutor(self.env, self._rebuild, self._rebuild)
        except GridscopeError as error:
            warn_of_fallback("This env", error)
            return self
        executor.may_fall_back = True
        return executor


def warn_of_fallback(what: str, cause: object) -> None:
    message = (
        f"{what} cannot be compiled, so it runs on NumPy, which is much slower, or inside JAX as "
        f"with backend='jax'. {cause}"
    )
    warnings.warn(message, PluginWarning, stacklevel=3)

"""Call a compiled function as one would a jitted one: trees of arrays in, fresh ones out."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from gridscope.backends.executor import COMPILING
from gridscope.backends.native.compiler.calls import Caller
from gridscope.backends.native.compiler.kernel import Kernel

_NARROWER = {np.dtype(f"{kind}8"): np.dtype(f"{kind}4") for kind in "iuf"}


class CheckFailed(Exception):
    """A `fail_if` fired. `index` is the first member of the batch for which it did."""

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self.index = index


class CompiledFunction:
    """`fn`, compiled when it is first called with each form of arguments. Threads may share it."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._programs: dict[Any, _Compiled] = {}

    def __call__(self, *trees: Any) -> Any:
        """Return `fn(*trees)`. Results with no axis are NumPy's scalars."""
        leaves, structure = _flatten(trees)
        return self._program(structure, leaves, 0).run(leaves, None)

    def over_batch(self, *trees: Any) -> Any:
        """Apply `fn` along the first axis of every array."""
        leaves, structure = _flatten(trees)
        sizes = {leaf.shape[:1] for leaf in leaves}
        if len(sizes) != 1 or sizes & {(), (0,)}:
            raise ValueError(f"A batch needs one first axis that is not empty, but has {sizes}.")
        return self._program(structure, leaves, 1).run(leaves, len(leaves[0]))

    def kernel(self, *trees: Any) -> Kernel:
        leaves, structure = _flatten(trees)
        return self._program(structure, leaves, 0).kernel

    def _program(
        self, structure: Any, leaves: Sequence[np.ndarray], batch_axes: int
    ) -> "_Compiled":
        forms = tuple([(leaf.shape[batch_axes:], leaf.dtype) for leaf in leaves])
        program = self._programs.get((structure, forms))
        if program is None:
            with COMPILING:
                program = self._programs[structure, forms] = _Compiled(self._fn, structure, forms)
        return program


class _Compiled:
    def __init__(self, fn: Callable[..., Any], structure: Any, forms: Sequence[Any]) -> None:
        def on_leaves(*leaves: jax.Array) -> tuple[list[Any], int]:
            results, self._structure = jax.tree.flatten(fn(*structure.unflatten(leaves)))
            return results, 0

        self.kernel = Kernel(on_leaves, [jax.ShapeDtypeStruct(*form) for form in forms])
        self._forms = [(out.leaves[0].shape, out.leaves[0].dtype) for out in self.kernel.outputs]
        self._scalars = [place for place, (shape, _) in enumerate(self._forms) if not shape]
        self._idle_callers: Callable[..., list[Caller]] = functools.lru_cache(4)(lambda *_: [])

    def run(self, leaves: list[np.ndarray], size: int | None) -> Any:
        if size is None:
            results = [np.empty(shape, dtype) for shape, dtype in self._forms]
        else:
            results = [np.empty((size, *shape), dtype) for shape, dtype in self._forms]
        idle = self._idle_callers(size)
        try:
            caller = idle.pop()
        except IndexError:
            caller = Caller(self.kernel, size or 1)
        outcome = caller.call(leaves + results + self.kernel.tables)
        idle.append(caller)
        if outcome < 0:
            raise CheckFailed(~outcome)
        for place in self._scalars if size is None else ():
            results[place] = results[place][()]
        return jax.tree.unflatten(self._structure, results)


def _flatten(trees: Any) -> tuple[list[np.ndarray], Any]:
    leaves, structure = jax.tree.flatten(trees)
    arrays = [np.asarray(leaf, order="C") for leaf in leaves]
    for place, array in enumerate(arrays):
        if array.dtype in _NARROWER or not array.flags.aligned:
            arrays[place] = array.astype(_NARROWER.get(array.dtype, array.dtype))
    return arrays, structure

"""What `xp` is on every backend: an array library, less its differences from the others."""

import functools
import pkgutil
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

_RUNNING_TOTALS = {
    *("cumsum", "nancumsum", "cumulative_sum", "cumprod", "nancumprod", "cumulative_prod")
}


class Adjusted(ModuleType):
    """A module each of whose members is `adjust(name, member)`. Its home says how to import it."""

    def __init__(self, module: ModuleType, adjust: Callable[[str, Any], Any], home: str) -> None:
        super().__init__(module.__name__)
        self._module, self._adjust, self._home = module, adjust, home

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := self._adjust(name, getattr(self._module, name)))
        return found

    def __dir__(self) -> list[str]:
        return dir(self._module)

    def __reduce__(self) -> tuple[object, ...]:
        return pkgutil.resolve_name, (self._home,)


def adjust_jax_s(name: str, member: Any) -> Any:
    """Keep ties in order, and make running totals as wide as sums, so that they do not wrap."""
    if name == "argsort":
        return lambda *arguments, **keywords: member(*arguments, **keywords | {"stable": True})
    if name not in _RUNNING_TOTALS:
        return member

    @functools.wraps(member)
    def total(array: Any, *arguments: Any, **keywords: Any) -> Any:
        dtype = np.dtype(getattr(array, "dtype", bool))
        if dtype.kind in "iu" and dtype.itemsize < 4:
            array = array.astype(f"{dtype.kind}4")
        return member(array, *arguments, **keywords)

    return total

"""When a scope refuses a layout, name the scopes that take it."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from gridscope.engine.catalog import offered_scopes
from gridscope.engine.registry import all_plugins
from gridscope.errors import ConfigError, LayoutError

# Trying costs a build for each scope, so only layouts of up to this many cells are tried.
_LARGEST_TRIED = 2**14


@contextmanager
def naming_other_scopes(
    id: object,
    given: Mapping[str, object],
    plugins: object,
    build: Callable[[str, dict[str, object]], object],
) -> Iterator[None]:
    """Add to an error about the layouts. `build(id, arguments)` raises unless it makes an env."""
    try:
        yield
    except ConfigError as error:
        if not isinstance(id, str):
            raise
        own, slash, name = id.partition("/")
        arguments = {key: given[key] for key in ("layout", "layouts") if key in given}
        if not all(_size(source) <= _LARGEST_TRIED for source in arguments.values()):
            raise

        def takes_it(scope: str) -> bool:
            try:
                with warnings.catch_warnings(action="ignore"):
                    build(scope + slash + name, arguments)
            except Exception:
                return False
            return True

        # An unknown name is no `LayoutError`, so the scope is asked about the name alone.
        is_named = bool(slash) or isinstance(arguments.get("layout"), str)
        is_suspect = is_named or (arguments and isinstance(error, LayoutError))
        if is_suspect and own in (scopes := _scope_names(plugins)) and not takes_it(own):
            takers = [repr(scope) for scope in scopes if scope != own and takes_it(scope)]
            if takers:
                error.args = (f"{error} It is a layout for the scope {' or '.join(takers)}.",)
        raise


def _size(source: object, depth: int = 3) -> int:
    if isinstance(source, list | tuple) and depth and len(source) <= _LARGEST_TRIED:
        return sum(_size(part, depth - 1) for part in source)
    if isinstance(source, np.ndarray):
        return source.size
    return len(source) if isinstance(source, str | list | tuple) else 1


def _scope_names(plugins: object) -> list[str]:
    given = plugins if isinstance(plugins, list | tuple) else [plugins]
    with warnings.catch_warnings(action="ignore"):
        offers = offered_scopes(all_plugins(given), {}).everything()
    return sorted({offer.part.name for offer in offers})

"""Load plugins, each on its own, so that a broken one cannot harm the others."""

import functools
import inspect
import operator
import re
import types
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from typing import Any, TypeGuard

import pluggy

from gridscope.engine.plugins import hookspecs
from gridscope.errors import PluginError, PluginWarning, suggest

HOOKS = tuple(name for name in vars(hookspecs) if name.startswith("gridscope_"))


@dataclass(frozen=True, eq=False)
class Plugin:
    """An object with hooks, and the package that it came from."""

    package: str
    source: object
    installed: bool
    manager: pluggy.PluginManager

    def call(self, hook: str, **arguments: object) -> list[Any]:
        """Return all that one hook yields or returns."""
        offers: list[Any] = []
        for result in getattr(self.manager.hook, hook)(**arguments):
            offers += result if isinstance(result, Iterable) else [result]
        return offers


@dataclass(frozen=True)
class Installed:
    plugins: tuple[Plugin, ...]
    failures: tuple[str, ...]


@functools.cache
def installed() -> Installed:
    """Load every entry point once, in an order that does not depend on the installation's."""
    plugins, failures = [], []
    # A package may list one module under several names, such as one for each scope.
    points = {(_package_of(p), p.value): p for p in metadata.entry_points(group="gridscope")}
    for (package, _), point in sorted(points.items(), key=operator.itemgetter(0)):
        try:
            plugins.append(register(point.load(), package, is_installed=True))
        except (Exception, SystemExit) as error:
            cause = error if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
            failures.append(
                f"The plugin {point.value} of package {package!r} failed to load, and is left "
                f"out. Fix or uninstall it. {cause}"
            )
    for failure in failures:
        warnings.warn(failure, PluginWarning, stacklevel=2)
    return Installed(tuple(plugins), tuple(failures))


def _package_of(point: metadata.EntryPoint) -> str:
    return normalized((point.dist and point.dist.name) or point.name)


def normalized(package: str) -> str:
    """Spell a package's name as packaging tools compare it."""
    return re.sub(r"[-_.]+", "-", package).strip("-").lower()


def all_plugins(given: Iterable[object]) -> list[Plugin]:
    """Return the installed plugins, then those passed in `plugins=`."""
    plugins = list(installed().plugins)
    functions: dict[str, object] = {}
    for source in given:
        if isinstance(source, str) or hasattr(source, "__array__"):
            raise PluginError(
                f"`plugins=` takes modules, objects and functions, not {source!r:.80}. "
                "Import it first. An installed plugin needs no mention."
            )
        if inspect.isfunction(source):
            if functions.get(source.__name__, source) is not source:
                raise PluginError(
                    f"`plugins=` has two functions called {source.__name__}. Merge them, or put "
                    "each in a class or module of its own."
                )
            functions[source.__name__] = source
        elif not any(source is plugin.source for plugin in plugins):
            name = getattr(source, "__name__", type(source).__name__)
            plugins.append(register(source, name))
    if functions:
        plugins.append(register(types.SimpleNamespace(**functions), "local"))
    return plugins


def register(source: object, package: str, *, is_installed: bool = False) -> Plugin:
    manager = pluggy.PluginManager("gridscope")
    manager.add_hookspecs(hookspecs)
    holder = _instance_of(source, package) if _needs_instance(source) else source
    try:
        manager.register(holder, name=package)
    except pluggy.PluginValidationError as error:
        raise PluginError(f"Plugin {package!r} has a hook with wrong arguments. {error}") from error
    _check_hooks(manager, holder, package)
    return Plugin(package, source, is_installed, manager)


def _needs_instance(source: object) -> TypeGuard[type]:
    return inspect.isclass(source) and any(
        "self" in inspect.signature(method).parameters
        for _, method in inspect.getmembers(source, inspect.isfunction)
        if hasattr(method, "gridscope_impl")
    )


def _instance_of(source: type, package: str) -> object:
    try:
        return source()
    except TypeError as error:
        raise PluginError(
            f"Plugin {package!r} is a class that cannot be called without arguments ({error}). "
            "Pass an instance of it."
        ) from error


def _check_hooks(manager: pluggy.PluginManager, holder: object, package: str) -> None:
    """Catch the slips that pluggy lets pass in silence."""
    callers = manager.get_hookcallers(holder) or []
    for caller in callers:
        if caller.name not in HOOKS:
            # A plugin may be written for a later version too.
            if all(each.optionalhook for each in caller.get_hookimpls()):
                continue
            raise PluginError(
                f"Plugin {package!r} has the unknown hook {caller.name!r}. "
                f"{suggest(caller.name, HOOKS)}"
            )
        passed = inspect.signature(getattr(hookspecs, caller.name)).parameters
        for implementation in caller.get_hookimpls():
            for name in set(implementation.kwargnames) & set(passed):
                raise PluginError(
                    f"In plugin {package!r}, {caller.name} gives {name!r} a default, so it would "
                    "never be passed. Remove the default."
                )
    for name in dir(holder):
        is_hook = name.startswith("gridscope_") and inspect.isroutine(getattr(holder, name))
        if is_hook and manager.parse_hookimpl_opts(holder, name) is None:
            raise PluginError(f"In plugin {package!r}, {name} is not marked. Add @gs.hookimpl.")
    if not callers:
        raise PluginError(
            f"Plugin {package!r} ({holder!r:.80}) has no hooks. A plugin is a module or object "
            f"with functions marked @gs.hookimpl, named from: {', '.join(HOOKS)}."
        )

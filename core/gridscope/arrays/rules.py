"""Whether rules are running now, what checks them, and what is known about their branches."""

import functools
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

from gridscope.errors import PluginError

T = TypeVar("T")
P = ParamSpec("P")

# For each place that branches, what gives its results one form: None if they have it already.
Places: TypeAlias = dict[Hashable, Any]

_places: ContextVar[Places | None] = ContextVar("places", default=None)

# Gives None outside any rules.
known_places = _places.get


class Checker(NamedTuple):
    """How the running env reports a number that does not fit.

    Attributes:
        check: its `World.check`.
        example: a state, by whose shapes and dtypes an array can be given a name.
    """

    check: Callable[..., Any]
    example: object


_checker: ContextVar[Checker | None] = ContextVar("checker", default=None)

# Gives None outside an env's rules, and if its checks are off.
current_checker = _checker.get


class Scatter(NamedTuple):
    """A traced `backend.scatter`, so that a check of its result need only look at its entries."""

    array: Any
    places: Any
    values: Any
    result: Any


scatters: ContextVar[list[Scatter] | None] = ContextVar("scatters", default=None)


def noted(scatter: Scatter) -> Any:
    if (log := scatters.get()) is not None:
        log.append(scatter)
    return scatter.result


def checked_by(fn: Callable[P, T], checker: Checker | None) -> Callable[P, T]:
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        token = _checker.set(checker)
        try:
            return fn(*arguments, **keywords)
        finally:
            _checker.reset(token)

    return run


def as_rules(fn: Callable[P, T], places: Places) -> Callable[P, T]:
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        token = _places.set(places)
        try:
            return fn(*arguments, **keywords)
        finally:
            _places.reset(token)

    return run


def rule(fn: Callable[P, T]) -> Callable[P, T]:
    """Speed up a function that uses a backend's branches or loops and is called outside any env.

    Branches that are not taken have to be tried, to learn their shapes and dtypes. An env tries
    each one once. Elsewhere they are tried on every call, unless you use this decorator.
    """
    if not callable(fn):
        raise PluginError(f"gs.rule decorates a function, not {fn!r:.80}.")
    return functools.wraps(fn)(as_rules(fn, {}))

"""Whether rules are running now, what checks them, and what is known about their values."""

import functools
import weakref
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeAlias, TypeVar

from gridscope.errors import PluginError

T = TypeVar("T")
P = ParamSpec("P")

# For each place that branches, what gives its results one form: None if they have it already.
Places: TypeAlias = dict[Hashable, Any]

_places: ContextVar[Places | None] = ContextVar("places", default=None)

# Gives None outside any rules.
known_places = _places.get

# `World.check`, or anything that is called like it.
Check: TypeAlias = Callable[..., Any]

_checker: ContextVar[Check | None] = ContextVar("checker", default=None)

# Gives None outside an env's rules, and if its checks are off.
current_checker = _checker.get

_facts: dict[int, object] = {}


def noted(traced: T, fact: object) -> T:
    """Remember how a traced array was made, while it lives, so that a check of it can be spared."""
    _facts[id(traced)] = fact
    weakref.finalize(traced, _facts.pop, id(traced), None)
    return traced


def fact_about(value: object, kind: type[T]) -> T | None:
    return fact if isinstance(fact := _facts.get(id(value)), kind) else None


def checked_by(fn: Callable[P, T], checker: Check | None) -> Callable[P, T]:
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        token = _checker.set(checker)
        try:
            return fn(*arguments, **keywords)
        finally:
            _checker.reset(token)

    return run


def as_rules(fn: Callable[P, T], places: Places, checker: Check | None = None) -> Callable[P, T]:
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        token, outer = _places.set(places), _checker.set(checker)
        try:
            return fn(*arguments, **keywords)
        finally:
            _places.reset(token)
            _checker.reset(outer)

    return run


def rule(fn: Callable[P, T]) -> Callable[P, T]:
    """Speed up a function that uses a backend's branches or loops and is called outside any env.

    Branches that are not taken have to be tried, to learn their shapes and dtypes. An env tries
    each one once. Elsewhere they are tried on every call, unless you use this decorator.
    """
    if not callable(fn):
        raise PluginError(f"gs.rule decorates a function, not {fn!r:.80}.")
    places: Places = {}

    @functools.wraps(fn)
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        return as_rules(fn, places, current_checker())(*arguments, **keywords)

    return run

"""Whether rules are running now, what checks them, and what is known about their values."""

import functools
import weakref
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeAlias, TypeVar

from gridscope.errors import PluginError

T = TypeVar("T")
P = ParamSpec("P")

# For each place that branches, what gives its results one form: `AGREED` if they have it already.
Places: TypeAlias = dict[Hashable, Any]
AGREED: Any = object()

# `World.check`, or anything that is called like it.
Checker: TypeAlias = Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Rules:
    """What is known of the rules that are running. With checks off, they have no checker."""

    places: Places
    checker: Checker | None


# Its places stay empty.
NO_RULES = Rules({}, None)
_running: ContextVar[Rules] = ContextVar("rules", default=NO_RULES)
running_rules = _running.get

_facts: dict[int, object] = {}


def noted(traced: T, fact: object) -> T:
    """Remember how a traced array was made, while it lives, so that a check of it can be spared."""
    _facts[id(traced)] = fact
    weakref.finalize(traced, _facts.pop, id(traced), None)
    return traced


def fact_about(value: object, kind: type[T]) -> T | None:
    return fact if isinstance(fact := _facts.get(id(value)), kind) else None


def as_rules(fn: Callable[P, T], places: Places, checker: Checker | None = None) -> Callable[P, T]:
    rules = Rules(places, checker)

    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        token = _running.set(rules)
        try:
            return fn(*arguments, **keywords)
        finally:
            _running.reset(token)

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
        return as_rules(fn, places, running_rules().checker)(*arguments, **keywords)

    return run

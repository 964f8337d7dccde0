"""Whether an env's rules are running now, and what that env has learnt about them."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")

_agreeing: ContextVar[set[Hashable] | None] = ContextVar("agreeing", default=None)

# The places in the running rules whose branches have one form, or None outside any rules.
agreeing_places = _agreeing.get


def as_rules(fn: Callable[P, T], agreeing: set[Hashable]) -> Callable[P, T]:
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        token = _agreeing.set(agreeing)
        try:
            return fn(*arguments, **keywords)
        finally:
            _agreeing.reset(token)

    return run

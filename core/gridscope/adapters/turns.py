"""Let Python threads take turns at an adapter."""

import functools
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_POLL_SECONDS = 2e-4


class Turns:
    """A re-entrant lock that the thread which last had it can use again without locking.

    A real lock would add a fifth to one env's native step. So a step does this, and neither
    another thread nor Ctrl-C can come between the comparison and the `try`, as no call is there:

        me = get_ident()
        if turns.owner != me:
            return turns.take(step, ...)
        turns.stepping = me
        try: ...
        finally: turns.stepping = None

    Attributes:
        owner: the thread that may step without `take`.
        stepping: the thread that is in a step now.
    """

    __slots__ = ("__weakref__", "_lock", "owner", "stepping")

    def __init__(self) -> None:
        self.owner: int | None = None
        self.stepping: int | None = None
        self._lock = threading.RLock()
        _all.add(self)

    def take(self, function: Callable[..., T], /, *arguments: object, **named: object) -> T:
        """Call the function once no other thread is using the adapter."""
        me = threading.get_ident()
        if self.stepping == me:
            # A step renders, or a signal's handler saves the env. Whoever has the lock awaits us.
            return function(*arguments, **named)
        with self._lock:
            if self.owner != me:
                self.owner = None
                while self.stepping is not None:
                    time.sleep(_POLL_SECONDS)
                self.owner = me
            return function(*arguments, **named)

    def forget_other_threads(self) -> None:
        """They are not in a forked child. A batch commits a step at once, so none is half done."""
        self._lock = threading.RLock()
        if self.stepping != threading.get_ident():
            self.stepping = None

    def __reduce__(self) -> tuple[object, ...]:
        return Turns, ()


def exclusive(method: F) -> F:
    """Make a method of an object with `_turns` wait for its turn."""

    @functools.wraps(method)
    def in_turn(self: Any, /, *arguments: object, **named: object) -> object:
        return self._turns.take(method, self, *arguments, **named)

    return cast(F, in_turn)


def _after_fork() -> None:
    for turns in list(_all):
        turns.forget_other_threads()


_all: weakref.WeakSet[Turns] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

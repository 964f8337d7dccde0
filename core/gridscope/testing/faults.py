"""Run one check on one episode, and shrink what fails."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from gridscope.engine.actions import ActionsLike
from gridscope.errors import ConfigError
from gridscope.testing.checks import Check
from gridscope.testing.compare import Mismatch
from gridscope.testing.episodes import Episode
from gridscope.testing.generators import seeded_globals
from gridscope.testing.maps import FLOOR
from gridscope.testing.origin import origin
from gridscope.testing.subject import Subject

T = TypeVar("T")

# Shrinking is bounded by work, not by time, so that it gives the same result on any machine.
_STEP_BUDGET = 8000
_COST_OF_BUILDING = 50
_COST_OF_COMPILING = 2000


class Fault(NamedTuple):
    subject: Subject
    episode: Episode
    step: int | None
    error: Exception

    def kind(self) -> tuple[object, ...]:
        """Return what must stay the same while the fault is shrunk."""
        field = getattr(self.error, "field", "")
        return type(self.error), self.step is None, str(field).partition("[")[0]

    def problem(self) -> str:
        if isinstance(self.error, Mismatch):
            return str(self.error)
        text = str(self.error)
        if isinstance(self.error, AssertionError):
            # Under pytest, the lines that follow are the addresses of objects.
            text = text.partition("\n")[0]
        return f"{type(self.error).__name__}: {text}{origin(self.error)}"


def attempt(check: Check, subject: Subject, episode: Episode) -> Fault | None:
    """Return the first fault, with the episode cut short at its step."""
    step = -1
    try:
        with seeded_globals():
            for _ in check.run(subject, episode):
                step += 1
    except Exception as error:
        step = min(step, len(episode.actions))
        shortened = Episode(episode.seed, episode.actions[: max(step, 0)])
        return Fault(subject, shortened, None if step < 0 else step, error)
    return None


class Shrinker:
    """Looks for the same fault with fewer steps, fewer actions and a barer generated map."""

    def __init__(self, check: Check, fault: Fault, spawn_marks: str) -> None:
        """`spawn_marks` is empty unless the layout was generated, and so may be changed."""
        self._check, self._best, self._budget = check, fault, _STEP_BUDGET
        self._marks = spawn_marks

    def shrink(self) -> Fault:
        self._try(Episode(0, self._best.episode.actions))
        # Idling first settles in one try a fault that depends only on the time.
        self._simplify(self._actions, _idle, self._try_actions)
        self._simplify(self._actions, lambda run: [], self._try_actions)
        if self._marks:
            self._budget, kept = _STEP_BUDGET, f"\n{FLOOR}{self._marks}"
            self._simplify(self._rows, lambda run: [], self._try_rows)
            self._simplify(
                lambda: _transposed(self._rows()),
                lambda run: [],
                lambda columns: self._try_rows(_transposed(columns)),
            )
            self._simplify(
                lambda: list("\n".join(self._rows())),
                lambda run: [char if char in kept else FLOOR for char in run],
                lambda cells: self._try_rows("".join(cells).split("\n")),
            )
        return self._best

    def _simplify(
        self,
        items: Callable[[], list[T]],
        simpler: Callable[[list[T]], list[T]],
        works: Callable[[list[T]], bool],
    ) -> None:
        """Replace ever shorter runs of the items by simpler ones, keeping what still fails."""
        size, tried = len(items()), set()
        while size:
            start = 0
            while start < len(now := items()) and self._budget > 0:
                new = simpler(now[start : start + size])
                candidate = [*now[:start], *new, *now[start + size :]]
                tried.add(_identity(now))
                kept = _identity(candidate) not in tried and works(candidate)
                tried.add(_identity(candidate))
                start += len(new) if kept else size
            size //= 2

    def _actions(self) -> list[ActionsLike | None]:
        return list(self._best.episode.actions)

    def _try_actions(self, actions: Sequence[ActionsLike | None]) -> bool:
        return self._try(Episode(self._best.episode.seed, tuple(actions)))

    def _rows(self) -> list[str]:
        return self._best.subject.arguments["layout"]

    def _try_rows(self, rows: list[str]) -> bool:
        before, after = "".join(self._rows()), "".join(rows)
        if any(before.count(mark) != after.count(mark) for mark in self._marks):
            return False
        subject = self._best.subject.changed(layout=rows)
        self._budget -= _COST_OF_BUILDING
        if isinstance(subject.build_error(), ConfigError):
            return False
        self._budget -= _COST_OF_COMPILING * bool(self._check.extra)
        return self._try(self._best.episode, subject)

    def _try(self, episode: Episode, subject: Subject | None = None) -> bool:
        self._budget -= self._check.cost + len(episode.actions)
        fault = attempt(self._check, subject or self._best.subject, episode)
        if fault is None or fault.kind() != self._best.kind():
            return False
        self._best = fault
        return True


def _idle(run: list[ActionsLike | None]) -> list[ActionsLike | None]:
    return [None] * len(run)


def _identity(items: list[T]) -> tuple[object, ...]:
    return tuple(item if isinstance(item, str) else id(item) for item in items)


def _transposed(rows: list[str]) -> list[str]:
    return ["".join(column) for column in zip(*rows, strict=True)]

"""Run one check on one episode, and shrink what fails."""

import sysconfig
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gridscope.errors import ConfigError
from gridscope.testing.checks import Check
from gridscope.testing.compare import Mismatch
from gridscope.testing.episodes import Episode, seeded_globals
from gridscope.testing.maps import FLOOR
from gridscope.testing.subject import Subject

# Shrinking is bounded by work, not by time, so that it gives the same result on any machine.
_STEP_BUDGET = 8000
_COST_OF_A_TRY = 10
_COST_OF_COMPILING = 2000
_LIBRARIES = ("gridscope", "jax", "jaxlib", "equinox", "numpy", "pluggy", "gymnasium")


class Fault(NamedTuple):
    subject: Subject
    episode: Episode
    step: int | None
    error: Exception

    def is_like(self, other: "Fault") -> bool:
        return type(self.error) is type(other.error) and (self.step is None) == (other.step is None)

    def problem(self) -> str:
        if isinstance(self.error, Mismatch):
            return str(self.error)
        return f"{type(self.error).__name__}: {self.error}{_origin(self.error)}"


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

    def __init__(self, check: Check, fault: Fault) -> None:
        self._check, self._best, self._budget = check, fault, _STEP_BUDGET

    def shrink(self, spawn_marks: str | None) -> Fault:
        """`spawn_marks` is given for a generated layout, whose other cells may be cleared."""
        if self._best.step is not None:
            self._try(Episode(0, self._best.episode.actions))
            # Idling first settles in one try a fault that depends only on the time.
            self._simplify(self._actions, lambda run: [None] * len(run), self._try_actions)
            self._simplify(self._actions, lambda run: [], self._try_actions)
        if spawn_marks:
            self._budget, kept = _STEP_BUDGET, f"\n{FLOOR}{spawn_marks}"
            self._simplify(
                self._cells, lambda run: [c if c in kept else FLOOR for c in run], self._try_cells
            )
        return self._best

    def _simplify(
        self,
        items: Callable[[], list[Any]],
        simpler: Callable[[list[Any]], list[Any]],
        works: Callable[[list[Any]], bool],
    ) -> None:
        """Replace ever shorter runs of the items by simpler ones, keeping what still fails."""
        size = len(items())
        while size:
            start = 0
            while start < len(now := items()) and self._budget > 0:
                run = now[start : start + size]
                new = simpler(run)
                same = len(new) == len(run) and all(a is b for a, b in zip(new, run, strict=True))
                kept = not same and works([*now[:start], *new, *now[start + size :]])
                start += len(new) if kept else size
            size //= 2

    def _actions(self) -> list[Any]:
        return list(self._best.episode.actions)

    def _try_actions(self, actions: Sequence[Any]) -> bool:
        return self._try(Episode(self._best.episode.seed, tuple(actions)))

    def _cells(self) -> list[str]:
        return list("\n".join(self._best.subject.arguments["layout"]))

    def _try_cells(self, cells: list[str]) -> bool:
        self._budget -= _COST_OF_COMPILING if self._check.needs_jax else _COST_OF_A_TRY * 10
        subject = self._best.subject.changed(layout="".join(cells).split("\n"))
        return self._try(self._best.episode, subject)

    def _try(self, episode: Episode, subject: Subject | None = None) -> bool:
        self._budget -= _COST_OF_A_TRY + len(episode.actions)
        fault = attempt(self._check, subject or self._best.subject, episode)
        if fault is None or not fault.is_like(self._best) or isinstance(fault.error, ConfigError):
            return False
        self._best = fault
        return True


def _origin(error: BaseException | None) -> str:
    """Point at the innermost line outside the libraries, which is where the plugin went wrong."""
    place = ""
    while error is not None:
        for frame, line in traceback.walk_tb(error.__traceback__):
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            file = Path(frame.f_code.co_filename)
            standard = "site-packages" not in file.parts and file.is_relative_to(
                sysconfig.get_path("stdlib")
            )
            if package not in _LIBRARIES and not standard and not file.name.startswith("<frozen"):
                place = f" (raised at {file}:{line}, in {frame.f_code.co_name})"
        error = error.__cause__
    return place

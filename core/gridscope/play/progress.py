"""Show how far a long run has come."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Self, TypeAlias

from gridscope.errors import ConfigError

# True shows a bar. A function is called with the steps done and the steps in all.
Progress: TypeAlias = bool | Callable[[int, int], object]
# It is told how many more steps, over all envs, are done.
Report: TypeAlias = Callable[[int], None]


class Meter:
    """Progress on stderr: a bar in a terminal, and elsewhere a line for each quarter."""

    def __init__(self, stage: str = "") -> None:
        from rich import progress
        from rich.console import Console

        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_interactive,
        )
        self._task = self._bar.add_task(stage, total=None)
        self._stage, self._quarters = stage, 0

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def begin(self, stage: str) -> None:
        self._stage, self._quarters = stage, 0
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(stage, total=None)
        if self._bar.disable:
            self._console.print(f"{stage} ...", soft_wrap=True)

    def show(self, done: int, total: int) -> None:
        self._bar.update(self._task, completed=done, total=total)
        before, self._quarters = self._quarters, 4 * done // total
        if self._bar.disable and self._quarters > before:
            self._console.print(f"{self._stage} {done / total:.0%}", soft_wrap=True)


@contextlib.contextmanager
def reporting(progress: Progress, total: int) -> Iterator[Report]:
    if not (isinstance(progress, bool) or callable(progress)):
        raise ConfigError(
            f"`progress` must be True, False or a function(done, total), not {progress!r:.80}."
        )
    with contextlib.ExitStack() as stack:
        if progress is True:
            progress = stack.enter_context(Meter("Playing")).show
        done = 0

        def report(more: int) -> None:
            nonlocal done
            done += more
            if callable(progress):
                progress(done, total)

        yield report

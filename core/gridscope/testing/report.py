"""What the checks find."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gridscope.errors import GridscopeError


@dataclass(frozen=True, kw_only=True)
class Failure:
    """One broken promise, on the smallest episode found that shows it.

    Attributes:
        check: the check's name.
        step: the step that went wrong: 0 for the reset, and None if it was outside an episode.
        field: the entry that is wrong, such as `state.agent_pos[1, 0]`, or None for an exception.
        values: what each side had there, by the side's name.
        problem: the same in words.
        reproduce: one line of Python that raises this failure again.
    """

    check: str
    step: int | None
    field: str | None
    values: dict[str, Any]
    problem: str
    reproduce: str

    def __str__(self) -> str:
        return f"{self.summary}\nTo reproduce it:\n    {self.reproduce}"

    @property
    def summary(self) -> str:
        """The failure without the line that reproduces it."""
        when = {None: "", 0: " at the reset (step 0)"}.get(self.step, f" at step {self.step}")
        return f"The check {self.check!r} failed{when}: {self.problem}"


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of one check. `note` says how much was tried, or why it was skipped."""

    check: str
    status: Literal["passed", "failed", "skipped"]
    note: str = ""
    failure: Failure | None = None


class CheckError(GridscopeError, AssertionError):
    """One or more checks failed. They are in `failures`."""

    def __init__(self, failures: Sequence[Failure]) -> None:
        super().__init__(failures)
        self.failures = tuple(failures)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.failures))

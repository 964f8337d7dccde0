"""`gridscope check`: run the verification kit on a scope."""

import shlex
import sys
from typing import Annotated

import typer

from gridscope.cli.output import count, say
from gridscope.cli.settings import LayoutFile, Seed, Settings, env_keywords

_STYLES = {"passed": "green", "failed": "bold red", "skipped": "yellow"}


def check(
    id: Annotated[
        str,
        typer.Argument(
            metavar="ID", help="SCOPE or SCOPE/LAYOUT; or a plugin's FILE.py, or FILE.py:ID."
        ),
    ],
    layout: LayoutFile = None,
    settings: Settings = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="CHECK", help="Run just this check. Repeat it for several."),
    ] = None,
    episodes: Annotated[
        int, typer.Option(min=1, metavar="N", help="Episodes to play to their end.")
    ] = 2,
    generated_layouts: Annotated[
        int, typer.Option(min=0, metavar="N", help="Layouts to generate, if ID names none.")
    ] = 1,
    seed: Seed = 0,
) -> None:
    """Verify a scope: the backends agree, runs repeat, observations fit their space, and more."""
    from gridscope.testing import CHECKS
    from gridscope.testing.runner import Plan
    from gridscope.testing.subject import subjects_of

    results = []
    for subject in subjects_of(id, env_keywords(layout, settings)):
        pending = Plan(subject, episodes, generated_layouts, seed).results(only or None)
        say(f"Checking {subject.id}", "bold")
        for result in pending:
            note = f" ({result.note})" if result.note else ""
            line = f"  {result.status:<8} {result.check:<12} {CHECKS[result.check]}{note}"
            say(line, _STYLES[result.status])
            results.append(result)

    failures = [result.failure for result in results if result.failure]
    # An env that cannot be built or stepped fails several checks alike.
    for failure in failures:
        if any(other.problem == failure.problem for other in failures[: failures.index(failure)]):
            continue
        say(f"\n{failure.summary}", "red")
        say(f"To reproduce it:\n  {_command(failure.reproduce)}")
    tally = ((status, sum(result.status == status for result in results)) for status in _STYLES)
    outcome = ", ".join(f"{number} {status}" for status, number in tally if number)
    say(f"\n{count(len(results), 'check')}: {outcome}.", "bold")
    if failures:
        raise typer.Exit(1)


def _command(line: str) -> str:
    """Return a shell command that runs `line` where the plugin is installed."""
    # Double quotes leave Python's single ones readable, unless the shell would expand something.
    quoted = shlex.quote(line) if any(char in line for char in '"$`\\!') else f'"{line}"'
    return f"{shlex.quote(sys.executable)} -c {quoted}"

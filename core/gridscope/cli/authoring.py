"""`gridscope new` writes a plugin package to start from, and `gridscope check` verifies one."""

import keyword
import shlex
import shutil
import sys
from importlib import resources
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from gridscope.backends.executor import counted
from gridscope.cli.arguments import LayoutFile, SeedNumber, SettingList, env_keywords
from gridscope.cli.terminal import say
from gridscope.engine.plugins.catalog import offered_scopes
from gridscope.engine.plugins.registry import installed, normalized
from gridscope.errors import ConfigError

_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "$module/__init__.py": "init.py",
    "$module/plugin.py": "plugin.py",
    "tests/test_$name.py": "test.py",
}

_STYLES = {"passed": "green", "failed": "bold red", "skipped": "yellow"}


def new(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The scope's name, such as my_world.")
    ],
    directory: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to put the folder NAME.")
    ] = Path(),
) -> None:
    """Write an installable plugin package with a small working world, tests and a README."""
    words = {
        "name": name,
        "module": f"gridscope_{name}",
        "package": f"gridscope-{normalized(name)}",
    }
    _require_usable(name, words["package"])
    folder = directory / name
    _write(folder, words)
    say(f"Wrote the scope {name} to {folder / words['module'] / 'plugin.py'}.", "bold")
    say(
        f"\nNext:\n  cd {shlex.quote(str(folder))}\n"
        '  pip install -e ".[testing]"\n'
        f"  gridscope run {name}\n  gridscope check {name}\n  pytest"
    )


def _require_usable(name: str, package: str) -> None:
    if not (name.isidentifier() and name.isascii() and name.strip("_")):
        raise ConfigError(
            f"{name!r:.80} cannot name a scope and its package. Use a Python identifier of ASCII "
            "letters, digits and underscores that starts with a letter, such as my_world."
        )
    if keyword.iskeyword(name):
        raise ConfigError(f"{name!r} is a Python keyword. Choose another name, like {name}_world.")
    for plugin, scope in offered_scopes(list(installed().plugins), {}).everything():
        if scope.name == name or plugin.package == package:
            raise ConfigError(
                f"The installed package {plugin.package!r} already has the scope {scope.name!r}. "
                "Choose another name, or uninstall it first."
            )


def _write(folder: Path, words: dict[str, str]) -> None:
    templates = resources.files(__package__) / "templates"
    created = False
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        folder.mkdir()
        created = True
        for target, source in _FILES.items():
            path = folder / Template(target).substitute(words)
            path.parent.mkdir(exist_ok=True)
            text = (templates / f"{source}.template").read_text(encoding="utf-8")
            path.write_text(Template(text).substitute(words), encoding="utf-8")
    except OSError as error:
        if created:
            shutil.rmtree(folder, ignore_errors=True)
        elif isinstance(error, FileExistsError) and folder.parent.is_dir():
            raise ConfigError(
                f"{folder} already exists, and is left as it is. Choose another name, or another "
                "place with --directory."
            ) from error
        raise ConfigError(
            f"Cannot write {folder}: {error.strerror}. Choose another place with --directory."
        ) from error


def check(
    id: Annotated[
        str,
        typer.Argument(
            metavar="ID", help="SCOPE or SCOPE/LAYOUT; or a plugin's FILE.py, or FILE.py:ID."
        ),
    ],
    layout: LayoutFile = None,
    settings: SettingList = None,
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
    seed: SeedNumber = 0,
) -> None:
    """Verify a scope: the backends agree, runs repeat, observations fit their space, and more."""
    from gridscope.testing import CHECKS
    from gridscope.testing.runner import results_of
    from gridscope.testing.specimen import specimens_of

    results = []
    for specimen in specimens_of(id, env_keywords(layout, settings)):
        pending = results_of(specimen, only or None, episodes, generated_layouts, seed)
        say(f"Checking {specimen.id}", "bold")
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
    say(f"\n{counted(len(results), 'check')}: {outcome}.", "bold")
    if failures:
        raise typer.Exit(1)


def _command(line: str) -> str:
    """Return a shell command that runs `line` where the plugin is installed."""
    # Double quotes leave Python's single ones readable, unless the shell would expand something.
    quoted = shlex.quote(line) if any(char in line for char in '"$`\\!') else f'"{line}"'
    return f"{shlex.quote(sys.executable)} -c {quoted}"

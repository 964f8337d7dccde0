"""`gridscope new`: write a plugin package to start from."""

import keyword
import shlex
import shutil
from importlib import resources
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from gridscope.cli.output import say
from gridscope.engine.catalog import offered_scopes
from gridscope.engine.registry import installed, normalized
from gridscope.errors import ConfigError

_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "$module/__init__.py": "init.py",
    "$module/plugin.py": "plugin.py",
    "tests/test_$name.py": "test.py",
}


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

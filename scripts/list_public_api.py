"""Print the API that the manual shows, as tests/across/public_api.txt pins it.

A function has one line, with its parameters. So have a class's fields, a scope's options and a
command's flags. A member counts if it has a docstring, which puts it in the generated reference,
or if a page names it. A constructor counts if a page calls it.
"""

import enum
import functools
import importlib
import inspect
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any

import gridscope as gs
import typer.main
from gridscope.arrays.backend import RawOperations
from gridscope.cli.commands import app
from gridscope.engine.plugins import hookspecs

ROOT = Path(__file__).parents[1]
MODULES = (
    "gridscope",
    "gridscope.testing",
    "gridscope_overcooked",
    "gridscope_search_rescue",
    "gridscope_arc",
    "gridscope_arc.ops",
    "gridscope_foraging",
    "gridscope_warehouse",
    "gridscope_pathfinding",
    "gridscope_train",
)
SCOPES = (
    "overcooked",
    "overcooked_ai",
    "overcooked_v1",
    "overcooked_v2",
    "search_rescue",
    "arc",
    "foraging",
    "warehouse",
    "pathfinding",
)
_PLAIN = (type(None), bool, int, float, str)


@functools.cache
def _code_in_manual() -> str:
    pages = (page.read_text(encoding="utf-8") for page in sorted(ROOT.glob("docs/*.md")))
    code = re.compile(r"```.*?```|`[^`]+`", re.DOTALL)
    return "\n".join(span for page in pages for span in code.findall(page))


def is_shown(name: str, followed_by: str = r"\b") -> bool:
    return re.search(rf"{name}(?<!\w{name}){followed_by}", _code_in_manual()) is not None


def exported() -> dict[str, Any]:
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, MODULES)
        for name in module.__all__
    }


class _Elided:
    def __repr__(self) -> str:
        return "..."


def parameters(fn: Any) -> str:
    """Return a signature without its types, its private parameters and its elaborate defaults."""
    kept = [
        each.replace(
            annotation=each.empty,
            default=each.default
            if each.default is each.empty or type(each.default) in _PLAIN
            else _Elided(),
        )
        for each in inspect.signature(fn).parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    return str(inspect.Signature(kept))


def _listed(label: str, names: Iterable[str]) -> Iterator[str]:
    if public := sorted({name for name in names if not name.startswith("_")}):
        yield f"{label}: {' '.join(public)}"


def _own_members(cls: type) -> dict[str, Any]:
    """Return a class's members, but for those that another public class or the engine owns."""
    public = [*exported().values(), RawOperations]
    elsewhere = {
        ancestor
        for base in cls.__mro__[1:]
        if any(base is each for each in public)
        for ancestor in base.__mro__
    }
    found: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("gridscope") and base not in elsewhere:
            found |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
    return {name: value for name, value in found.items() if name[0] != "_" or name == "__call__"}


def members(path: str, cls: type, instance: object, given: Container[str] = ()) -> Iterator[str]:
    """Yield the lines of a class, leaving out the fields that are `given` to its constructor."""
    fields = list(cls.__members__) if issubclass(cls, enum.Enum) else []
    assigned = dict.fromkeys(name for name in getattr(instance, "__dict__", ()) if name[0] != "_")
    for name, value in (assigned | _own_members(cls)).items():
        is_method = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)
        is_computed = isinstance(value, property | functools.cached_property)
        is_described = (is_method or is_computed) and value.__doc__
        if (name in given and not is_method) or not (is_described or is_shown(name)):
            continue
        if is_method:
            yield f"{path}.{name}{parameters(getattr(cls, name))}"
        else:
            fields.append(name)
    yield from _listed(f"{path} has", fields)


def names() -> Iterator[str]:
    env = gs.make("overcooked")
    instances = {gs.Env: env, gs.GridWorld: env.world, gs.Team: gs.Team(env, "idle")}
    for path, value in exported().items():
        if isinstance(value, type) and value is not Any:
            is_built = is_shown(value.__name__, r"\(") and not issubclass(value, Exception)
            yield path + (parameters(value) if is_built else "")
            given = inspect.signature(value).parameters if is_built else ()
            yield from members(path, value, instances.get(value), given)
        else:
            yield path + (parameters(value) if inspect.isfunction(value) else "")
    for make in (gs.parallel_env, gs.vector_env, gs.gymnasium_env, gs.jaxmarl_env):
        adapter = make("overcooked", n_agents=1)
        yield from members(f"gridscope.{make.__name__}()", type(adapter), adapter)
    for name, hook in vars(hookspecs).items():
        if name.startswith("gridscope_"):
            yield f"hook {name}{parameters(hook)}"


def scopes() -> Iterator[str]:
    for scope in SCOPES:
        env = gs.make(scope)
        options = [
            *(each.name for each in env.definition.options),
            *env.config.options,
            *env.definition.aliases,
        ]
        yield from _listed(f"scope {scope} options", options)
        yield from _listed(f"scope {scope} state", filter(is_shown, vars(env.reset(0)[0])))
        yield from _listed(f"scope {scope} reset", env.reset_choices)
        yield f"scope {scope} actions: {' '.join(env.action_names)}"


def commands() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        flags = sorted(flag for each in command.params for flag in each.opts if flag[0] == "-")
        yield " ".join(["command", name, *flags])


def public_api() -> list[str]:
    return sorted({*names(), *scopes(), *commands()})


if __name__ == "__main__":
    print(*public_api(), sep="\n")

"""Print every public name, with a line for each parameter, as tests/across/public_api.txt has them.

A line stays true when a later release adds names or optional parameters, so the file only grows.
"""

import dataclasses
import enum
import importlib
import inspect
from collections.abc import Iterator
from typing import Any

import gridscope as gs
import typer.main
from gridscope.cli.commands import app
from gridscope.engine.plugins import hookspecs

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
_BUILT = gs.CellImage, gs.Team, gs.View
_PLAIN = (type(None), bool, int, float, str)


def parameters(path: str, fn: Any) -> Iterator[str]:
    try:
        signature = inspect.signature(fn)
    except ValueError:
        return
    for place, each in enumerate(p for p in signature.parameters.values() if p.name != "self"):
        if each.name.startswith("_") and path != "gridscope.Rollout":
            continue
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        position = "" if stars or each.kind is each.KEYWORD_ONLY else f"{place}: "
        default = f"={each.default!r}" if type(each.default) in _PLAIN else "=..."
        yield f"{path}({position}{stars}{each.name}{'' if each.default is each.empty else default})"


def members(path: str, cls: type, *, constructor: bool = True) -> Iterator[str]:
    ours = [base for base in cls.__mro__ if base.__module__.startswith("gridscope")]
    # Users build records and parts themselves, but only receive the engine's other objects.
    is_built = dataclasses.is_dataclass(cls) or issubclass(cls, tuple) or cls in _BUILT
    if constructor and is_built:
        yield from parameters(path, cls)
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for name in names:
        if not name.startswith("_") or name == "__call__":
            yield f"{path}.{name}"
            if inspect.isroutine(member := getattr(cls, name, None)) and callable(member):
                yield from parameters(f"{path}.{name}", member)


def names() -> Iterator[str]:
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield path
            if isinstance(value, type) and value is not Any:
                yield from members(path, value, constructor=not issubclass(value, enum.Enum))
            elif inspect.isfunction(value):
                yield from parameters(path, value)
    for name, hook in vars(hookspecs).items():
        if name.startswith("gridscope_"):
            yield f"hook {name}{tuple(inspect.signature(hook).parameters)}"


def _public(value: object) -> list[str]:
    return [name for name in vars(value) if not name.startswith("_")]


def envs() -> Iterator[str]:
    for scope in SCOPES:
        env = gs.make(scope)
        yield from (f"{scope}: option {name}" for name in env.config.options)
        yield from (f"{scope}: option {name}" for name in env.definition.aliases)
        yield from (f"{scope}: state.{name}" for name in _public(env.reset(0)[0]))
        yield from (f"{scope}: reset({name}=)" for name in env.reset_choices)
        yield f"{scope}: actions {' '.join(env.action_names)}"
    world = gs.make("overcooked").world
    yield from (f"gridscope.GridWorld.{name}" for name in _public(world))
    team = gs.Team(gs.make("overcooked"), "idle")
    yield from (f"gridscope.Team.{name}" for name in _public(team))
    native: Any = gs.make("overcooked", backend="native")
    yield from parameters("gridscope.make(backend='native').step_code", native.step_code)
    for make in (gs.parallel_env, gs.vector_env, gs.gymnasium_env, gs.jaxmarl_env):
        adapter = make("overcooked", n_agents=1)
        yield from members(f"gridscope.{make.__name__}()", type(adapter), constructor=False)


def commands() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        yield f"command {name}"
        yield from (f"command {name} {flag}" for each in command.params for flag in each.opts)


def public_api() -> list[str]:
    return sorted({*names(), *envs(), *commands()})


if __name__ == "__main__":
    print(*public_api(), sep="\n")

"""Commands that other packages add through `gridscope_commands`."""

import inspect
import warnings
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import typer

from gridscope.cli.settings import EnvId, LayoutFile, Settings, make_env
from gridscope.engine.registry import installed
from gridscope.errors import ConfigError, PluginWarning

Command: TypeAlias = Callable[..., object]

# The package that adds each command that the manual describes.
PACKAGES = {"train": "gridscope-train"}

_OptionalId = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="SCOPE or SCOPE/LAYOUT, from `gridscope list`.")
]


def offered_commands(taken: set[str], build: Callable[[Command], Any]) -> dict[str, Any]:
    """Return what `build` makes of each. A package that fails, or a name in use, is left out."""
    commands = {}
    for plugin in installed().plugins:
        try:
            for function in plugin.call("gridscope_commands"):
                name = function.__name__.replace("_", "-")
                if name in taken or name in commands:
                    _warn(plugin.package, f"there is a command {name!r} already")
                else:
                    commands[name] = build(_taking_an_id(function))
        except Exception as error:
            _warn(plugin.package, f"{type(error).__name__}: {error}")
    return commands


def _warn(package: str, reason: str) -> None:
    message = f"A command of package {package!r} is left out: {reason}."
    warnings.warn(message, PluginWarning, stacklevel=1)


def _taking_an_id(function: Command) -> Command:
    """Put ID, --layout and --set in the place of a parameter called `env`."""
    parameters = dict(inspect.signature(function, eval_str=True).parameters)
    if (env := parameters.pop("env", None)) is None:
        return function

    def command(
        id: str | None, layout: str | None, settings: list[str] | None, **rest: Any
    ) -> None:
        if id is None and (layout or settings):
            raise ConfigError("--layout and --set are for one scope. Give its ID too.")
        function(env=None if id is None else make_env(id, layout, settings), **rest)

    is_needed, kind = env.default is env.empty, inspect.Parameter.KEYWORD_ONLY
    signature = [
        env.replace(name="id", kind=kind, annotation=EnvId if is_needed else _OptionalId),
        *(parameter.replace(kind=kind) for parameter in parameters.values()),
        inspect.Parameter("layout", kind, default=None, annotation=LayoutFile),
        inspect.Parameter("settings", kind, default=None, annotation=Settings),
    ]
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in signature}
    vars(command)["__signature__"] = inspect.Signature(signature)
    return command

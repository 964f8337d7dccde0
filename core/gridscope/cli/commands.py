"""The commands, ours and other packages', and what they all do about errors and warnings."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import typer
from typer.core import TyperCommand, TyperGroup

from gridscope import __version__
from gridscope.cli.authoring import check, new
from gridscope.cli.bench import bench
from gridscope.cli.evaluation import evaluate
from gridscope.cli.play import play, replay
from gridscope.cli.run import run
from gridscope.cli.settings import EnvId, LayoutFile, Settings, make_env
from gridscope.cli.show import list_scopes, show
from gridscope.cli.terminal import say
from gridscope.engine.plugins.registry import installed
from gridscope.errors import ConfigError, GridscopeError, PluginWarning

Command: TypeAlias = Callable[..., object]

# The plugin that adds each command that the manual describes.
PACKAGES = {"train": "train", "clone": "train", "serve": "web"}

_OptionalId = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="SCOPE or SCOPE/LAYOUT, from `gridscope list`.")
]

_STYLE: dict[str, Any] = {
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
}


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


class _Commands(TyperGroup):
    def main(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().main(*arguments, **keywords)
        except GridscopeError as error:
            say(f"Error: {error}", style="red", error=True)
            _show_notes(error)
        except MemoryError:
            say(
                "Error: There is not enough memory. Ask for fewer envs or steps.", "red", error=True
            )
        raise SystemExit(1)

    def list_commands(self, ctx: Any) -> list[str]:
        return [*self.commands, *self._added]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        command = self.commands.get(cmd_name) or self._added.get(cmd_name)
        if command is None and cmd_name in PACKAGES:
            raise ConfigError(
                f"`gridscope {cmd_name}` comes with the package gridscope-{PACKAGES[cmd_name]}, "
                "which is not installed or failed to load. In gridscope's repository, run "
                f"`pip install plugins/{PACKAGES[cmd_name]}`."
            )
        return command

    @functools.cached_property
    def _added(self) -> dict[str, Any]:
        return offered_commands(set(self.commands), _as_command)


class _Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        # With Click 8.3 or later, Typer 0.16 lets a missing argument through as None.
        for parameter in self.params:
            if parameter.required and ctx.params.get(parameter.name) is None:
                ctx.fail(f"Missing {parameter.param_type_name} {parameter.get_error_hint(ctx)}.")
        try:
            return super().invoke(ctx)
        except (KeyboardInterrupt, MemoryError) as error:
            _show_notes(error)
            raise


def _as_command(function: Command) -> Any:
    alone = typer.Typer(**_STYLE)
    alone.command(cls=_Command)(function)
    return typer.main.get_command(alone)


def _show_notes(error: BaseException) -> None:
    for note in getattr(error, "__notes__", ()):
        say(note, error=True)


def _show_warning(message: object, *_: object, **__: object) -> None:
    say(f"Warning: {message}", style="yellow", error=True)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"gridscope {__version__}")
        raise typer.Exit


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    **_STYLE,
)


@app.callback()
def _gridscope(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Multi-agent grid worlds on NumPy, JAX and machine code. Start with `gridscope list`."""


_COMMANDS: dict[str, Command] = {
    "list": list_scopes,
    "show": show,
    "run": run,
    "eval": evaluate,
    "bench": bench,
    "play": play,
    "replay": replay,
    "check": check,
    "new": new,
}
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=_Command)(_command)

"""The commands, ours and other packages', and what they all do about errors and warnings."""

import functools
import inspect
import io
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from gridscope import __version__
from gridscope.cli.arguments import EnvId, LayoutFile, SettingList, make_env
from gridscope.cli.authoring import check, new
from gridscope.cli.bench import bench
from gridscope.cli.evaluation import evaluate
from gridscope.cli.play import play
from gridscope.cli.run import replay, run
from gridscope.cli.show import list_scopes, show
from gridscope.cli.terminal import say
from gridscope.engine.plugins.registry import installed
from gridscope.errors import ConfigError, GridscopeError, PluginWarning

# The plugin that adds each command that the manual describes.
_PACKAGES = {"train": "train", "clone": "train", "serve": "web"}

_NO_MEMORY = "There is not enough memory. Ask for fewer envs or steps."

_OptionalId = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="SCOPE or SCOPE/LAYOUT, from `gridscope list`.")
]

_STYLE: dict[str, Any] = {
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
}


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="gridscope")
    except (GridscopeError, MemoryError) as error:
        cause = error if isinstance(error, GridscopeError) else _NO_MEMORY
        say(f"Error: {cause}", "red", error=True)
        _show_notes(error)
    except Exception:
        # Not an error of ours but a bug, perhaps a plugin's, whose author needs the traceback.
        say(traceback.format_exc().rstrip(), error=True)
    sys.exit(1)


def _show_notes(error: BaseException) -> None:
    for note in getattr(error, "__notes__", ()):
        say(note, error=True)


def _show_warning(message: object, *_: object, **__: object) -> None:
    say(f"Warning: {message}", style="yellow", error=True)


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [*self.commands, *self._added]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        command = self.commands.get(cmd_name) or self._added.get(cmd_name)
        if command is None and cmd_name in _PACKAGES:
            raise ConfigError(
                f"`gridscope {cmd_name}` comes with the package gridscope-{_PACKAGES[cmd_name]}, "
                "which is not installed or failed to load. In gridscope's repository, run "
                f"`pip install plugins/{_PACKAGES[cmd_name]}`."
            )
        return command

    @functools.cached_property
    def _added(self) -> dict[str, Any]:
        """Other packages' commands. A package that fails, or a name in use, is left out."""
        added = {}
        for plugin in installed().plugins:
            try:
                for function in plugin.call("gridscope_commands"):
                    name = function.__name__.replace("_", "-")
                    if name in self.commands or name in added:
                        _warn(plugin.package, f"there is a command {name!r} already")
                        continue
                    alone = typer.Typer(**_STYLE)
                    alone.command(cls=_Command)(_taking_an_id(function))
                    added[name] = typer.main.get_command(alone)
            except Exception as error:
                _warn(plugin.package, f"{type(error).__name__}: {error}")
        return added


def _warn(package: str, reason: str) -> None:
    message = f"A command of package {package!r} is left out: {reason}."
    warnings.warn(message, PluginWarning, stacklevel=1)


def _taking_an_id(function: Callable[..., object]) -> Callable[..., object]:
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
        inspect.Parameter("settings", kind, default=None, annotation=SettingList),
    ]
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in signature}
    vars(command)["__signature__"] = inspect.Signature(signature)
    return command


class _Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        # With Click 8.3 or later, Typer 0.16 lets a missing argument through as None.
        for parameter in self.params:
            if parameter.required and ctx.params.get(parameter.name) is None:
                ctx.fail(f"Missing {parameter.param_type_name} {parameter.get_error_hint(ctx)}.")
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as error:
            # Typer turns it into an exit status, so `main` never sees it.
            _show_notes(error)
            raise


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


_COMMANDS: dict[str, Callable[..., None]] = {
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

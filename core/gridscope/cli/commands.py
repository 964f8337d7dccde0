"""The list of commands, and what they all do about errors and warnings."""

import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from gridscope import __version__
from gridscope.cli.bench import bench
from gridscope.cli.check import check
from gridscope.cli.failures import message_of, quiet_callbacks
from gridscope.cli.listing import list_scopes
from gridscope.cli.new import new
from gridscope.cli.output import say
from gridscope.cli.play import play
from gridscope.cli.run import run
from gridscope.cli.show import show


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            with warnings.catch_warnings(), quiet_callbacks():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except Exception as error:
            message = message_of(error)
            if message is None:
                raise
            say(f"Error: {message}", style="red", error=True)
            raise typer.Exit(1) from None


class _Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        # With Click 8.3 or later, Typer 0.16 lets a missing argument through as None.
        for parameter in self.params:
            if parameter.required and ctx.params.get(parameter.name) is None:
                ctx.fail(f"Missing argument {parameter.human_readable_name!r}.")
        return super().invoke(ctx)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    say(f"Warning: {message}", style="yellow", error=True)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"gridscope {__version__}")
        raise typer.Exit


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.callback()
def _gridscope(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Multi-agent grid worlds on NumPy and JAX. Start with `gridscope list`."""


app.command("list", cls=_Command)(list_scopes)
for _command in (show, run, bench, play, check, new):
    app.command(cls=_Command)(_command)

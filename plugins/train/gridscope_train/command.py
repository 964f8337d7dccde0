"""`gridscope train`."""

import dataclasses
import inspect
from pathlib import Path
from typing import Annotated, Any

import gridscope as gs
import typer

from gridscope_train import runs
from gridscope_train.settings import Settings, flag

_METAVARS = {"partner": "POLICY", "critic": "KIND", "shaping": "TERMS"}


def train(
    *,
    env: gs.Env | None = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run's folder.")],
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in DIR. No ID is needed.")
    ] = False,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="Train N seeds, counting from --seed. (1)")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="X", help="Stop and save after this long.")
    ] = None,
    **settings: Any,
) -> None:
    """Train a policy with PPO, and write it to a folder with its curve and a GIF.

    The folder is then a policy for `eval`, `run` and `play`. Ctrl-C stops and saves.
    """
    given = {name: value for name, value in settings.items() if value is not None}
    try:
        runs.train(env, out, resume=resume, seeds=seeds, minutes=minutes, **given)
    except KeyboardInterrupt:
        raise typer.Exit(130) from None


def _parameter(field: "dataclasses.Field[Any]") -> inspect.Parameter:
    """Its default is None, so that a resumed run can tell what was given."""
    kind = type(field.default)
    option = typer.Option(
        flag(field.name),
        metavar=_METAVARS.get(field.name, "N" if kind is int else "X"),
        help=field.metadata["help"]
        + ("" if kind is bool or field.default == "" else f" ({field.default})"),
    )
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


*_own, _ = inspect.signature(train).parameters.values()
vars(train)["__signature__"] = inspect.Signature(
    [*_own, *map(_parameter, dataclasses.fields(Settings))]
)

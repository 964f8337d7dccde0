"""`gridscope train` and `gridscope clone`."""

import dataclasses
import inspect
from pathlib import Path
from typing import Annotated, Any

import gridscope as gs
import typer

from gridscope_train import cloning, runs
from gridscope_train.settings import Settings, flag, kind_of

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
    given = {name: value for name, value in settings.items() if value not in (None, [])}
    try:
        runs.train(env, out, resume=resume, seeds=seeds, minutes=minutes, **given)
    except KeyboardInterrupt:
        raise typer.Exit(130) from None


def clone(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Recordings of one env.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the policy.")],
    players: Annotated[
        list[str] | None,
        typer.Option(
            "--player",
            metavar="NAME",
            help="Whose seats to learn from. By default the people's, or else all that played.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Fixes the fit and its test.")] = 0,
    epochs: Annotated[int, typer.Option(metavar="N", help="Passes over the steps.")] = 150,
    width: Annotated[int, typer.Option(metavar="N", help="Units in each hidden layer.")] = 128,
    idle_penalty: Annotated[
        float | None,
        typer.Option(metavar="X", help="Taken from the idle action's logit. 3 for people, else 0."),
    ] = None,
    temperature: Annotated[
        float, typer.Option(metavar="X", help="Above 1, the clone's play varies more.")
    ] = 1.0,
) -> None:
    """Learn a policy from recordings, and test it on episodes that were held out."""
    result = cloning.clone(
        files,
        out,
        players=players or None,
        seed=seed,
        epochs=epochs,
        width=width,
        idle_penalty=idle_penalty,
        temperature=temperature,
    )
    names = ", ".join(result["settings"]["players"])
    print(f"Learnt from {result['actions']:,} actions of {names}. Episodes: {result['episodes']:,}")
    if count := result["held_out_episodes"]:
        print(f"Held-out cross-entropy in nats, on {count:,} of them (lower is better):")
        print(f"  {result['cross_entropy']:.3f}  the clone")
        if result["adjusted_cross_entropy"] != result["cross_entropy"]:
            print(f"  {result['adjusted_cross_entropy']:.3f}  with its penalty and temperature")
        print(f"  {result['baseline_cross_entropy']:.3f}  baseline: the actions' frequencies")
    else:
        print("There is no held-out cross-entropy, which takes two different episodes.")
    print(f"Wrote the policy and its scores in {out}")


def _parameter(field: "dataclasses.Field[Any]") -> inspect.Parameter:
    """Its default is None, so that a resumed run can tell what was given."""
    kind = kind_of(field)
    option = typer.Option(
        flag(field.name),
        metavar=_METAVARS.get(field.name, "N" if kind is int else "X"),
        help=field.metadata["help"]
        + ("" if kind is bool or field.default in ("", None) else f" ({field.default})"),
    )
    kind = list[str] if field.name == "partner" else kind
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


*_own, _ = inspect.signature(train).parameters.values()
vars(train)["__signature__"] = inspect.Signature(
    [*_own, *map(_parameter, dataclasses.fields(Settings))]
)

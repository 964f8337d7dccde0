"""Independent PPO with one network that all agents share.

    python examples/ippo.py --out runs/cramped    # overcooked_ai/cramped_room, old dynamics
    python examples/ippo.py search_rescue --steps 1000000 --out runs/rescue
    python examples/ippo.py --resume --out runs/cramped

This is a script around `gridscope_train.train`, from the package gridscope-train (plugins/train).
`gridscope train` does the same from the command line. See docs/training.md.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path
from typing import Any

import gridscope as gs

try:
    from gridscope_train import Settings, train
except ModuleNotFoundError:
    raise SystemExit("This needs the trainer. Install it: pip install plugins/train/") from None

DEFAULT_ENV, DEFAULT_OPTIONS = "overcooked_ai/cramped_room", {"old_dynamics": True}
NUMBERS = [f for f in dataclasses.fields(Settings) if f.type in (int, float) and f.name != "seat"]


def option(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("env", nargs="?", help=f"scope or scope/layout ({DEFAULT_ENV} with old dynamics)")
    add("--set", type=option, action="append", default=[], metavar="KEY=JSON", help="for gs.make")
    add("--out", type=Path, default=Path("runs/ippo"), help="the run's folder (runs/ippo)")
    add("--resume", action="store_true", help="go on from the folder's checkpoint")
    add("--minutes", type=float, help="stop and save after this long")
    for field in NUMBERS:
        flag, meaning = "--" + field.name.replace("_", "-"), field.metadata["help"]
        add(flag, type=field.type, help=f"{meaning} ({field.default})")
    return parser.parse_args(words)


def run(arguments: argparse.Namespace) -> None:
    given = {field.name: getattr(arguments, field.name) for field in NUMBERS}
    given = {name: value for name, value in given.items() if value is not None}
    env = None
    if not arguments.resume or arguments.env or arguments.set:
        options = ({} if arguments.env else DEFAULT_OPTIONS) | dict(arguments.set)
        env = gs.make(arguments.env or DEFAULT_ENV, **options | {"backend": "numpy"})
    train(env, arguments.out, resume=arguments.resume, minutes=arguments.minutes, **given)


def main(words: list[str]) -> None:
    try:
        run(parse_arguments(words))
    except gs.GridscopeError as error:
        raise SystemExit(str(error)) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    main(sys.argv[1:])

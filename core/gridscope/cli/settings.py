"""The arguments with which commands choose an env."""

import ast
import contextlib
import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from gridscope.engine.build import make
from gridscope.engine.env import Env
from gridscope.errors import ConfigError

EnvId = Annotated[
    str, typer.Argument(metavar="ID", help="SCOPE or SCOPE/LAYOUT, from `gridscope list`.")
]
LayoutFile = Annotated[
    str | None, typer.Option("--layout", metavar="FILE", help="A layout file, or a layout's name.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="An option of the scope, or another keyword of gs.make. Repeat it for several.",
    ),
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="The random seed.")]

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_NAME_LISTS = ("features", "handlers", "layouts")
_SET_BY_COMMANDS = {
    "id": "Give it as the command's first argument.",
    "backend": "Use --backend, where the command has it.",
    "auto_reset": "Each command does what it needs.",
    "plugins": "Install the plugin's package.",
}


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Turn `key=value` strings into keywords of `gs.make`."""
    keywords: dict[str, Any] = {}
    for setting in settings or ():
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not (key and equals):
            raise ConfigError(f"--set takes KEY=VALUE, such as max_steps=50, not {setting!r:.80}.")
        if key in _SET_BY_COMMANDS:
            raise ConfigError(f"--set cannot set {key}. {_SET_BY_COMMANDS[key]}")
        if key in keywords:
            raise ConfigError(f"--set gives {key} twice. Give it once.")
        value = _value_of(text)
        if key in _NAME_LISTS and isinstance(value, str):
            value = [name.strip() for name in value.split(",")]
        keywords[key] = value
    if "layout" in keywords:
        keywords["layout"] = _layout_source(keywords["layout"])
    if isinstance(keywords.get("layouts"), list | tuple):
        keywords["layouts"] = [_layout_source(source) for source in keywords["layouts"]]
    return keywords


def _value_of(text: str) -> Any:
    """Read JSON or a Python literal. Anything else is text, so that names need no quotes."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text


def _layout_source(source: Any) -> Any:
    if not isinstance(source, str) or "\n" in source:
        return source
    is_name = source.replace(":", "_").replace("-", "_").isidentifier()
    return source if is_name and not os.path.isfile(source) else Path(source)


def env_keywords(layout: str | None, settings: list[str] | None) -> dict[str, Any]:
    keywords = parse_settings(settings)
    if layout is not None:
        if "layout" in keywords:
            raise ConfigError("Both --layout and --set give a layout. Give only one.")
        keywords["layout"] = _layout_source(layout)
    return keywords


def make_env(id: str, layout: str | None, settings: list[str] | None, **fixed: Any) -> Env:
    return make(id, **env_keywords(layout, settings), **fixed)


def id_of(env: Env) -> str:
    layouts = env.config.layouts
    return env.config.scope + (f"/{Path(layouts[0].name).name}" if len(layouts) == 1 else "")

"""The arguments with which commands choose an env."""

import ast
import contextlib
import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from gridscope.engine.build import make
from gridscope.engine.config.options import Option
from gridscope.engine.env import AnyEnv
from gridscope.engine.plugins.catalog import find_scope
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


def parse_settings(settings: list[str] | None, id: str | None = None) -> dict[str, Any]:
    """Turn `key=value` strings into keywords of `gs.make`, for the env `id` if that is known."""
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
        if _is_number(value) and _wants_text(id, key, value, text):
            value = text
        if key in _NAME_LISTS and isinstance(value, str):
            value = [name.strip() for name in value.split(",")]
        keywords[key] = value
    if "layout" in keywords:
        keywords["layout"] = _layout_source(keywords["layout"])
    if isinstance(keywords.get("layouts"), list | tuple):
        keywords["layouts"] = [_layout_source(source) for source in keywords["layouts"]]
    return keywords


def _value_of(text: str) -> object:
    """Read JSON or a Python literal. Anything else is text, so that names need no quotes."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text


def _is_number(value: object) -> bool:
    """Python reads `1,2` as a tuple."""
    items = value if isinstance(value, tuple) else [value]
    return any(isinstance(item, int | float | complex) for item in items)


def _wants_text(id: str | None, key: str, number: object, text: str) -> bool:
    """A file or a folder may be called `2024`."""
    if key == "layout" or key in _NAME_LISTS:
        return True
    if id is None:
        return False
    strategy = find_scope(id, {})[0].strategy
    option = strategy.options().get(strategy.scope.aliases.get(key, key))
    if option is None or _accepts(option, number):
        return False
    return isinstance(option.default, str) or _accepts(option, text)


def _accepts(option: Option, value: object) -> bool:
    try:
        option.resolve(value)
    except ConfigError:
        return False
    return True


def _layout_source(source: object) -> object:
    if not isinstance(source, str) or "\n" in source:
        return source
    is_name = source.replace(":", "_").replace("-", "_").isidentifier()
    return source if is_name and not os.path.isfile(source) else Path(source)


def env_keywords(
    layout: str | None, settings: list[str] | None, id: str | None = None
) -> dict[str, Any]:
    keywords = parse_settings(settings, id)
    if layout is not None:
        if "layout" in keywords:
            raise ConfigError("Both --layout and --set give a layout. Give only one.")
        keywords["layout"] = _layout_source(layout)
    return keywords


def make_env(id: str, layout: str | None, settings: list[str] | None, **fixed: Any) -> AnyEnv:
    return make(id, **env_keywords(layout, settings, id), **fixed)


def id_of(env: AnyEnv) -> str:
    layouts = env.config.layouts
    return env.config.scope + (f"/{Path(layouts[0].name).name}" if len(layouts) == 1 else "")

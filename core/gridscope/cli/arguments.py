"""What commands share: the arguments that choose an env, its policies and its cores."""

import ast
import contextlib
import functools
import importlib.util
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer
from wrapt import when_imported

from gridscope.backends.executor import MAX_THREADS, usable_cores
from gridscope.engine.build import make
from gridscope.engine.config.options import Option
from gridscope.engine.env import AnyEnv, executor_of
from gridscope.engine.plugins.catalog import find_scope
from gridscope.engine.validation import blaming
from gridscope.errors import ConfigError, suggest
from gridscope.play.policies import find

EnvId = Annotated[
    str, typer.Argument(metavar="ID", help="SCOPE or SCOPE/LAYOUT, from `gridscope list`.")
]
LayoutFile = Annotated[
    str | None, typer.Option("--layout", metavar="FILE", help="A layout file, or a layout's name.")
]
SettingList = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="An option of the scope, or another keyword of gs.make. Repeat it for several.",
    ),
]
SeedNumber = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="The random seed.")
]
BackendName = Annotated[
    str, typer.Option("--backend", metavar="NAME", help="auto, numpy, native or jax.")
]
Threads = Annotated[
    int | None,
    typer.Option(
        min=1, max=MAX_THREADS, metavar="N", help="Cores for machine code. By default, all."
    ),
]
Policies = Annotated[
    list[str] | None,
    typer.Option(
        "--policy",
        metavar="POLICY",
        help="A name from `gridscope show`, such as greedy:noise=0.2, a trained policy's path, "
        "pool:DIR for all under a folder, or FILE.py:NAME or MODULE:NAME for Python. Give one "
        "for all the seats, or one for each. The default is random.",
    ),
]
RecordFile = Annotated[
    Path | None,
    typer.Option("--record", metavar="FILE", help="Save the episodes, for `gridscope replay`."),
]

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_NAME_LISTS = ("features", "handlers", "layouts")
_SET_BY_COMMANDS = {
    "id": "Give it as the command's first argument.",
    "backend": "Use --backend, where the command has it.",
    "auto_reset": "Each command does what it needs.",
    "plugins": "Install the plugin's package.",
}


def env_keywords(
    layout: str | None, settings: list[str] | None, id: str | None = None
) -> dict[str, Any]:
    """Turn --layout and --set into keywords of `gs.make`, for the env `id` if that is known."""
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
    if layout is not None:
        if "layout" in keywords:
            raise ConfigError("Both --layout and --set give a layout. Give only one.")
        keywords["layout"] = layout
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


def make_env(id: str, layout: str | None, settings: list[str] | None, **fixed: Any) -> AnyEnv:
    return make(id, **env_keywords(layout, settings, id), **fixed)


def id_of(env: AnyEnv) -> str:
    layouts = env.config.layouts
    return env.config.scope + (f"/{Path(layouts[0].name).name}" if len(layouts) == 1 else "")


def imported(env: AnyEnv, texts: Sequence[str]) -> list[Any]:
    """Replace each `FILE.py:NAME` and `MODULE:NAME` by the policy that it names.

    Only the command line reads these. A name in a checkpoint must never run code.
    """
    load = functools.cache(_module)

    def policy(text: str) -> object:
        place, _, name = text.rpartition(":")
        if not name.isidentifier() or place == "pool" or os.path.exists(text):
            return text
        if not place.endswith(".py"):
            if not re.fullmatch(r"\w+(\.\w+)*", place):
                return text
            try:
                find(env, text)
                return text
            except ConfigError:
                _search(os.getcwd())
                if not importlib.util.find_spec(place.partition(".")[0]):
                    raise
        if not hasattr(module := load(place), name):
            raise ConfigError(f"{place} has no policy {name!r}. {suggest(name, vars(module))}")
        return getattr(module, name)

    return [*map(policy, texts)]


def _module(place: str) -> ModuleType:
    if place.endswith(".py"):
        from gridscope.testing.specimen import load_file

        path = Path(place).expanduser().resolve()
        _search(str(path.parent))
        return load_file(path)
    with blaming(place):
        return importlib.import_module(place)


def _search(folder: str) -> None:
    if folder not in sys.path:
        sys.path.append(folder)


def use_all_cores() -> None:
    """Give JAX a device for each core. It yields to the user's flags and to a JAX that has run."""
    if "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", ""):
        return

    @when_imported("jax")
    def _(jax: ModuleType) -> None:
        if jax.config.values["jax_num_cpu_devices"] < 0:
            with contextlib.suppress(RuntimeError):
                jax.config.update("jax_num_cpu_devices", usable_cores())


def threads_for(env: AnyEnv, n_envs: int, threads: int | None = None) -> int:
    return threads or (min(n_envs, usable_cores()) if "threads" in executor_of(env).takes else 1)

"""The arguments that adapters have in common."""

from collections.abc import Mapping
from typing import Any

from gridscope.engine.build import make
from gridscope.engine.config import Config
from gridscope.engine.env import Env
from gridscope.errors import ConfigError, suggest

RENDER_MODES = ("human", "rgb_array", "ansi")


def env_from(id: str | Config | Env, **make_arguments: Any) -> Env:
    """`gs.make`, which also takes an env, and then rebuilds it only if something changes."""
    if not isinstance(id, Env):
        return make(id, **make_arguments)
    settled = {"backend": id.config.backend, "auto_reset": id.config.auto_reset}
    if all(name in settled and value == settled[name] for name, value in make_arguments.items()):
        return id
    return make(id.config, **make_arguments)


def check_render_mode(mode: Any) -> None:
    if mode is not None and mode not in RENDER_MODES:
        raise ConfigError(f"There is no render mode {mode!r}. {suggest(mode, RENDER_MODES)}")


def reset_options(options: Any, known: tuple[str, ...]) -> dict[str, Any]:
    """Return a copy of the `options` of Gymnasium's `reset`, refusing unknown ones."""
    if options is not None and not isinstance(options, Mapping):
        raise ConfigError(f"`options` must be a dict, not {options!r:.80}.")
    for name in options or ():
        if name not in known:
            raise ConfigError(f"reset has no option {name!r}. {suggest(name, known)}")
    return dict(options or {})

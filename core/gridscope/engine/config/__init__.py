"""Everything that defines an env, its layouts included, as one hashable value."""

import functools
import importlib
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from types import ModuleType
from typing import Any, TypeGuard

from gridscope.arrays.checks import error_mode
from gridscope.engine.config.frozen import FrozenMap, freeze, thaw
from gridscope.engine.snapshot import Snapshot
from gridscope.errors import ConfigError


@dataclass(frozen=True)
class Layout:
    """A named map. Layouts with the same rows and defaults are equal, whatever their names.

    Args:
        rows: text, or one string for each row.
        defaults: arguments of `gs.make` that this layout suggests: the scope's options,
            `n_agents`, `max_steps`, `features`, `rewards` or `handlers`. The caller's win.
        origin: the line and column, from 1, of the first cell in its file, for messages.
    """

    name: str = field(compare=False)
    rows: Sequence[str]
    _: KW_ONLY
    defaults: Mapping[str, Any] = field(default_factory=FrozenMap)
    origin: tuple[int, int] = field(default=(1, 1), compare=False, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.rows, list):
            object.__setattr__(self, "rows", tuple(self.rows))
        object.__setattr__(self, "defaults", freeze(self.defaults))

    def locate(self, row: int, column: int) -> str:
        """Name a cell for an error message, both as an editor counts and as arrays do."""
        line, indent = self.origin
        return f"{self.name}:{line + row}:{indent + column}: row {row}, column {column} (from 0)"


@dataclass(frozen=True, kw_only=True, eq=False)
class Config:
    """An env's settings with every default filled in. `gs.make(config)` rebuilds the env.

    Attributes:
        features: the names, or for an observation in parts a dict with the names in each part.
        handlers: those chosen beyond the scope's own.
        providers: the installed package that gave the scope and each outside part, so that a
            package installed later cannot make the choice ambiguous.
        plugins: the objects passed to `gs.make`. They compare by identity and by the settings
            that they had, and are not in the JSON.
    """

    scope: str
    backend: str
    layouts: tuple[Layout, ...]
    n_agents: int
    max_steps: int
    features: tuple[str, ...] | Mapping[str, tuple[str, ...]]
    rewards: Mapping[str, float]
    handlers: tuple[str, ...]
    auto_reset: bool
    checks: bool
    options: Mapping[str, Any]
    providers: Mapping[str, str] = field(default_factory=FrozenMap)
    plugins: tuple[object, ...] = ()

    def __post_init__(self) -> None:
        for name in ("features", "rewards", "handlers", "options", "providers"):
            if not isinstance(getattr(self, name), FrozenMap):
                object.__setattr__(self, name, freeze(getattr(self, name)))
        for name in ("layouts", "plugins"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        # A module keeps its identity when it is reloaded, but its hooks do not.
        hooks = [hook for plugin in self.plugins for hook in (plugin, *_hooks_of(plugin))]
        object.__setattr__(self, "_plugin_objects", hooks)
        object.__setattr__(self, "_plugin_settings", Snapshot(self.plugins))

    @property
    def feature_names(self) -> tuple[str, ...]:
        """Every feature that is observed, in whatever part."""
        parts = self.features.values() if isinstance(self.features, Mapping) else [self.features]
        return tuple(dict.fromkeys(name for names in parts for name in names))

    def _arguments(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)}

    @functools.cached_property
    def _identity(self) -> tuple[object, ...]:
        values = self._arguments() | {"plugins": tuple(map(id, vars(self)["_plugin_objects"]))}
        return tuple(values.values())

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Config)
            and self._identity == other._identity
            and vars(self)["_plugin_settings"] == vars(other)["_plugin_settings"]
        )

    def __reduce__(self) -> tuple[object, ...]:
        plugins = [_ByName(p) if _is_importable(p) else p for p in self.plugins]
        return _unpickle, (self._arguments() | {"plugins": plugins},)

    def __deepcopy__(self, memo: object) -> "Config":
        return self

    def to_dict(self) -> dict[str, Any]:
        """Return the config as JSON-like data."""
        data = {name: thaw(value) for name, value in self._arguments().items() if name != "plugins"}
        data["layouts"] = [
            {"name": layout.name, "rows": list(layout.rows), "defaults": thaw(layout.defaults)}
            for layout in self.layouts
        ]
        return data

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, plugins: Sequence[object] = ()) -> "Config":
        """Undo `to_dict`. Pass again whatever the env had in `plugins=`."""
        try:
            layouts = tuple(Layout(**entry) for entry in data["layouts"])
            for layout in layouts:
                if not (isinstance(layout.name, str) and isinstance(layout.defaults, Mapping)):
                    raise ValueError("a layout's name must be text, and its defaults a dict")
            return cls(**{**data, "layouts": layouts, "plugins": plugins})
        except (LookupError, TypeError, ValueError) as error:
            raise ConfigError(
                f"This is not a config as `to_dict` or `to_json` writes it: {error}"
            ) from error

    @classmethod
    def from_json(cls, text: str | bytes, *, plugins: Sequence[object] = ()) -> "Config":
        try:
            data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        except (ValueError, TypeError, RecursionError) as error:
            raise ConfigError(f"The config is not JSON: {error}") from error
        return cls.from_dict(data, plugins=plugins)


def checks_are_on(config: Config) -> bool:
    return config.checks and error_mode() in ("raise", "breakpoint")


def _hooks_of(plugin: object) -> list[object]:
    hooks = [getattr(plugin, name) for name in dir(plugin) if name.startswith("gridscope_")]
    return [getattr(hook, "__func__", hook) for hook in hooks]


def _is_importable(plugin: object) -> TypeGuard[ModuleType]:
    return isinstance(plugin, ModuleType) and sys.modules.get(plugin.__name__) is plugin


class _ByName:
    """Pickles a module as pickle does a function or a class: by its name."""

    def __init__(self, module: ModuleType) -> None:
        self.name = module.__name__

    def __reduce__(self) -> tuple[object, ...]:
        return importlib.import_module, (self.name,)


def _unpickle(arguments: dict[str, Any]) -> Config:
    return Config(**arguments)

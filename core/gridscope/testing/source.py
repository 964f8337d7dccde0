"""Write the line of Python that reproduces a failure, and read its actions back."""

import inspect
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from gridscope.arrays.tree import Record, tree_map
from gridscope.engine.config import Config
from gridscope.engine.layout import Layout
from gridscope.testing.episodes import Episode
from gridscope.testing.subject import Subject


def replay_line(check: str, subject: Subject, episode: Episode) -> str:
    writer = _Writer()
    arguments: dict[str, object] = {"seed": episode.seed, "steps": len(episode.actions)}
    if acts := {step: each for step, each in enumerate(episode.actions, 1) if each is not None}:
        arguments["actions"] = acts
    given, target = dict(subject.arguments), subject.id
    if subject.file:
        target = f"{subject.file}:{target}"
        if others := given.pop("plugins")[:-1]:
            given["plugins"] = others
    words = [repr(check), writer.write(target)]
    words += [f"{name}={writer.write(value)}" for name, value in arguments.items()]
    settings = [f"{name}={writer.write(value)}" for name, value in given.items()]
    if arguments.keys() & given.keys():
        # An option of the scope has the name of one of `replay`'s own arguments.
        writer.imports["import gridscope as gs"] = None
        words[1], settings = f"gs.make({', '.join([words[1], *settings])})", []
    return "; ".join([*writer.imports, f"testing.replay({', '.join(words + settings)})"])


def actions_like(idle: object, written: object) -> Any:
    """Give actions written as plain lists, tuples and dicts the form and dtypes of `idle`."""
    if isinstance(idle, Record) and isinstance(written, Mapping):
        written = type(idle)(**{**vars(idle), **written})
    return tree_map(lambda like, leaf: np.array(leaf, like.dtype), idle, written)


class _Writer:
    def __init__(self) -> None:
        self.imports: dict[str, None] = {"from gridscope import testing": None}

    def write(self, value: object) -> str:
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if isinstance(value, np.ndarray | np.generic):
            return self.write(value.tolist())
        if value is None or isinstance(value, bool | int | float | str | range):
            return repr(value)
        if isinstance(value, Record):
            return self.write({name: getattr(value, name) for name in value.__array_fields__})
        if isinstance(value, Mapping):
            items = (f"{self.write(key)}: {self.write(item)}" for key, item in value.items())
            return f"{{{', '.join(items)}}}"
        if isinstance(value, list | tuple | set | frozenset):
            return f"[{', '.join(map(self.write, value))}]"
        if isinstance(value, os.PathLike):
            self.imports["from pathlib import Path"] = None
            return f"Path({os.path.abspath(value)!r})"
        if isinstance(value, Layout | Config):
            self.imports["import gridscope as gs"] = None
            if isinstance(value, Config):
                data, plugins = self.write(value.to_dict()), self.write(value.plugins)
                return f"gs.Config.from_dict({data}, plugins={plugins})"
            rows, defaults = self.write(value.rows), self.write(value.defaults)
            return f"gs.Layout({value.name!r}, {rows}, defaults={defaults})"
        return self._plugin(value)

    def _plugin(self, plugin: object) -> str:
        """Import a plugin by name. One made in a notebook or a function has to be in scope."""
        if inspect.ismodule(plugin):
            self.imports[f"import {plugin.__name__}"] = None
            return plugin.__name__
        if not (inspect.isclass(plugin) or inspect.isfunction(plugin)):
            return self._instance(plugin)
        if "<locals>" in plugin.__qualname__:
            return plugin.__name__
        if plugin.__module__ != "__main__":
            outermost = plugin.__qualname__.partition(".")[0]
            self.imports[f"from {plugin.__module__} import {outermost}"] = None
        return plugin.__qualname__

    def _instance(self, plugin: object) -> str:
        """Rebuild an object from the attributes that its constructor's arguments are named for."""
        names = inspect.signature(type(plugin)).parameters
        given = (f"{n}={self.write(getattr(plugin, n))}" for n in names if hasattr(plugin, n))
        return f"{self._plugin(type(plugin))}({', '.join(given)})"

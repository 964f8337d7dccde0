"""Run one check on one episode, shrink what fails, and write the line that reproduces it."""

import inspect
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gridscope.arrays.tree import Record, tree_map
from gridscope.engine.actions import ActionsLike
from gridscope.engine.config import Config, Layout
from gridscope.errors import ConfigError
from gridscope.testing.checks import CheckSpec
from gridscope.testing.episodes import FLOOR, Episode
from gridscope.testing.report import Failure, failure_of
from gridscope.testing.specimen import Specimen, seeded_globals

T = TypeVar("T")

# Shrinking is bounded by work, not by time, so that it gives the same result on any machine.
_STEP_BUDGET = 8000
_COST_OF_BUILDING = 50
_COST_OF_COMPILING = 2000


class Fault(NamedTuple):
    specimen: Specimen
    episode: Episode
    step: int | None
    error: Exception

    def kind(self) -> tuple[object, ...]:
        """Return what must stay the same while the fault is shrunk."""
        field = getattr(self.error, "field", "")
        return type(self.error), self.step is None, str(field).partition("[")[0]

    def failure(self, check: str, is_generated: bool = False) -> Failure:
        line = _replay_line(check, self.specimen, self.episode)
        return failure_of(check, self.step, self.error, line, is_generated)


def attempt(check: CheckSpec, specimen: Specimen, episode: Episode) -> Fault | None:
    """Return the first fault, with the episode cut short at its step."""
    step = -1
    try:
        with seeded_globals():
            for _ in check.run(specimen, episode):
                step += 1
    except Exception as error:
        step = min(step, len(episode.actions))
        shortened = Episode(episode.seed, episode.actions[: max(step, 0)])
        return Fault(specimen, shortened, None if step < 0 else step, error)
    return None


class Shrinker:
    """Looks for the same fault with fewer steps, fewer actions and a barer generated map."""

    def __init__(self, check: CheckSpec, fault: Fault, spawn_marks: str) -> None:
        """`spawn_marks` is empty unless the layout was generated, and so may be changed."""
        self._check, self._best, self._budget = check, fault, _STEP_BUDGET
        self._marks = spawn_marks

    def shrink(self) -> Fault:
        self._try(Episode(0, self._best.episode.actions))
        # Idling first settles in one try a fault that depends only on the time.
        self._simplify(self._actions, _idle, self._try_actions)
        self._simplify(self._actions, lambda run: [], self._try_actions)
        if self._marks:
            self._budget, kept = _STEP_BUDGET, f"\n{FLOOR}{self._marks}"
            self._simplify(self._rows, lambda run: [], self._try_rows)
            self._simplify(
                lambda: _transposed(self._rows()),
                lambda run: [],
                lambda columns: self._try_rows(_transposed(columns)),
            )
            self._simplify(
                lambda: list("\n".join(self._rows())),
                lambda run: [char if char in kept else FLOOR for char in run],
                lambda cells: self._try_rows("".join(cells).split("\n")),
            )
        return self._best

    def _simplify(
        self,
        items: Callable[[], list[T]],
        simpler: Callable[[list[T]], list[T]],
        works: Callable[[list[T]], bool],
    ) -> None:
        """Replace ever shorter runs of the items by simpler ones, keeping what still fails."""
        size, tried = len(items()), set()
        while size:
            start = 0
            while start < len(now := items()) and self._budget > 0:
                new = simpler(now[start : start + size])
                candidate = [*now[:start], *new, *now[start + size :]]
                tried.add(_identity(now))
                kept = _identity(candidate) not in tried and works(candidate)
                tried.add(_identity(candidate))
                start += len(new) if kept else size
            size //= 2

    def _actions(self) -> list[ActionsLike | None]:
        return list(self._best.episode.actions)

    def _try_actions(self, actions: Sequence[ActionsLike | None]) -> bool:
        return self._try(Episode(self._best.episode.seed, tuple(actions)))

    def _rows(self) -> list[str]:
        return self._best.specimen.arguments["layout"]

    def _try_rows(self, rows: list[str]) -> bool:
        before, after = "".join(self._rows()), "".join(rows)
        if any(before.count(mark) != after.count(mark) for mark in self._marks):
            return False
        specimen = self._best.specimen.changed(layout=rows)
        self._budget -= _COST_OF_BUILDING
        if isinstance(specimen.build_error(), ConfigError):
            return False
        self._budget -= _COST_OF_COMPILING * bool(self._check.extra)
        return self._try(self._best.episode, specimen)

    def _try(self, episode: Episode, specimen: Specimen | None = None) -> bool:
        self._budget -= self._check.cost + len(episode.actions)
        fault = attempt(self._check, specimen or self._best.specimen, episode)
        if fault is None or fault.kind() != self._best.kind():
            return False
        self._best = fault
        return True


def _idle(run: list[ActionsLike | None]) -> list[ActionsLike | None]:
    return [None] * len(run)


def _identity(items: list[T]) -> tuple[object, ...]:
    return tuple(item if isinstance(item, str) else id(item) for item in items)


def _transposed(rows: list[str]) -> list[str]:
    return ["".join(column) for column in zip(*rows, strict=True)]


def _replay_line(check: str, specimen: Specimen, episode: Episode) -> str:
    writer = _SourceWriter()
    arguments: dict[str, object] = {"seed": episode.seed, "steps": len(episode.actions)}
    if acts := {step: each for step, each in enumerate(episode.actions, 1) if each is not None}:
        arguments["actions"] = acts
    given, target = dict(specimen.arguments), specimen.id
    if specimen.file:
        target = f"{specimen.file}:{target}"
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


class _SourceWriter:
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

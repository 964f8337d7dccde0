"""Choose among the named things that plugins offer."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gridscope.engine.registry import Plugin, installed, normalized
from gridscope.errors import ConfigError, GridscopeError, PluginError, PluginWarning, suggest


class Offer(NamedTuple):
    plugin: Plugin
    part: Any


class Offers:
    """What plugins offer through one hook.

    Args:
        kind: what the hook offers, in words.
        trusted: groups of plugins whose names win, in order: the scope's own, then the core.
        others: the rest. They are asked only for a name that the trusted ones lack.
        ask: calls the hook on one plugin.
        providers: the packages that an earlier build of this config chose.
        yielding: names for which the others come before the last trusted group.
    """

    def __init__(
        self,
        kind: str,
        part_type: type,
        trusted: Sequence[Sequence[Plugin]],
        others: Sequence[Plugin],
        ask: Callable[[Plugin], list[object]],
        providers: Mapping[str, str],
        yielding: Sequence[str] = (),
    ) -> None:
        self._kind, self._part_type, self._ask = kind, part_type, ask
        self._trusted, self._others, self._providers = trusted, others, providers
        self._yielding = yielding
        self._answers: dict[Plugin, list[Offer]] = {}
        self._failures: list[tuple[str, Exception]] = []
        self.chosen_providers: dict[str, str] = {}

    def own(self) -> list[Offer]:
        return self._from(self._trusted[0])

    def everything(self) -> list[Offer]:
        offers = self._from(self._plugins())
        self._warn_of_failures()
        return offers

    def choose(self, name: str) -> Offer:
        package, _, bare = name.rpartition(":")
        remembered = self._providers.get(f"{self._kind} {name}", "")
        package = package or remembered
        if package:
            groups = [[p for p in self._plugins() if normalized(p.package) == normalized(package)]]
        elif bare in self._yielding:
            groups = [*map(list, self._trusted[:-1]), list(self._others), list(self._trusted[-1])]
        else:
            groups = [*map(list, self._trusted), list(self._others)]
        for group in groups:
            matches = [offer for offer in self._from(group) if offer.part.name == bare]
            if len(matches) > 1:
                raise self._ambiguous(bare, matches)
            if matches:
                plugin = matches[0].plugin
                if plugin.installed and plugin in self._others:
                    self.chosen_providers[f"{self._kind} {name}"] = plugin.package
                self._warn_of_failures()
                return matches[0]
        cause = self._failures[0][1] if self._failures else None
        raise self._missing(name, package) from cause

    def _plugins(self) -> list[Plugin]:
        return [plugin for group in (*self._trusted, self._others) for plugin in group]

    def _from(self, plugins: Sequence[Plugin]) -> list[Offer]:
        for plugin in plugins:
            if plugin not in self._answers:
                self._answers[plugin] = self._collect(plugin)
        return [offer for plugin in plugins for offer in self._answers[plugin]]

    def _collect(self, plugin: Plugin) -> list[Offer]:
        try:
            parts = self._ask(plugin)
            for part in parts:
                if not isinstance(part, self._part_type):
                    raise TypeError(f"it gave {part!r:.80}, not a gs.{self._part_type.__name__}")
        except Exception as error:
            is_stranger = plugin in self._others
            if isinstance(error, GridscopeError) and not is_stranger:
                raise
            failure = (
                f"Package {plugin.package!r} failed while offering its {self._kind}s: "
                f"{type(error).__name__}: {error}"
            )
            if not (is_stranger and plugin.installed):
                raise PluginError(failure) from error
            self._failures.append((failure, error))
            return []
        return [Offer(plugin, part) for part in parts]

    def _warn_of_failures(self) -> None:
        while self._failures:
            warnings.warn(self._failures.pop(0)[0], PluginWarning, stacklevel=2)

    def _ambiguous(self, name: str, matches: list[Offer]) -> GridscopeError:
        packages = sorted({offer.plugin.package for offer in matches})
        if len(packages) == 1:
            return PluginError(
                f"Package {packages[0]!r} offers the {self._kind} {name!r} twice. Rename one."
            )
        return ConfigError(
            f"The {self._kind} {name!r} is offered by the packages {' and '.join(packages)}. "
            f"Choose one, as {' or '.join(repr(f'{package}:{name}') for package in packages)}."
        )

    def _missing(self, name: str, package: str) -> ConfigError:
        known = {offer.part.name for offer in self._from(self._plugins())}
        if package and normalized(package) not in {normalized(p.package) for p in self._plugins()}:
            text = (
                f"The {self._kind} {name!r} comes from the package {package!r}, which is not "
                "installed or failed to load. Install it, or pass its plugin in `plugins=`."
            )
        else:
            text = (
                f"There is no {self._kind} {name!r}. {suggest(name, known)} If a plugin defines "
                "it, install its package or pass it in `plugins=`."
            )
        notes = [*installed().failures, *(failure for failure, _ in self._failures)]
        return ConfigError(" ".join([text, *notes]))

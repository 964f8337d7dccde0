"""What the loaded plugins offer for a scope, and how one thing is chosen by its name."""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gridscope.engine.config import Layout
from gridscope.engine.parts import FeatureExtractor, Handler, RewardTerm
from gridscope.engine.plugins.registry import Plugin, all_plugins, installed, normalized, register
from gridscope.engine.scope import Scope
from gridscope.engine.strategy import strategy_of
from gridscope.engine.world import World
from gridscope.errors import (
    ConfigError,
    GridscopeError,
    LayoutError,
    PluginError,
    PluginWarning,
    suggest,
)

# Trying costs a build for each scope, so only layouts of up to this many cells are tried.
_LARGEST_TRIED = 2**14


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
    """

    def __init__(
        self,
        kind: str,
        part_type: type,
        trusted: Sequence[Sequence[Plugin]],
        others: Sequence[Plugin],
        ask: Callable[[Plugin], list[object]],
        providers: Mapping[str, str],
    ) -> None:
        self._kind, self._part_type, self._ask = kind, part_type, ask
        self._trusted, self._others, self._providers = trusted, others, providers
        self._public = "InteractionHandler" if part_type is Handler else part_type.__name__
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
                    raise TypeError(f"it gave {part!r:.80}, not a gs.{self._public}")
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


def offered_scopes(plugins: list[Plugin], providers: Mapping[str, str]) -> Offers:
    """A scope passed in `plugins=` wins, so that installing a package cannot displace it."""
    given = [plugin for plugin in plugins if not plugin.installed]
    others = [plugin for plugin in plugins if plugin.installed]
    return Offers("scope", Scope, [given], others, lambda p: p.call("gridscope_scopes"), providers)


@functools.cache
def _registered(standard_plugin: object) -> Plugin:
    return register(standard_plugin, "gridscope")


class Catalog:
    """Finds a scope by name, and then its layouts and parts."""

    def __init__(self, name: str, given: Iterable[object], providers: Mapping[str, str]) -> None:
        plugins = all_plugins(given)
        self._providers = providers
        self._home, self.scope = offered_scopes(plugins, providers).choose(name)
        self.strategy = strategy_of(self.scope)
        self.package, self.source = self._home.package, self._home.source
        own = [plugin for plugin in plugins if plugin.package == self.package]
        standard = self.strategy.standard_plugin
        self._trusted = [own, [_registered(standard)] if standard else []]
        self._others = [plugin for plugin in plugins if plugin not in own]
        # A plugin passed in is recorded only if it had to be named, to settle a clash.
        entry = f"scope {self.scope.name}"
        is_recorded = self._home.installed or ":" in name or entry in providers
        self.providers = {entry: self.package} if is_recorded else {}
        self.layouts = self._offers("layout", Layout, self._layouts_of)

    def handlers(self, world: World) -> Offers:
        return self.parts("handler", Handler, "gridscope_interaction_handlers", world)

    def reward_terms(self, world: World) -> Offers:
        return self.parts("reward term", RewardTerm, "gridscope_reward_terms", world)

    def features(self, world: World) -> Offers:
        return self.parts("feature", FeatureExtractor, "gridscope_feature_extractors", world)

    def parts(self, kind: str, part_type: type, hook: str, world: World) -> Offers:
        return self._offers(kind, part_type, lambda plugin: plugin.call(hook, world=world))

    def _offers(self, kind: str, part_type: type, ask: Callable[[Plugin], list[object]]) -> Offers:
        return Offers(kind, part_type, self._trusted, self._others, ask, self._providers)

    def _layouts_of(self, plugin: Plugin) -> list[object]:
        built_in = self.strategy.named_layouts() if plugin is self._home else []
        return [*built_in, *plugin.call("gridscope_layouts", scope=self.scope.name)]


def find_scope(
    id: str, arguments: Mapping[str, object], given: Sequence[object] = ()
) -> tuple[Catalog, str, dict[str, object]]:
    """Return the catalog of an id's scope, and the id and arguments in gridscope's own words."""
    try:
        return Catalog(id.partition("/")[0], given, {}), id, dict(arguments)
    except ConfigError:
        if not (found := translation(id, arguments, given)):
            raise
    return Catalog(found[0].partition("/")[0], given, {}), *found


def translation(
    id: str, arguments: Mapping[str, object], given: Sequence[object] = ()
) -> tuple[str, dict[str, object]] | None:
    """Return what a published id stands for. A plugin that is passed in wins."""
    found: dict[Plugin, tuple[str, dict[str, object]]] = {}
    for plugin in all_plugins(given):
        try:
            for own, keywords in plugin.call("gridscope_published_ids", id=id, arguments=arguments):
                found[plugin] = str(own), dict(keywords)
        except ConfigError:
            raise
        except Exception as error:
            failure = f"Package {plugin.package!r} failed on the id {id!r:.80}: {error!r}"
            if not plugin.installed:
                raise PluginError(failure) from error
            warnings.warn(failure, PluginWarning, stacklevel=2)
    found = {plugin: own for plugin, own in found.items() if not plugin.installed} or found
    if len({own for own, _ in found.values()}) > 1:
        meanings = [f"{own!r} to {plugin.package}" for plugin, (own, _) in found.items()]
        raise ConfigError(f"The id {id!r} means {' and '.join(meanings)}. Use one of those ids.")
    return next(iter(found.values()), None)


@contextmanager
def naming_other_scopes(
    id: object,
    given: Mapping[str, object],
    plugins: object,
    build: Callable[[str, dict[str, object]], object],
) -> Iterator[None]:
    """Add to an error about the layouts. `build(id, arguments)` raises unless it makes an env."""
    try:
        yield
    except ConfigError as error:
        if not isinstance(id, str):
            raise
        own, slash, name = id.partition("/")
        arguments = {key: given[key] for key in ("layout", "layouts") if key in given}
        if not all(_size(source) <= _LARGEST_TRIED for source in arguments.values()):
            raise

        def takes_it(scope: str) -> bool:
            try:
                with warnings.catch_warnings(action="ignore"):
                    build(scope + slash + name, arguments)
            except Exception:
                return False
            return True

        # An unknown name is no `LayoutError`, so the scope is asked about the name alone.
        is_named = bool(slash) or isinstance(arguments.get("layout"), str)
        is_suspect = is_named or (arguments and isinstance(error, LayoutError))
        if is_suspect and own in (scopes := _scope_names(plugins)) and not takes_it(own):
            takers = [repr(scope) for scope in scopes if scope != own and takes_it(scope)]
            if takers:
                error.args = (f"{error} It is a layout for the scope {' or '.join(takers)}.",)
        raise


def _size(source: object, depth: int = 3) -> int:
    if isinstance(source, list | tuple) and depth and len(source) <= _LARGEST_TRIED:
        return sum(_size(part, depth - 1) for part in source)
    if isinstance(source, np.ndarray):
        return source.size
    return len(source) if isinstance(source, str | list | tuple) else 1


def _scope_names(plugins: object) -> list[str]:
    given = plugins if isinstance(plugins, list | tuple) else [plugins]
    with warnings.catch_warnings(action="ignore"):
        offers = offered_scopes(all_plugins(given), {}).everything()
    return sorted({offer.part.name for offer in offers})

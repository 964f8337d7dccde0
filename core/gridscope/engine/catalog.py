"""What the loaded plugins offer for one scope."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gridscope.engine.layout import Layout
from gridscope.engine.offers import Offers
from gridscope.engine.parts import FeatureExtractor, InteractionHandler, RewardTerm
from gridscope.engine.registry import Plugin, all_plugins, register
from gridscope.engine.scope import Scope
from gridscope.engine.world import World


def offered_scopes(plugins: list[Plugin], providers: Mapping[str, str]) -> Offers:
    return Offers("scope", Scope, [], plugins, lambda p: p.call("gridscope_scopes"), providers)


class Catalog:
    """Finds a scope by name, and then its layouts and parts."""

    def __init__(self, name: str, given: Iterable[Any], providers: Mapping[str, str]) -> None:
        plugins = all_plugins(given)
        self._providers = providers
        self._home, self.scope = offered_scopes(plugins, providers).choose(name)
        self.package = self._home.package
        own = [plugin for plugin in plugins if plugin.package == self.package]
        standard = self.scope._standard_plugin
        self._trusted = [own, [register(standard, "gridscope")] if standard else []]
        self._others = [plugin for plugin in plugins if plugin not in own]
        # A plugin passed in is recorded only if it had to be named, to settle a clash.
        entry = f"scope {self.scope.name}"
        is_recorded = self._home.installed or ":" in name or entry in providers
        self.providers = {entry: self.package} if is_recorded else {}
        self.layouts = self._offers("layout", Layout, self._layouts_of)

    def handlers(self, world: World) -> Offers:
        return self._parts("handler", InteractionHandler, "gridscope_interaction_handlers", world)

    def reward_terms(self, world: World) -> Offers:
        return self._parts("reward term", RewardTerm, "gridscope_reward_terms", world)

    def features(self, world: World) -> Offers:
        return self._parts("feature", FeatureExtractor, "gridscope_feature_extractors", world)

    def _parts(self, kind: str, part_type: type, hook: str, world: World) -> Offers:
        return self._offers(kind, part_type, lambda plugin: plugin.call(hook, world=world))

    def _offers(self, kind: str, part_type: type, ask: Callable[[Plugin], list[Any]]) -> Offers:
        return Offers(kind, part_type, self._trusted, self._others, ask, self._providers)

    def _layouts_of(self, plugin: Plugin) -> list[Any]:
        built_in = self.scope._named_layouts() if plugin is self._home else []
        offered = plugin.call("gridscope_layouts", scope=self.scope.name)
        return built_in + [Layout(*item) if isinstance(item, tuple) else item for item in offered]

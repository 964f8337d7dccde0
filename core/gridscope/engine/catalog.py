"""What the loaded plugins offer for one scope."""

from collections.abc import Callable, Iterable, Mapping

from gridscope.engine.layout import Layout
from gridscope.engine.offers import Offers
from gridscope.engine.parts import FeatureExtractor, InteractionHandler, RewardTerm
from gridscope.engine.registry import Plugin, all_plugins, register
from gridscope.engine.scope import Scope
from gridscope.engine.strategy import strategy_of
from gridscope.engine.world import World


def offered_scopes(plugins: list[Plugin], providers: Mapping[str, str]) -> Offers:
    """A scope passed in `plugins=` wins, so that installing a package cannot displace it."""
    given = [plugin for plugin in plugins if not plugin.installed]
    others = [plugin for plugin in plugins if plugin.installed]
    return Offers("scope", Scope, [given], others, lambda p: p.call("gridscope_scopes"), providers)


class Catalog:
    """Finds a scope by name, and then its layouts and parts."""

    def __init__(self, name: str, given: Iterable[object], providers: Mapping[str, str]) -> None:
        plugins = all_plugins(given)
        self._providers = providers
        self._home, self.scope = offered_scopes(plugins, providers).choose(name)
        self.strategy = strategy_of(self.scope)
        self.package = self._home.package
        own = [plugin for plugin in plugins if plugin.package == self.package]
        standard = self.strategy.standard_plugin
        self._trusted = [own, [register(standard, "gridscope")] if standard else []]
        self._others = [plugin for plugin in plugins if plugin not in own]
        # A plugin passed in is recorded only if it had to be named, to settle a clash.
        entry = f"scope {self.scope.name}"
        is_recorded = self._home.installed or ":" in name or entry in providers
        self.providers = {entry: self.package} if is_recorded else {}
        self.layouts = self._offers("layout", Layout, self._layouts_of)

    def handlers(self, world: World) -> Offers:
        return self.parts("handler", InteractionHandler, "gridscope_interaction_handlers", world)

    def reward_terms(self, world: World) -> Offers:
        return self.parts("reward term", RewardTerm, "gridscope_reward_terms", world)

    def features(self, world: World) -> Offers:
        return self.parts("feature", FeatureExtractor, "gridscope_feature_extractors", world)

    def parts(self, kind: str, part_type: type, hook: str, world: World) -> Offers:
        return self._offers(kind, part_type, lambda plugin: plugin.call(hook, world=world))

    def _offers(self, kind: str, part_type: type, ask: Callable[[Plugin], list[object]]) -> Offers:
        yielding = self.strategy.yielding_names
        return Offers(kind, part_type, self._trusted, self._others, ask, self._providers, yielding)

    def _layouts_of(self, plugin: Plugin) -> list[object]:
        built_in = self.strategy.named_layouts() if plugin is self._home else []
        offered = plugin.call("gridscope_layouts", scope=self.scope.name)
        return built_in + [Layout(*item) if isinstance(item, tuple) else item for item in offered]

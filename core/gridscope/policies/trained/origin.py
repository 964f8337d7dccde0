"""Which env a policy was made for, and whether another env is the same one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gridscope.engine.config import Config
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.frozen import thaw
from gridscope.engine.resolve import omitted_options

# These choose among the layouts, and change none of them.
_HARMLESS_OPTIONS = ("resample_layout", "layout_weights")


@dataclass(frozen=True)
class Origin:
    """What a policy's file says about its env. Reading it needs none of the env's plugins."""

    config: Config
    rules_version: int
    observation_shape: tuple[int, ...]
    action_names: tuple[str, ...]

    @classmethod
    def of(cls, env: AnyEnv) -> "Origin":
        shape = tuple(map(int, env.observation_space.shape or ()))
        return cls(env.config, env.definition.rules_version, shape, env.action_names)

    @property
    def id(self) -> str:
        layouts = self.config.layouts
        if len(layouts) > 1:
            return f"{self.config.scope} on {len(layouts)} layouts"
        return "/".join([self.config.scope, *(layout.name for layout in layouts)])

    def misfits(self, env: AnyEnv) -> list[str]:
        """Return the differences that change what the network's inputs or outputs mean."""
        found = Origin.of(env)
        facts = {
            "scope": (self.config.scope, env.config.scope),
            "features": (list(self.config.features), list(env.config.features)),
            "observation shape": (self.observation_shape, found.observation_shape),
            "actions": (list(self.action_names), list(found.action_names)),
        }
        return list(_differing(facts))

    def differences(self, env: AnyEnv) -> list[str]:
        """Return what makes `env` another game, though the network could play it."""
        facts = {
            "n_agents": (self.config.n_agents, env.n_agents),
            "handlers": (list(self.config.handlers), list(env.config.handlers)),
            "rules version": (self.rules_version, env.definition.rules_version),
        }
        found = list(_differing(facts))
        known: dict[tuple[str, ...], list[dict[str, object]]] = {}
        for _, rows, options in _games(self.config, env):
            known.setdefault(rows, []).append(options)
        for name, rows, options in _games(env.config, env):
            if rows not in known:
                return [f"it never saw the map of the layout {name!r:.80}", *found]
            # An option that only one side has was added or removed by a release of the plugin.
            candidates = (
                list(_differing({key: (old[key], options[key]) for key in old if key in options}))
                for old in known[rows]
            )
            if nearest := min(candidates, key=len):
                return [*found, *nearest]
        return found


def _games(config: Config, env: AnyEnv) -> Iterator[tuple[str, tuple[str, ...], dict[str, object]]]:
    """Yield each layout's name and rows, and the options that hold in it."""
    strategy, data = pipeline_of(env).strategy, config.to_dict()
    identities = {name: option.identity for name, option in strategy.options().items()}
    omitted = {name: thaw(value) for name, value in omitted_options(strategy).items()}
    for layout in data["layouts"] or [{"name": "", "rows": (), "defaults": {}}]:
        options = {
            name: identity(value) if (identity := identities.get(name)) else value
            for name, value in (omitted | data["options"] | layout["defaults"]).items()
            if name not in _HARMLESS_OPTIONS
        }
        yield layout["name"], tuple(layout["rows"]), options


def _differing(facts: Mapping[str, tuple[object, object]]) -> Iterator[str]:
    for name, (trained, given) in facts.items():
        if trained != given:
            yield f"it was trained with {name} {trained!r:.200}, and this env has {given!r:.200}"

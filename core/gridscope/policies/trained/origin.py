"""Which env a policy was made for, and whether another env is the same one."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gridscope.engine.build import make
from gridscope.engine.config import Config
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.frozen import thaw
from gridscope.engine.resolve import omitted_options

# These choose among the layouts, and change none of them.
_HARMLESS_OPTIONS = ("resample_layout", "layout_weights")
# A policy plays whatever these are.
_FREE_SETTINGS = ("backend", "auto_reset", "checks", "max_steps", "rewards", "plugins", "providers")
_MOST_LAYOUTS_TRIED, _STEPS_TRIED = 64, 128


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
        known: dict[tuple[str, ...], dict[int, dict[str, object]]] = {}
        for place, (_, rows, options) in enumerate(_games(self.config, env)):
            known.setdefault(rows, {})[place] = options
        places = []
        for name, rows, options in _games(env.config, env):
            if rows not in known:
                return [f"it never saw the map of the layout {name!r:.80}", *found]
            # An option that only one side has was added or removed by a release of the plugin.
            faults = {
                place: list(_differing({k: (old[k], options[k]) for k in old if k in options}))
                for place, old in known[rows].items()
            }
            places.append(min(faults, key=lambda place: len(faults[place])))
            if faults[places[-1]]:
                return [*found, *faults[places[-1]]]
        trained, given = ([each.rows for each in c.layouts] for c in (self.config, env.config))
        if found or trained == given:
            return found
        return self._other_sights(env, places)

    def _other_sights(self, env: AnyEnv, places: list[int]) -> list[str]:
        """Play each layout in `env` and among the training layouts, where it is at `places`.

        What a layout looks like can depend on its company, as when maps are padded to the largest.
        Only the features know whether it does.
        """
        ours = make(env.config, backend="numpy", auto_reset=False)
        free = {name: getattr(ours.config, name) for name in _FREE_SETTINGS}
        moved = {
            name: ours.config.options[name]
            for name, option in pipeline_of(env).strategy.options().items()
            if option.identity and name in ours.config.options
        }
        theirs = make(replace(self.config, options={**self.config.options, **moved}, **free))
        tried = range(0, len(places), math.ceil(len(places) / _MOST_LAYOUTS_TRIED))
        for index in tried:
            if not _look_alike(ours, index, theirs, places[index], _STEPS_TRIED // len(tried)):
                return [
                    f"the layout {env.config.layouts[index].name!r:.80} is observed otherwise here "
                    f"than among its {len(self.config.layouts)} training layouts (keep them all in "
                    "`layouts`, and choose with `layout_weights`)"
                ]
        return []


def _look_alike(ours: AnyEnv, index: int, theirs: AnyEnv, place: int, n_steps: int) -> bool:
    state, obs = ours.reset(0, layout_index=index)
    twin, twins_obs = theirs.reset(0, layout_index=place)
    generator = np.random.default_rng(0)
    for _ in range(n_steps):
        if not np.array_equal(obs, twins_obs):
            return False
        mask = ours.action_mask(state)
        actions = np.argmax(mask + generator.random(mask.shape), axis=-1)
        state, obs, *_ = ours.step(state, actions)
        twin, twins_obs, *_ = theirs.step(twin, actions)
    return True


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

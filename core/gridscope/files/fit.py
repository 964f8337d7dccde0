"""Is this file for this env?

A checkpoint or a recording brings its env's config, so only the installed rules can have changed.
A trained policy is given an env, whose settings may differ too.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

import numpy as np

from gridscope.arrays.tree import named_leaves
from gridscope.engine.build import make
from gridscope.engine.config import Config
from gridscope.engine.config.frozen import thaw
from gridscope.engine.env import AnyEnv, config_as_made, pipeline_of
from gridscope.engine.plugins import registry
from gridscope.engine.resolve import omitted_options
from gridscope.errors import CheckpointError
from gridscope.files.archive import FilePath
from gridscope.files.network import PolicyNetwork

# A policy plays whatever these are.
_FREE_SETTINGS = ("checks", "max_steps", "rewards", "plugins", "providers")
_MOST_LAYOUTS_TRIED, _STEPS_TRIED = 64, 128


def rules_of(env: AnyEnv) -> dict[str, Any]:
    """Return what gives a file's numbers their meaning."""
    return {
        "rules_version": env.definition.rules_version,
        "actions": list(env.action_names),
        "objects": [kind.name for kind in getattr(env.world, "objects", ())],
    }


def rule_changes(env: AnyEnv, **saved: Any) -> Iterator[str]:
    """Say how the rules of `env` differ from those in `saved`, which has some of `rules_of`."""
    for name, now in rules_of(env).items():
        was = saved.get(name, now)
        if name == "rules_version":
            if was != now:
                yield f"it was saved under rules version {was}, and these rules have version {now}"
        # A later release may add more at the end, since that shifts no number.
        elif was != now[: len(was)]:
            yield f"the {name} were numbered {was!r:.400}, and are now {now!r:.400}"


def require_rules(env: AnyEnv, path: FilePath, **saved: Any) -> None:
    for change in rule_changes(env, **saved):
        raise changed_rules(env, path, change)


def changed_rules(env: AnyEnv, path: FilePath, reason: str) -> CheckpointError:
    return CheckpointError(
        f"{path} cannot be used, because the rules of scope {env.config.scope!r} have "
        f"changed: {reason}. Use the version of its plugin that saved the file."
    )


def may_be_missing(field: str) -> bool:
    """Tell whether a field of the state may be added or dropped. An added one starts at zero."""
    # Events tell only of the last step, and zeros in `pick_up` mean that carried items are as new.
    return field.startswith("events.") or f"{field}.".startswith("memory.pick_up.")


def check_moved_data(
    saved: dict[str, Any], moved: Iterable[str], env: AnyEnv, path: FilePath
) -> None:
    declared, current = pipeline_of(env).strategy.options(), env.config.to_dict()["options"]
    for name in moved:
        identity = declared[name].identity if name in declared else None
        if identity is None:
            raise CheckpointError(
                f"gs.load cannot change {name!r}; it only takes the new place of outside data. To "
                "change a setting afterwards, use gs.make(checkpoint.env.config, ...)."
            )
        if name not in saved or identity(saved[name]) != identity(current[name]):
            raise CheckpointError(
                f"The {name} given to gs.load differ from those that {path} was saved with, "
                f"{saved.get(name)!r:.300}. Point at an unchanged copy."
            )


def plugin_names(env: AnyEnv) -> list[str]:
    return [getattr(plugin, "__name__", type(plugin).__name__) for plugin in env.config.plugins]


def plugin_versions(env: AnyEnv) -> dict[str, str]:
    """Return the versions of the packages whose parts the env uses, and of those in `plugins=`."""
    installed = {plugin.package for plugin in registry.installed().plugins}
    versions = {}
    for package in sorted(installed.intersection(env.config.providers.values())):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    for name, plugin in zip(plugin_names(env), env.config.plugins, strict=True):
        if isinstance(version := getattr(plugin, "__version__", None), str):
            versions[name] = version
    return versions


def version_changes(saved: dict[str, object], env: AnyEnv) -> Iterator[str]:
    for package, version in plugin_versions(env).items():
        if saved.get(package, version) != version:
            yield (
                f"It was saved with {package} {saved[package]!s:.80}, and is loaded with "
                f"{version}. If the rules changed between them, the run will not continue exactly."
            )


@dataclass(frozen=True)
class Origin:
    """What a policy's file says about its env. Reading it needs none of the env's plugins."""

    config: Config
    rules_version: int
    observation_shape: tuple[Any, ...]  # For an observation in parts, the shape of each.
    action_names: tuple[str, ...]
    action_parts: tuple[int, ...]

    @classmethod
    def of(cls, env: AnyEnv) -> "Origin":
        example = pipeline_of(env).example_obs
        shapes = tuple(leaf.shape[1:] for _, leaf in named_leaves(example))
        shape = shapes if isinstance(example, dict) else shapes[0]
        actions = env.action_names, env.world.actions.part_sizes
        return cls(env.config, env.definition.rules_version, shape, *actions)

    @property
    def n_entries(self) -> int:
        """How many numbers an agent observes."""
        has_parts = isinstance(self.config.features, Mapping)
        return sum(
            map(math.prod, self.observation_shape if has_parts else [self.observation_shape])
        )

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
            "features": (thaw(self.config.features), thaw(env.config.features)),
            "observation shape": (self.observation_shape, found.observation_shape),
            "actions": (list(self.action_names), list(found.action_names)),
            "action parts": (list(self.action_parts), list(found.action_parts)),
        }
        return list(_differing(facts))

    def differences(self, env: AnyEnv) -> list[str]:
        """Return what makes `env` another game, though the network could play it."""
        facts = {
            "n_agents": (self.config.n_agents, env.n_agents),
            "handlers": (list(self.config.handlers), list(env.config.handlers)),
        }
        found = [*_differing(facts), *rule_changes(env, rules_version=self.rules_version)]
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
        """Play the training layouts at `places` by themselves, and then among all the others.

        What a layout looks like can depend on its company, as when maps are padded to the largest.
        Only the features know whether it does.
        """
        given, places = config_as_made(env), list(dict.fromkeys(places))
        options = {**self.config.options}
        for name, option in pipeline_of(env).strategy.options().items():
            if option.start_only:
                options.pop(name, None)
            elif option.identity and name in given.options:
                options[name] = given.options[name]
        free = {name: getattr(given, name) for name in _FREE_SETTINGS}
        whole = replace(self.config, options=options, backend="numpy", auto_reset=False, **free)
        chosen = replace(whole, layouts=tuple(whole.layouts[place] for place in places))
        ours, theirs = make(chosen), make(whole)
        tried = range(0, len(places), math.ceil(len(places) / _MOST_LAYOUTS_TRIED))
        for index in tried:
            if not _look_alike(ours, index, theirs, places[index], _STEPS_TRIED // len(tried)):
                return [
                    f"the layout {chosen.layouts[index].name!r:.80} is observed otherwise here "
                    f"than among its {len(whole.layouts)} training layouts (keep them all in "
                    "`layouts`, and choose with `layout_weights`)"
                ]
        return []


def _look_alike(ours: AnyEnv, index: int, theirs: AnyEnv, place: int, n_steps: int) -> bool:
    state, obs = ours.reset(0, layout_index=index)
    twin, twins_obs = theirs.reset(0, layout_index=place)
    generator = np.random.default_rng(0)
    for _ in range(n_steps):
        if not np.array_equal(PolicyNetwork.flattened(obs), PolicyNetwork.flattened(twins_obs)):
            return False
        mask = ours.action_mask(state)
        actions = PolicyNetwork.likeliest(ours.world, mask + generator.random(mask.shape))
        state, obs, *_ = ours.step(state, actions)
        twin, twins_obs, *_ = theirs.step(twin, actions)
    return True


def _games(config: Config, env: AnyEnv) -> Iterator[tuple[str, tuple[str, ...], dict[str, object]]]:
    """Yield each layout's name and rows, and the options that hold in it after the start."""
    strategy, data = pipeline_of(env).strategy, config.to_dict()
    declared = strategy.options()
    omitted = {name: thaw(value) for name, value in omitted_options(strategy).items()}
    for layout in data["layouts"] or [{"name": "", "rows": (), "defaults": {}}]:
        options = omitted | data["options"] | layout["defaults"]
        overridden: dict[str, object] = {}
        for name in options.keys() & declared.keys():
            option = declared[name]
            if option.start_only:
                value = options.pop(name)
                overridden |= option.start_only(value) if callable(option.start_only) else {}
            elif option.identity:
                options[name] = option.identity(options[name])
        options |= {name: thaw(declared[name].resolve(v)) for name, v in overridden.items()}
        yield layout["name"], tuple(layout["rows"]), options


def _differing(facts: Mapping[str, tuple[object, object]]) -> Iterator[str]:
    for name, (trained, given) in facts.items():
        if trained != given:
            yield f"it was trained with {name} {trained!r:.200}, and this env has {given!r:.200}"

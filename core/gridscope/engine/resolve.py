"""Turn the arguments of `make` into a config, filling in and checking every setting."""

import dataclasses
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from gridscope.arrays.backend import get_backend
from gridscope.engine import limits
from gridscope.engine.config import Config, Layout
from gridscope.engine.config.frozen import FrozenMap
from gridscope.engine.config.options import Option
from gridscope.engine.plugins.catalog import Catalog
from gridscope.engine.scope import Scope
from gridscope.engine.strategy import Strategy
from gridscope.errors import ConfigError, suggest

Arguments: TypeAlias = Mapping[str, Any]

_LAYOUT_SETTINGS = ("n_agents", "max_steps", "features", "rewards", "handlers")
_CALLER_SETTINGS = ("backend", "auto_reset", "checks", "layout", "layouts", "plugins")
_N_AGENTS = Option("n_agents", 1, low=1, high=limits.MAX_AGENTS)
_MAX_STEPS = Option("max_steps", 1, low=1, high=limits.MAX_STEPS)
# A layout of one line can look like a name, but seldom has two lower-case letters in a row.
_LOOKS_LIKE_A_NAME = re.compile(r"(?=.*[a-z]{2})[\w.:/\\~-]+")
_LONGEST_NAME = 4096
_PART_NAME = re.compile(r"[\w-]+")


def resolve(
    catalog: Catalog, given: Arguments, typed: Arguments, plugins: tuple[object, ...]
) -> Config:
    """Fill in what `given` leaves out, from the layouts' defaults and then the scope's.

    `typed` is the part of `given` that comes from this call, and not from a stored config.
    """
    scope, strategy = catalog.scope, catalog.strategy
    declared = strategy.options()
    known = (*declared, *_LAYOUT_SETTINGS, *_CALLER_SETTINGS)
    given, typed = _unaliased(scope, given, known), FrozenMap(_unaliased(scope, typed, known))
    layouts = _layouts(catalog, given.get("layout"), given.get("layouts"))
    layouts = [strategy.settle_layout(layout, typed) for layout in layouts]
    suggested = [_suggestions(strategy, declared, layout, given) for layout in layouts]

    def setting(name: str, default: Any) -> Any:
        if name in given:
            return given[name]
        return _agreed(name, layouts, [own.get(name, default) for own in suggested], default)

    options, varying = {}, []
    for name, option in declared.items():
        if name in given:
            options[name] = option.resolve(given[name])
            continue
        default = option.resolve(option.default)
        values = [own.get(name, default) for own in suggested]
        if option.per_layout and len(set(values)) > 1:
            varying.append(name)
            options[name] = default
        else:
            options[name] = _agreed(name, layouts, values, default)

    def scope_default(value: Any) -> Any:
        return value(FrozenMap(options)) if callable(value) else value

    omitted = list(omitted_options(strategy).items())
    handlers = [*_names("handlers", given.get("handlers", ()))]
    handlers += [name for own in suggested for name in _names("handlers", own.get("handlers", ()))]
    return Config(
        scope=scope.name,
        backend=_backend_name(given.get("backend", "auto")),
        layouts=tuple(
            dataclasses.replace(layout, defaults={n: own[n] for n in varying if n in own})
            for layout, own in zip(layouts, suggested, strict=True)
        ),
        n_agents=_N_AGENTS.resolve(setting("n_agents", scope.n_agents)),
        max_steps=_MAX_STEPS.resolve(setting("max_steps", scope.max_steps)),
        features=_features(setting("features", scope_default(scope.features))),
        rewards=_rewards(setting("rewards", scope_default(scope.rewards)), given),
        handlers=tuple(dict.fromkeys(handlers)),
        auto_reset=Option("auto_reset", False).resolve(given.get("auto_reset", False)),
        checks=Option("checks", True).resolve(given.get("checks", True)),
        options=FrozenMap((n, v) for n, v in options.items() if (n, v) not in omitted),
        plugins=plugins,
    )


def omitted_options(strategy: Strategy) -> dict[str, object]:
    """Return the defaults that a config leaves out."""
    return {n: o.resolve(o.default) for n, o in strategy.options().items() if o.omit_default}


def arguments_of(config: Config, scope: Scope, changes: Arguments) -> dict[str, Any]:
    """Return the arguments that rebuild `config` with `changes`."""
    if "layout" in changes or "layouts" in changes:
        raise ConfigError(
            "A config's layouts cannot be replaced, since its other settings follow from them. "
            f"Start again from gs.make({config.scope!r}, ...)."
        )
    if not isinstance(config.options, Mapping):
        raise ConfigError(f"The config's options are {config.options!r:.80}, not a dict.")
    set_by_layouts = {name for layout in config.layouts for name in layout.defaults}
    # An option that was never set stays open, so that a layout may fit it to the changes.
    unset = {o.name for o in scope.options if o.default is None is config.options.get(o.name)}
    arguments = {n: v for n, v in config.options.items() if n not in set_by_layouts | unset}
    for name in (*_LAYOUT_SETTINGS, "backend", "auto_reset", "checks"):
        arguments[name] = getattr(config, name)
    if config.layouts:
        arguments["layouts"] = config.layouts
    if callable(scope.features) and any(
        o.observation_only for o in scope.options if o.name in changes
    ):
        # Features that the options chose are chosen again, or the change would do nothing.
        defaults = {
            option.name: option.resolve(option.default)
            for option in scope.options
            if option.omit_default
        }
        if config.features == _features(scope.features(FrozenMap({**defaults, **config.options}))):
            del arguments["features"]
    for name, value in changes.items():
        group, _, term = scope.aliases.get(name, name).partition(".")
        if term and "rewards" not in changes:
            arguments[group] = {**arguments[group], term: value}
        else:
            arguments[name if term else group] = value
    return arguments


def _unaliased(scope: Scope, given: Arguments, known: Iterable[str]) -> dict[str, Any]:
    known = set(known)
    settings: dict[str, Any] = {}
    for name, value in given.items():
        if name not in known and name not in scope.aliases:
            raise ConfigError(
                f"Scope {scope.name!r} has no option {name!r}. "
                f"{suggest(name, known | set(scope.aliases))}"
            )
        target = scope.aliases.get(name, name)
        if target in settings:
            aliases = [alias for alias in given if scope.aliases.get(alias, alias) == target]
            raise ConfigError(f"{' and '.join(aliases)} are the same setting. Give only one.")
        settings[target] = value
    return settings


def _layouts(catalog: Catalog, layout: object, layouts: object) -> list[Layout]:
    if layout is not None and layouts is not None:
        raise ConfigError("Give only one of `layouts=`, `layout=` and a layout in the id.")
    if layouts is None and layout is None:
        layouts = [offer.part for offer in catalog.layouts.own()[:1]]
    elif layouts is None:
        layouts = [layout]
    elif not isinstance(layouts, list | tuple) or not layouts:
        raise ConfigError(
            f"`layouts` must be a list of one or more layouts, not {layouts!r:.80}. "
            "For a single one, use `layout=`."
        )
    if len(layouts) > limits.MAX_LAYOUTS:
        raise ConfigError(f"{len(layouts):,} layouts are past the limit of {limits.MAX_LAYOUTS:,}.")

    def labelled(number: int, source: Any) -> object:
        source = _named(catalog, source)
        has_label = len(layouts) == 1 or isinstance(source, Layout | os.PathLike)
        return source if has_label else Layout(f"<layouts[{number}]>", source)

    return catalog.strategy.read_layouts(map(labelled, itertools.count(), layouts), len(layouts))


def _named(catalog: Catalog, source: Any) -> Any:
    """Look `source` up if it is a layout's name rather than its text."""
    if isinstance(source, LayoutName):
        return _by_name(catalog, source)
    if not isinstance(source, str) or "\n" in source or len(source) > _LONGEST_NAME:
        return source
    source = source.removeprefix(f"{catalog.scope.name}/")
    if not _LOOKS_LIKE_A_NAME.fullmatch(source):
        listed = (offer.part for offer in catalog.layouts.own() if offer.part.name == source)
        return next(listed, None) or catalog.strategy.layout_named(source) or source
    if re.search(r"[./\\]", source) and ":" not in source[2:]:
        exists = "" if os.path.exists(source) else " No such file exists, though."
        raise ConfigError(
            f"The layout {source!r} looks like a file. Pass it as pathlib.Path({source!r}), since "
            f"a string is a layout's name or its text.{exists}"
        )
    return _by_name(catalog, source)


def _by_name(catalog: Catalog, name: str) -> Layout:
    try:
        return catalog.layouts.choose(name).part
    except ConfigError:
        if made := catalog.strategy.layout_named(name):
            return made
        raise


class LayoutName(str):
    """The part of an id after the slash, which can only be a name."""


def _suggestions(
    strategy: Strategy, declared: Mapping[str, Option], layout: Layout, given: Arguments
) -> dict[str, Any]:
    """Return the layout's checked defaults, other than those that the caller overrides."""
    try:
        own = _unaliased(strategy.scope, layout.defaults, (*declared, *_LAYOUT_SETTINGS))
        for name in own.keys() & declared.keys() - given.keys():
            own[name] = declared[name].resolve(own[name])
    except ConfigError as error:
        raise ConfigError(f"{layout.name}: {error}") from error
    return {"n_agents": strategy.agents_in(layout), **own}


def _agreed(name: str, layouts: list[Layout], values: list[Any], default: Any) -> Any:
    for layout, value in zip(layouts, values, strict=True):
        if value != values[0]:
            raise ConfigError(
                f"The layouts must agree on {name}, but {layouts[0].name} has {values[0]!r:.80} "
                f"and {layout.name} has {value!r:.80}. Pass `{name}=` to set it for all."
            )
    return values[0] if values else default


def _names(setting: str, value: object) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ConfigError(
            f"`{setting}` must be a list of names, not {value!r:.80}. To add parts of your own, "
            "offer them from a plugin in `plugins=`, then name them."
        )
    return tuple(names)


def _features(value: object) -> tuple[str, ...] | FrozenMap:
    if not (value and isinstance(value, Mapping)):
        return _joined_features("features", () if isinstance(value, Mapping) else value)
    for part in value:
        if not (isinstance(part, str) and _PART_NAME.fullmatch(part)):
            raise ConfigError(
                f"{part!r:.80} cannot name a part of the observation. In `features=`, use keys of "
                "letters, digits, `_` and `-`."
            )
    # JAX and Gymnasium both sort a dict's keys.
    return FrozenMap(
        (str(part), _joined_features(f"features[{part!r}]", value[part])) for part in sorted(value)
    )


def _joined_features(setting: str, value: object) -> tuple[str, ...]:
    names = _names(setting, value)
    if not names:
        raise ConfigError(f"An env needs at least one feature. Name some in `{setting}=`.")
    for name, count in Counter(names).items():
        if count > 1:
            raise ConfigError(f"The feature {name!r} is named twice. Name it once.")
    return names


def _rewards(value: object, given: Arguments) -> FrozenMap:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise ConfigError(f"`rewards` must be a dict of term names to weights, not {value!r:.80}.")
    weights = dict(value)
    for target, weight in given.items():
        group, _, term = target.partition(".")
        if group == "rewards" and term:
            if term in given.get("rewards", ()):
                raise ConfigError(f"The weight of {term!r} is given twice. Give it only once.")
            weights[term] = weight
    return FrozenMap(
        (name, Option(f"weight of {name!r}", 0.0, low=-1e30, high=1e30).resolve(weight))
        for name, weight in weights.items()
    )


def _backend_name(name: Any) -> str:
    get_backend(name)
    return str(name)

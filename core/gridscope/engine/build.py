"""`gs.make`: from an id or a config to an env."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import EllipsisType

from gridscope.arrays.backend import Backend, get_backend
from gridscope.arrays.rules import as_rules
from gridscope.backends.auto import open_executor
from gridscope.engine.config import Config
from gridscope.engine.env import AnyEnv, Env, Moment, config_as_made, pipeline_of
from gridscope.engine.limits import MAX_STEPS
from gridscope.engine.parts import as_names
from gridscope.engine.pipeline import Parts, Pipeline
from gridscope.engine.plugins.catalog import Catalog, Offer, Offers, find_scope, naming_other_scopes
from gridscope.engine.resolve import LayoutName, arguments_of, omitted_options, resolve
from gridscope.engine.scope import Features
from gridscope.engine.snapshot import Snapshot
from gridscope.engine.world import Setup, World
from gridscope.errors import ConfigError, PluginError, PluginWarning, suggest


def make(
    id: str | Config | Mapping[str, object] | AnyEnv,
    *,
    backend: str | None = None,
    layout: object = None,
    layouts: Sequence[object] | None = None,
    n_agents: int | None = None,
    max_steps: int | EllipsisType | None = ...,
    features: Features | None = None,
    rewards: Mapping[str, float] | None = None,
    handlers: Sequence[str] | None = None,
    auto_reset: bool | None = None,
    checks: bool | None = None,
    plugins: Sequence[object] = (),
    **options: object,
) -> AnyEnv:
    """Build an env. Whatever is left out comes from the config, the layout or the scope.

    Args:
        id: "scope", "scope/layout", an id that another library published, a config, also as a
            dict, or an env to make again with changes.
        backend: "auto" (the default) starts on NumPy and changes to machine code in long use.
            "numpy", "native" and "jax" each keep to one.
        layout: a name, text, a sequence of rows, or a `Path`.
        layouts: several, of any sizes but one number of agents. Each reset draws one.
        n_agents: the size of the team.
        max_steps: the time limit of an episode. None is the default limit, or no limit at all in a
            scope with `endless_if_none`.
        features: the names of what is observed, to be joined in order. A dict of names or such
            lists makes the observation a dict with those keys.
        rewards: `{term name: weight}`, replacing all the scope's defaults.
        handlers: the names of further interaction handlers.
        auto_reset: whether the step that ends an episode starts the next. Off by default.
        checks: whether invalid actions and non-finite rewards raise. On by default.
        plugins: modules, objects or functions with hooks, for this env only.
        options: the scope's own; `gridscope show ID` lists them.
    """
    settings = {
        "backend": backend,
        "layout": layout,
        "layouts": layouts,
        "n_agents": n_agents,
        "features": features,
        "rewards": rewards,
        "handlers": handlers,
        "auto_reset": auto_reset,
        "checks": checks,
    }
    given = {name: value for name, value in settings.items() if value is not None} | options
    if max_steps is not ...:
        given["max_steps"] = max_steps
    if isinstance(id, Env):
        settled = {"backend": id.config.backend, "auto_reset": id.config.auto_reset}
        is_same = all(isinstance(v, str | bool) and v == settled.get(n) for n, v in given.items())
        if is_same and plugins == ():
            return id
        id = config_as_made(id)
    id = Config.from_dict(id) if isinstance(id, Mapping) else id

    def build_on_numpy(id: str, arguments: dict[str, object]) -> Pipeline:
        return build_pipeline(*configure(id, arguments, plugins), get_backend("numpy"))

    with naming_other_scopes(id, given, plugins, build_on_numpy):
        catalog, config = configure(id, given, plugins)
        env = _env_of(catalog, config)
    for problem in pipeline_of(env).unreachable:
        warnings.warn(problem, PluginWarning, stacklevel=2)
    return env


def _env_of(catalog: Catalog, config: Config) -> AnyEnv:
    def build(backend: Backend) -> AnyEnv:
        return Env(build_pipeline(catalog, config, backend))

    def rebuild(backend: Backend) -> AnyEnv:
        kept = moment.config()
        if kept is executor.env.config:
            return build(backend)
        return Env(build_pipeline(*configure(kept, {}, ()), backend))

    def gives_same_rules() -> bool:
        own = pipeline_of(executor.env)
        again = build_pipeline(*configure(own.world.config, {}, ()), own.world.backend)
        return _captured(own, catalog) == _captured(again, catalog)

    executor = open_executor(config.backend, build, rebuild)
    moment = Moment(executor.env.config, catalog.source, gives_same_rules)
    return Env(pipeline_of(executor.env), executor, moment)


def _captured(pipeline: Pipeline, catalog: Catalog) -> list[object]:
    """Return all that the rules have closed over."""
    handlers, terms, features = pipeline.parts
    parts = [offer.part for offer in (*handlers, *terms.values(), *features.values())]
    roots = [catalog.source, *pipeline.world.config.plugins, pipeline.scope, *parts]
    return Snapshot(roots, stops=(World, Backend, Config, Env)).contents


def configure(
    id: str | Config, given: dict[str, object], plugins: object
) -> tuple[Catalog, Config]:
    plugins = tuple(plugins) if isinstance(plugins, list | tuple) else (plugins,)
    if isinstance(id, Config):
        if not isinstance(id.scope, str) or not _all_text(id.providers):
            raise ConfigError("The config is damaged: its scope and providers must be text.")
        plugins = plugins or id.plugins
        catalog = Catalog(id.scope, plugins, id.providers)
        given = _with_limit_read(catalog, given)
        stored = catalog.scope.upgrade(id) if catalog.scope.upgrade else id
        return catalog, resolve(catalog, arguments_of(stored, catalog.scope, given), given, plugins)
    if not isinstance(id, str):
        raise ConfigError(f"The id must be 'scope', 'scope/layout' or a config, not {id!r:.80}.")
    catalog, id, given = find_scope(id, given, plugins)
    scope_name, slash, layout_name = id.partition("/")
    given = _with_limit_read(catalog, given)
    if slash:
        if "layout" in given:
            raise ConfigError(
                f"The id {id!r} names a layout, and so does `layout=`. To use your own, shorten "
                f"the id to {scope_name!r}."
            )
        given = given | {"layout": LayoutName(layout_name)}
    return catalog, resolve(catalog, given, given, plugins)


def _with_limit_read(catalog: Catalog, given: dict[str, object]) -> dict[str, object]:
    if given.get("max_steps", ...) is not None:
        return given
    others = {name: value for name, value in given.items() if name != "max_steps"}
    return others | {"max_steps": MAX_STEPS} if catalog.scope.endless_if_none else others


def _all_text(providers: object) -> bool:
    return isinstance(providers, Mapping) and all(isinstance(p, str) for p in providers.values())


def build_pipeline(catalog: Catalog, config: Config, backend: Backend) -> Pipeline:
    strategy = catalog.strategy
    setup = setup_for(catalog, config, backend)
    with backend.building():
        world, parts, providers = _choose_parts(catalog, setup)
        # Errors have named a layout's file by its path, which a config must not keep.
        layouts = [dataclasses.replace(each, name=Path(each.name).name) for each in config.layouts]
        setup.config = dataclasses.replace(config, providers=providers, layouts=tuple(layouts))
        pipeline = as_rules(Pipeline, {})(strategy, world, parts)
    setup.is_sealed = True
    return pipeline


def setup_for(catalog: Catalog, config: Config, backend: Backend) -> Setup:
    strategy = catalog.strategy
    return Setup(
        catalog.scope, config, backend, strategy.actions(config), omitted_options(strategy)
    )


def _choose_parts(catalog: Catalog, setup: Setup) -> tuple[World, Parts, dict[str, str]]:
    config = setup.config
    asked: dict[World, tuple[Offers, list[Offer]]] = {}

    def handlers_of(world: World) -> tuple[Offers, list[Offer]]:
        if world not in asked:
            offers = catalog.handlers(world)
            asked[world] = offers, choose_handlers(catalog, world, offers)
        return asked[world]

    world = catalog.strategy.world(
        setup, lambda draft: [offer.part for offer in handlers_of(draft)[1]]
    )
    handlers, chosen_handlers = handlers_of(world)
    terms, features = catalog.reward_terms(world), catalog.features(world)
    parts = Parts(
        chosen_handlers,
        {name: terms.choose(name) for name in config.rewards},
        {name: features.choose(name) for name in config.feature_names},
    )
    if hidden := {name for role in world.roles for name in role.hidden}:
        known = {offer.part.name for offer in parts.features.values()}
        known |= {offer.part.name for offer in features.everything()} if hidden - known else set()
        for name in hidden - known:
            raise PluginError(f"A role hides {name!r}, which is no feature. {suggest(name, known)}")
    providers = dict(catalog.providers)
    for offers in (handlers, terms, features):
        providers |= offers.chosen_providers
    return world, parts, providers


def choose_handlers(catalog: Catalog, world: World, offers: Offers) -> list[Offer]:
    """Return the handlers in order of precedence: the caller's, the scope's, the standard ones."""
    own = catalog.scope.handlers
    if own is None:
        own = [offer.part.name for offer in offers.own()]
    elif callable(own):
        own = own(world.options)
    standard = [f"gridscope:{name}" for name in catalog.strategy.standard_handlers(world)]
    names = [*world.config.handlers, *as_names(own), *standard]
    return list(dict.fromkeys(offers.choose(name) for name in names))

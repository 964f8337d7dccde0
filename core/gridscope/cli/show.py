"""`gridscope list` and `gridscope show`."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gridscope.arrays.tree import named_leaves
from gridscope.backends.executor import counted
from gridscope.cli.arguments import EnvId, LayoutFile, SettingList, env_keywords, id_of
from gridscope.cli.terminal import say, table
from gridscope.engine.build import choose_handlers, make, setup_for
from gridscope.engine.config.frozen import thaw
from gridscope.engine.config.options import Option
from gridscope.engine.env import AnyEnv
from gridscope.engine.parts import Handler
from gridscope.engine.plugins.catalog import Catalog, Offer, Offers, find_scope, offered_scopes
from gridscope.engine.plugins.registry import all_plugins, installed
from gridscope.engine.roles import Role
from gridscope.engine.strategy import strategy_of
from gridscope.engine.world import World
from gridscope.errors import ConfigError, GridscopeError, PluginError
from gridscope.grid.map.tables import ObjectIds
from gridscope.grid.world import GridWorld
from gridscope.play.policies import offered_policies, standard_policies

_WIDTH = 74

_LONGEST_VALUE, _LONGEST_SPELT = 30, 400


def legend_of(env: AnyEnv, *, only_in_layouts: bool = False) -> str:
    world = env.world
    if not isinstance(world, GridWorld):
        return ""
    present = {world.objects[type_id].name for type_id in np.unique(world.layout_maps)}
    lines = [""]
    for char, name in world.legend.items():
        if name != "empty" and (name in present or not only_in_layouts):
            if len(lines[-1]) + len(name) > _WIDTH:
                lines.append("")
            lines[-1] += f"{char} {name}   "
    return "\n".join(map(str.rstrip, lines))


def list_scopes() -> None:
    """List the installed scopes, their packages and their layouts."""
    plugins = all_plugins(())
    offers = sorted(offered_scopes(plugins, {}).everything(), key=lambda offer: offer.part.name)
    times_offered = Counter(scope.name for _, scope in offers)
    for plugin, scope in offers:
        full_name = f"{plugin.package}:{scope.name}"
        say(scope.name if times_offered[scope.name] == 1 else full_name, "bold")
        rows = [("package", plugin.package), ("about", scope.help), _layouts_row(full_name)]
        table(row for row in rows if row[1])
        say()
    if extensions := {p.package for p in plugins} - {offer.plugin.package for offer in offers}:
        say(f"Other plugin packages: {', '.join(sorted(extensions))}")
    if n_failures := len(installed().failures):
        say(f"Plugins that failed to load: {n_failures}. The warnings above say why.", "yellow")
    if offers:
        say("`gridscope show SCOPE` tells more, and `gridscope run SCOPE/LAYOUT` runs one.")
    else:
        say("No scope is installed. Install a plugin's package, or start one with `gridscope new`.")


def _layouts_row(scope: str) -> tuple[str, str]:
    try:
        return "layouts", ", ".join(_layout_names(Catalog(scope, (), {})))
    except GridscopeError as error:
        return "error", str(error)


def _layout_names(catalog: Catalog) -> list[str]:
    """Other packages' layouts are written `package:name`, which always chooses them."""
    return [
        layout.name if plugin.package == catalog.package else f"{plugin.package}:{layout.name}"
        for plugin, layout in catalog.layouts.everything()
    ]


def show(id: EnvId, layout: LayoutFile = None, settings: SettingList = None) -> None:
    """Describe a scope and all that can be chosen for it.

    It lists layouts, options, actions, features, reward terms, handlers and policies.
    """
    keywords = env_keywords(layout, settings, id)
    catalog = find_scope(id, {})[0]
    try:
        env = make(id, **keywords)
    except ConfigError as error:
        if keywords or "/" in id:
            raise
        # The scope needs a setting, so show what there is to set.
        _show_scope(catalog, {})
        say(f"\nTo see more, add --layout or --set. {error}")
        return
    _show_scope(catalog, env.config.options)
    _show_env(env)
    _show_parts(catalog, env)


def _show_scope(catalog: Catalog, values: Mapping[str, Any]) -> None:
    scope = catalog.scope
    say(f"{scope.name}, from the package {catalog.package}", "bold")
    table([[scope.help]])
    table([[", ".join(_layout_names(catalog))]], heading="Layouts")
    options = [
        (name, *_described(option, values)) for name, option in strategy_of(scope).options().items()
    ]
    options += [(alias, "", f"The same as {target}.") for alias, target in scope.aliases.items()]
    table(options, heading="Options")


def _described(option: Option, values: Mapping[str, Any]) -> tuple[str, str]:
    """Return its value and its help. A value too long for its column follows the help."""
    # A default reads better as its author wrote it than in its stored form.
    is_default = option.name not in values or values[option.name] == option.resolve(option.default)
    text = repr(thaw(option.default if is_default else values[option.name]))
    about = f"{option.help} {_allowed(option)}".strip()
    if len(text) <= _LONGEST_VALUE:
        return text, about
    whole = f" It is {text}." if len(text) <= _LONGEST_SPELT else ""
    return f"{text[: _LONGEST_VALUE - 3]}...", about + whole


def _allowed(option: Option) -> str:
    if option.choices is not None:
        return f"One of: {', '.join(map(str, option.choices))}."
    if option.low is None:
        return "" if option.high is None else f"At most {option.high}."
    return f"At least {option.low}." if option.high is None else f"{option.low} to {option.high}."


def _show_env(env: AnyEnv) -> None:
    state, obs = env.reset(0)
    facts = [
        ("agents", env.n_agents),
        ("max_steps", env.config.max_steps),
        *(
            (f"observation {part}".strip(), f"{values.shape[1:]} {values.dtype} for each agent")
            for part, values in named_leaves(obs)
        ),
        ("action space", env.action_space),
    ]
    table(facts, heading=id_of(env))
    say(f"\n{env.render(state, 'ansi')}")
    table([[legend_of(env)]], heading="Legend")
    actions = ", ".join(f"{number}={name}" for number, name in enumerate(env.action_names))
    table([[actions]], heading="Actions")
    if env.world.actions.part_sizes:
        parts = env.world.actions.action_set.parts
        table([(name, f"{sizes} values") for name, sizes in parts.items()], heading="Further parts")
    if roles := env.world.roles:
        table(
            [_role_row(role, roles.count(role)) for role in dict.fromkeys(roles)], heading="Roles"
        )


def _role_row(role: Role, n_agents: int) -> tuple[str, str]:
    facts = {"Team": role.team and [role.team], "Actions": role.actions, "Hidden": role.hidden}
    about = [f"{title}: {', '.join(names)}." for title, names in facts.items() if names]
    return role.name, " ".join([f"{counted(n_agents, 'agent')}.", *about])


def _show_parts(catalog: Catalog, env: AnyEnv) -> None:
    world, config = env.world, env.config
    features, terms = catalog.features(world), catalog.reward_terms(world)
    sizes = {
        features.choose(name): counted(part.stop - part.start, "value")
        for name, part in env.feature_slices.items()
    }
    weights = {terms.choose(name): f"weight {weight:g}" for name, weight in config.rewards.items()}
    table(_rows(catalog, features.everything(), sizes), heading="Features (* in use)")
    table(_rows(catalog, terms.everything(), weights), heading="Reward terms (* in use)")
    table(_handler_rows(catalog, env), heading="Handlers (* in use)")
    table(_policy_rows(catalog, env), heading="Policies")


def _policy_rows(catalog: Catalog, env: AnyEnv) -> Iterator[tuple[str, ...]]:
    for policy in standard_policies(env.world).values():
        yield policy.name, policy.help
    for offer in offered_policies(env.world).everything():
        yield offer.part.name, _about(catalog, offer)
        for option in offer.part.options:
            about = f"{option.help} {_allowed(option)}".strip()
            yield f"  :{option.name}={option.default}", about


def _handler_rows(catalog: Catalog, env: AnyEnv) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []

    # A handler may add objects, so it is asked while a world is still a draft, as `make` does.
    def describe(draft: World) -> list[Handler]:
        offers: Offers = catalog.handlers(draft)
        in_use = dict.fromkeys(choose_handlers(catalog, draft, offers), "")
        with warnings.catch_warnings(record=True, action="always") as failures:
            rows[:] = _rows(catalog, offers.everything(), in_use)
        ids = getattr(draft, "ids", None)
        if failures and isinstance(ids, ObjectIds) and ids.missed:
            # On this error the builder asks again, with stand-ins for the types that were missed.
            raise PluginError(str(failures[0].message))
        for failure in failures:
            warnings.warn(failure.message, stacklevel=1)
        return [offer.part for offer in in_use]

    catalog.strategy.world(setup_for(catalog, env.config, env.world.backend), describe)
    return rows


def _rows(
    catalog: Catalog, offers: list[Offer], in_use: Mapping[Offer, str]
) -> Iterator[tuple[str, ...]]:
    for offer in dict.fromkeys([*in_use, *offers]):
        name = f"{'*' if offer in in_use else ' '} {offer.part.name}"
        yield name, in_use.get(offer, ""), _about(catalog, offer)


def _about(catalog: Catalog, offer: Offer) -> str:
    plugin, part = offer
    is_own = plugin.package in (catalog.package, "gridscope")
    return part.help if is_own else f"{part.help} From {plugin.package}.".strip()

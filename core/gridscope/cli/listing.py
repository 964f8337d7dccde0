"""`gridscope list`."""

from collections import Counter

from gridscope.cli.output import say, table
from gridscope.engine.catalog import Catalog, offered_scopes
from gridscope.engine.registry import all_plugins, installed
from gridscope.errors import GridscopeError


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
        return "layouts", ", ".join(layout_names(Catalog(scope, (), {})))
    except GridscopeError as error:
        return "error", str(error)


def layout_names(catalog: Catalog) -> list[str]:
    """Other packages' layouts are written `package:name`, which always chooses them."""
    return [
        layout.name if plugin.package == catalog.package else f"{plugin.package}:{layout.name}"
        for plugin, layout in catalog.layouts.everything()
    ]

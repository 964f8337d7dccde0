"""What a saved state's numbers mean, so that a change of rules cannot pass unnoticed."""

import contextlib
from collections.abc import Iterable, Iterator
from importlib import metadata
from typing import Any

from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.plugins import registry
from gridscope.errors import CheckpointError
from gridscope.files.checkpoint.records import FilePath


def describe_rules(env: AnyEnv) -> dict[str, Any]:
    return {
        "rules_version": env.definition.rules_version,
        "actions": list(env.action_names),
        "objects": [kind.name for kind in getattr(env.world, "objects", ())],
    }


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


def may_be_missing(field: str) -> bool:
    """Tell whether a field of the state may be added or dropped. An added one starts at zero."""
    # Events tell only of the last step, and zeros in `pick_up` mean that carried items are as new.
    return field.startswith("events.") or f"{field}.".startswith("memory.pick_up.")


def check_rules(saved: dict[str, Any], env: AnyEnv, path: FilePath) -> None:
    current = describe_rules(env)
    if saved["rules_version"] != current["rules_version"]:
        raise changed_rules(
            env,
            path,
            f"it was saved under rules version {saved['rules_version']}, and the installed rules "
            f"have version {current['rules_version']}",
        )
    for numbered in ("actions", "objects"):
        # A later release may add more at the end, since that shifts no number.
        if saved[numbered] != current[numbered][: len(saved[numbered])]:
            raise changed_rules(
                env,
                path,
                f"the {numbered} were numbered {saved[numbered]!r:.400}, and are now "
                f"{current[numbered]!r:.400}",
            )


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


def changed_rules(env: AnyEnv, path: FilePath, reason: str) -> CheckpointError:
    return CheckpointError(
        f"{path} cannot be continued, because the rules of scope {env.config.scope!r} have "
        f"changed: {reason}. Use the version of its plugin that saved the file."
    )

"""What a saved state's numbers mean, so that a change of rules cannot pass unnoticed."""

from collections.abc import Iterable
from typing import Any

from gridscope.engine.env import Env, pipeline_of
from gridscope.errors import CheckpointError


def describe_rules(env: Env) -> dict[str, Any]:
    return {
        "rules_version": env.definition.rules_version,
        "actions": list(env.action_names),
        "objects": [kind.name for kind in getattr(env.world, "objects", ())],
    }


def check_rules(saved: dict[str, Any], env: Env, path: Any) -> None:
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


def check_moved_data(saved: dict[str, Any], moved: Iterable[str], env: Env, path: Any) -> None:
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


def changed_rules(env: Env, path: Any, reason: str) -> CheckpointError:
    return CheckpointError(
        f"{path} cannot be continued, because the rules of scope {env.config.scope!r} have "
        f"changed: {reason}. Use the version of its plugin that saved the file."
    )

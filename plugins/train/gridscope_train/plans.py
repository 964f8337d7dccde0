"""What to train, from what was asked for and what the run's folder already holds."""

from pathlib import Path
from typing import NamedTuple

import gridscope as gs

from gridscope_train.checkpoints import CHECKPOINT, plan_in
from gridscope_train.settings import AnyEnv, Settings, flag


class Plan(NamedTuple):
    env: AnyEnv
    settings: Settings
    seeds: list[int]  # All those of the command that began the run.
    folders: dict[int, Path]  # Those to train now.


def checkpoints_in(out: Path) -> list[Path]:
    return [*out.glob(CHECKPOINT), *sorted(out.glob(f"seed_*/{CHECKPOINT}"))]


def new(env: AnyEnv | None, out: Path, n_seeds: int | None, given: dict[str, object]) -> Plan:
    if env is None:
        raise gs.ConfigError("Name an env to train on, such as search_rescue, or add --resume.")
    if found := [*checkpoints_in(out), *out.glob("policy.npz")]:
        raise gs.ConfigError(f"{found[0]} exists. Add --resume, or choose another --out.")
    settings = Settings().changed(given)
    last = settings.changed({"seed": settings.seed + (n_seeds or 1) - 1})
    seeds = list(range(settings.seed, last.seed + 1))
    return Plan(env, settings, seeds, _folders(out, seeds))


def resumed(env: AnyEnv | None, out: Path, n_seeds: int | None, given: dict[str, object]) -> Plan:
    if not (found := checkpoints_in(out)):
        raise gs.CheckpointError(
            f"{out} has no {CHECKPOINT} to resume. Check --out, or start anew."
        )
    saved_env, settings, seeds = plan_in(found[0], env.config.plugins if env else ())
    # One of several seeds may be resumed alone, by its own folder.
    folders = _folders(out, [settings.seed] if found[0].parent == out else seeds)
    settings = settings.changed({"seed": min(folders)})
    wanted = settings.changed(given)
    before = {**vars(settings), "seeds": len(folders), "steps": wanted.steps}
    for name, value in {**vars(wanted), "seeds": n_seeds or len(folders)}.items():
        if value != before[name]:
            raise gs.ConfigError(
                f"The run in {out} has {flag(name)} {before[name]}, and only --steps can change "
                "when it is resumed. Leave the flag out, or start another run."
            )
    if env is not None and gs.make(env.config, backend="jax", auto_reset=True) != saved_env:
        raise gs.ConfigError(
            f"The run in {out} is of {saved_env!r}, and the env given differs in its layout "
            "or settings. Leave the env out to resume, or start another run."
        )
    return Plan(saved_env, wanted, seeds, folders)


def _folders(out: Path, seeds: list[int]) -> dict[int, Path]:
    return {seed: out / f"seed_{seed}" if len(seeds) > 1 else out for seed in seeds}

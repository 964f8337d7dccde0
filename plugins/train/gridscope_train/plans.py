"""What to train, from what was asked for and what the run's folder already holds."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

import filelock
import gridscope as gs

from gridscope_train import partners
from gridscope_train.checkpoints import CHECKPOINT, TrainingPlan, plan_in
from gridscope_train.settings import USUAL_SHAPING, AnyEnv, Settings, flag, require_numbered_actions

_FEW_MINIBATCHES = 8

Folders = dict[int, Path]  # Those of the seeds to train now.


def checkpoints_in(out: Path) -> list[Path]:
    return [*out.glob(CHECKPOINT), *sorted(out.glob(f"seed_*/{CHECKPOINT}"))]


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder. The system lets go of the lock if the process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise gs.ConfigError(
            f"Another run is training in {folder}. Wait for it to end, or choose another --out."
        ) from None
    except NotImplementedError:
        warnings.warn(f"{folder} cannot be locked, so start no other run there.", stacklevel=1)
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def writing_in(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise gs.CheckpointError(
            f"{error.filename or out} cannot be used: {error.strerror or error}. --out must be "
            "a folder that is writable and has room."
        ) from error


def require_unused(out: Path) -> None:
    if found := [*checkpoints_in(out), *out.glob("policy.npz")]:
        raise gs.ConfigError(f"{found[0]} exists. Add --resume, or choose another --out.")


def require_own(folder: Path, plan: TrainingPlan, seed: int) -> None:
    """Refuse a seed's folder that another command has trained in."""
    if not (folder / CHECKPOINT).exists():
        return
    saved = plan_in(folder / CHECKPOINT, plan.env.config.plugins)
    expected = plan.settings.changed({"seed": seed, "steps": saved.settings.steps})
    if (saved.settings, saved.seeds) != (expected, plan.seeds):
        raise gs.ConfigError(f"{folder} holds another run. Move it away, and add --resume.")


def new(
    env: AnyEnv | None, out: Path, n_seeds: int | None, given: dict[str, object]
) -> tuple[TrainingPlan, Folders]:
    if env is None:
        raise gs.ConfigError("Name an env to train on, such as search_rescue, or add --resume.")
    require_unused(out)
    require_numbered_actions(env := _for_training(env))
    settings = _first_settings(env, _labelled(given))
    for name in settings.shaping_terms:
        if name != USUAL_SHAPING and env.config.rewards.get(name) != 0:
            raise gs.ConfigError(
                f"--shaping names {name!r:.80}, but the env's rewards are "
                f"{dict(env.config.rewards)}. Give that term a weight of 0 in `rewards`."
            )
    last = settings.changed({"seed": settings.seed + (n_seeds or 1) - 1})
    seeds = list(range(settings.seed, last.seed + 1))
    partner = partners.copy_of(env, given.get("partner"))
    return TrainingPlan(env, settings, seeds, partner), _folders(out, seeds)


def resumed(
    env: AnyEnv | None, out: Path, n_seeds: int | None, given: dict[str, object]
) -> tuple[TrainingPlan, Folders]:
    if not (found := checkpoints_in(out)):
        raise gs.CheckpointError(
            f"{out} has no {CHECKPOINT} to resume. Check --out, or start anew."
        )
    saved_env, settings, seeds, partner = plan_in(found[0], env.config.plugins if env else ())
    # One of several seeds may be resumed alone, by its own folder.
    folders = _folders(out, [settings.seed] if found[0].parent == out else seeds)
    settings = settings.changed({"seed": min(folders)})
    wanted = settings.changed(_labelled(given))
    before = {**vars(settings), "seeds": len(folders), "steps": wanted.steps}
    for name, value in {**vars(wanted), "seeds": n_seeds or len(folders)}.items():
        if value != before[name]:
            has = (
                f"no {flag(name)}" if before[name] in ("", None) else f"{flag(name)} {before[name]}"
            )
            raise gs.ConfigError(
                f"The run in {out} has {has}, and only --steps can change when it is resumed. "
                "Leave the flag out, or start another run."
            )
    if env is not None and _for_training(env) != saved_env:
        raise gs.ConfigError(
            f"The run in {out} is of {saved_env!r}, and the env given differs in its layout "
            "or settings. Leave the env out to resume, or start another run."
        )
    needed = partners.python_labels(partner)
    if [*map(partners.label_of, partners.python_members(given.get("partner")))] != needed:
        raise gs.ConfigError(
            f"The partner of the run in {out} is {settings.partner:.200}. A file cannot hold "
            f"Python, of which it has {needed!s:.200}. Resume it in Python with the same partner: "
            "train(env, out, resume=True, partner=...)."
        )
    return TrainingPlan(saved_env, wanted, seeds, partner), folders


def _first_settings(env: AnyEnv, given: dict[str, object]) -> Settings:
    """Fill in the defaults that depend on the env or on another setting."""
    # Rivals who were paid for each other's progress would learn to help each other.
    usual = Settings(shaping_share=float(env.definition.cooperative))
    settings = usual.changed({"minibatches": _FEW_MINIBATCHES} | given)
    if settings.n_sequences // max(settings.devices, 1) >= usual.minibatches:
        settings = usual.changed(given)
    # Few minibatches need more passes, to take as many gradient steps.
    if settings.minibatches <= _FEW_MINIBATCHES and "epochs" not in given:
        return settings.changed({"epochs": 2 * usual.epochs})
    return settings


def _for_training(env: AnyEnv) -> AnyEnv:
    return gs.make(env, backend="auto", auto_reset=True)


def _labelled(given: dict[str, object]) -> dict[str, object]:
    return given | {name: partners.label_of(given[name]) for name in given.keys() & {"partner"}}


def _folders(out: Path, seeds: list[int]) -> Folders:
    return {seed: out / f"seed_{seed}" if len(seeds) > 1 else out for seed in seeds}

"""A whole run: its seeds in turn, each trained and then scored."""

import contextlib
import math
import numbers
import os
import time
from pathlib import Path
from typing import Any

import gridscope as gs

from gridscope_train.settings import AnyEnv

MAX_SEEDS = 1000


def train(
    env: AnyEnv | None,
    out: str | os.PathLike[str],
    *,
    resume: bool = False,
    seeds: int | None = None,
    minutes: float | None = None,
    **settings: Any,
) -> dict[Path, float]:
    """Train with PPO, as `gridscope train` does. Ctrl-C, SIGTERM and SIGHUP save first.

    Args:
        env: from `gs.make`, on any backend. To resume it may be None, unless it had `plugins=`.
        out: the run's folder, which is then the path of a policy.
        resume: go on with the run in `out`. Of its settings, only `steps` may change.
        seeds: how many to train, counting from `seed`. Several get a folder each inside `out`.
        minutes: stop and save after this long.
        settings: any fields of `Settings`.

    Returns:
        Each seed's folder, and its policy's mean return over fresh episodes.
    """
    began = time.monotonic(), time.process_time()
    _check_arguments(env, out, seeds, minutes)
    out, deadline = (
        Path(out).expanduser(),
        began[0] + 60 * (math.inf if minutes is None else minutes),
    )
    _use_all_cores()
    # These import JAX, which the command's help and other commands should not wait for.
    from gridscope_train import partners, plans, report
    from gridscope_train.loop import Trainer

    scores: dict[Path, float] = {}
    with gs.interruptible(), contextlib.ExitStack() as held:
        try:
            if is_claimed := resume and plans.checkpoints_in(out):
                held.enter_context(plans.claimed(out))
            plan, folders = (plans.resumed if resume else plans.new)(env, out, seeds, settings)
            partner = held.enter_context(partners.playable(plan.settings.partner, plan.partner))
            trainer = Trainer(plan, partner)
            # Only now, so that a command that is refused leaves no folder.
            if not is_claimed:
                held.enter_context(plans.claimed(out))
                plans.require_unused(out)
            for seed, folder in folders.items():
                with contextlib.ExitStack() as own:
                    if folder != out:
                        own.enter_context(plans.claimed(folder))
                        plans.require_own(folder, plan, seed)
                    run = trainer.train(seed, folder, began, deadline)
                    scores[folder] = report.write(trainer.task, run, folder)
                if folder != out:
                    report.compare(scores, out)
                if run.updates_done < plan.settings.n_updates:
                    report.stopped(out, is_saved=True)
                    break
                began = time.monotonic(), time.process_time()
        except KeyboardInterrupt:
            report.stopped(out, is_saved=bool(plans.checkpoints_in(out)))
            raise
        except OSError as error:
            raise gs.CheckpointError(
                f"{error.filename or out} cannot be used: {error.strerror or error}. --out must be "
                "a folder that is writable and has room."
            ) from error
    return scores


def _check_arguments(env: object, out: object, seeds: object, minutes: object) -> None:
    if not isinstance(env, gs.Env | None) or not isinstance(out, str | os.PathLike):
        raise gs.ConfigError(
            f"train takes an env from gs.make and a folder, not {env!r:.80} and {out!r:.80}."
        )
    if seeds is not None and not (isinstance(seeds, int) and 1 <= seeds <= MAX_SEEDS):
        raise gs.ConfigError(f"--seeds must be from 1 to {MAX_SEEDS:,}, not {seeds!r:.80}.")
    if minutes is not None and not (isinstance(minutes, numbers.Real) and float(minutes) >= 0):
        raise gs.ConfigError(f"--minutes must be a number of at least 0, not {minutes!r:.80}.")


def _use_all_cores() -> None:
    """JAX makes one device of a CPU. One for each core is faster for a network this small."""
    gs.get_backend("jax")  # Without JAX, this says how to install it.
    import jax

    is_chosen = jax.config.values["jax_num_cpu_devices"] >= 0
    if not is_chosen and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        with contextlib.suppress(RuntimeError):  # JAX has started, and its devices are fixed.
            jax.config.update("jax_num_cpu_devices", cores or 1)

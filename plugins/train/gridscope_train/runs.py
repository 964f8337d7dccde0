"""A whole run: its seeds, each trained and then scored."""

import contextlib
import math
import numbers
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gridscope as gs

from gridscope_train.settings import AnyEnv, usable_cores

MAX_SEEDS = 1000


def train(
    env: AnyEnv | None,
    out: str | os.PathLike[str],
    *,
    resume: bool = False,
    seeds: int | None = None,
    minutes: float | None = None,
    callback: Callable[[dict[str, float]], object] | None = None,
    **settings: Any,
) -> dict[Path, float]:
    """Train with PPO, as `gridscope train` does. Ctrl-C, SIGTERM and SIGHUP save first.

    Args:
        env: from `gs.make`, on any backend. To resume it may be None, unless it had `plugins=`.
        out: the run's folder, which is then the path of a policy.
        resume: go on with the run in `out`. Of its settings, only `steps` may change.
        seeds: how many to train, counting from `seed`. Several get a folder each inside `out`.
        minutes: stop and save after this long.
        callback: called in this thread after each update, with a dict of the `seed` and the
            columns of `curve.csv`. It has `mean_return` only if an episode ended. If it raises,
            the run saves and stops.
        settings: any fields of `Settings`. `partner` may be any policy, a folder of them, or a
            list of those. If some of it is Python, give it again to resume.

    Returns:
        Each seed's folder, and its policy's mean return over fresh episodes.
    """
    began = time.monotonic(), time.process_time()
    _check_arguments(env, out, seeds, minutes)
    if not (callback is None or callable(callback)):
        raise gs.ConfigError(f"`callback` must be a function of one dict, not {callback!r:.80}.")
    out, deadline = (
        Path(out).expanduser(),
        began[0] + 60 * (math.inf if minutes is None else minutes),
    )
    _use_all_cores()
    # These import JAX, which the command's help and other commands should not wait for.
    from gridscope_train import partners, plans, report
    from gridscope_train.loop import Trainer

    with gs.interruptible(), plans.writing_in(out), contextlib.ExitStack() as held:
        try:
            if is_claimed := resume and plans.checkpoints_in(out):
                held.enter_context(plans.claimed(out))
            plan, folders = (plans.resumed if resume else plans.new)(env, out, seeds, settings)
            python = partners.python_members(settings.get("partner"))
            partner = held.enter_context(partners.playable(plan.env, plan.partner, python))
            trainer = Trainer(plan, partner, began, callback)
            # Only now, so that a command that is refused leaves no folder.
            if not is_claimed:
                held.enter_context(plans.claimed(out))
                plans.require_unused(out)
            results, n_complete = report.Report(trainer.task, partner and partner.policy), 0
            with contextlib.closing(trainer.train(out, folders, deadline)) as ending:
                for folder, run in ending:
                    results.write(run, folder)
                    n_complete += run.updates_done >= plan.settings.n_updates
            results.returns = {
                x: results.returns[x] for x in folders.values() if x in results.returns
            }
            if out not in results.returns:
                results.compare(out)
            if n_complete < len(folders):
                report.stopped(out, is_saved=True, needs_python=bool(python))
        except KeyboardInterrupt:
            needs_python = bool(partners.python_members(settings.get("partner")))
            report.stopped(out, is_saved=bool(plans.checkpoints_in(out)), needs_python=needs_python)
            raise
    return results.returns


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
    """JAX makes one device of a CPU. With one for each core, `devices` can share a seed."""
    gs.get_backend("jax")  # Without JAX, this says how to install it.
    import jax

    is_chosen = jax.config.values["jax_num_cpu_devices"] >= 0
    if not is_chosen and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        with contextlib.suppress(RuntimeError):  # JAX has started, and its devices are fixed.
            jax.config.update("jax_num_cpu_devices", usable_cores())

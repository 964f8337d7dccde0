"""`gs.rollout`: its arguments and their checks."""

from collections.abc import Sequence

import numpy as np

from gridscope.arrays.random import Seed, as_key
from gridscope.arrays.tree import is_traced, named_leaves
from gridscope.engine.env import AnyEnv
from gridscope.engine.limits import MAX_STEPS
from gridscope.errors import ConfigError
from gridscope.policies.finding import require_env
from gridscope.policies.memory import Memory, form
from gridscope.policies.team import Seating, Team
from gridscope.rollouts.actors import actor_for
from gridscope.rollouts.choosing import MAX_ENVS, Devices, runner_for, whole_number
from gridscope.rollouts.player import Plan, Player
from gridscope.rollouts.progress import Progress, reporting
from gridscope.rollouts.result import Rollout, contents_of
from gridscope.rollouts.trajectory import recorded_names


def rollout(
    env: AnyEnv,
    policy: Seating | Team | None = None,
    *,
    n_envs: int | None = None,
    n_steps: int | None = None,
    seed: Seed = 0,
    params: object = None,
    memory: object = None,
    record: bool | Sequence[str] = False,
    resume: Rollout | None = None,
    devices: Devices = None,
    threads: int | None = None,
    progress: Progress = False,
) -> Rollout:
    """Play `n_steps` steps in each of `n_envs` envs. Every backend plays the same episodes.

    An env made with `auto_reset=True` plays episode after episode; any other plays one.

    Args:
        env: an env from `gs.make`.
        policy: a name such as `"greedy"`, the path of a trained policy, a `gs.Policy`, or a
            function `policy(obs, key)` that gives one env's actions. A list has one for each
            seat. The default is `"random"`.
        n_envs: 1 by default, or as many as `resume` has.
        n_steps: the env's `max_steps` by default.
        seed: with an env's index, it fixes all that env's draws. `resume` has its own keys.
        params: passed to a function after `key`. New values are not compiled for again.
        memory: a function's state for one env at the start of each episode. It is passed last,
            and the function then returns `(actions, memory)`.
        record: names to keep for each step, from "state" and "obs" (both before the action),
            "actions", "rewards", "done", "events" and the keys of a step's `info`. True is all
            but "state" and "events".
        resume: an earlier result to go on from.
        devices: the JAX devices to share the envs among. The default is all, in every process.
        threads: how many cores the native backend uses. The default is 1.
        progress: True shows a bar. A function is called now and then with the steps done and the
            steps in all.
    """
    require_env(env, "gs.rollout")
    actor = actor_for(env, policy, params, memory)
    if n_envs is not None:
        n_envs = whole_number("n_envs", n_envs, MAX_ENVS)
    n_steps = whole_number(
        "n_steps", env.config.max_steps if n_steps is None else n_steps, MAX_STEPS
    )
    plan = Plan(recorded_names(env, record))
    players = None if resume is None else _resumed(resume, env, n_envs, n_steps, actor.first_memory)
    n_envs = len(players.obs) if players else n_envs or 1

    runner = runner_for(actor, plan, n_envs, n_steps, devices, threads)
    with reporting(progress, n_envs * n_steps) as report:
        if players:
            runner.resume(players)
        else:
            runner.start(as_key(seed, env.world.backend))
        runner.play(n_steps, report)
    players, trajectory = runner.result()
    return Rollout(trajectory=trajectory, _players=players, _env=env)


def _resumed(
    resume: object, env: AnyEnv, n_envs: int | None, n_steps: int, memory: Memory
) -> Player:
    if not isinstance(resume, Rollout):
        raise ConfigError(f"`resume` must be a result of gs.rollout, not {resume!r:.80}.")
    its_env, players = contents_of(resume)
    if its_env != env:
        ours, theirs = env.config.to_dict(), its_env.config.to_dict()
        changed = ", ".join(name for name in ours if ours[name] != theirs[name]) or "plugins"
        raise ConfigError(f"`resume` is from an env that differs in {changed}. Pass the same env.")
    if n_envs not in (None, len(resume.obs)):
        raise ConfigError(
            f"`resume` has {len(resume.obs)} envs, but n_envs is {n_envs}. Leave n_envs out."
        )
    kept = {name: leaf.shape[1:] for name, leaf in named_leaves(resume.memory, "memory")}
    if kept != form(memory):
        raise ConfigError(
            f"`resume` has policy memory of shapes {kept}, but this policy has {form(memory)}. "
            "Pass the same `memory=` as before, or a named policy that keeps the same."
        )
    lengths = players.finished.length
    if not is_traced(lengths) and (most := int(np.max(np.asarray(lengths)))) + n_steps > MAX_STEPS:
        raise ConfigError(
            f"`resume` has played {most:,} steps in an env, and the statistics count at most "
            f"{MAX_STEPS:,}. Start a new rollout, with another seed."
        )
    return players

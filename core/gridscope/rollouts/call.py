"""`gs.rollout`: its arguments and their checks."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gridscope.arrays.backend import backend_of
from gridscope.arrays.dtypes import narrowed
from gridscope.arrays.seeds import as_key
from gridscope.arrays.tree import Array, named_leaves, tree_map
from gridscope.engine.env import Env
from gridscope.errors import ConfigError, suggest
from gridscope.rollouts.numpy_loop import NumpyLoop
from gridscope.rollouts.player import RECORDABLE, Policy, form
from gridscope.rollouts.result import Rollout

_MOST_ENVS = 2**30
_MOST_STEPS = 2**31 - 1


def rollout(
    env: Env,
    policy: Callable[..., Any] | None = None,
    *,
    n_envs: int | None = None,
    n_steps: int | None = None,
    seed: Any = 0,
    params: Any = None,
    memory: Any = None,
    record: bool | Sequence[str] = False,
    resume: Rollout | None = None,
    devices: Sequence[Any] | None = None,
) -> Rollout:
    """Play `n_steps` steps in each of `n_envs` envs. On JAX this is one compiled scan.

    An env made with `auto_reset=True` plays episode after episode; any other plays one.

    Args:
        policy: `policy(obs, key)` gives one env's actions. The default draws them uniformly.
        n_envs: 1 by default, or as many as `resume` has.
        n_steps: the env's `max_steps` by default.
        seed: with an env's index, it fixes all that env's draws. `resume` has its own keys.
        params: passed to the policy after `key`. New values are not compiled for again.
        memory: the policy's state for one env at the start of each episode. It is passed last,
            and the policy then returns `(actions, memory)`.
        record: names to keep for each step, from "state" and "obs" (both before the action),
            "actions", "rewards", "done" and the keys of a step's `info`. True is all but "state".
        resume: an earlier result to go on from.
        devices: the JAX devices to share the envs among. The default is all, in every process.
    """
    if not isinstance(env, Env):
        raise ConfigError(f"gs.rollout takes an env from gs.make first, not {env!r:.80}.")
    player = Policy(policy, params, tree_map(_as_array, memory))
    _check_policy(player)
    if n_envs is not None:
        n_envs = _count("n_envs", n_envs, _MOST_ENVS)
    n_steps = _count("n_steps", env.config.max_steps if n_steps is None else n_steps, _MOST_STEPS)
    names = _recorded(env, record)
    if resume is not None:
        _check_resume(resume, env, n_envs, player.first_memory)
        n_envs = len(resume.obs)

    runner = _runner(env)(env, n_envs or 1, devices)
    if resume is None:
        players = runner.start(as_key(seed, env.world.backend), player.first_memory)
    else:
        players = resume._players
    players, trajectory = runner.run(players, player, n_steps, names)
    return Rollout(trajectory=trajectory, _players=players, _env=env)


def _runner(env: Env) -> Any:
    if env.config.backend == "numpy":
        return NumpyLoop
    from gridscope.rollouts.jax_scan import JaxScan

    return JaxScan


def _count(name: str, value: Any, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 < value <= most:
        raise ConfigError(f"{name} must be an integer from 1 to {most}, not {value!r:.80}.")
    return int(value)


def _as_array(leaf: Any) -> Array:
    if backend_of(leaf).name == "jax":
        return leaf.astype(leaf.dtype)  # Drops a weak type, which a loop's carry would lose.
    array = np.asarray(leaf)
    if array.dtype.kind not in "biuf":
        raise ConfigError(
            f"`memory` must be arrays and numbers, alone or in tuples, lists, dicts or "
            f"gs.Records, but it holds {leaf!r:.80}."
        )
    return array.astype(narrowed(array.dtype))


def _check_policy(policy: Policy) -> None:
    extras = {"params": policy.params, "memory": policy.first_memory}
    arguments = ["obs", "key", *(name for name, value in extras.items() if value is not None)]
    if policy.fn is None:
        if arguments[2:]:
            raise ConfigError(f"`{arguments[2]}=` is for a policy, but none was given.")
        return
    call = f"policy({', '.join(arguments)})"
    if not callable(policy.fn):
        raise ConfigError(f"The policy must be a function, {call}, not {policy.fn!r:.80}.")
    try:
        signature = inspect.signature(policy.fn)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise ConfigError(
            f"The policy will be called as {call}, which it does not accept: {error}. "
            "It gets `params` and `memory` only if gs.rollout is given them."
        ) from None


def _recorded(env: Env, record: Any) -> tuple[str, ...]:
    offered = [name for name in RECORDABLE if name != "final_obs" or env.config.auto_reset]
    if isinstance(record, bool):
        return tuple(sorted(name for name in offered if record and name != "state"))
    names = [record] if isinstance(record, str) else record
    if not isinstance(names, list | tuple | set | frozenset):
        raise ConfigError(f"`record` must be True, False or a list of names, not {record!r:.80}.")
    for name in names:
        if name in RECORDABLE and name not in offered:
            raise ConfigError(f"To record {name!r}, make the env with auto_reset=True.")
        if name not in offered:
            raise ConfigError(f"A rollout cannot record {name!r}. {suggest(name, offered)}")
    return tuple(sorted(set(names)))


def _check_resume(resume: Any, env: Env, n_envs: int | None, memory: Any) -> None:
    if not isinstance(resume, Rollout):
        raise ConfigError(f"`resume` must be a result of gs.rollout, not {resume!r:.80}.")
    if resume._env != env:
        ours, theirs = env.config.to_dict(), resume._env.config.to_dict()
        changed = ", ".join(name for name in ours if ours[name] != theirs[name]) or "plugins"
        raise ConfigError(f"`resume` is from an env that differs in {changed}. Pass the same env.")
    if n_envs not in (None, len(resume.obs)):
        raise ConfigError(
            f"`resume` has {len(resume.obs)} envs, but n_envs is {n_envs}. Leave n_envs out."
        )
    kept = {name: leaf.shape[1:] for name, leaf in named_leaves(resume.memory, "memory")}
    if kept != form(memory):
        raise ConfigError(
            f"`resume` has policy memory of shapes {kept}, but `memory=` has {form(memory)}. "
            "Pass the same `memory=` as before: each new episode starts from it."
        )

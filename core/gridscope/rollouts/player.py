"""One env of a rollout: how it starts and steps. Both backends run these same functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.tree import Array, named_leaves, tree_map
from gridscope.engine.env import Env, pipeline_of
from gridscope.errors import StepError

RECORDABLE = (
    "state",
    "obs",
    "actions",
    "rewards",
    "done",
    "terminated",
    "truncated",
    "reward_terms",
    "final_obs",
)


class Policy(NamedTuple):
    """The caller's function, its parameters, and its memory at the start of an episode."""

    fn: Callable[..., Any] | None
    params: Any
    first_memory: Any


class Tally(NamedTuple):
    """Sums over the steps of one episode or several."""

    episodes: Array
    length: Array
    rewards: Array
    reward_terms: dict[str, Array]


class Player(NamedTuple):
    """All that one env carries from step to step."""

    state: Any
    obs: Array
    memory: Any
    key: Array
    current: Tally
    finished: Tally


def begin(env: Env, key: Array, index: Any, memory: Any) -> Player:
    """Start env number `index`. Its draws depend on nothing else, such as where it runs."""
    xp, random = env.world.xp, env.world.random
    reset_key, policy_key = random.split(random.fold_in(key, index))
    count, amounts = xp.zeros((), np.int32), xp.zeros(env.n_agents, np.float32)
    nothing = Tally(count, count, amounts, dict.fromkeys(env.config.rewards, amounts))
    return Player(*env.reset(reset_key), memory, policy_key, nothing, nothing)


def advance(
    env: Env, policy: Policy, record: tuple[str, ...], player: Player
) -> tuple[Player, dict[str, Any]]:
    """Take one step, and return the values that `record` names."""
    backend, xp = env.world.backend, env.world.xp
    key, action_key = env.world.random.split(player.key)
    actions, memory = _act(env, policy, player, action_key)
    state, obs, rewards, done, info = env.step(player.state, actions)

    # Without auto-reset a finished env reports `done` at every step, but ends only once.
    playing = ~backend.all(player.state.terminated | player.state.truncated)
    ends = done & playing
    step = Tally(ends.astype(np.int32), playing.astype(np.int32), rewards, info["reward_terms"])
    current = tree_map(xp.add, player.current, step)
    finished = pipeline_of(env).runtime.when(
        ends, lambda total: tree_map(xp.add, total, current), player.finished
    )
    current, memory = pipeline_of(env).runtime.when(
        done, lambda _: (tree_map(xp.zeros_like, current), policy.first_memory), (current, memory)
    )

    seen = {"state": player.state, "obs": player.obs, "actions": actions}
    seen |= {"rewards": rewards, "done": done, **info}
    return Player(state, obs, memory, key, current, finished), {n: seen[n] for n in record}


def _act(env: Env, policy: Policy, player: Player, key: Array) -> tuple[Any, Any]:
    if policy.fn is None:
        return env.world.actions.sample(key), None
    params = () if policy.params is None else (policy.params,)
    # On NumPy the policy could otherwise write into the recorded observation.
    obs = pipeline_of(env).runtime.owned(player.obs)
    if player.memory is None:
        actions, memory = policy.fn(obs, key, *params), None
    else:
        own = tree_map(pipeline_of(env).runtime.owned, player.memory)
        result = policy.fn(obs, key, *params, own)
        if not isinstance(result, tuple) or len(result) != 2:
            raise StepError(
                f"With `memory=`, the policy must return (actions, memory), not {result!r:.80}."
            )
        actions, memory = result[0], _like(env, result[1], player.memory)
    return tree_map(pipeline_of(env).runtime.owned, env.world.actions.coerce(actions)), memory


def form(memory: Any) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(leaf) for name, leaf in named_leaves(memory, "memory")}


def _like(env: Env, new: Any, old: Any) -> Any:
    if form(new) != form(old):
        raise StepError(
            f"The policy returned memory of shapes {form(new)}, but was given {form(old)}. "
            "Keep its structure and shapes."
        )

    def convert(before: Array, after: Any) -> Array:
        after = env.world.xp.asarray(after)
        if after.dtype != before.dtype and after.dtype.kind == "f" != before.dtype.kind:
            raise StepError(
                f"The policy returned {after.dtype} memory in place of {before.dtype}. "
                "Start `memory=` with floats."
            )
        return after if after.dtype == before.dtype else after.astype(before.dtype)

    return tree_map(convert, old, new)

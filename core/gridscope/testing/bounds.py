"""The check that what learners are given lies inside its declared bounds."""

from collections.abc import Iterator, Mapping

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.state import State
from gridscope.testing.compare import Mismatch, entry, first_index, require_same_form
from gridscope.testing.episodes import Episode, frames
from gridscope.testing.subject import Subject

_FEATURE_CURE = "Correct the feature's `low` and `high`."
_FIELD_CURE = "Correct the scope's `state_bounds`, or an object type's `max_state`."


def spaces(subject: Subject, episode: Episode) -> Iterator[None]:
    """Observations and the global state lie inside their spaces, and no action mask is empty."""
    env = subject.numpy
    space = env.observation_space
    features = {f"feature {name!r}": part for name, part in env.feature_slices.items()}
    declared = np.broadcast_to(space.low, (env.n_agents, *space.shape))
    yield
    for frame in frames(env, episode, env):
        observed = {"obs": frame["obs"], "info.final_obs": frame.get("info", {}).get("final_obs")}
        for name, obs in observed.items():
            if obs is not None:
                sides = ("as observed", "by the observation space")
                require_same_form({name: obs}, {name: declared}, sides)
                outside = ~((space.low <= obs) & (obs <= space.high))
                _require_none(outside, name, obs, space, features, _FEATURE_CURE)
        _require_global_state_inside(env, frame["state"])
        _require_a_choice(env, frame["state"])
        yield


def _require_global_state_inside(env: AnyEnv, state: State) -> None:
    values, space = np.asarray(env.global_state(state)), env.global_state_space
    outside = (values < space.low) | (values > space.high)
    if env.definition.global_state:
        parts, cure = {"feature": slice(0, len(values))}, _FEATURE_CURE
    else:
        slices = pipeline_of(env).global_state.slices
        parts, cure = {f"field {name!r}": part for name, part in slices.items()}, _FIELD_CURE
    _require_none(outside, "global_state", values, space, parts, cure)


def _require_none(
    outside: NDArray[np.bool_],
    name: str,
    values: NDArray[np.number],
    space: Box,
    parts: Mapping[str, slice],
    cure: str,
) -> None:
    """Raise for the first value that is outside. `values` may begin with an agent axis."""
    if not outside.any():
        return
    index = first_index(outside)
    place = int(np.argmax(outside)) % space.low.size
    part = next(title for title, span in parts.items() if span.start <= place < span.stop)
    value, low, high = values[index].item(), space.low.item(place), space.high.item(place)
    raise Mismatch(
        entry(name, index),
        {"observed": value, "bound": low if value < low else high},
        f"{entry(name, index)} is {value}, but its {part} declares {low} to {high}. {cure}",
    )


def _require_a_choice(env: AnyEnv, state: State) -> None:
    if env.definition.action_mask is None:
        return
    stuck = ~np.any(env.action_mask(state), axis=1) & ~(state.terminated | state.truncated)
    if stuck.any():
        raise Mismatch(
            entry("action_mask", first_index(stuck)),
            {},
            f"the action mask of agent {np.argmax(stuck)} allows no action, so a policy that "
            "honours it has nothing to choose. Always allow the idle action.",
        )

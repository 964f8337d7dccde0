"""A user's script for a type checker. It must report an error on just the lines marked `wrong`."""

from collections.abc import Iterator
from typing import Any, assert_type

import gridscope as gs
import jax.numpy as jnp
import numpy as np

env = gs.make("search_rescue")
state, obs = env.reset(0)
assert_type(state, gs.GridState)
assert_type(obs, gs.Array | Any)  # A dict of arrays, if the env has named parts.
assert_type(state.agent_pos, gs.Array)
assert_type(env.world.ids["wall"], int)
assert_type(env.render(state, "ansi"), str)

result = env.step(state, np.zeros(2, int))
assert_type(result.state, gs.GridState)
assert_type(result.info["terminated"], gs.Array)
state, obs, rewards, done, info = env.step(state, [0, 1])
total = float(jnp.sum(rewards)) + float(np.mean(obs))
env.step(state, jnp.zeros(2, int))

env.step([0, 1], state)  # wrong
env.step(env.reset(0), [0, 1])  # wrong
env.reset("zero")  # wrong
state.agent_position.sum()  # wrong
obs.upper()  # wrong
env.world.identifiers.keys()  # wrong
result.info["terminal"]  # wrong


class Garden(gs.GridState):
    water: gs.Array


def dry(world: gs.GridWorld, state: Garden) -> Garden:
    return state.replace(water=world.backend.set(state.water, 0, 0))


def wet(previous: Garden, state: Garden, actions: gs.Array) -> gs.Array:
    return state.water - previous.water


def parts(world: gs.GridWorld) -> Iterator[gs.RewardTerm[Garden]]:
    yield gs.RewardTerm("wet", wet)


garden: gs.Env[Garden] = gs.make("garden")
assert_type(garden.reset(0)[0].water, gs.Array)
assert_type(gs.make("garden").world, gs.GridWorld)
gs.GridScope("garden", tick=dry)
gs.RewardTerm("moved", lambda previous, state, actions: state.agent_dir)
gs.FeatureExtractor("place", lambda state: state.agent_pos)

gs.GridScope("garden", tick=wet)  # wrong
gs.RewardTerm("x", lambda: 0)  # wrong
gs.FeatureExtractor("place", lambda state: state.place)  # wrong
gs.InteractionHandler("water", lambda state, contact: "wet", on="plant")  # wrong
gs.make("garden", n_agents="two")  # wrong

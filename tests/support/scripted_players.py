"""Policies for the toy scopes. Pass this module in `plugins=`, beside `toy_scopes`."""

import gridscope as gs
import numpy as np


@gs.hookimpl
def gridscope_policies(world):
    xp = world.xp

    def late(memory, steps):
        """Wait for some steps of each episode, then take action 1."""
        return xp.where(memory >= steps, 1, xp.zeros(world.n_agents, int)), memory + 1

    def lowest(state, key, noise):
        """Only those with the lowest total add."""
        slips = world.random.bernoulli(key, noise, world.n_agents)
        return ((state.total == state.total.min()) ^ slips).astype(np.int32)

    yield gs.Policy("late", late, help="Waits.", memory=0, options=[gs.Option("steps", 2, low=0)])
    if world.scope == "tally":
        noise = gs.Option("noise", 0.0, "The chance of a slip.", low=0, high=1)
        yield gs.Policy("lowest", lowest, help="Lets the others catch up.", options=[noise])
        yield gs.Policy("copy", lambda obs: obs[:, 0], help="Plays what it sees.")
        yield gs.Policy("branchy", lambda state: [1 if state.time > 5 else 0] * world.n_agents)
        yield gs.Policy("overreach", lambda state: xp.full(world.n_agents, state.time))

"""Trained policies with random weights."""

import gridscope as gs
import numpy as np


def trained(env, seed, n_inputs=5, width=4, memory=0):
    draws, n_actions = np.random.default_rng(seed), len(env.action_names)
    shapes = {"first": (n_inputs, width), "second": (width, width), "output": (width, n_actions)}
    shapes |= {"gate": (width, 2 * memory)} if memory else {}
    shapes |= {f"{name}_bias": shape[1:] for name, shape in shapes.items()}
    shapes |= {"recall": (memory, width)} if memory else {}
    network = gs.PolicyNetwork(
        entry=draws.integers(np.prod(env.observation_space.shape), size=n_inputs, dtype=np.int32),
        is_one_hot=draws.random(n_inputs) < 0.5,
        value=np.zeros(n_inputs, np.float32),
        span=np.full(n_inputs, 3, np.float32),
        weights={name: draws.normal(size=x).astype(np.float32) for name, x in shapes.items()},
    )
    return gs.TrainedPolicy(env, network)

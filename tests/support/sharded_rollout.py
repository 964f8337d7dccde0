"""A program for the tests of devices and processes: `sharded_rollout.py FOLDER SCOPE [RANK PORT]`.

It plays the same rollouts however it is started, and saves every array of their results.
"""

import functools
import sys
from pathlib import Path

import gridscope as gs
import numpy as np
import toy_scopes
from gridscope.arrays.tree import named_leaves

BATCHES = (4, 3)


def make(scope, backend):
    return gs.make(scope, backend=backend, plugins=[toy_scopes], auto_reset=True, max_steps=9)


def repeat_or_draw(obs, key, params, memory):
    previous, empty = memory
    backend = gs.backend_of(obs)
    random = gs.Random(backend)
    choice, draw = random.split(key)
    repeats = random.bernoulli(choice, params["stickiness"], len(obs))
    drawn = random.randint(draw, 0, params["n_actions"], len(obs))
    actions = backend.xp.where(repeats, previous, drawn)
    return actions, (actions, empty + params["empty"])


def play(env, n_envs, resume=None, **where):
    params = {"stickiness": env.world.xp.asarray(0.25), "n_actions": len(env.action_names)}
    empty = np.zeros((0, 3), np.float32)  # Some versions of XLA crash when they shard these.
    return gs.rollout(
        env,
        repeat_or_draw,
        n_envs=n_envs,
        n_steps=12,
        seed=7,
        params=params | {"empty": empty},
        memory=(np.zeros(env.n_agents, np.int32), empty),
        record=["state", "obs", "actions", "rewards", "done"],
        resume=resume,
        **where,
    )


def arrays(env, n_envs, gather=lambda tree: tree, **where):
    result = play(env, n_envs, play(env, n_envs, **where), **where)
    statistics = result.n_episodes, result.mean_length, result.mean_return
    found = gather((result.trajectory, result.state, result.memory)), statistics
    return {name: np.asarray(leaf) for name, leaf in named_leaves(found)}


def as_one_process(folder, scope):
    import jax

    jax.config.update("jax_num_cpu_devices", 2)
    env = make(scope, "jax")
    np.savez(folder / "one-device-3", **arrays(env, 3, devices=jax.devices()[1:]))
    for n_envs in BATCHES:
        np.savez(folder / f"two-devices-{n_envs}", **arrays(env, n_envs))
    print("envs by device:", [len(s.data) for s in play(env, 4).obs.addressable_shards])

    # With this seed only the last env, on the second device, starts from a total of 2.
    tally = make("tally", "jax")
    try:
        gs.rollout(tally, lambda obs, key: obs[:, 0], n_envs=3, n_steps=1, seed=10)
    except Exception as error:
        print("failure:", error)


def as_one_of_two_processes(folder, scope, rank, port):
    import jax
    from jax.experimental.multihost_utils import process_allgather
    from jaxlib import _jax

    address = f"127.0.0.1:{port}"
    jax.config.update("jax_num_cpu_devices", 1)
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=int(rank),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    # JAX has no setting for this, and would listen on the address of the machine's name.
    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    for n_envs in BATCHES:
        found = arrays(make(scope, "jax"), n_envs, lambda tree: process_allgather(tree, tiled=True))
        np.savez(folder / f"process-{rank}-{n_envs}", **found)
    result = play(make(scope, "jax"), 4)
    print("envs by device:", [len(shard.data) for shard in result.obs.addressable_shards])
    states = process_allgather(result, tiled=True).episode(3)
    print("episode:", [int(state.time) for state in states[:3]])
    jax.distributed.shutdown()


if __name__ == "__main__":
    folder, scope, *cluster = sys.argv[1:]
    (as_one_of_two_processes if cluster else as_one_process)(Path(folder), scope, *cluster)

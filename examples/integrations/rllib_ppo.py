"""Train one policy for both cooks with RLlib, on two env runners of a local Ray."""

import contextlib
import os
import site
import tempfile
from pathlib import Path

# Ray reads these when it is imported. The second keeps it on the loopback address on any system.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import gridscope as gs
import numpy as np
import ray
import supersuit
from ray._private.accelerators import get_all_accelerator_resource_names
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env

EPISODE = 100


def make_env(settings):
    env = gs.parallel_env("overcooked/cramped_room", **settings)
    # RLlib's default network takes floats.
    return ParallelPettingZooEnv(supersuit.dtype_v0(env, np.float32))


@contextlib.contextmanager
def local_ray():
    """Start a Ray that talks to nothing beyond this machine."""
    with tempfile.TemporaryDirectory() as home:
        # Even with usage statistics off, Ray asks the clouds' metadata servers where it runs,
        # unless this file in the home folder tells it.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home, USERPROFILE=home)
        # It looks for each kind of accelerator whose count is not given, and asks them about TPUs.
        kinds = get_all_accelerator_resource_names() - {"GPU"}
        ray.init(
            address="local",
            _node_ip_address="127.0.0.1",
            include_dashboard=False,
            num_cpus=3,
            num_gpus=0,
            resources=dict.fromkeys(kinds, 0),
            object_store_memory=200 * 2**20,
        )
        try:
            yield
        finally:
            ray.shutdown()


def main():
    register_env("kitchen", make_env)
    config = (
        PPOConfig()
        .environment("kitchen", env_config={"max_steps": EPISODE})
        .env_runners(num_env_runners=2, sample_timeout_s=300)
        .multi_agent(policies={"cook"}, policy_mapping_fn=lambda *_, **__: "cook")
        .training(train_batch_size_per_learner=4 * EPISODE, minibatch_size=200, num_epochs=2)
    )
    with local_ray():
        algorithm = config.build_algo()
        for _ in range(2):
            sampled = algorithm.train()["env_runners"]
            steps, mean = sampled["num_env_steps_sampled_lifetime"], sampled["episode_return_mean"]
            print(f"{steps:.0f} env steps, mean return of both cooks {mean:.2f}")
        assert algorithm.env_runner_group.num_healthy_remote_workers() == 2
        assert sampled["episode_len_mean"] == EPISODE
        algorithm.stop()


if __name__ == "__main__":
    main()

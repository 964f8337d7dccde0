"""Train one policy for both cooks with Stable-Baselines3's PPO, on the native backend."""

import argparse

import gridscope as gs
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor

KITCHENS, EPISODE, STEPS, REPORTS = 32, 100, 320_000, 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS, help="agent steps in all")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    # Each cook is one env, so 32 kitchens give 64. Shaping pays for the steps toward a soup.
    envs = gs.sb3_env(
        "overcooked_ai/cramped_room",
        KITCHENS,
        backend="native",
        old_dynamics=True,
        max_steps=EPISODE,
        rewards={"delivery": 1.0, "shaping": 1.0},
    )
    model = PPO(
        "MlpPolicy",
        VecMonitor(envs),
        n_steps=EPISODE,
        batch_size=400,
        n_epochs=4,
        learning_rate=2e-3,
        ent_coef=0.01,
        gamma=0.97,
        gae_lambda=0.9,
        seed=arguments.seed,
        device="cpu",
    )

    print("agent steps  mean return")
    curve = []
    for _ in range(REPORTS):
        model.learn(arguments.steps // REPORTS, reset_num_timesteps=False)
        curve.append(np.mean([episode["r"] for episode in model.ep_info_buffer]))
        print(f"{model.num_timesteps:11,}  {curve[-1]:11.1f}  {'#' * round(curve[-1] / 2)}")
    assert curve[-1] > 40 or arguments.steps < STEPS, "The cooks did not learn."


if __name__ == "__main__":
    main()

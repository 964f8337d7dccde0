"""Train one policy for both cooks with Stable-Baselines3, through SuperSuit."""

import gridscope as gs
import supersuit
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor

EPISODE = 100


def main():
    env = gs.parallel_env("overcooked/cramped_room", max_steps=EPISODE)
    # Each agent becomes one env of the vector, so 4 kitchens give 8.
    envs = supersuit.pettingzoo_env_to_vec_env_v1(env)
    envs = supersuit.concat_vec_envs_v1(envs, 4, num_cpus=0, base_class="stable_baselines3")
    model = PPO("MlpPolicy", VecMonitor(envs), n_steps=EPISODE, batch_size=200, device="cpu")
    model.learn(total_timesteps=4000)

    episodes = model.ep_info_buffer
    assert [episode["l"] for episode in episodes] == [EPISODE] * 40
    mean = sum(episode["r"] for episode in episodes) / len(episodes)
    print(f"{model.num_timesteps} agent steps, {len(episodes)} episodes, mean return {mean:.2f}")


if __name__ == "__main__":
    main()

"""Collect episodes with TorchRL, in a world where one agent can finish before the other."""

import gridscope as gs
import torch
from torchrl.envs import MarlGroupMapType, PettingZooWrapper
from torchrl.envs.utils import check_env_specs

# The first agent starts beside a goal. The second is walled in, so it plays until the time limit.
ROOMS = ["######", "#+B#+#", "######"]
EPISODE = 60


def main():
    torch.manual_seed(0)
    env = PettingZooWrapper(
        gs.parallel_env("goal_seeking", layout=ROOMS, max_steps=EPISODE),
        group_map=MarlGroupMapType.ALL_IN_ONE_GROUP,
        categorical_actions=True,
        # Mask agents that have finished, and go on until all have.
        use_mask=True,
        done_on_any=False,
        seed=0,
    )
    check_env_specs(env)
    episode = env.rollout(max_steps=2 * EPISODE)

    playing = episode["agents", "mask"]
    lengths = playing.sum(0).tolist()
    returns = (episode["next", "agents", "reward"].squeeze(-1) * playing).sum(0).tolist()
    assert lengths[0] < lengths[1] == len(episode) == EPISODE
    assert episode["next", "agents", "terminated"][lengths[0] - 1, 0]
    assert episode["next", "agents", "truncated"][-1, 1]
    for number, (length, total) in enumerate(zip(lengths, returns, strict=True)):
        print(f"agent_{number} played {length} steps for a return of {total:.2f}")


if __name__ == "__main__":
    main()

"""Observations and actions in parts in PyTorch's libraries. `run_all.sh tests` runs these."""

import gridscope as gs
import numpy as np
from sb3_contrib import MaskablePPO
from torchrl.envs.utils import check_env_specs

ID = "warehouse/tiny-2ag"
TALKING = {"msg_bits": 2, "observation_type": "dict", "mask_actions": True, "max_steps": 5}


def test_masked_ppo_takes_both_kinds_of_parts():
    envs = gs.sb3_env(ID, 2, **TALKING)
    MaskablePPO("MultiInputPolicy", envs, n_steps=10, batch_size=40, n_epochs=1).learn(40)
    envs.reset()
    for _ in range(5):
        obs, _, _, infos = envs.step(np.tile([0, 1, 0], (4, 1)))
    last = infos[0]["terminal_observation"]
    assert last in envs.observation_space
    assert (last["local_message"][4].tolist(), obs["local_message"].any()) == ([1, 0], False)


def test_torchrl_takes_both_kinds_of_parts():
    envs = gs.torchrl_env(ID, 3, **TALKING)
    check_env_specs(envs)
    played = envs.rollout(7, break_when_any_done=False)
    heard = played["next", "agents", "observation", "local_message"][..., 4, :]
    assert (heard == played["agents", "action"][..., 1:]).all()

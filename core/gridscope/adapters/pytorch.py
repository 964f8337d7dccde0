"""`gs.sb3_env` and `gs.torchrl_env`. PyTorch is imported only when one is called."""

import importlib.util
from typing import TYPE_CHECKING, Any

from gridscope.adapters.arguments import EnvLike, Partners
from gridscope.adapters.vector import vector_env
from gridscope.errors import ConfigError

if TYPE_CHECKING:
    from gridscope.adapters.sb3_vec_env import Sb3VecEnv
    from gridscope.adapters.torchrl_batch import TorchRlEnv


def sb3_env(
    id: EnvLike,
    num_envs: int = 1,
    *,
    render_mode: str | None = None,
    partners: Partners | None = None,
    threads: int | None = None,
    **make_arguments: Any,
) -> "Sb3VecEnv":
    """Make a Stable-Baselines3 `VecEnv` in which each agent of each world is one env.

    Observations are float32, except for images, which stay bytes.

    Args:
        id: what `gs.make` takes, or an env.
        num_envs: how many worlds it steps. The result has `num_envs * n_agents` envs.
        render_mode: "rgb_array", or "human" to watch the first world.
        partners: `{agent: policy}`. Those agents play by themselves, and are not envs.
        threads: the most cores that share a step in machine code, by default 1.
        **make_arguments: those of `gs.make`, and `events` as in `gs.vector_env`.
    """
    if importlib.util.find_spec("stable_baselines3") is None:
        raise ConfigError("gs.sb3_env needs Stable-Baselines3: pip install stable-baselines3")
    for name in make_arguments.keys() & {"autoreset_mode", "agent_axis", "copy"}:
        raise ConfigError(f"Stable-Baselines3 has only one choice of `{name}`. Leave it out.")
    if make_arguments.pop("agents_as_envs", True) is not True:
        raise ConfigError("In Stable-Baselines3 each agent is an env. Leave out `agents_as_envs`.")
    from gridscope.adapters.sb3_vec_env import Sb3VecEnv

    envs = vector_env(
        id,
        num_envs,
        agents_as_envs=True,
        render_mode=render_mode,
        partners=partners,
        threads=threads,
        copy=False,
        **make_arguments,
    )
    return Sb3VecEnv(envs)


def torchrl_env(
    id: EnvLike,
    num_envs: int = 1,
    *,
    device: object = None,
    render_mode: str | None = None,
    partners: Partners | None = None,
    threads: int | None = None,
    events: bool | None = None,
    **make_arguments: Any,
) -> "TorchRlEnv":
    """Make a TorchRL `EnvBase` with the batch size (num_envs,), and the team under "agents".

    Args:
        id: what `gs.make` takes, or an env.
        num_envs: how many worlds it steps.
        device: where its tensors go. The worlds are stepped on the host.
        render_mode: "rgb_array" or "ansi" for every env, or "human" to watch the first.
        partners: `{agent: policy}`. Those agents play by themselves, and have no row in any tensor.
        threads: the most cores that share a step in machine code, by default 1.
        events: also put each of a step's events into the info, as "events/NAME".
        **make_arguments: those of `gs.make`.
    """
    if importlib.util.find_spec("torchrl") is None:
        raise ConfigError("gs.torchrl_env needs TorchRL: pip install torchrl")
    fixed: dict[str, Any] = {"autoreset_mode": "disabled", "agent_axis": True, "copy": True}
    for name in make_arguments.keys() & {*fixed, "agents_as_envs", "auto_reset"}:
        raise ConfigError(f"TorchRL has only one choice of `{name}`. Leave it out.")
    from gridscope.adapters.torchrl_batch import TorchRlEnv

    fixed |= {"render_mode": render_mode, "partners": partners, "threads": threads}
    return TorchRlEnv(vector_env(id, num_envs, events=events, **fixed, **make_arguments), device)

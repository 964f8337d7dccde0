"""`gs.sb3_env`. Stable-Baselines3, and so PyTorch, is imported only when it is called."""

import importlib.util
from typing import TYPE_CHECKING, Any

from gridscope.adapters.arguments import EnvLike, Partners
from gridscope.adapters.vector import vector_env
from gridscope.errors import ConfigError

if TYPE_CHECKING:
    from gridscope.adapters.sb3_vec_env import Sb3VecEnv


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
        **make_arguments: those of `gs.make`.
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

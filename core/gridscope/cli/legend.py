"""What the characters in an env's text picture stand for."""

import numpy as np

from gridscope.engine.env import AnyEnv
from gridscope.grid.world import GridWorld

_WIDTH = 74


def legend_of(env: AnyEnv, *, only_in_layouts: bool = False) -> str:
    world = env.world
    if not isinstance(world, GridWorld):
        return ""
    present = {world.objects[type_id].name for type_id in np.unique(world.layout_maps)}
    lines = [""]
    for char, name in world.legend.items():
        if name != "empty" and (name in present or not only_in_layouts):
            if len(lines[-1]) + len(name) > _WIDTH:
                lines.append("")
            lines[-1] += f"{char} {name}   "
    return "\n".join(map(str.rstrip, lines))

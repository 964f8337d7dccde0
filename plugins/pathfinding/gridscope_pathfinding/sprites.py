"""An agent is a disc, and its goal a ring with the same colour and number."""

from collections.abc import Iterator

import gridscope as gs
import numpy as np

from gridscope_pathfinding.state import PathfindingState


def _color(number: int) -> str:
    return gs.AGENT_COLORS[number % len(gs.AGENT_COLORS)]


def _size(number: int) -> float:
    return min(0.36, 0.8 / len(str(number)))


def agent(pen: gs.Pen, number: int, direction: int) -> None:
    pen.circle((0.5, 0.5), 0.34, _color(number), outline="#2b2a33")
    pen.text((0.5, 0.5), str(number), "white", size=_size(number))


def _ring(pen: gs.Pen, look: int) -> None:
    pen.circle((0.5, 0.5), 0.46, None, outline=_color(look - 1), width=0.08)


def _number(pen: gs.Pen, look: int) -> None:
    pen.text((0.5, 0.5), str(look - 1), _color(look - 1), size=_size(look - 1))


def decals(world: gs.GridWorld) -> Iterator[gs.Decal[PathfindingState]]:
    looks = np.arange(1, world.n_agents + 1, dtype=np.int32)

    def goals(state: PathfindingState) -> gs.Array:
        return state.target_pos[:, 0] * world.width + state.target_pos[:, 1]

    def uncovered(state: PathfindingState) -> gs.Array:
        return looks * (world.on_map(state) & (world.agent_at(state, goals(state)) < 0))

    yield gs.Decal(_ring, len(looks) + 1, lambda state: looks * world.on_map(state), goals)
    yield gs.Decal(_number, len(looks) + 1, uncovered, goals)


def caption(world: gs.GridWorld, state: PathfindingState) -> list[str]:
    if world.options["on_target"] == "restart":
        return [f"goals reached: {state.reached.sum()}"]
    return [f"arrived: {state.on_goal.sum()} of {world.n_agents}"]

"""Draw the pictures in docs/images, or in the folder given as the only argument."""

import sys
from collections import deque
from pathlib import Path

import gridscope as gs
import gridscope_foraging
import numpy as np
from gridscope_arc import BboxAction, Operation
from gridscope_overcooked import build_state
from PIL import Image, ImageDraw, ImageFont, ImageOps

OFFSETS = {"right": (0, 1), "down": (1, 0), "left": (0, -1), "up": (-1, 0)}
TITLES = {
    "overcooked": "Overcooked",
    "foraging": "Level-Based Foraging",
    "warehouse": "Warehouse",
    "pathfinding": "Path finding",
    "search_rescue": "Search and rescue",
    "arc": "ARC",
}
STRIP_HEIGHT, LABEL_HEIGHT, GAP = 300, 48, 14


def step_towards(env, state, agent, target):
    """Return the action that brings an agent closer to the cell `target`, or that uses it."""
    here = tuple(state.agent_pos[agent].tolist())
    queue, seen = deque([(here, [])]), {here}
    while queue:
        (row, column), moves = queue.popleft()
        for move, (down, right) in OFFSETS.items():
            cell = row + down, column + right
            if cell == target:
                is_facing = gs.DIRECTIONS[state.agent_dir[agent]] == move
                return moves[0] if moves else "pickup_drop" if is_facing else move
            if cell not in seen and state.object_type_map[cell] == env.world.ids["empty"]:
                seen.add(cell)
                queue.append((cell, [*moves, move]))
    raise RuntimeError(f"Agent {agent} cannot reach {target}.")


def cook_and_deliver(env):
    """One cook fills the pots of asymmetric_advantages. The other plates and serves two soups."""
    onions, plates, window, pots = (1, 5), (4, 3), (1, 3), [(2, 4), (3, 4)]
    errands = [
        deque([plates, pots[0], window, plates, pots[1], window]),
        deque(cell for pot in [*pots, pots[0]] for _ in range(3) for cell in (onions, pot)),
    ]
    states, deliveries = [env.reset(0)[0]], 0
    while deliveries < 2:
        state = states[-1]
        names = [
            step_towards(env, state, agent, todo[0]) if todo else "noop"
            for agent, todo in enumerate(errands)
        ]
        result = env.step(state, [env.action_names.index(name) for name in names])
        if result.done:
            raise RuntimeError("The cooks ran out of time.")
        for agent in np.flatnonzero(result.state.agent_inv != state.agent_inv):
            errands[agent].popleft()
        deliveries += np.count_nonzero(result.state.events["delivered"])
        states.append(result.state)
    return states


def overcooked():
    env = gs.make("overcooked/cramped_mixed_kitchen")
    return env, build_state(
        env,
        time=142,
        pos=[[1, 1], [1, 3]],
        dir=["up", "left"],
        held=["plate", "tomato"],
        items=[[2, 4, "onion"]],
        pots=[[0, 1, ["onion"] * 3, "cooking", 9], [0, 3, ["tomato"] * 2]],
        orders=[["onion_soup", 22], ["tomato_soup", 81]],
    )


def overcooked_ai():
    env = gs.make("overcooked_ai/counter_circuit_o_1order")
    return env, build_state(
        env,
        time=96,
        pos=[[1, 5], [3, 3]],
        dir=["left", "up"],
        held=["dish", "onion"],
        items=[[2, 4, "onion"], [2, 5, "soup:onion,onion,onion"]],
        pots=[[0, 3, ["onion"] * 3, "cooking", 12], [0, 4, ["onion"] * 3, "ready"]],
    )


def overcooked_v2():
    env = gs.make("overcooked_v2/grounded_coord_simple")
    return env, build_state(
        env,
        time=58,
        pos=[[2, 2], [2, 6]],
        dir=["right", "up"],
        held=[None, "ingredient:1"],
        items=[[1, 3, "plate"]],
        pots=[[2, 4, [1, 1]]],
        recipe=[1, 1, 1],
        buttons=[[2, 3, 7]],
    )


def search_rescue():
    """The scripted team, soon after it has started to dig."""
    env = gs.make("search_rescue/m3minimap_reduced")
    team, (state, obs) = gs.Team(env, "scripted"), env.reset(0)
    for _ in range(12):
        state, obs, *_ = env.step(state, team.act(state, obs, state.rng_key, None)[0])
    return env, state


def arc():
    """A task solved one cell at a time, and stopped half way."""
    env = gs.make("arc", features=["target"])
    state, (target,) = env.reset(0, task="fill_frame", pair=0)
    wrong = np.argwhere(state.grid != target).tolist()
    for row, column in wrong[: len(wrong) // 2 + 1]:
        fill = Operation.FILL_0 + int(target[row, column])
        state = env.step(state, BboxAction([fill], [row], [column], [row], [column])).state
    return env, state


def foraging():
    env = gs.make("foraging/8x8-3p-3f")
    food = [[1, 5, 2], [3, 2, 3], [6, 5, 1]]
    places = [[3, 1], [4, 2], [2, 6]]
    return env, gridscope_foraging.build_state(env, pos=places, levels=[1, 2, 2], food=food, time=4)


def warehouse():
    """The scripted robots, some way into an episode."""
    env = gs.make("warehouse/tiny-4ag")
    return env, gs.rollout(env, "greedy", n_steps=24, record=["state"]).episode()[-1]


def pathfinding():
    """The planner's agents, a few steps into an episode."""
    env = gs.make("pathfinding", size=12, density=0.25, num_agents=8, seed=3)
    return env, gs.rollout(env, "planner", n_steps=2, record=["state"]).episode()[-1]


def strip(pictures):
    """Set the worlds side by side at one height, each above its name."""
    fitted = {
        name: ImageOps.contain(each, (9999, STRIP_HEIGHT), Image.LANCZOS)
        for name, each in pictures.items()
    }
    width = sum(each.width + GAP for each in fitted.values()) + GAP
    sheet, left = Image.new("RGB", (width, GAP + STRIP_HEIGHT + LABEL_HEIGHT), "#2b2a33"), GAP
    for name, each in fitted.items():
        sheet.paste(each, (left, GAP))
        middle = left + each.width / 2, GAP + STRIP_HEIGHT + LABEL_HEIGHT / 2
        ImageDraw.Draw(sheet).text(
            middle, name, "#f1ebdd", anchor="mm", font=ImageFont.load_default(26)
        )
        left += each.width + GAP
    return sheet


def board_of(env, picture):
    """Cut off the caption. Of ARC's three grids, keep the one that is being edited."""
    if not isinstance(env.world, gs.GridWorld):
        return picture.crop(
            (picture.width // 3 + 3, 40, 2 * picture.width // 3 - 3, picture.height - 36)
        )
    return picture.crop((0, 0, picture.width, picture.width // env.world.width * env.world.height))


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    boards = {}
    for scene in (
        overcooked,
        overcooked_ai,
        overcooked_v2,
        foraging,
        warehouse,
        pathfinding,
        search_rescue,
        arc,
    ):
        env, state = scene()
        picture = Image.fromarray(env.render(state))
        picture.save(folder / f"{scene.__name__}.png", optimize=True)
        if scene.__name__ in TITLES:
            boards[TITLES[scene.__name__]] = board_of(env, picture)
    strip(boards).save(folder / "worlds.png", optimize=True)
    env = gs.make("overcooked/asymmetric_advantages", cook_time=14)
    gs.save_gif(folder / "overcooked.gif", env, cook_and_deliver(env), fps=5)
    for path in sorted(folder.iterdir()):
        print(f"{path}: {path.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "docs" / "images")

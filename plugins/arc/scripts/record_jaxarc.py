"""Record episodes of the published JaxARC 1.0.3 on random grids, for the tests to replay.

    python plugins/arc/scripts/record_jaxarc.py

Nothing here imports gridscope. Actions on which JaxARC departs from the rules (docs/arc.md lists
how) are left out by their preconditions, and moves are sent under the opposite direction's id.
"""

import gzip
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jaxarc
import numpy as np
from jaxarc.types import JaxArcTask
from jaxarc.utils.buffer import stack_task_list

OUTPUT = Path(__file__).parent.parent / "tests" / "recordings" / "jaxarc.jsonl.gz"
CANVAS, MAX_STEPS, SUBMIT = 30, 40, 34
# JaxARC turns a box about the canvas's centre, so only full grids show rotations.
SHAPES = [(3, 3), (5, 7), (8, 8), (8, 4), (6, 6), (4, 8), (CANVAS, CANVAS), (CANVAS, CANVAS)]
WRAPPERS = {
    "point": jaxarc.PointActionWrapper,
    "bbox": jaxarc.BboxActionWrapper,
    "mask": lambda env: env,
}


def as_task(index: int, given: Any, target: Any) -> Any:
    def padded(grid: Any) -> tuple[Any, Any]:
        canvas = np.pad(grid, [(0, CANVAS - n) for n in grid.shape], constant_values=-1)[None]
        return jnp.asarray(canvas, jnp.int32), jnp.asarray(canvas >= 0)

    pair = *padded(given), *padded(target), 1
    return JaxArcTask(*pair, *pair, jnp.int32(index))


def draw_selection(rng: np.random.Generator, form: str, shape: tuple[int, int]) -> tuple[Any, Any]:
    """Return a selection as it is recorded, and its cells."""
    r1, c1, r2, c2 = rng.integers(np.minimum(np.tile(shape, 2) + 1, CANVAS)).tolist()
    if form == "point" or rng.random() < 0.3:
        r2, c2 = r1, c1
    elif shape == (CANVAS, CANVAS) and rng.random() < 0.5:
        c1, r2, c2 = r1, CANVAS - 1 - r1, CANVAS - 1 - r1
    mask = np.zeros((CANVAS, CANVAS), bool)
    mask[min(r1, r2) : max(r1, r2) + 1, min(c1, c2) : max(c1, c2) + 1] = True
    if form == "mask":
        mask &= rng.random(mask.shape) < 0.8
        return np.argwhere(mask).tolist(), mask
    return [r1, c1] if form == "point" else [r1, c1, r2, c2], mask


def follows_the_rules(op: int, mask: Any, shape: tuple[int, int], first_shape: Any) -> bool:
    inside = np.argwhere(mask[: shape[0], : shape[1]])
    corners = inside if len(inside) else np.array([(0, 0), np.subtract(shape, 1)])
    (top, left), (bottom, right) = corners.min(0), corners.max(0)
    if 10 <= op < 20:
        return shape[0] * shape[1] <= 64
    if op in (24, 25):
        return bottom - top != right - left or top + bottom == left + right == CANVAS - 1
    if op == 31:
        return len(inside) > 0
    if op == 32:
        return shape == first_shape
    return op != 33 or len(inside) == mask.sum()


def as_action(form: str, op: int, data: Any, mask: Any) -> Any:
    op = jnp.int32(op ^ 1 if 20 <= op <= 23 else op)
    if form == "mask":
        return jaxarc.Action(op, jnp.asarray(mask))
    names = ("row", "col") if form == "point" else ("r1", "c1", "r2", "c2")
    return {"operation": op, **dict(zip(names, map(jnp.int32, data), strict=True))}


def unpadded(observation: Any) -> Any:
    canvas = np.asarray(observation)[..., 0]
    return canvas[: np.sum(canvas[:, 0] >= 0), : np.sum(canvas[0] >= 0)]


def record(rng: np.random.Generator, form: str, config: Any) -> list[dict[str, Any]]:
    pairs = [rng.integers(10, size=(2, *shape)) * (rng.random(shape) < 0.5) for shape in SHAPES]
    pairs[0][1] = pairs[0][0]
    tasks = stack_task_list([as_task(i, *pair) for i, pair in enumerate(pairs)])
    env = WRAPPERS[form](jaxarc.Environment(config, tasks))
    reset, step = jax.jit(env.reset), jax.jit(env.step)
    starts = (reset(jax.random.PRNGKey(seed)) for seed in range(1000))
    episodes = []
    for index, (given, target) in enumerate(pairs):
        state, _ = next(start for start in starts if start[0].task_idx == index)
        first_similarity, grid, steps = float(state.similarity_score), given, []
        # The first episode submits a solved grid at once. Every other one runs out of time.
        length = 1 if index == 0 else MAX_STEPS - index % 2
        while len(steps) < length:
            submits = len(steps) == length - 1 and length < MAX_STEPS
            op = SUBMIT if submits else int(rng.integers(rng.choice([0, 20]), SUBMIT))
            data, mask = draw_selection(rng, form, grid.shape)
            too_early = op == 33 and len(steps) < MAX_STEPS // 2
            if too_early or not follows_the_rules(op, mask, grid.shape, given.shape):
                continue
            state, timestep = step(state, as_action(form, op, data, mask))
            grid = unpadded(timestep.observation)
            steps.append(
                {
                    "op": op,
                    "selection": {form: data},
                    "grid": grid.tolist(),
                    "similarity": round(float(state.similarity_score), 6),
                    "reward": round(float(timestep.reward), 6),
                    "terminated": bool(timestep.terminated()),
                    "truncated": bool(timestep.truncated()),
                }
            )
        episodes.append(
            {
                "name": f"{form}-{index}",
                "input": given.tolist(),
                "target": target.tolist(),
                "params": {"selection_format": form, "max_episode_steps": MAX_STEPS},
                "initial_similarity": round(first_similarity, 6),
                "steps": steps,
            }
        )
    return episodes


def main() -> None:
    defaults, rng = jaxarc.JaxArcConfig(), np.random.default_rng(0)
    config = jaxarc.JaxArcConfig(
        environment=type(defaults.environment)(max_episode_steps=MAX_STEPS),
        grid_initialization=type(defaults.grid_initialization)(
            demo_weight=1.0, permutation_weight=0.0, empty_weight=0.0, random_weight=0.0
        ),
    )
    episodes = [episode for form in WRAPPERS for episode in record(rng, form, config)]
    text = "".join(json.dumps(episode, separators=(",", ":")) + "\n" for episode in episodes)
    OUTPUT.write_bytes(gzip.compress(text.encode(), mtime=0))
    print(f"{len(episodes)} episodes, {sum(len(e['steps']) for e in episodes)} steps: {OUTPUT}")


if __name__ == "__main__":
    main()

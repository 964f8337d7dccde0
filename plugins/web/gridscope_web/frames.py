"""What a browser is shown of a state: a code for each cell, over a sheet of sprites."""

import base64
import functools
import io
from collections.abc import Hashable
from typing import Any, NamedTuple

import gridscope as gs
from PIL import Image

from gridscope_web import limits

_KEPT_SPRITES = 4096


class Frame(NamedTuple):
    """A sprite here is a PNG in base64, or "" for a cell that is out of sight."""

    shape: tuple[int, int]
    cells: list[str]
    marks: list[tuple[str, float, float]]
    facts: dict[str, Any]


class Camera:
    """Makes the frames of one env, and draws each sprite once."""

    def __init__(self, env: gs.Env) -> None:
        if not isinstance(env.world, gs.GridWorld):
            raise gs.ConfigError(
                f"Scope {env.config.scope!r} cannot be served: the page shows agents that walk "
                "on a map, and this is not a gs.GridScope. Use `gridscope play` for it."
            )
        self._scenes, self._n_cells = gs.Scenes(env), env.world.n_cells
        self._png = functools.lru_cache(_KEPT_SPRITES)(self._draw)
        self.views = self._scenes.views

    def require_fit(self, *, is_whole: bool) -> None:
        size = max(
            self._n_cells if is_whole or view is None else view.shape[0] * view.shape[1]
            for view in self.views
        )
        if size > limits.CELLS:
            raise gs.ConfigError(
                f"The page would show {size:,} cells, but the limit is {limits.CELLS:,}. Use a "
                "smaller map, or a limited view."
            )

    def frame(self, state: Any, seat: int | None, returns: Any, *, see_all: bool = False) -> Frame:
        """Return what the person in `seat` may know, or everything for None."""
        scene, png = self._scenes(state, None if see_all else seat), self._png
        facts = {
            "step": int(state.time),
            "scores": [*map(score_text, returns if seat is None else [returns[seat]])],
            "you": scene.agents.get(-1 if seat is None else seat),
            "turns": scene.turns,
            "notes": scene.notes,
        }
        marks = [(png(sprite), row, column) for sprite, row, column in scene.marks]
        return Frame(scene.shape, [*map(png, scene.cells)], marks, facts)

    def _draw(self, sprite: Hashable | None) -> str:
        if sprite is None:
            return ""
        Image.fromarray(self._scenes.picture(sprite)).save(file := io.BytesIO(), "PNG")
        return base64.b64encode(file.getvalue()).decode()


class Sheet:
    """The sprites and cells that one browser holds, so that it is sent only what has changed.

    Codes are given to pictures, and for each browser apart. So a code tells nothing that its
    picture does not: neither a cell's hidden state, nor what others have seen.
    """

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self._cells: list[str] = []
        self._shape = 0, 0

    def message(self, frame: Frame) -> dict[str, Any]:
        message: dict[str, Any] = {"type": "frame", **frame.facts}
        if frame.shape != self._shape or len(self._codes) > _KEPT_SPRITES + len(frame.cells):
            self._codes, self._cells = {"": 0}, [""] * len(frame.cells)
            self._shape = message["shape"] = frame.shape
        codes, fresh = self._codes, {}

        def code(png: str) -> int:
            if png not in codes:
                fresh[len(codes)], codes[png] = png, len(codes)
            return codes[png]

        pairs = enumerate(zip(frame.cells, self._cells, strict=True))
        message["cells"] = [(cell, code(new)) for cell, (new, old) in pairs if new != old]
        message["marks"] = [(code(png), row, column) for png, row, column in frame.marks]
        self._cells = frame.cells
        return message | {"sprites": fresh} if fresh else message


def score_text(score: float) -> str:
    return f"{round(float(score), 3) + 0.0:.3f}".rstrip("0").rstrip(".")

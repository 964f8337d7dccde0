"""A layout as a config stores it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from gridscope.engine.frozen import FrozenMap, freeze


@dataclass(frozen=True)
class Layout:
    """A named map. Layouts with the same rows and defaults are equal, whatever their names.

    Args:
        rows: text, or one string for each row.
        defaults: arguments of `gs.make` that this layout suggests: the scope's options,
            `n_agents`, `max_steps`, `features`, `rewards` or `handlers`. The caller's win.
        origin: the line and column, from 1, of the first cell in its file, for messages.
    """

    name: str = field(compare=False)
    rows: Sequence[str]
    _: KW_ONLY
    defaults: Mapping[str, Any] = field(default_factory=FrozenMap)
    origin: tuple[int, int] = field(default=(1, 1), compare=False, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.rows, list):
            object.__setattr__(self, "rows", tuple(self.rows))
        object.__setattr__(self, "defaults", freeze(self.defaults))

    def locate(self, row: int, column: int) -> str:
        """Name a cell for an error message, both as an editor counts and as the grid does."""
        line, indent = self.origin
        return f"{self.name}:{line + row}:{indent + column}: row {row}, column {column} (from 0)"

"""The kinds of thing that a cell can hold."""

import numbers
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from gridscope.errors import PluginError
from gridscope.grid.draw import sprites
from gridscope.grid.draw.pen import Pen

Property: TypeAlias = bool | Callable[[int], bool]

MAX_CELL_STATE = 2**15 - 1


@dataclass(frozen=True)
class ObjectType:
    """A kind of object. By default it blocks the way and does nothing.

    A cell has one type and one integer state. A property may be a plain Python function of that
    state; it is called for every state while the env is built, to fill a lookup table.

    Args:
        char: its character in layouts. Without one it arises only in play.
        can_overlap: whether an agent can step onto it.
        can_pick_up: whether empty hands can take it from the floor.
        see_through: whether it leaves the cells behind it in view.
        can_place_on: whether it holds one item, as a counter does. Its state is that item's id.
        dispenses: the name of the item that it gives to empty hands, without end.
        start_state: its state in a new episode.
        max_state: the largest state that it can have.
        on_top: it lies in a second layer, over the ground, as a box does on a goal. It can then
            be moved across any ground that agents can walk on.
        color: a name or "#rrggbb", for a plain picture when there is no sprite.
        sprite: `sprite(pen, state)` draws it.
    """

    name: str
    _: KW_ONLY
    char: str | None = None
    can_overlap: Property = False
    can_pick_up: Property = False
    see_through: Property = True
    can_place_on: bool = False
    dispenses: str | None = None
    start_state: int = 0
    max_state: int = 0
    on_top: bool = False
    color: str = "slategray"
    sprite: Callable[[Pen, int], None] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise PluginError(f"An object type's name comes first, and is text: {self.name!r:.80}")
        properties = (self.can_overlap, self.can_pick_up, self.see_through)
        if self.char is not None and not _is_visible_character(self.char):
            problem = f"its char must be one visible character, not {self.char!r}"
        elif not all(isinstance(n, numbers.Real) for n in (self.start_state, self.max_state)):
            problem = "its start_state and max_state must be whole numbers"
        elif not 0 <= self.start_state <= self.max_state <= MAX_CELL_STATE:
            problem = f"it needs 0 <= start_state <= max_state <= {MAX_CELL_STATE}"
        elif any(map(callable, properties)) and not self.max_state:
            problem = "a property depends on its state, so it needs `max_state`"
        elif callable(self.can_place_on):
            problem = "can_place_on cannot depend on the state, which is the item placed"
        else:
            return
        raise PluginError(f"Object type {self.name!r} is faulty: {problem}.")


def highest_state(kind: ObjectType, n_types: int) -> int:
    """Return the largest state that a type can have. A counter's state is its item's id."""
    return max(kind.max_state, n_types - 1 if kind.can_place_on else 0)


def _is_visible_character(char: object) -> bool:
    return isinstance(char, str) and len(char) == 1 and char.isprintable()


# Every world has these two, and bare floor always has the id `EMPTY`.
BARE_FLOOR = ObjectType("empty", char=" ", can_overlap=True, sprite=sprites.nothing)
WALL_TYPE = ObjectType("wall", char="#", see_through=False, sprite=sprites.wall)
EMPTY = 0

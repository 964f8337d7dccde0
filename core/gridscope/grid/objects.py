"""The kinds of thing that a cell can hold, and the attributes of things and agents."""

import collections
import functools
import keyword
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np

from gridscope.errors import PluginError, suggest
from gridscope.grid.draw import sprites
from gridscope.grid.draw.pen import Pen
from gridscope.grid.state import AWAY, CARRIED, LAYOUT_WEIGHTS, TOP_STATES, TOP_TYPES

Property: TypeAlias = bool | Callable[[Any], bool]

MAX_CELL_STATE = 2**15 - 1
# A contact, `world.put` or the state's memory has these already.
_TAKEN = {"agent", "agents", "before", "cell", "direction", "events", "fields", "held", "memory"}
_TAKEN |= {"name", "object_state", "object_type", "other", "others", "record", "remember"}
_TAKEN |= {"replace", "state", "where", AWAY, CARRIED, LAYOUT_WEIGHTS, TOP_STATES, TOP_TYPES}


@dataclass(frozen=True)
class Attribute:
    """A named, bounded number that an agent or a thing has, and that goes wherever it goes.

    Args:
        values: the largest value, which counts from 0; or a word for each value.
        start: its first value, as a number or a word. For agents, a list is dealt in turn.
        color: the colour of its bar in pictures. A word is shown as a dot instead.
    """

    name: str
    values: int | Sequence[str]
    _: KW_ONLY
    start: int | str | Sequence[int | str] = 0
    color: str = "limegreen"

    def __post_init__(self) -> None:
        name, values = self.name, self.values
        is_plain = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
        if not is_plain or name in _TAKEN or name.startswith(("_", "held_", "other_")):
            raise PluginError(
                f"An attribute cannot be called {name!r:.60}. Use another plain word."
            )
        if isinstance(values, list | tuple) and all(isinstance(word, str) for word in values):
            object.__setattr__(self, "values", tuple(values))
            is_valid = len(set(values)) == len(values)
        else:
            is_valid = isinstance(values, numbers.Integral)
        if not is_valid or not 1 <= self.high <= MAX_CELL_STATE:
            raise PluginError(
                f"Attribute {name!r} needs its largest value, from 1 to {MAX_CELL_STATE}, or a "
                f"list of two or more different words, not {values!r:.60}."
            )
        if isinstance(self.start, list):
            object.__setattr__(self, "start", tuple(self.start))
        if not len(self.starts):
            raise PluginError(f"Attribute {name!r} has an empty `start`. Give it a value.")

    @property
    def high(self) -> int:
        """Its largest value."""
        return len(self.values) - 1 if isinstance(self.values, Sequence) else int(self.values)

    @property
    def starts(self) -> np.ndarray:
        """`start`, as an array of numbers."""
        given = self.start if isinstance(self.start, tuple) else [self.start]
        return np.array([*map(self.number, given)], np.int32)

    def number(self, value: Any) -> int:
        """Return the number for a plain number or a word, or raise if it has no such value."""
        words = self.values if isinstance(self.values, Sequence) else ()
        if isinstance(value, str) and value in words:
            return words.index(value)
        if isinstance(value, numbers.Integral) and 0 <= int(value) <= self.high:
            return int(value)
        cure = suggest(value, words) if words else f"It is from 0 to {self.high}."
        raise PluginError(f"Attribute {self.name!r} cannot be {value!r:.60}. {cure}")

    def word(self, number: int) -> int | str:
        """Undo `number`."""
        return self.values[number] if isinstance(self.values, Sequence) else int(number)


def as_attributes(given: object, owner: str) -> tuple[Attribute, ...]:
    if not isinstance(given, list | tuple) or not all(isinstance(a, Attribute) for a in given):
        raise PluginError(f"{owner} needs a list of gs.Attribute as `attributes`: {given!r:.80}")
    if len({each.name for each in given}) < len(given):
        raise PluginError(f"{owner} has two attributes of one name. Rename one.")
    return tuple(given)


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
        attributes: in place of those two, a list of `gs.Attribute`, which its state then holds.
            Its sprite and its properties get them by name, as in `lambda door: door.open`.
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
    attributes: Sequence[Attribute] = ()
    on_top: bool = False
    color: str = "slategray"
    sprite: Callable[[Pen, Any], None] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise PluginError(f"An object type's name comes first, and is text: {self.name!r:.80}")
        self._settle_attributes()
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

    def _settle_attributes(self) -> None:
        owner = f"Object type {self.name!r}"
        object.__setattr__(self, "attributes", own := as_attributes(self.attributes, owner))
        if not own:
            return
        highest = math.prod(each.high + 1 for each in own) - 1
        if highest > MAX_CELL_STATE:
            raise PluginError(
                f"{owner} has attributes with {highest + 1:,} combinations, past the limit of "
                f"{MAX_CELL_STATE + 1:,}. Narrow them, or keep one in a field of the state."
            )
        first = self.state_of({})
        if self.can_place_on or (self.start_state, self.max_state) not in (
            (0, 0),
            (first, highest),
        ):
            raise PluginError(
                f"{owner} keeps attributes in its state, so it cannot also have `start_state`, "
                "`max_state` or `can_place_on`."
            )
        object.__setattr__(self, "start_state", first)
        object.__setattr__(self, "max_state", highest)

    def digit(self, name: str) -> tuple[int, int]:
        """Return `(a, b)` such that an attribute is `state // a % b`, also one that it lacks."""
        stride = 1
        for each in self.attributes:
            if each.name == name:
                return stride, each.high + 1
            stride *= each.high + 1
        return 1, 1

    def state_of(self, values: Mapping[str, int | str]) -> int:
        """Return the state that has these attributes, and the others as they start."""
        own = {each.name: each for each in self.attributes}
        for name in values.keys() - own.keys():
            raise PluginError(f"{self.name!r} has no attribute {name!r}. {suggest(name, own)}")
        return sum(a.number(values.get(n, a.start)) * self.digit(n)[0] for n, a in own.items())

    def values_of(self, state: int) -> Any:
        """Return a state as a named tuple of its attributes, or as it is if there are none."""
        if not self.attributes:
            return state
        digits = {each: self.digit(each.name) for each in self.attributes}
        values = _named_tuple(tuple(each.name for each in digits))
        return values(*(each.word(state // a % b) for each, (a, b) in digits.items()))


@functools.cache
def _named_tuple(names: tuple[str, ...]) -> Any:
    return collections.namedtuple("Values", names)


def highest_state(kind: ObjectType, n_types: int) -> int:
    """Return the largest state that a type can have. A counter's state is its item's id."""
    return max(kind.max_state, n_types - 1 if kind.can_place_on else 0)


def _is_visible_character(char: object) -> bool:
    return isinstance(char, str) and len(char) == 1 and char.isprintable()


# Every world has these two, and bare floor always has the id `EMPTY`.
BARE_FLOOR = ObjectType("empty", char=" ", can_overlap=True, sprite=sprites.nothing)
WALL_TYPE = ObjectType("wall", char="#", see_through=False, sprite=sprites.wall)
EMPTY = 0

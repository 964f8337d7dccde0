"""What all the games share: pots that take ingredients, cook them and give soup."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import gridscope as gs
import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

Mix = tuple[int, ...]
Bounds = dict[str, tuple[int, int]]

IDLE = -1
POT_FIELDS = ("pot_contents", "pot_timer")
# NumPy combines two arrays of one dtype sooner than an array and a Python number.
_ZERO = np.array(0, np.int32)


class KitchenState(gs.GridState):
    """A kitchen's state. `describe_state` puts it into words.

    Attributes:
        pot_contents: for each pot in reading order, the number of its mix of ingredients, or 0.
        pot_timer: the steps left to cook, so 0 when the soup is ready, or -1 before it starts.
    """

    pot_contents: Int[gs.Array, " pots"]
    pot_timer: Int[gs.Array, " pots"]
    n_pots: int = gs.static()


S = TypeVar("S", bound=KitchenState)


def all_mixes(kinds: int, capacity: int) -> list[Mix]:
    """Return every sorted tuple of kinds that fits a pot, the empty one first."""
    return [
        mix
        for size in range(capacity + 1)
        for mix in itertools.combinations_with_replacement(range(kinds), size)
    ]


class Kitchen(ABC, Generic[S]):
    """The pot rules. A game is a subclass that is built from the world alone.

    It gives the abstract methods, and chooses its handlers from the others.

    Args:
        ingredients: the object names of the kinds.
        mixes: what a pot may hold, the empty mix first.
        soup_name: the object that a cooked mix becomes.
        plate, window: the object names of a plate, and of the place that takes soup.
        cook_times: (layouts, mixes) steps.
        starts_when_full: whether the last ingredient starts the pot.
    """

    def __init__(
        self,
        world: gs.GridWorld,
        *,
        ingredients: Sequence[str],
        mixes: Sequence[Mix],
        soup_name: Callable[[Mix], str],
        plate: str,
        window: str,
        cook_times: ArrayLike,
        starts_when_full: bool,
    ) -> None:
        self.world, self.backend, self.xp = world, world.backend, world.xp
        self.ingredients, self.mixes, self.soup_name = tuple(ingredients), tuple(mixes), soup_name
        self.starts_when_full = starts_when_full
        self.numbers = {mix: number for number, mix in enumerate(mixes)}
        self.capacity = max(map(len, mixes))
        self.plate, self.window = world.ids[plate], window
        self.pots = world.fixtures("pot")
        self.counts = np.array([[mix.count(k) for k in range(len(ingredients))] for mix in mixes])
        self.soup_ids = np.array([world.ids[soup_name(mix)] if mix else 0 for mix in mixes])
        self.cook_times = np.broadcast_to(cook_times, (len(world.layout_maps), len(mixes)))

        constant = world.backend.constant
        self.cook_time = world.per_layout(self.cook_times)
        self._sizes = constant([len(mix) for mix in mixes])
        self._soups = constant(self.soup_ids)
        self._is_soup = constant(np.isin(np.arange(len(world.objects)), self.soup_ids[1:]))
        self._added = constant(self._addition_table().ravel())
        n_types = len(world.objects)
        self._counter = np.array(world.ids["counter"], np.int16)
        self._n_types = np.array(n_types, np.int16 if n_types < 2**14 else np.int32)

    @abstractmethod
    def first_state(self, blank: gs.GridState, key: gs.Array) -> S:
        """Complete a new episode's state."""

    @abstractmethod
    def tick(self, state: S) -> S:
        """Advance the pots, and whatever else changes by itself."""

    @abstractmethod
    def interaction_handlers(self) -> Iterable[gs.InteractionHandler[S]]:
        """Offer the game's handlers, most of which `handlers` gives."""

    @abstractmethod
    def reward_terms(self) -> Iterable[gs.RewardTerm[S]]:
        """Offer the game's reward terms."""

    @abstractmethod
    def worth(self, state: S) -> gs.Array:
        """Rank the soup of each mix, for a scripted cook.

        The ranks are whole numbers below 64: above 0 if it pays now, and below if it is fined.
        """

    def soup_sizes(self, state: S) -> tuple[gs.Array | int, gs.Array | int]:
        """Return the fewest and the most ingredients with which a pot can start."""
        return self.capacity if self.starts_when_full else 1, self.capacity

    def has_supplies_for(self) -> np.ndarray:
        """Tell, for each layout and mix, whether the map supplies all its ingredients."""
        gives = np.array([kind.dispenses for kind in self.world.objects])
        maps = self.world.layout_maps
        lacks = [~(gives == name)[maps].any(axis=(1, 2)) for name in self.ingredients]
        return np.transpose(lacks) @ self.counts.T == 0

    def _addition_table(self) -> np.ndarray:
        """Give the mix after adding each object to each mix, or 0 where the pot refuses it."""
        table = np.zeros((len(self.mixes), len(self.world.objects)), np.int32)
        for number, mix in enumerate(self.mixes):
            for kind, name in enumerate(self.ingredients):
                table[number, self.world.ids[name]] = self.numbers.get(
                    tuple(sorted((*mix, kind))), 0
                )
        return table

    def empty_pots(self) -> dict[str, Any]:
        zeros = np.zeros(self.pots.count, np.int32)
        return {"pot_contents": zeros, "pot_timer": zeros + IDLE, "n_pots": self.pots.count}

    def size(self, mix: gs.Array) -> gs.Array:
        return self.backend.take(self._sizes, mix)

    def soup(self, mix: gs.Array) -> gs.Array:
        return self.backend.take(self._soups, mix)

    def contents(self, state: KitchenState) -> gs.Array:
        """Give each cell its type id, but a counter the count of types plus its item's id."""
        on_counter = state.object_state_map + self._n_types
        types = state.object_type_map
        return self.xp.where(types == self._counter, on_counter, types)

    def count_down(self, timers: gs.Array) -> gs.Array:
        return timers - (timers > _ZERO).astype(np.int32)

    def cooked(self, state: S) -> S:
        """Return the state with every pot that is cooking one step further."""
        timers = state.pot_timer
        return self.backend.shortcut(
            lambda: timers > _ZERO, lambda: state.replace(pot_timer=self.count_down(timers)), state
        )

    def faced_pot(self, state: KitchenState, contact: gs.Contact) -> tuple[gs.Array, gs.Array]:
        """Return the mix and the timer of the pot that the agent faces."""
        number = self.pots.number(state, contact.cell)
        take = self.backend.take
        return take(state.pot_contents, number), take(state.pot_timer, number)

    def _with_pot(
        self, state: KitchenState, contact: gs.Contact, mix: gs.Array | int, timer: gs.Array | int
    ) -> gs.Contact:
        number = self.pots.number(state, contact.cell)
        return contact.replace(
            pot_contents=self.backend.set(state.pot_contents, number, mix),
            pot_timer=self.backend.set(state.pot_timer, number, timer),
        )

    def _after_adding(self, mix: gs.Array, held: gs.Array) -> gs.Array:
        return self.backend.take(self._added, mix * len(self.world.objects) + held)

    def can_add(self, state: S, contact: gs.Contact) -> gs.Array:
        mix, timer = self.faced_pot(state, contact)
        return (timer == IDLE) & (self._after_adding(mix, contact.held) > 0)

    def add(self, state: S, contact: gs.Contact) -> gs.Contact:
        mix = self._after_adding(self.faced_pot(state, contact)[0], contact.held)
        timer: gs.Array | int = IDLE
        if self.starts_when_full:
            timer = self.xp.where(self.size(mix) == self.capacity, self.cook_time(state, mix), IDLE)
        return (
            self._with_pot(state, contact, mix, timer).record(potted=contact.held).replace(held=0)
        )

    def can_start(self, state: S, contact: gs.Contact) -> gs.Array:
        mix, timer = self.faced_pot(state, contact)
        return (contact.held == 0) & (timer == IDLE) & (mix > 0)

    def start(self, state: S, contact: gs.Contact) -> gs.Contact:
        mix, _ = self.faced_pot(state, contact)
        return self._with_pot(state, contact, mix, self.cook_time(state, mix))

    def can_plate(self, state: S, contact: gs.Contact) -> gs.Array:
        return (contact.held == self.plate) & (self.faced_pot(state, contact)[1] == 0)

    def plate_soup(self, state: S, contact: gs.Contact) -> gs.Contact:
        soup = self.soup(self.faced_pot(state, contact)[0])
        return self._with_pot(state, contact, 0, IDLE).record(plated=soup).replace(held=soup)

    def can_deliver(self, state: S, contact: gs.Contact) -> gs.Array:
        return self.backend.take(self._is_soup, contact.held)

    def deliver(self, state: S, contact: gs.Contact) -> gs.Contact:
        return contact.record(delivered=contact.held).replace(held=0)

    def plate_on_a_counter(self, state: KitchenState) -> gs.Array:
        on_counter = self.world.where(state, "counter") & (state.object_state_map == self.plate)
        return self.backend.any(on_counter)

    def handlers(
        self,
        *,
        can_start: bool,
        events: Sequence[str] = (),
        writes: Sequence[str] = (),
        memory: gs.Array | None = None,
    ) -> list[gs.InteractionHandler[S]]:
        """Return the handlers of pots and of the serving window.

        The events `potted`, `plated` and `delivered` hold the type id of the item concerned.
        `writes` and `memory` are the delivery's.
        """
        pot_rules = [
            ("add_ingredient", self.add, self.can_add, "Put the held ingredient in a pot."),
            ("plate_soup", self.plate_soup, self.can_plate, "Take a ready soup with a plate."),
        ]
        if can_start:
            pot_rules.append(("start_cooking", self.start, self.can_start, "Start an idle pot."))
        events = ("potted", "plated", "delivered", *events)
        delivery = gs.InteractionHandler(
            "deliver",
            self.deliver,
            on=self.window,
            when=self.can_deliver,
            events=events,
            writes=writes,
            memory=memory,
            help="Hand in the held soup.",
        )
        pots = ["pot"] if self.pots.count else []
        return [delivery] + [
            gs.InteractionHandler(
                name, fn, on=pots, when=when, events=events, writes=POT_FIELDS, help=text
            )
            for name, fn, when, text in pot_rules
        ]

    def state_bounds(self) -> Bounds:
        """Return the least and greatest values of the game's own fields."""
        return {
            "pot_contents": (0, len(self.mixes) - 1),
            "pot_timer": (IDLE, int(self.cook_times.max())),
        }

    def word(self, kind: int) -> str | int:
        """Return what `describe_state` calls a kind of ingredient."""
        return self.ingredients[kind]

    def describe_extras(self, state: S) -> dict[str, Any]:
        """Return the game's own part of `describe_state`."""
        return {}

    def arrange_extras(self, state: S, extras: Mapping[str, Any]) -> S:
        """Undo `describe_extras`, for any of its keys."""
        return state


AnyKitchen = Kitchen[Any]

"""The 2019 game's `start_order_list`: soups to serve in turn, after which the episode ends."""

from collections.abc import Sequence

import gridscope as gs
import numpy as np

from gridscope_overcooked.ai.options import ANY_SOUP, INGREDIENTS
from gridscope_overcooked.kitchen import AnyKitchen, KitchenState

# The count of orders filled is the memory of this handler, so that other envs' states lack it.
_HANDLER = "deliver"
_WISHES = (ANY_SOUP, *INGREDIENTS)


class OrderList:
    """`lists` has each layout's orders, or None where they never run out."""

    def __init__(self, kitchen: AnyKitchen, lists: Sequence[tuple[str, ...] | None]) -> None:
        self._kitchen, world = kitchen, kitchen.world
        distinct = {own: row for row, own in enumerate(dict.fromkeys(lists))}
        self.longest = max(len(own or ()) for own in distinct)
        wishes = np.zeros((len(distinct), self.longest + 1), np.int8)
        for own, row in distinct.items():
            wishes[row, : len(own or ())] = [_WISHES.index(name) for name in own or ()]
        self._wishes = world.backend.constant(wishes.ravel())
        self._first = world.per_layout([distinct[own] * wishes.shape[1] for own in lists])
        self._length = world.per_layout([len(own) if own else -1 for own in lists])
        fits = np.zeros((len(_WISHES), len(world.objects)), bool)
        for mix, soup in zip(kitchen.mixes[1:], kitchen.soup_ids[1:], strict=True):
            fits[:, soup] = [True, *({*mix} == {kind} for kind in range(len(INGREDIENTS)))]
        self._fits = world.backend.constant(fits)

    def wants(self, state: KitchenState, soups: gs.Array) -> gs.Array:
        """Tell whether a soup, given by its type id, would fill the next order."""
        take = self._kitchen.backend.take
        wish = take(self._wishes, self._first(state) + state.memory[_HANDLER])
        return take(take(self._fits, wish), soups) & ~self.is_used_up(state)

    def is_used_up(self, state: KitchenState) -> gs.Array:
        return state.memory[_HANDLER] == self._length(state)

    def serve(self, state: KitchenState, contact: gs.Contact) -> gs.Contact:
        fills = self.wants(state, contact.held)
        filled = state.memory[_HANDLER] + (fills & (self._length(state) > 0))
        return contact.record(order_filled=fills).remember(**{_HANDLER: filled})

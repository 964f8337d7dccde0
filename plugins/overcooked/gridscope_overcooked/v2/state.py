"""The state of `overcooked_v2`."""

import gridscope as gs
from jaxtyping import Int

from gridscope_overcooked.kitchen import KitchenState

RECIPE_SIZE, COOK_TIME, BUTTON_TIME = 3, 20, 10


class V2State(KitchenState):
    """A kitchen with a current recipe. A button's timer is its cell's state.

    Attributes:
        recipe: the three kinds that make the right soup, sorted.
        permutations: slot k of an agent's observation shows the kind `permutations[agent, k]`.
    """

    recipe: Int[gs.Array, "3"]
    permutations: Int[gs.Array, "agents kinds"]

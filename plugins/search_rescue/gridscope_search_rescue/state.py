"""The state of a search and rescue."""

import gridscope as gs


class RescueState(gs.GridState):
    """A red victim's countdown is its entry in `object_state_map`.

    Attributes:
        red_starter: (height, width). Where a countdown runs, the agent who started it.
    """

    red_starter: gs.Array

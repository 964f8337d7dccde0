"""The state of a warehouse."""

import gridscope as gs

SHELVES = ("shelf", "requested_shelf")


class WarehouseState(gs.GridState):
    """A warehouse's state. A shelf lies on top of its rack, or is what a robot holds.

    Attributes:
        has_delivered: whether each robot has delivered since it last put a shelf down.
        quiet_steps: steps since the last delivery, or since the episode began.
    """

    has_delivered: gs.Array
    quiet_steps: gs.Array

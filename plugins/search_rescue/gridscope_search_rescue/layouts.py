"""The named layouts. The three maps are CoGrid's, whose minimaps follow Team Minimap."""

import dataclasses
import numbers
from collections.abc import Mapping

import gridscope as gs

from gridscope_search_rescue.roles import MEDIC_AND_ENGINEER

_RANDOM = "random"
_SIDES = range(3, 257)

_TEST = """
##########
#++      #
#        #
#        #
#       G#
#        #
#T     K #
#XX M ##D#
#GX Y #GG#
##########
"""

_REDUCED_MINIMAP = """
#############
#+  +       #
#  X   X    #
# XRX XYXG  #
#  XG  X  XY#
#  XYX      #
#   X     XX#
#XX       XX#
#RX  X    XR#
#############
"""

_MINIMAP = """
#############
#+  +#      #
#  X #      #
# XR #XYXG  #
#    # X  XY#
#   X#     X#
#  XY#      #
#    #  RX  #
##X###  X   #
#    #     X#
#    #G   XR#
#  X #     X#
# XYX#    # #
#    ###X# ##
#G   #    G #
#    X     G#
#    #X     #
#    #YXX # #
# X  #X RX ##
# RX #  #####
#   #########
#############
"""


def random_layout(height: int = 13, width: int = 13) -> gs.Layout:
    """Return a walled room of any size in which each reset scatters victims and agents anew.

    The options `n_green` (4), `n_yellow` (3), `n_red` (2) and `n_purple` (0) set how many. For a
    lone agent, `n_red` is 0.
    """
    for side in (height, width):
        if not isinstance(side, numbers.Integral) or side not in _SIDES:
            raise gs.LayoutError(
                f"A room's side is {side!r:.80}, but must be a whole number from {_SIDES[0]} to "
                f"{_SIDES[-1]}, walls included."
            )
    rows = ["#" * width, *["#" + " " * (width - 2) + "#"] * (height - 2), "#" * width]
    defaults = {"roles": MEDIC_AND_ENGINEER, "n_green": 4, "n_yellow": 3, "n_red": 2}
    return gs.Layout(_RANDOM, rows, defaults=defaults)


def fit_to_team(layout: gs.Layout, given: Mapping[str, object]) -> gs.Layout:
    """A red victim takes two agents, so by default a lone agent's random room has none."""
    agents = given.get("n_agents")
    if layout.name != _RANDOM or not (isinstance(agents, numbers.Integral) and agents == 1):
        return layout
    return dataclasses.replace(layout, defaults={**layout.defaults, "n_red": 0})


LAYOUTS = (
    gs.Layout("search_rescue_test", _TEST),
    gs.Layout("m3minimap_reduced", _REDUCED_MINIMAP, defaults={"roles": MEDIC_AND_ENGINEER}),
    gs.Layout("m3minimap", _MINIMAP, defaults={"roles": MEDIC_AND_ENGINEER}),
    random_layout(),
)

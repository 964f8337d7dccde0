"""The kinds of state and world that an env can have, for type checkers.

Most worlds are grids, so a checker assumes one unless it is told otherwise, as in
`env: gs.Env[MyState, gs.World] = gs.make("mine")`.
"""

from typing import TYPE_CHECKING

from typing_extensions import TypeVar

if TYPE_CHECKING:
    from gridscope.engine.state import State
    from gridscope.engine.world import World
    from gridscope.grid.state import GridState
    from gridscope.grid.world import GridWorld

StateT = TypeVar("StateT", bound="State", default="GridState")
WorldT = TypeVar("WorldT", bound="World", default="GridWorld")

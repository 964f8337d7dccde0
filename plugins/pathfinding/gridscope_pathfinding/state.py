"""The state of agents on their way to their goals."""

import gridscope as gs


class GoalPool(gs.Record):
    """Where the next goals are drawn. Each agent has `count` of `cells`, from its `first` on."""

    cells: gs.Array
    first: gs.Array
    count: gs.Array


class PathfindingState(gs.GridState):
    """The state of the scope `pathfinding`. Obstacles are its walls.

    Attributes:
        start_pos: the (row, column) where each agent began.
        target_pos: that of its goal.
        on_goal: whether it was on its goal after the last step's moves.
        reached: how often it has been paid for a goal.
        cost: the step in which its stay on its goal began, or else the steps so far.
        unseen: whether it is missing from all views, as under POGEMA's `soft` collisions.
        outside: without `empty_outside`, the obstacles beyond the map, in the padded frame.
        pool: where goals are drawn under `restart`, unless all are given.
    """

    start_pos: gs.Array
    target_pos: gs.Array
    on_goal: gs.Array
    reached: gs.Array
    cost: gs.Array
    unseen: gs.Array
    outside: gs.Array | None
    pool: GoalPool | None

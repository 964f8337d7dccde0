"""ARC grid editing for gridscope: `gs.make("arc")`."""

from gridscope_arc import ops
from gridscope_arc.actions import BboxAction, MaskAction, PointAction
from gridscope_arc.functional import arc_reset, arc_step, task_ids
from gridscope_arc.operation import Operation
from gridscope_arc.state import ArcState

__all__ = [
    "ArcState",
    "BboxAction",
    "MaskAction",
    "Operation",
    "PointAction",
    "arc_reset",
    "arc_step",
    "ops",
    "task_ids",
]

"""Multi-agent path finding for gridscope, with the rules of POGEMA."""

from gridscope_pathfinding.rules import metrics
from gridscope_pathfinding.state import PathfindingState

__all__ = ["PathfindingState", "metrics"]

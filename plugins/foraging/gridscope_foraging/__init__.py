"""Level-Based Foraging for gridscope: agents add their levels to lift food."""

from gridscope_foraging.state import ForagingState
from gridscope_foraging.words import build_state, describe_state

__all__ = ["ForagingState", "build_state", "describe_state"]

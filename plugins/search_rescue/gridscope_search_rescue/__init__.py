"""Search and rescue for gridscope: a team frees victims from rubble, with tools and roles."""

from gridscope_search_rescue.layouts import random_layout
from gridscope_search_rescue.state import RescueState

__all__ = ["RescueState", "random_layout"]

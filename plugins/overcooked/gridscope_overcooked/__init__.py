"""Overcooked for gridscope: the scopes overcooked, overcooked_ai and overcooked_v2."""

from gridscope_overcooked.kitchen import KitchenState
from gridscope_overcooked.words import build_state, describe_state

__all__ = ["KitchenState", "build_state", "describe_state"]

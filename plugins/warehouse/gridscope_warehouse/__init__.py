"""The multi-robot warehouse for gridscope: robots bring requested shelves to the goals."""

from gridscope_warehouse.state import WarehouseState
from gridscope_warehouse.words import build_state, describe_state

__all__ = ["WarehouseState", "build_state", "describe_state"]

"""Overcooked for gridscope: four published games, a scripted cook, kitchens and human games."""

from gridscope_overcooked.generator import generate_kitchens
from gridscope_overcooked.human import human_games
from gridscope_overcooked.kitchen import KitchenState
from gridscope_overcooked.words import build_state, describe_state

__all__ = ["KitchenState", "build_state", "describe_state", "generate_kitchens", "human_games"]

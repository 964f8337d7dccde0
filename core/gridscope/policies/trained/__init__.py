"""Trained policies: their file, and the forward pass that plays them on any backend."""

from gridscope.policies.trained.file import TrainedPolicy
from gridscope.policies.trained.network import PolicyNetwork
from gridscope.policies.trained.player import load_policy

__all__ = ["PolicyNetwork", "TrainedPolicy", "load_policy"]

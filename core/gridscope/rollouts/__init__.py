"""Play a policy in many envs, on one device or many."""

from gridscope.rollouts.call import rollout
from gridscope.rollouts.result import Rollout

__all__ = ["Rollout", "rollout"]

"""Play a policy in many envs, on one device or many, and score it."""

from gridscope.rollouts.call import rollout
from gridscope.rollouts.result import Rollout
from gridscope.rollouts.scores import CrossPlay, Evaluation
from gridscope.rollouts.scoring import cross_play, evaluate

__all__ = ["CrossPlay", "Evaluation", "Rollout", "cross_play", "evaluate", "rollout"]

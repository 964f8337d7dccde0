"""Verify any scope: ready-made checks, and Hypothesis strategies for laws of your own."""

from gridscope.testing.checks import CHECKS
from gridscope.testing.episodes import action_sequences, layouts, seeds
from gridscope.testing.parity import parity_env
from gridscope.testing.report import CheckError, Failure, Result
from gridscope.testing.runner import check, replay, run_checks

__all__ = [
    "CHECKS",
    "CheckError",
    "Failure",
    "Result",
    "action_sequences",
    "check",
    "layouts",
    "parity_env",
    "replay",
    "run_checks",
    "seeds",
]

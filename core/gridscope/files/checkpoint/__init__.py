"""One file that holds an env's config, its state and whatever else a run needs to go on."""

from gridscope.checkpoint.loading import Checkpoint, load
from gridscope.checkpoint.saving import save

__all__ = ["Checkpoint", "load", "save"]

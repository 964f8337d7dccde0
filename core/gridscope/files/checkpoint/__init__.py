"""One file that holds an env's config, its state and whatever else a run needs to go on."""

from gridscope.files.checkpoint.file import Checkpoint, load, save

__all__ = ["Checkpoint", "load", "save"]

"""Save episodes as their starts and actions, and play them again."""

from gridscope.recordings.replay import Recording, load_recording

__all__ = ["Recording", "load_recording"]

"""The interact phase: what an agent touches, and the handlers that answer."""

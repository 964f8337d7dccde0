"""Load plugins, and choose among the things that they offer."""

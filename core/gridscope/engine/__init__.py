"""Plugins, configuration and the step pipeline. This layer does not know that agents walk."""

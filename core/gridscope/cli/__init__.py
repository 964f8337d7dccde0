"""The command `gridscope`."""

from gridscope.cli.commands import main

__all__ = ["main"]

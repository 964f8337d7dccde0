"""The command `gridscope`."""

import io
import sys
import traceback
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    from gridscope.cli.commands import app
    from gridscope.cli.terminal import say

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="gridscope")
    except Exception:
        # Not an error of ours but a bug, perhaps a plugin's, whose author needs the traceback.
        say(traceback.format_exc().rstrip(), error=True)
        sys.exit(1)

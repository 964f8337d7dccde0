"""Find the line of a plugin that an exception came from."""

import sysconfig
import traceback
from pathlib import Path

_LIBRARIES = ("gridscope", "jax", "jaxlib", "equinox", "numpy", "pluggy", "gymnasium", "PIL")


def origin(error: BaseException | None) -> str:
    """Point at the innermost line outside the libraries, which is where the plugin went wrong."""
    place = ""
    while error is not None:
        for frame, line in traceback.walk_tb(error.__traceback__):
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            file = Path(frame.f_code.co_filename)
            standard = "site-packages" not in file.parts and file.is_relative_to(
                sysconfig.get_path("stdlib")
            )
            if package not in _LIBRARIES and not standard and not file.name.startswith("<frozen"):
                place = f" (raised at {file}:{line}, in {frame.f_code.co_name})"
        error = error.__cause__
    return place

"""Load a plugin that is one Python file, so that it can be checked before it is packaged."""

import importlib.util
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from gridscope.engine.registry import register
from gridscope.errors import ConfigError, PluginError
from gridscope.testing.origin import origin

_TARGET = re.compile(r"(?P<path>.+\.py)(:(?P<id>.+))?", re.IGNORECASE)


class PluginFile(NamedTuple):
    """A loaded file, and the ids to check with it."""

    path: Path
    module: ModuleType
    ids: list[str]


def plugin_file(target: object) -> PluginFile | None:
    """Load `FILE.py` or `FILE.py:ID`. Return None for any other kind of id."""
    text = os.fspath(target) if isinstance(target, os.PathLike) else target
    if not isinstance(text, str) or not (match := _TARGET.fullmatch(text)):
        return None
    path = Path(os.path.abspath(os.path.expanduser(match["path"])))
    module = _load(path)
    plugin = register(module, path.name)
    try:
        ids = [match["id"]] if match["id"] else [s.name for s in plugin.call("gridscope_scopes")]
    except Exception as error:
        raise _failed(path, "failed while offering its scopes", error) from error
    if not ids:
        raise ConfigError(
            f"{path.name} offers no scope. If it extends another, name what to check after a "
            f"colon, as in {path.name}:SCOPE/LAYOUT."
        )
    return PluginFile(path, module, ids)


def _load(path: Path) -> ModuleType:
    if not os.path.isfile(path):
        raise ConfigError(f"There is no file {path}. Check the path.")
    # The suffix stays in the name, so that a file such as random.py displaces no other module.
    spec = importlib.util.spec_from_file_location(re.sub(r"\W", "_", path.name), path)
    if spec is None:
        raise ConfigError(f"{path.name} is not a Python file. Its name must end in .py.")
    # States pickle by their class's module, and the file may import those beside it.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        # Cached bytecode would miss an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise _failed(path, "cannot be imported", error) from error
    finally:
        sys.path.remove(str(path.parent))
    return module


def _failed(path: Path, what: str, error: BaseException) -> PluginError:
    return PluginError(f"{path.name} {what}. {type(error).__name__}: {error}{origin(error)}")

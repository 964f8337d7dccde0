"""Keep object code on disk. Any trouble with the folder costs only the time to compile again.

An entry is code that will be run, so one counts only if this user alone could have written it.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
from pathlib import Path

import platformdirs

MAX_BYTES = 2**28
_SUFFIX = ".gridscope-code"
_SEAL_BYTES = 32


def read(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        if (path := _path_of(key)) and _is_own(path.lstat()):
            with path.open("rb") as file:
                is_own = _is_own(os.stat(file.fileno()))
                seal, code = file.read(_SEAL_BYTES), file.read()
            if is_own and seal == _seal(key, code):
                with contextlib.suppress(OSError):
                    path.touch()
                return code
    return None


def write(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        if path := _path_of(key):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            # Only its owner can read this file, and other processes see it whole or not at all.
            handle, draft = tempfile.mkstemp(_SUFFIX, dir=path.parent)
            try:
                with open(handle, "wb") as file:
                    file.write(_seal(key, code) + code)
                os.replace(draft, path)
            finally:
                Path(draft).unlink(missing_ok=True)
            _trim(path.parent)


def _path_of(key: str) -> Path | None:
    folder = os.environ.get("GRIDSCOPE_CACHE_DIR", platformdirs.user_cache_dir("gridscope"))
    name = hashlib.sha256(f"{_user()} {key}".encode()).hexdigest() + _SUFFIX
    return Path(os.path.expanduser(folder), name) if folder else None


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _user() -> int | None:
    return os.geteuid() if hasattr(os, "geteuid") else None


def _is_own(facts: os.stat_result) -> bool:
    is_private = facts.st_uid == _user() and not facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(facts.st_mode) and (is_private or _user() is None)


def _trim(folder: Path) -> None:
    """Drop the entries that were used longest ago. The folder may hold other files too."""
    entries, total = [], 0
    for path in folder.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            entries.append((path.lstat(), path))
    for facts, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += facts.st_size * _is_own(facts)
        if total > MAX_BYTES and _is_own(facts):
            path.unlink(missing_ok=True)

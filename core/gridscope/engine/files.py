"""Read text files as people save them, and write files without ever leaving half of one.

Work is also saved when the process is told to end, as by `kill`, a scheduler or a closed terminal.
"""

import contextlib
import json
import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from gridscope.errors import ConfigError, GridscopeError

_ENDINGS = [getattr(signal, n) for n in ("SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, n)]


class _HeldSignal:
    def __init__(self) -> None:
        self.received: int | None = None
        self.is_held = False

    def __call__(self, number: int, frame: object) -> None:
        # A closing terminal sends its signal twice, and the second must not spoil the saving.
        is_first, self.received = self.received is None, self.received or number
        if is_first and not self.is_held:
            raise KeyboardInterrupt

    def hold(self) -> None:
        self.is_held = True


@contextlib.contextmanager
def interruptible() -> Iterator[Callable[[], None]]:
    """Make SIGTERM, SIGHUP and SIGQUIT raise `KeyboardInterrupt` inside the block, so it can save.

    The signal has its usual effect once the block has ended. It yields a function to call before
    saving, after which a signal only waits. A signal that the program ignores or handles itself is
    left alone, as are all signals outside the main thread.
    """
    handler, usual = _HeldSignal(), {}
    notes: list[str] = []
    try:
        for number in _ENDINGS if threading.current_thread() is threading.main_thread() else ():
            before = signal.getsignal(number)
            if before == signal.SIG_DFL or isinstance(before, _HeldSignal):
                usual[number] = before
                signal.signal(number, handler)
        yield handler.hold
    except KeyboardInterrupt as error:
        notes = getattr(error, "__notes__", [])
        raise
    finally:
        handler.hold()
        for number, before in usual.items():
            signal.signal(number, before)
        if handler.received:
            # The process may end here, with no traceback and no flushing.
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
                print(*(f"{note}\n" for note in notes), sep="", end="", file=sys.stderr, flush=True)
            signal.raise_signal(handler.received)


def read_text(path: str | os.PathLike[str], *, max_bytes: int) -> str:
    """Return a file's text, from UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

    A file larger than `max_bytes` is refused before it is read.
    """
    if not isinstance(max_bytes, int) or max_bytes < 0:
        raise ConfigError(f"max_bytes must be a whole number of bytes, not {max_bytes!r:.80}.")
    try:
        with Path(path).expanduser().open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = b"" if size > max_bytes else file.read(max_bytes + 1)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ConfigError(
            f"{path!s:.300} cannot be read: {_reason(error)}. Check the path."
        ) from error
    if max(size, len(data)) > max_bytes:
        raise ConfigError(
            f"{path} is larger than the limit of {max_bytes:,} bytes. Is it the right file?"
        )
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path}:{line}: byte {error.start} is not {error.encoding} text. "
            "Save the file as plain UTF-8."
        ) from error


@contextlib.contextmanager
def atomic_write(
    path: str | os.PathLike[str], refusal: type[GridscopeError] = ConfigError
) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path`, or the file behind a link, once all is on the disk."""
    target = located(path, refusal)
    partial = target.with_name(f".{target.name[:50]}.{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            shutil.copymode(target, partial)
        os.replace(partial, target)
    except OSError as error:
        raise refusal(
            f"{path} cannot be written: {_reason(error)}. Any earlier file there is unchanged. "
            "Check that the folder exists, is writable and has room."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    _flush_folder(target.parent)


def located(path: str | os.PathLike[str], refusal: type[GridscopeError] = ConfigError) -> Path:
    """Return the ordinary file that `path` names, following links. It need not exist."""
    try:
        target = Path(path).expanduser().resolve()
        is_special = target.exists() and not target.is_file()
    except (TypeError, ValueError, RuntimeError, OSError) as error:
        raise refusal(
            f"{path!r:.80} cannot be the path: {error}. A file's path comes first."
        ) from error
    if is_special:
        raise refusal(f"{path} is a folder or a device. Give the path of a file.")
    return target


def _flush_folder(folder: Path) -> None:
    # The new name survives a power cut only after this. Not every system allows it.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _reason(error: Exception) -> object:
    return getattr(error, "strerror", None) or error

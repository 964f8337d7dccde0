"""Read text files as people save them."""

import codecs
import os
from pathlib import Path

from gridscope.errors import ConfigError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKED_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: str | os.PathLike[str], *, max_bytes: int) -> str:
    """Return a file's text, from UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        with Path(path).expanduser().open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = b"" if size > max_bytes else file.read(max_bytes + 1)
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConfigError(f"{path} cannot be read: {reason}. Check the path.") from error
    if max(size, len(data)) > max_bytes:
        raise ConfigError(
            f"{path} is larger than the limit of {max_bytes:,} bytes. Is it the right file?"
        )
    try:
        return data.decode(_encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path}:{line}: byte {error.start} is not {error.encoding} text. "
            "Save the file as plain UTF-8."
        ) from error


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKED_ENCODINGS:
        if data.startswith(mark):
            return encoding
    # Unmarked UTF-16 shows in the zero byte beside an ASCII first character.
    if data[:2].count(0) == 1 and len(data) % 2 == 0:
        return "utf-16-le" if data[0] else "utf-16-be"
    return "utf-8-sig"

"""The file around the arrays: a line of JSON before them, and a checksum after."""

import contextlib
import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from gridscope.engine.limits import MAX_HEADER_BYTES
from gridscope.errors import CheckpointError

FORMAT_VERSION = 1
# Every version must open like this, so that an older release can say what it has been given.
_OPENING = re.compile(rb'\{"format": "gridscope checkpoint", "format_version": (\d{1,9}),')
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_CHUNK_BYTES = 2**20


class Damaged(Exception):
    """The file contradicts itself."""


class SummingWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.checksum = hashlib.sha256()

    def write(self, data: Any) -> int:
        self.checksum.update(data)
        return self._file.write(data)


@contextlib.contextmanager
def writing(path: Any, header: dict[str, Any]) -> Iterator[SummingWriter]:
    """Yield where the arrays go. `path` is replaced only once all of it is on the disk."""
    opening = {"format": "gridscope checkpoint", "format_version": FORMAT_VERSION}
    line = json.dumps(opening | header).encode() + b"\n"
    if len(line) > MAX_HEADER_BYTES:
        raise CheckpointError(
            f"The config, hyperparameters and plain values take more than the limit of "
            f"{MAX_HEADER_BYTES:,} bytes. Pass large data as arrays in `extra=`."
        )
    target = _located(path)
    partial = target.with_name(f".{target.name[:50]}.{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            writer = SummingWriter(file)
            writer.write(line)
            yield writer
            file.write(writer.checksum.digest())
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            shutil.copymode(target, partial)
        os.replace(partial, target)
    except OSError as error:
        raise CheckpointError(
            f"{path} cannot be written: {error.strerror or error}. Any earlier file there is "
            "unchanged. Check that the folder exists, is writable and has room."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    _flush_folder(target.parent)


def _flush_folder(folder: Path) -> None:
    # The new name survives a power cut only after this. Not every system allows it.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def reading(path: Any) -> Iterator[tuple[Any, BinaryIO, int]]:
    """Check the whole file. Yield its header, the file at its first array, and the arrays' size."""
    try:
        with _located(path).open("rb") as file:
            end = os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
            _check_opening(file, path, end)
            if not _is_intact(file, end):
                raise Damaged("its checksum is wrong, so it has been cut short or altered")
            file.seek(0)
            try:
                header = json.loads(file.readline(min(end, MAX_HEADER_BYTES)))
            except (ValueError, RecursionError) as error:
                raise Damaged(f"its header is not JSON ({error})") from error
            yield header, file, end - file.tell()
    except OSError as error:
        reason = error.strerror or error
        raise CheckpointError(f"{path} cannot be read: {reason}. Check the path.") from error
    except Damaged as error:
        raise CheckpointError(
            f"{path} is damaged: {error}. Copy it again, or use an earlier checkpoint."
        ) from error


def _check_opening(file: BinaryIO, path: Any, end: int) -> None:
    opening = _OPENING.match(file.read(100))
    if opening is None or int(opening[1]) == 0:
        raise CheckpointError(
            f"{path} is not a gridscope checkpoint, or it is empty or damaged at its start. "
            "Pass a file that gs.save wrote."
        )
    if (version := int(opening[1])) > FORMAT_VERSION:
        doubt = "" if _is_intact(file, end) else " If that does not help, the file is damaged."
        raise CheckpointError(
            f"{path} has format version {version}, which is newer than the {FORMAT_VERSION} that "
            f"this gridscope reads. Upgrade gridscope.{doubt}"
        )


def _is_intact(file: BinaryIO, end: int) -> bool:
    file.seek(0)
    checksum = hashlib.sha256()
    for start in range(0, end, _CHUNK_BYTES):
        checksum.update(file.read(min(_CHUNK_BYTES, end - start)))
    return file.read(_CHECKSUM_BYTES + 1) == checksum.digest()


def _located(path: Any) -> Path:
    """Follow links, so that a save replaces the file behind one rather than the link."""
    try:
        target = Path(path).expanduser().resolve()
        is_special = target.exists() and not target.is_file()
    except (TypeError, ValueError, RuntimeError, OSError) as error:
        raise CheckpointError(
            f"{path!r:.80} cannot be the path of a checkpoint, which comes first: {error}"
        ) from error
    if is_special:
        raise CheckpointError(f"{path} is a folder or a device. Give the path of a file.")
    return target

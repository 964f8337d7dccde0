"""The file around the arrays: a line of JSON before them, and a checksum after."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from gridscope.engine.files import atomic_write, located
from gridscope.engine.limits import MAX_HEADER_BYTES
from gridscope.errors import CheckpointError

FilePath = str | os.PathLike[str]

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

    def write(self, data: bytes | memoryview) -> int:
        self.checksum.update(data)
        return self._file.write(data)


@contextlib.contextmanager
def writing(path: FilePath, header: dict[str, object]) -> Iterator[SummingWriter]:
    """Yield where the arrays go. `path` is replaced only once all of it is on the disk."""
    opening = {"format": "gridscope checkpoint", "format_version": FORMAT_VERSION}
    line = json.dumps(opening | header).encode() + b"\n"
    if len(line) > MAX_HEADER_BYTES:
        raise CheckpointError(
            f"The config, hyperparameters and plain values take more than the limit of "
            f"{MAX_HEADER_BYTES:,} bytes. Pass large data as arrays in `extra=`."
        )
    with atomic_write(path, CheckpointError) as file:
        writer = SummingWriter(file)
        writer.write(line)
        yield writer
        file.write(writer.checksum.digest())


@contextlib.contextmanager
def reading(path: FilePath) -> Iterator[tuple[Any, BinaryIO, int]]:
    """Check the whole file. Yield its header, the file at its first array, and the arrays' size."""
    try:
        with located(path, CheckpointError).open("rb") as file:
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


def _check_opening(file: BinaryIO, path: FilePath, end: int) -> None:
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

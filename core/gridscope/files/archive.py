"""What every stored file has: a header that names its format and version, and words for damage.

Recordings and trained policies are zips of that header and NumPy arrays, which `numpy.load` opens.
"""

import contextlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from tokenize import TokenError
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from gridscope.engine.files import atomic_write, located
from gridscope.errors import CheckpointError

FilePath = str | os.PathLike[str]

# What zipfile, NumPy and a header's readers raise on bytes that are not what was written.
SIGNS_OF_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, TokenError, EOFError, OSError, MemoryError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError, SyntaxError, OverflowError),
)


class Format(NamedTuple):
    """One kind of file.

    Attributes:
        cure: what to do about a damaged one, besides copying it again.
        fields: the type of each value that its header must have.
        max_bytes: the most that its zip may hold, unpacked.
        is_npz: its zip is as `numpy.savez` writes one: not packed, with the header as an array.
    """

    name: str
    version: int
    cure: str
    fields: Mapping[str, type]
    max_bytes: int = 0
    is_npz: bool = False

    def encode(self, header: Mapping[str, object]) -> bytes:
        opening = {"format": f"gridscope {self.name}", "format_version": self.version}
        return json.dumps({**opening, **header}).encode()

    def decode(self, path: FilePath, text: bytes) -> dict[str, Any]:
        try:
            header = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise self.damaged(path, f"its header is not JSON ({error})") from error
        found = header.get("format") if isinstance(header, dict) else None
        if found != f"gridscope {self.name}":
            raise self.damaged(path, f"its format is {found!r}")
        self.require_version(path, header.get("format_version"))
        for name, kind in self.fields.items():
            if name not in header or not isinstance(header[name], kind):
                raise self.damaged(path, f"its header has no valid {name!r}")
        return header

    def require_version(self, path: FilePath, version: object, doubt: str = "") -> None:
        if not isinstance(version, int) or version < 1:
            raise self.damaged(path, "it does not open with a format and its version")
        if version > self.version:
            raise CheckpointError(
                f"{path} has format version {version}, which is newer than the {self.version} "
                f"that this gridscope reads. Upgrade gridscope.{doubt}"
            )

    def damaged(self, path: FilePath, reason: object) -> CheckpointError:
        words = f"it has no {reason}" if isinstance(reason, KeyError) else str(reason)
        return CheckpointError(
            f"{path} is damaged, or is not a gridscope {self.name}: {words:.300}. Copy it again, "
            f"or {self.cure}."
        )

    def write(
        self, path: FilePath, header: Mapping[str, object], arrays: Mapping[str, Any]
    ) -> None:
        text = self.encode(header)
        members = {} if self.is_npz else {"header.json": text}
        last = {"header": np.frombuffer(text, np.uint8)} if self.is_npz else {}
        for name, array in {**arrays, **last}.items():
            np.save(buffer := io.BytesIO(), array)
            members[f"{name}.npy"] = buffer.getvalue()
        self._require_size(path, sum(map(len, members.values())))
        with atomic_write(path, CheckpointError) as file, zipfile.ZipFile(file, "w") as archive:
            for name, content in members.items():
                # A bare ZipInfo has no date, so the same content gives the same bytes.
                facts = zipfile.ZipInfo(name)
                facts.file_size = len(content)
                facts.compress_type = zipfile.ZIP_STORED if self.is_npz else zipfile.ZIP_DEFLATED
                with archive.open(facts, "w", force_zip64=self.is_npz) as member:
                    member.write(content)

    def read(self, path: FilePath) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the header, and the arrays by name. The zip's checksums cover both."""
        with opened(path) as file:
            try:
                archive = zipfile.ZipFile(file)
                self._require_size(path, sum(member.file_size for member in archive.infolist()))

                def array(name: str) -> np.ndarray:
                    return npy.read_array(io.BytesIO(archive.read(f"{name}.npy")))

                names = [n.removesuffix(".npy") for n in archive.namelist() if n.endswith(".npy")]
                if ("header.npy" if self.is_npz else "header.json") not in archive.namelist():
                    raise KeyError("header")
                text = array("header").tobytes() if self.is_npz else archive.read("header.json")
                return self.decode(path, text), {n: array(n) for n in names if n != "header"}
            except SIGNS_OF_DAMAGE as error:
                raise self.damaged(path, error) from error

    def _require_size(self, path: FilePath, n_bytes: int) -> None:
        if n_bytes > self.max_bytes:
            raise CheckpointError(
                f"{path} would hold {n_bytes:,} bytes unpacked, but the limit of a {self.name} is "
                f"{self.max_bytes:,}. Keep less in one file."
            )


@contextlib.contextmanager
def opened(path: FilePath) -> Iterator[BinaryIO]:
    try:
        with located(path, CheckpointError).open("rb") as file:
            yield file
    except OSError as error:
        reason = error.strerror or error
        raise CheckpointError(f"{path} cannot be read: {reason}. Check the path.") from error

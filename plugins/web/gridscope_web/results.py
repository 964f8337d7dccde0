"""What a server keeps on disk: recordings, a file for each participant, and a study's table."""

import asyncio
import csv
import dataclasses
import functools
import io
import json
import logging
import re
import secrets
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import filelock
import gridscope as gs

TABLE, FORMAT_VERSION = "results.csv", 1
RETRY_SECONDS = 2.0
_MOST_BYTES = 2**26
_RISKY = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+@'-])""")

log = logging.getLogger("gridscope_web")


class Folder:
    """Files are written whole or not at all, in order, and off the thread that steps games.

    A write that fails is tried again until it works, so that nobody goes on unrecorded.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.is_closing = path.expanduser().absolute(), False
        self._writer = ThreadPoolExecutor(1)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError as error:
            raise gs.ConfigError(
                f"Games cannot be saved in {path}: {error.strerror}. Name another folder."
            ) from None

    def claim(self) -> AbstractContextManager[object]:
        """Keep other studies out until the result is left, or the process is killed."""
        try:
            return filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise gs.ConfigError(
                f"Another server is running a study in {self.path}. Stop it, or name another "
                "folder."
            ) from None

    async def save(self, recording: gs.Recording, name: str) -> str:
        """Return the new file's name. No part of it comes from a browser."""
        stem = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:60]
        file = f"{stem}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}.rec"
        await self.keep(file, recording.save)
        return file

    async def keep(self, name: str, write: Callable[[Path], None]) -> None:
        while not await self.attempt(self.path / name, write):
            if self.is_closing:
                elsewhere = Path(tempfile.mkdtemp(prefix="gridscope-")) / Path(name).name
                if await self.attempt(elsewhere, write):
                    log.warning("It is in %s instead. Move it to %s.", elsewhere, self.path / name)
                return
            await asyncio.sleep(RETRY_SECONDS)

    async def attempt(self, path: Path, write: Callable[[Path], None]) -> bool:
        try:
            await asyncio.wrap_future(self._writer.submit(write, path))
        except (gs.GridscopeError, OSError) as error:
            log.warning("%s is not saved yet. %s", path.name, error)
            return False
        return True


@dataclasses.dataclass
class Participant:
    """`rounds` has a row of the table for each game, with the `answers` once they are given."""

    number: int
    id: str
    secret: str
    order: list[int]
    joined: str
    completed: str = ""
    rounds: list[dict[str, Any]] = dataclasses.field(default_factory=list)


class Register:
    """A study's participants. Their files are the record, and the table is made from them.

    Args:
        design: what must stay the same for as long as the study runs.
        columns: those of a round, and then `answers` for the questions' names.
    """

    def __init__(
        self, folder: Folder, design: Any, columns: Sequence[str], answers: Sequence[str]
    ) -> None:
        self._folder, self._columns, self._answers = folder, columns, answers
        (people := folder.path / "participants").mkdir(exist_ok=True)
        found = sorted(map(_participant, people.glob("[!.]*.json")), key=lambda each: each.number)
        self.by_id = {each.id: each for each in found}
        self.last_number = max((each.number for each in found), default=0)
        self._settle(folder.path / "study.json", design)
        self._lines = {each.number: self._lines_of(each) for each in found}
        _write(self._table(), folder.path / TABLE)

    def add(self, id: str, secret: str, order: list[int]) -> Participant:
        self.last_number += 1
        self.by_id[id] = Participant(self.last_number, id, secret, order, now())
        return self.by_id[id]

    async def save(self, participant: Participant) -> None:
        text = json.dumps(dataclasses.asdict(participant), indent=1)
        name = f"participants/{participant.number:05}.json"
        await self._folder.keep(name, functools.partial(_write, [text]))
        self._lines[participant.number] = self._lines_of(participant)
        # A spreadsheet may be holding the table. The next save or start writes it whole again.
        await self._folder.attempt(
            self._folder.path / TABLE, functools.partial(_write, self._table())
        )

    def _settle(self, file: Path, design: Any) -> None:
        stored = {"format_version": FORMAT_VERSION, "design": design}
        if not file.exists() and (file.parent / TABLE).exists():
            raise gs.ConfigError(
                f"{file.parent} has a {TABLE} that no study made. Name another folder."
            )
        if self.by_id and file.exists() and _read(file) != stored:
            raise gs.ConfigError(
                f"{file.parent} has the results of a study with other rounds, order or questions, "
                f"which {file.name} lists. Put the study back as it was, or name another folder."
            )
        _write([json.dumps(stored, indent=1)], file)

    def _table(self) -> list[str]:
        own = ["participant", "participant_number", "joined", "completed"]
        head = [*own, *self._columns, *(f"answer_{name}" for name in self._answers)]
        # Without the byte-order mark, Excel misreads all but ASCII.
        return ["\ufeff", _csv([head]), *(self._lines[n] for n in sorted(self._lines))]

    def _lines_of(self, each: Participant) -> str:
        return _csv(
            [
                [each.id, each.number, each.joined, each.completed]
                + [row.get(column) for column in self._columns]
                + [(row.get("answers") or {}).get(name) for name in self._answers]
                for row in each.rounds or [{}]
            ]
        )


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _csv(rows: list[list[Any]]) -> str:
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([*map(_inert, row)] for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first.

    One that expects semicolons or tabs begins a cell after each of them, and on each line.
    """
    return _RISKY.sub("'", value) if isinstance(value, str) else value


def _write(parts: list[str], path: Path) -> None:
    with gs.atomic_write(path) as file:
        file.write("".join(parts).encode())


def _read(file: Path) -> Any:
    try:
        return json.loads(gs.read_text(file, max_bytes=_MOST_BYTES))
    except ValueError as error:
        raise _damaged(file, error) from None


def _participant(file: Path) -> Participant:
    try:
        return Participant(**_read(file))
    except TypeError as error:
        raise _damaged(file, error) from None


def _damaged(file: Path, error: Exception) -> gs.ConfigError:
    return gs.ConfigError(f"{file} is damaged: {error}. Restore it, or move it out of the folder.")

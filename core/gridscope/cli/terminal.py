"""What the commands print, and the keyboard and screen of those that play in a terminal.

Text is shown as it is, never read as markup or escapes.
"""

import codecs
import os
import re
import select
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gridscope.arrays.tree import Array
from gridscope.viewing.viewer import plain

_WIDTH_OF_FILES = 100

_OWN_SCREEN, _OLD_SCREEN = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"
_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.|[^\x1b])?|.", re.DOTALL)
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]*|O)?\Z")
_ARROWS = {"A": "up", "B": "down", "C": "right", "D": "left"}
_WINDOWS_ARROWS = {"H": "\x1b[A", "P": "\x1b[B", "M": "\x1b[C", "K": "\x1b[D"}
_NAMES = {" ": "space", "\n": "enter", "\r": "enter", "\x1b": "escape", "\x04": "escape"}
_SEQUENCE_SECONDS = 0.05


def _console(*, error: bool = False) -> Console:
    console = Console(stderr=error, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_OF_FILES
    return console


def say(text: object = "", style: str = "", *, error: bool = False) -> None:
    """Print `text` without rewrapping it, so that pictures and paths stay whole."""
    _console(error=error).print(Text(plain(text), style), soft_wrap=True)


def table(
    rows: Iterable[Sequence[object]],
    *,
    heading: str = "",
    indent: int = 2,
    align_right: bool = False,
) -> None:
    """Print aligned columns, wrapping the widest. Empty columns are left out."""
    cells = [[plain(cell) for cell in row] for row in rows]
    columns = [column for column in zip(*cells, strict=True) if any(column)]
    if not columns:
        return
    if heading:
        say(f"\n{heading}", "bold")
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="cyan" if columns[1:] else "", overflow="fold")
    for _ in columns[1:]:
        grid.add_column(justify="right" if align_right else "left", overflow="fold")
    for row in zip(*columns, strict=True):
        grid.add_row(*map(Text, row))
    console = _console()
    for line in console.render_lines(Padding.indent(grid, indent), pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)


def amounts(values: Array) -> str:
    """Give one number where all agents have the same."""
    shown = values[:1] if np.all(values == values[0]) else values
    return " / ".join(f"{value + 0.0:.5g}" for value in shown)


class Terminal:
    """Standard input and output. Either may be a pipe or a file.

    Attributes:
        has_ended: whether the input is used up, or the terminal has gone.
    """

    def __init__(self) -> None:
        self.has_ended = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished_line = ""
        self._in_place = False

    @contextmanager
    def taking_keys(self) -> Iterator[None]:
        """Take over the keyboard and the screen, and give both back whatever happens."""
        self._in_place = sys.stdin.isatty() and sys.stdout.isatty()
        with _unbuffered_input():
            try:
                self._write(_OWN_SCREEN * self._in_place)
                yield
            finally:
                self._write(_OLD_SCREEN * self._in_place)
                self._in_place = False

    def draw(self, text: str) -> None:
        if self._in_place:
            lines = plain(text).replace("\n", f"{_CLEAR_LINE}\n")
            self._write(_HOME + lines + _CLEAR_BELOW)
        else:
            self._write(f"{plain(text)}\n\n")

    def keys(self, timeout: float) -> list[str]:
        """Return the names of the keys pressed, waiting up to `timeout` seconds for one."""
        text = self._read(timeout, by_line=False)
        # An arrow key sends several bytes, which may arrive apart.
        while _UNFINISHED.search(text) and (more := self._read(_SEQUENCE_SECONDS, by_line=False)):
            text += more
        if not sys.stdin.isatty():
            text = re.sub(r"\r?\n", "", text)
        return [_name_of(key) for key in _KEY.findall(text)]

    def lines(self, timeout: float) -> list[str]:
        """Return the lines completed, waiting up to `timeout` seconds for one."""
        text = self._unfinished_line + self._read(timeout, by_line=True)
        *lines, self._unfinished_line = text.split("\n")
        if self.has_ended and self._unfinished_line:
            lines, self._unfinished_line = [*lines, self._unfinished_line], ""
        return lines

    def _write(self, text: str) -> None:
        try:
            print(text, end="", flush=True)
        except OSError:
            self.has_ended = True

    def _read(self, timeout: float, *, by_line: bool) -> str:
        if self.has_ended:
            time.sleep(timeout)
            return ""
        if sys.platform == "win32" and sys.stdin.isatty() and not by_line:
            return _read_windows_keys(timeout)
        try:
            if not select.select([sys.stdin], [], [], timeout)[0]:
                return ""
            data = os.read(sys.stdin.fileno(), 1 << 16)
        except (OSError, ValueError):
            # This input cannot be polled, or has gone.
            data = b""
            with suppress(OSError):
                data = sys.stdin.readline().encode()
        self.has_ended = not data
        return self._decoder.decode(data)


def _name_of(key: str) -> str:
    if len(key) > 2:
        return _ARROWS.get(key[-1], key)
    return _NAMES.get(key, key.lower())


@contextmanager
def _unbuffered_input() -> Iterator[None]:
    if sys.platform == "win32" or not sys.stdin.isatty():
        yield
        return
    import termios
    import tty

    before = termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin, termios.TCSANOW)
        yield
    finally:
        with suppress(termios.error):  # The terminal has gone.
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _read_windows_keys(timeout: float) -> str:
    text = ""
    if sys.platform == "win32":
        import msvcrt

        if not msvcrt.kbhit():
            time.sleep(timeout)
        while msvcrt.kbhit():
            key = msvcrt.getwch()
            text += _WINDOWS_ARROWS.get(msvcrt.getwch(), "") if key in "\x00\xe0" else key
    return text

"""All that the commands print. Text is shown as it is, never read as markup or escapes."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gridscope.viewing.plain import plain

_WIDTH_OF_FILES = 100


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


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

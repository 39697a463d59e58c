"""Prints what the admin commands find: for people, or as JSON or YAML for scripts."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec
import yaml
from rich.console import Console
from rich.table import Table
from rich.text import Text

from moorage.cli.admin_flags import Format
from moorage.util.text import shorten

MAX_TEXT = 4096

_BAR_WIDTH = 20
# A pipe gets one line to a row, for grep and awk.
_PIPE_WIDTH = 10_000

Cell = str | int | Text

_Row = TypeVar("_Row")


def document(value: object, output: Format) -> None:
    if output is Format.JSON:
        print(msgspec.json.format(msgspec.json.encode(value)).decode())
    else:
        print(yaml.safe_dump(msgspec.to_builtins(value), sort_keys=False), end="")


def items(
    rows: list[_Row],
    output: Format,
    headings: str,
    cells: Callable[[_Row], Sequence[Cell]],
    empty: str = "",
) -> None:
    if output is Format.TABLE:
        table(headings, map(cells, rows), empty)
    else:
        document({"items": rows}, output)


def table(headings: str, rows: Iterable[Sequence[Cell]], empty: str = "") -> None:
    """Print a table. Only its last column wraps, so that every name can be copied whole."""
    if not (rows := list(rows)):
        print(empty, file=sys.stderr)
        return
    grid = Table(*headings.split(), box=None, pad_edge=False, header_style="bold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(_cell_text(cell)) for cell in row))
    for column in grid.columns:
        column.no_wrap, column.overflow = column is not grid.columns[-1], "fold"
    console = Console()
    fixed = sum(
        2 + max(len(_cell_text(cell)) for cell in (c.header, *c.cells)) for c in grid.columns[:-1]
    )
    if not console.is_terminal or console.width < fixed + 30:
        console.width = _PIPE_WIDTH
    with console.capture() as captured:
        console.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def bar(part: int, whole: int) -> Text:
    share = part / whole if whole else 0
    filled = round(min(max(share, 0), 1) * _BAR_WIDTH)
    full, empty = "█░" if (sys.stdout.encoding or "").lower().startswith("utf") else "#."
    colour = "green" if share < 0.75 else "yellow" if share < 0.9 else "red"
    return Text.assemble(
        (full * filled, colour), (empty * (_BAR_WIDTH - filled), "dim"), f" {share:4.0%}"
    )


def _cell_text(cell: object) -> str:
    return plain(str(cell)) or "-"


def plain(text: str) -> str:
    """The text without control characters: tenants write it, and must not steer the terminal."""
    return shorten(text, MAX_TEXT)

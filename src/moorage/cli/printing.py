"""Prints what the admin commands find: for people, or as JSON or YAML for scripts."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import msgspec
import yaml
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from moorage.cli.admin_flags import Format
from moorage.util.text import shorten

MAX_TEXT = 4096

_GAP = 2
_MIN_WRAPPED_WIDTH = 24
# A pipe gets one line to a row, for grep and awk.
_PIPE_WIDTH = 100_000

Cell = str | int | list[str] | Text

_Row = TypeVar("_Row")


class Columns(NamedTuple):
    """A table's headings, and what gives way on a narrow terminal. Each is a list of words."""

    headings: str
    wrapped: str = ""  # the others hold names, which must stay whole to be copied
    optional: str = ""  # in the order in which they are left out


def document(value: object, output: Format) -> None:
    if output is Format.JSON:
        print(msgspec.json.format(msgspec.json.encode(value)).decode())
    else:
        print(yaml.safe_dump(msgspec.to_builtins(value), sort_keys=False), end="")


def items(
    rows: list[_Row],
    output: Format,
    columns: Columns,
    cells: Callable[[_Row], Sequence[Cell]],
    empty: str = "",
) -> None:
    if output is Format.TABLE:
        table(columns, map(cells, rows), empty)
    else:
        document({"items": rows}, output)


def table(columns: Columns, rows: Iterable[Sequence[Cell]], empty: str = "") -> None:
    """Print a table: whole to a pipe, and within its width to a terminal."""
    if not (rows := list(rows)):
        note(empty)
        return
    console = _console()
    headings, wrapped = columns.headings.split(), columns.wrapped.split()
    cells = {heading: [_text(row[at]) for row in rows] for at, heading in enumerate(headings)}
    shown = _fitting(columns, cells, console.width)
    if shown is None:
        _print(console, _records(cells))
        return
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for heading in shown:
        grid.add_column(heading, no_wrap=heading not in wrapped, overflow="fold")
    for row in zip(*(cells[heading] for heading in shown), strict=True):
        grid.add_row(*row)
    _print(console, grid)
    if left_out := [heading for heading in headings if heading not in shown]:
        note(f"Too narrow for {', '.join(left_out)}. A pipe or -o yaml gets every column.")


def _fitting(columns: Columns, cells: dict[str, list[Text]], width: int) -> list[str] | None:
    """The headings of the columns to show in this width, or None if too few would fit."""
    least = {}
    for heading, texts in cells.items():
        widest = max(len(heading), *(cell_len(text.plain) for text in texts))
        wraps = heading in columns.wrapped.split()
        least[heading] = min(widest, _MIN_WRAPPED_WIDTH) if wraps else widest
    optional = columns.optional.split()
    while sum(least.values()) + _GAP * (len(least) - 1) > width:
        if not optional:
            return None
        del least[optional.pop(0)]
    return list(least)


def _records(cells: dict[str, list[Text]]) -> Table:
    """The rows one below another, each with a line for every column."""
    grid = Table(box=None, pad_edge=False, show_header=False)
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for row in zip(*cells.values(), strict=True):
        if grid.row_count:
            grid.add_row()
        for heading, text in zip(cells, row, strict=True):
            grid.add_row(heading, text)
    return grid


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)


def _print(console: Console, grid: Table) -> None:
    with console.capture() as captured:
        console.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def note(text: str) -> None:
    """Print a remark that is no part of the answer, if there is one."""
    if text:
        print(plain(text), file=sys.stderr)


def bar(part: int, whole: int) -> Text:
    share, width = part / whole if whole else 0, 20 if _console().width >= 120 else 5
    filled = round(min(max(share, 0), 1) * width)
    full, empty = "█░" if (sys.stdout.encoding or "").lower().startswith("utf") else "#."
    return Text.assemble(
        (full * filled, _colour(share)), (empty * (width - filled), "dim"), f" {share:4.0%}"
    )


def percentage(percent: int | None) -> Cell:
    return "" if percent is None else Text(f"{percent}%", _colour(percent / 100))


def _colour(share: float) -> str:
    return "green" if share < 0.75 else "yellow" if share < 0.9 else "red"


def _text(cell: Cell) -> Text:
    if isinstance(cell, list):  # one word for awk, and a place to wrap for a terminal
        cell = (", " if sys.stdout.isatty() else ",").join(cell)
    return cell if isinstance(cell, Text) else Text(plain(str(cell)) or "-")


def plain(text: str) -> str:
    """The text without control characters: tenants write it, and must not steer the terminal."""
    return shorten(text, MAX_TEXT)

"""Standard output, for people and for scripts."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

T = TypeVar("T")


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN; they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    print(json.dumps(_finite(value)))


def _printable(text: str) -> str:
    """Control characters from the user's files must not reach the terminal as commands."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def new_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A heading that starts with ">" aligns its column to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        side: Any = "right" if heading.startswith(">") else "left"
        table.add_column(_printable(heading.removeprefix(">")), justify=side, overflow="fold")
    for row in rows:
        table.add_row(*map(_printable, row))
    return table


def with_progress(items: Sequence[T], name_of: Callable[[T], str]) -> Iterator[T]:
    """Draws a bar on a terminal's stderr, between items only: a thread would disturb timings."""
    console = Console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False))
    hidden = not console.is_terminal
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=hidden
    ) as bar:
        task = bar.add_task("", total=len(items))
        for done, item in enumerate(items):
            if done % (1 + len(items) // 500) == 0:
                bar.update(
                    task, completed=done, description=_printable(name_of(item)), refresh=True
                )
            yield item


def show(*parts: Table | str) -> None:
    # A file or a pipe has no width to fit, so its rows are never folded.
    width = None if sys.stdout.isatty() else 400
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    for part in parts:
        console.print(
            _printable(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str)
        )

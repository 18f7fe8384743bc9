"""Standard output and error, for people and for scripts. Nothing else writes to them."""

import io
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TextIO, TypeVar

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

from tilery._core import Error
from tilery._tools.show.escape import printable

T = TypeVar("T")

_UNFOLDED = 1 << 30


def _send(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Or Python would try to flush the rest on its way out, and report that too.
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


def write(text: str) -> None:
    """Text of our own, as it is. A pipe whose reader has left raises BrokenPipeError."""
    if sys.stdout is None:
        raise Error("standard output is closed")
    try:
        _send(sys.stdout, text)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"standard output: {error.strerror}") from None
    except UnicodeEncodeError as error:
        raise Error(
            f"standard output is {sys.stdout.encoding}, which cannot hold "
            f"{error.object[error.start]!a}; set PYTHONIOENCODING=utf-8, or give --json"
        ) from None


def print_notice(message: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError):  # There is nowhere left to say it, but the exit code.
            _send(sys.stderr, f"tilery: {printable(message)}\n")


def print_error(message: str) -> None:
    print_notice(f"error: {message}")


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN; they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    write(json.dumps(_finite(value)) + "\n")


def new_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A heading that starts with ">" aligns its column to the right."""
    table = Table(show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        side: Any = "right" if heading.startswith(">") else "left"
        table.add_column(printable(heading.removeprefix(">")), justify=side, overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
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
                bar.update(task, completed=done, description=printable(name_of(item)), refresh=True)
            yield item


def show(*parts: Table | str) -> None:
    """Each string is one line, whatever it holds; "" is a blank one."""
    real = Console()
    draft = Console(
        file=(text := io.StringIO()),
        force_terminal=real.is_terminal,
        # A file or a pipe has no width to fit, so its rows are never folded.
        width=real.width if real.is_terminal else _UNFOLDED,
        markup=False,
        emoji=False,
        highlight=False,
    )
    for part in parts:
        if isinstance(part, str):
            draft.print(printable(part), soft_wrap=True)
        else:
            part.box = box.SIMPLE_HEAD.substitute(real.options)  # ASCII, where it must be.
            draft.print(part)
    write(text.getvalue())

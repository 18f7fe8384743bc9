"""Standard output, for people and for scripts."""

import json
import math
import sys
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN; they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    print(json.dumps(_finite(value)))


def new_table(*headings: str) -> Table:
    """Cells are plain text, whatever the user's files call things."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(
            heading.removeprefix(">"), justify="right" if heading[:1] == ">" else "left"
        )
    return table


def show(*parts: Table | str) -> None:
    # A file or a pipe has no width to fit, so its rows are never folded.
    width = None if sys.stdout.isatty() else 400
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    for part in parts:
        console.print(part)

"""Request traces and expert routing, from CSV files as people save them."""

import csv
import io
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tilery._core import Error
from tilery._files.access import read_text

_HEADER_ROWS = 50  # A header may follow a title, but not this far down.


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells, without blank rows."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise Error(f"{path}: line {reader.line_num}: {error}") from None


def _matching(header: list[str], pattern: str) -> list[int]:
    """Letter case, spaces and punctuation do not count in a name. e2 comes before e10."""
    names = [re.sub(r"[\W_]", "", cell).casefold() for cell in header]
    found = (i for i, name in enumerate(names) if re.fullmatch(pattern, name))
    return sorted(found, key=lambda i: (len(names[i]), names[i]))


def _whole_number(cell: str) -> int | None:
    # "1.000" could be a thousand, so three digits after a point are taken only with an exponent.
    if not re.fullmatch(r"[+-]?[0-9]{1,18}([.,]0{1,2}|(\.[0-9]{0,30})?[eE][+-]?[0-9]{1,2})?", cell):
        return None
    number = Decimal(cell.replace(",", "."))
    return int(number) if abs(number) < 10**18 and number == int(number) else None


def _read_columns(path: Path, pattern: str, wanted: str, least: int) -> NDArray[np.int64]:
    """The whole numbers in the columns whose names match, as [rows, columns]."""
    text = read_text(path)
    headers = [
        (len(_matching(cells, pattern)), len(cells), -line, delimiter, cells)
        for delimiter in ",;\t|"
        for line, cells in islice(_rows(path, text, delimiter), _HEADER_ROWS)
    ]
    matches, _, negated_line, delimiter, header = max(headers, default=(0, 0, 0, "", []))
    if matches == 0:
        raise Error(f"{path}: found no header row with {wanted}")
    columns = _matching(header, pattern)

    values = []
    for line, cells in _rows(path, text, delimiter):
        if line <= -negated_line or cells == header or re.match("#( |$)", cells[0]):
            continue
        if any(cells[len(header) :]) or len(cells) <= max(columns):
            raise Error(
                f"{path}: line {line} has {len(cells)} fields, but the header has {len(header)}"
            )
        for column in columns:
            number = _whole_number(cells[column])
            if number is None or number < least:
                raise Error(
                    f"{path}: line {line}: {header[column]} is {cells[column][:40]!r}, but must be "
                    f"a whole number of at least {least}, with no separators"
                )
            values.append(number)
    if not values:
        raise Error(f"{path}: there are no rows below the header")
    return np.array(values, np.int64).reshape(-1, len(columns))


def read_trace(path: Path) -> NDArray[np.int64]:
    """The prompt length of each request."""
    pattern = "inputtokens|inputlength|contexttokens|prompttokens"
    lengths = _read_columns(path, pattern, "a column named input_tokens", least=0)
    if lengths.shape[1] > 1:
        raise Error(f"{path}: {lengths.shape[1]} columns hold prompt lengths; keep one")
    return lengths[:, 0]


def read_routing(path: Path) -> NDArray[np.int64]:
    """Expert ids, [tokens, top_k]."""
    return _read_columns(path, r"e(xpert)?[0-9]+", "columns named e0, e1, ...", least=-1)

"""Request traces and expert routing, from CSV and JSON Lines files as people save them."""

import csv
import io
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery._core import Error
from tilery._files.access import parse_json, read_text

_HEADER_ROWS = 50  # A header may follow a title, but not this far down.
_HEADER_CHARACTERS = 1 << 20
_MAX_REMEMBERED = 1 << 18


@dataclass(frozen=True)
class _Wanted:
    """The columns to read. The first of the patterns that any name matches chooses them."""

    patterns: Sequence[str]
    example: str
    least: int

    def among(self, header: Sequence[str]) -> list[int]:
        """Letter case, spaces and punctuation do not count in a name. e2 comes before e10."""
        names = [re.sub(r"[\W_]", "", cell).casefold() for cell in header]
        for pattern in self.patterns:
            if found := [i for i, name in enumerate(names) if re.fullmatch(pattern, name)]:
                return sorted(found, key=lambda i: (len(names[i]), names[i]))
        return []

    def number(self, place: str, name: str, cell: str) -> int:
        number = _whole_number(cell)
        if number is None or number < self.least:
            raise Error(
                f"{place}: {name} is {cell[:40]!r}, but must be "
                f"a whole number of at least {self.least}, with no separators"
            )
        return number


_PROMPT_LENGTHS = _Wanted(
    (
        "inputtokens|inputlength|contexttokens|prompttokens",
        "(n|num)?(input|prompt|prefill|request)((tokens?)?(lengths?|lens?)|tokens?(count)?|toks)",
        "isl|(n|num)?context(lengths?|lens?|tokens?)",
    ),
    "a column named input_tokens",
    least=0,
)
_EXPERT_IDS = _Wanted(
    ("e(xpert)?[0-9]+", "(expert|topk?)(ids?|idx|experts?)?[0-9]+"),
    "columns named e0, e1, ...",
    least=-1,
)


def _whole_number(cell: str) -> int | None:
    # "1.000" could be a thousand, so three digits after a point are taken only with an exponent.
    if not re.fullmatch(r"[+-]?[0-9]{1,18}([.,]0{1,2}|(\.[0-9]{0,30})?[eE][+-]?[0-9]{1,2})?", cell):
        return None
    number = Decimal(cell.replace(",", "."))
    return int(number) if abs(number) < 10**18 and number == int(number) else None


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error as error:
        raise Error(f"{path}: line {reader.line_num}: {error}") from None


def _find_header(path: Path, text: str, wanted: _Wanted) -> tuple[int, str, list[str]]:
    """Its line, delimiter and names."""
    candidates = []
    for delimiter in ",;\t|":
        rows = _rows(path, text[:_HEADER_CHARACTERS], delimiter)
        for line, row in islice((r for r in rows if "".join(r[1]).strip()), _HEADER_ROWS):
            names = [cell.strip() for cell in row]
            candidates.append((len(wanted.among(names)), len(names), -line, delimiter, names))
    matches, _, negated_line, delimiter, header = max(candidates, default=(0, 0, 0, "", []))
    if matches == 0:
        raise Error(f"{path}: found no header row with {wanted.example}")
    return -negated_line, delimiter, header


def _read_csv(path: Path, text: str, wanted: _Wanted, values: "array[int]") -> int:
    """Appends the rows to `values`, and returns their width."""
    header_line, delimiter, header = _find_header(path, text, wanted)
    columns = wanted.among(header)
    # A large file repeats few spellings of few numbers, so each is parsed only once.
    known: dict[str, int] = {}
    for line, row in _rows(path, text, delimiter):
        if len(row) == len(header) and "#" not in row[0]:
            try:
                values.fromlist([known[row[column]] for column in columns])
                continue
            except KeyError:
                pass
        cells = [cell.strip() for cell in row]
        if line <= header_line or not any(cells) or cells == header or re.match("#( |$)", cells[0]):
            continue
        if any(cells[len(header) :]) or len(cells) <= max(columns):
            raise Error(
                f"{path}: line {line} has {len(cells)} fields, but the header has {len(header)}"
            )
        if len(known) > _MAX_REMEMBERED:
            known.clear()
        for column in columns:
            if row[column] not in known:
                place = f"{path}: line {line}"
                known[row[column]] = wanted.number(place, header[column], cells[column])
            values.append(known[row[column]])
    return len(columns)


def _objects(path: Path, text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each line's place, for messages, and its object."""
    for line, own in enumerate(re.split("\r\n?|\n", text), 1):
        if own.strip():
            place = f"{path}: line {line}"
            if not isinstance(record := parse_json(own, place), dict):
                raise Error(f"{place}: each line must hold one JSON object")
            yield place, record


def _read_json_lines(path: Path, text: str, wanted: _Wanted, values: "array[int]") -> int:
    """As `_read_csv`. The keys of the first line stand for a header."""
    names: list[str] = []
    for place, record in _objects(path, text):
        if not names:
            keys = list(record)
            names = [keys[i] for i in wanted.among(keys)]
        if not names or not all(name in record for name in names):
            lacking = min(set(names) - set(record), default=f"key that stands for {wanted.example}")
            raise Error(f"{place}: has no {lacking}")
        values.extend(wanted.number(place, name, str(record[name])) for name in names)
    return len(names)


def _read_columns(path: Path, wanted: _Wanted) -> NDArray[np.int64]:
    """The whole numbers in the wanted columns, as [rows, columns]."""
    read = _read_json_lines if path.suffix.lower() in (".jsonl", ".ndjson", ".json") else _read_csv
    values = array("q")
    width = read(path, read_text(path), wanted, values)
    if not values:
        raise Error(f"{path}: there are no rows{' below the header' if width else ''}")
    return np.frombuffer(values, np.int64).reshape(-1, width)


def read_trace(path: Path) -> NDArray[np.int64]:
    """The prompt length of each request."""
    lengths = _read_columns(path, _PROMPT_LENGTHS)
    if lengths.shape[1] > 1:
        raise Error(f"{path}: {lengths.shape[1]} columns hold prompt lengths; keep one")
    return lengths[:, 0]


def read_routing(path: Path) -> NDArray[np.int64]:
    """Expert ids, [tokens, top_k]."""
    return _read_columns(path, _EXPERT_IDS)

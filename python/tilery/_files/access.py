"""Opening files for reading, and replacing them whole or not at all."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilery._core import Error

MAX_TEXT_BYTES = 512 << 20


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turns the system's errors into ours."""
    try:
        yield
    except OSError as error:
        raise Error(f"{path}: {error.strerror or error}") from None


def read_bytes(path: Path, limit: int) -> bytes:
    with naming(path), path.open("rb") as file:
        data = b"" if os.fstat(file.fileno()).st_size > limit else file.read(limit + 1)
        if len(data) > limit or file.read(1):
            raise Error(f"{path}: the file is larger than the limit of {limit:,} bytes")
        return data


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None


def parse_json(text: str, source: object) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"{source}: not valid JSON: {error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` only if the block succeeds."""
    real = path.resolve()
    with naming(path):
        if real.exists() and not real.is_file():
            raise Error(f"{path}: not a regular file, so it cannot be replaced")
        with tempfile.TemporaryDirectory(dir=real.parent, prefix=".tilery-") as folder:
            draft = Path(folder, path.name)
            yield draft
            if real.exists():
                shutil.copymode(real, draft)
            draft.replace(real)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", "backslashreplace")

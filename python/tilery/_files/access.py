"""The one way to read a user's file, and to write one: whole or not at all, and losing nothing."""

import itertools
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilery._core import Error
from tilery._files.drafts import discarding, hidden_name

MAX_TEXT_BYTES = 512 << 20


@dataclass
class _Command:
    """The files that one command has read so far, and those that it will write."""

    inputs: list[Path] = field(default_factory=list)
    outputs: list[Path] = field(default_factory=list)


_running: ContextVar[_Command] = ContextVar("running")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turns the system's errors into ours."""
    try:
        yield
    except OSError as error:
        raise Error(f"{path}: {error.strerror or error}") from None


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises RuntimeError for a loop of links.


def _is_same_file(a: Path, b: Path) -> bool:
    try:
        return a.samefile(b)
    except OSError:  # One is yet to be made.
        return _real(a) == _real(b)


def _keep_apart(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    for output, source in itertools.product(outputs, inputs):
        if _is_same_file(output, source):
            raise Error(f"{output}: the output would replace the input {source}; name another file")


def _require_writable(path: Path, name: Path) -> None:
    # Neither a rename nor the superuser is stopped by the mode, so it is looked at here.
    if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise Error(f"{name}: is read-only; name another output, or make it writable")


def _require_replaceable(path: Path) -> None:
    with naming(path):
        try:
            mode = path.stat().st_mode
        except FileNotFoundError:
            if not _real(path).parent.is_dir():
                raise Error(f"{path}: the folder does not exist") from None
            return
        if not stat.S_ISREG(mode):
            raise Error(f"{path}: not a regular file, so it cannot be replaced")
        _require_writable(path, path)


def require_folder(folder: Path) -> None:
    """Refuses a folder that can be neither written in nor made."""
    real = _real(folder)
    with naming(folder):
        nearest = next(path for path in (real, *real.parents) if os.path.lexists(path))
        if not nearest.is_dir():
            problem = "already exists" if nearest == real else "a file is in the way of this path"
            raise Error(f"{folder}: {problem}; name a folder")
        _require_writable(nearest, folder)


def require_vacant(folder: Path) -> None:
    """Refuses what `filling` would, so that a caller can ask before it does the work."""
    require_folder(folder)
    with naming(folder):
        if folder.exists() and (held := next(folder.iterdir(), None)):
            raise Error(
                f"{folder}: already exists, and holds {held.name}; name a new or an empty folder"
            )


@contextmanager
def guarding(outputs: Iterable[Path]) -> Iterator[None]:
    """Runs one command, in which no file that is read may also be written.

    Naming its output files here has a bad one refused before any work is done.
    """
    command = _Command()
    for output in outputs:
        _require_replaceable(output)
        if any(_is_same_file(output, other) for other in command.outputs):
            raise Error(f"{output}: two outputs would be this one file; name another")
        command.outputs.append(output)
    token = _running.set(command)
    try:
        yield
    finally:
        _running.reset(token)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Every read of a user's file happens inside this block."""
    command = _running.get(_Command())
    _keep_apart(command.outputs, [path])
    command.inputs.append(path)
    with naming(path):
        yield


def read_bytes(path: Path, limit: int) -> bytes:
    with reading(path), path.open("rb") as file:
        data = b"" if os.fstat(file.fileno()).st_size > limit else file.read(limit + 1)
        if len(data) > limit or file.read(1):
            raise Error(f"{path}: the file is larger than the limit of {limit:,} bytes")
        return data


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if members.setdefault(key, value) is not value and members[key] != value:
            raise ValueError(f"the key {key[:40]!r} is given twice, with different values")
    return members


def parse_json(text: str, source: object, *, last_key_wins: bool = False) -> Any:
    """`last_key_wins` is for the files of another library, which reads them so."""
    try:
        return json.loads(text, object_pairs_hook=None if last_key_wins else _without_repeats)
    except (ValueError, RecursionError) as error:
        raise Error(f"{source}: not valid JSON: {error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an empty file to write, which becomes `path` only if the block succeeds.

    A file that was there keeps its mode and owner, and a symbolic link is written through.
    """
    _keep_apart([path], _running.get(_Command()).inputs)
    _require_replaceable(path)
    real = _real(path)
    scratch = hidden_name(real.parent)
    with naming(path), discarding([scratch]):
        scratch.mkdir(mode=0o700)
        draft = scratch / path.name
        draft.touch()
        old = (real if real.exists() else draft).stat()
        yield draft
        with suppress(OSError):  # Only the superuser may give a file away.
            os.chown(draft, old.st_uid, old.st_gid)
        draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(real)


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yields an empty folder to write in, whose contents reach `folder` only if the block succeeds.

    `folder` must be new or empty. An empty one is filled in place, so it keeps its mode and owner.
    """
    require_vacant(folder)
    real = _real(folder)
    in_place = real.exists()
    draft = hidden_name(real if in_place else real.parent)
    unfinished = [draft]
    with naming(folder), discarding(unfinished):
        draft.mkdir(parents=True)
        yield draft
        if not in_place:
            draft.rename(real)
            return
        if list(real.iterdir()) != [draft]:
            raise Error(f"{folder}: something else has been written there meanwhile")
        for entry in list(draft.iterdir()):
            unfinished.append(real / entry.name)
            entry.rename(real / entry.name)
        del unfinished[1:]


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8")


def add_text(path: Path, text: str) -> Path:
    """Writes beside what is there: to name.ext, or name-2.ext, and so on. Returns which.

    A file that already holds this very text is not written again.
    """
    data, candidate = text.encode(), path
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(2):
            if not os.path.lexists(candidate):
                write_text(candidate, text)
                break
            is_as_long = candidate.is_file() and candidate.stat().st_size == len(data)
            if is_as_long and candidate.read_bytes() == data:
                break
            candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate

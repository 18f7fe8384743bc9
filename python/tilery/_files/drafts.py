"""Unfinished work, which is removed however the writing of it ends."""

import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

_STOPS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)

_unfinished: dict[int, list[Path]] = {}  # The paths of each block that is open.
os.register_at_fork(after_in_child=_unfinished.clear)  # Ending a worker must not remove them.


def _remove(paths: list[Path]) -> None:
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            path.unlink()


def _stop(number: int, _: object) -> None:
    for paths in list(_unfinished.values()):
        _remove(paths)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # A container's first process survives its own signal.


@contextmanager
def discarding(paths: list[Path]) -> Iterator[None]:
    """Removes what `paths` holds when the block ends, even if a signal ends the process.

    A signal that the program handles or ignores is left to it.
    """
    may_handle = threading.current_thread() is threading.main_thread()
    fatal = [n for n in _STOPS if may_handle and signal.getsignal(n) == signal.SIG_DFL]
    _unfinished[id(paths)] = paths
    try:
        for number in fatal:
            signal.signal(number, _stop)
        yield
    finally:
        _remove(paths)
        _unfinished.pop(id(paths), None)
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def hidden_name(folder: Path) -> Path:
    return folder / f".tilery-{token_hex(8)}"

"""Build products, kept under the hash of all that went into them."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from tilery._files.access import naming

_KEPT_SECONDS = 14 * 24 * 3600


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _root() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilery"
    return Path(os.environ.get("TILERY_CACHE") or usual).absolute() / "emulate-builds"


@cache
def _forget_old(root: Path) -> None:
    for entry in root.glob("build-*"):
        with suppress(OSError):  # Another process may be at it too.
            if entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
                shutil.rmtree(entry)


def cached(key: str, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills, now or on an earlier run. It appears whole or not at all."""
    root = _root()
    entry = root / f"build-{key}"
    with naming(root):
        if entry.is_dir():
            os.utime(entry)
            return entry
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        _forget_old(root)
        with tempfile.TemporaryDirectory(prefix="build-draft-", dir=root) as scratch:
            draft = Path(scratch) / "entry"
            draft.mkdir()
            build(draft)
            try:
                draft.rename(entry)
            except OSError:
                if not entry.is_dir():  # Or else another process was quicker.
                    raise
    return entry

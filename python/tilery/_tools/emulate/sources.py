"""Follows #include lines, to learn what a source depends on without a compiler."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tilery._files.access import read_bytes
from tilery._tools.emulate.cache import digest

_MAX_BYTES = 64 << 20
_INCLUDE = re.compile(r'(?:^\s*#\s*include(?:_next)?|__has_include\s*\()\s*([<"])([^">\n]+)', re.M)
_COMPUTED_INCLUDE = re.compile(r"^\s*#\s*include\s+\w", re.M)
_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.S)


def read_source(path: Path) -> str:
    return read_bytes(path, _MAX_BYTES).decode("utf-8-sig", "surrogateescape")


@dataclass
class Closure:
    """Some files and all that they may include. Conditions are ignored, so it errs on more."""

    texts: dict[Path, str] = field(default_factory=dict)
    unresolved: set[str] = field(default_factory=set)  # The vendor's headers, and the system's.

    @cached_property
    def code(self) -> str:
        """All of the text, less its comments."""
        return "\n".join(_COMMENT.sub(lambda m: m[1] or " ", t) for t in self.texts.values())

    @cached_property
    def key(self) -> str:
        # What a macro includes is unknown, so no earlier build can be trusted.
        is_open = any(map(_COMPUTED_INCLUDE.search, self.texts.values()))
        return digest(self.texts, os.urandom(16) if is_open else None)


def closure_of(roots: Iterable[Path], folders: Sequence[Path]) -> Closure:
    closure, waiting = Closure(), list(roots)
    while waiting:
        path = waiting.pop(0)
        if path in closure.texts:
            continue
        closure.texts[path] = text = read_source(path)
        for bracket, name in _INCLUDE.findall(text):
            places = [path.parent, *folders] if bracket == '"' else folders
            found = next((p / name for p in places if os.path.isfile(p / name)), None)  # noqa: PTH113
            if found is None:
                closure.unresolved.add(name)
            else:
                waiting.append(found.resolve())
    return closure

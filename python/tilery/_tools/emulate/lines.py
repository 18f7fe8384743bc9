"""Turns the runner's addresses into the author's source lines, and buffers' names."""

import json
import re
from pathlib import Path

from tilery._tools.emulate import toolchain
from tilery._tools.emulate.diagnostics import short_path
from tilery._tools.emulate.sources import read_source

# See cann/runner/sites.hpp.
_PLACEHOLDER = re.compile(r"\{(line|buffer) (\[[0-9,]*\])\}")
_NOT_THE_AUTHORS = re.compile(r"/tilery_cann/|/include/c\+\+/|/tilery_(launch\.cpp|first\.h)$")
_BUFFER = re.compile(r"InitBuffer\s*\(\s*(?:this\s*->\s*)?([^,]+?)\s*,")


def _two_lines(path: str, line: int) -> list[str]:
    """A #line directive may name a file, or a line, that is not there."""
    lines = read_source(Path(path)).split("\n") if Path(path).is_file() else []
    return [*lines[line - 1 : line + 1], "", ""][:2]


def _is_the_authors(path: str, line: int) -> bool:
    """A tiling field's setter is ours, though it has the line of the author's macro."""
    is_ours = _NOT_THE_AUTHORS.search(path)
    return not is_ours and "TILING_DATA_FIELD_DEF" not in _two_lines(path, line)[0]


class Lines:
    def __init__(self, module: Path, folder: Path, entry_place: str) -> None:
        """`entry_place` stands for what happens at none of the author's lines."""
        self.entry_place = entry_place
        self._module = module
        self._folder = folder
        self._places: dict[int, tuple[str, int] | None] = {}

    def _look_up(self, offsets: set[int]) -> None:
        if not (new := sorted(offsets - self._places.keys())):
            return
        asked = "".join(f"{offset:#x}\n" for offset in new)
        answers = toolchain.run_tool("addr2line", ["-a", "-i", "-e", self._module], asked).stdout
        self._places |= dict.fromkeys(new)
        for offset, answer in zip(new, re.split(r"(?m)^0x\w+\n", answers)[1:], strict=False):
            for path, line in re.findall(r"(?m)^(/.*):([1-9][0-9]*)", answer):
                if self._places[offset] is None and _is_the_authors(path, int(line)):
                    self._places[offset] = (path, int(line))

    def _word(self, match: re.Match[str]) -> str:
        place = next(
            filter(None, (self._places.get(offset) for offset in json.loads(match[2]))), None
        )
        if place is None:
            return self.entry_place
        path, line = place
        where = f"{short_path(path, self._folder)}:{line}"
        if match[1] == "line":
            return where
        own, following = _two_lines(path, line)
        named = _BUFFER.search(f"{own} {following}")
        return named[1] if named and own.count("InitBuffer") == 1 else f"the buffer of {where}"

    def fill(self, texts: list[str]) -> list[str]:
        stacks = {stack for text in texts for _, stack in _PLACEHOLDER.findall(text)}
        self._look_up({offset for stack in stacks for offset in json.loads(stack) if offset})
        return [_PLACEHOLDER.sub(self._word, text) for text in texts]

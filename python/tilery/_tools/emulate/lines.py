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


class Lines:
    def __init__(self, module: Path, folder: Path) -> None:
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
                if self._places[offset] is None and not _NOT_THE_AUTHORS.search(path):
                    self._places[offset] = (path, int(line))

    def _word(self, match: re.Match[str]) -> str:
        place = next(
            filter(None, (self._places.get(offset) for offset in json.loads(match[2]))), None
        )
        if place is None:
            return "the kernel's launch" if self._module.stem == "kernel" else "the host code"
        path, line = place
        where = f"{short_path(path, self._folder)}:{line}"
        if match[1] == "line":
            return where
        statement = " ".join(read_source(Path(path)).split("\n")[line - 1 : line + 1])
        named = _BUFFER.search(statement)
        return named[1] if named else f"the buffer of {where}"

    def fill(self, texts: list[str]) -> list[str]:
        stacks = {stack for text in texts for _, stack in _PLACEHOLDER.findall(text)}
        self._look_up({offset for stack in stacks for offset in json.loads(stack) if offset})
        return [_PLACEHOLDER.sub(self._word, text) for text in texts]

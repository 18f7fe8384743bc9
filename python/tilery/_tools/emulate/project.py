"""An operator's folder, in the vendor's layout: which of its files serve one chip."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tilery._core import Error
from tilery._tools.emulate.chips import Chip
from tilery._tools.emulate.settings import Settings
from tilery._tools.emulate.sources import read_source

_SUFFIXES = (".cpp", ".cc", ".cxx")
_NOT_BUILT = re.compile(r"op_api|config|tests?|build\w*|aclnn_.*|\..*")
_INFERENCE = re.compile(r"\.\s*Infer(Shape|DataType|OutDataType\w+)\s*\(")
_REGISTER_ARCHS = (3510, 5102)
_MAX_ANCESTORS = 4


def plain_name(name: str) -> str:
    """What AddCustom and add_custom have in common."""
    return name.replace("_", "").lower()


@dataclass(frozen=True)
class Project:
    folder: Path
    chip: Chip
    settings: Settings

    def __post_init__(self) -> None:
        if not (self.folder / "op_host").is_dir():
            raise Error(f"{self.folder}: has no op_host/; name the folder of one operator")

    def is_for_another_chip(self, folder: Path) -> bool:
        """Folders such as arch35/ and ascend910b/ hold what only some chips are built from."""
        if re.fullmatch(r"ascend\d\w*", folder.name):
            return folder.name != self.chip.family.lower()
        if not re.fullmatch(r"arch\d\d", folder.name):
            return False
        has_registers = self.chip.arch in _REGISTER_ARCHS
        own = "arch35" if has_registers else f"arch{self.chip.arch // 100}"
        if has_registers or (folder.parent / own).is_dir():
            return folder.name != own
        return folder.name == "arch35"

    def _sources_under(self, folder: Path) -> list[Path]:
        found = []
        for path in sorted(folder.glob("*")):
            if _NOT_BUILT.fullmatch(path.name):
                continue
            if path.is_dir() and not path.is_symlink() and not self.is_for_another_chip(path):
                found += self._sources_under(path)
            elif path.suffix in _SUFFIXES:
                found.append(path)
        return found

    def host_sources(self) -> list[Path]:
        """Of a folder with many operators, only those that name the chosen one."""
        sources = self._sources_under(self.folder / "op_host")
        if self.settings.op is None:
            return sources
        named = re.compile(
            rf"(OP_ADD|IMPL_OP\w*|REGISTER\w*)\s*\(\s*\"?{re.escape(self.settings.op)}\b"
        )
        return [path for path in sources if named.search(read_source(path))] or sources

    def shared_sources(self) -> list[Path]:
        """What the operators of one of the vendor's repositories may all call."""
        return (
            self._sources_under(self._repository / "common/src/op_host") if self._repository else []
        )

    def graph_sources(self) -> list[Path]:
        """Those that register inference. The others need the graph engine."""
        sources = self._sources_under(self.folder / "op_graph")
        return [
            path for path in sources if "infer" in path.name or _INFERENCE.search(read_source(path))
        ]

    def kernel_source(self, names: list[str]) -> Path | None:
        """The file with the first of these names, or else the only one with a kernel in it."""
        sources = self._sources_under(self.folder / "op_kernel")
        sources.sort(key=lambda path: -len(path.parts))  # A chip's own folder comes first.
        for name in map(plain_name, names):
            for path in sources:
                if plain_name(path.stem) == name:
                    return path
        kernels = [path for path in sources if "__global__" in read_source(path)]
        if len(kernels) > 1:
            listed = ", ".join(path.name for path in kernels)
            raise Error(f"{self.folder}: none of the kernels {listed} is named after {names[-1]}")
        return kernels[0] if kernels else None

    @cached_property
    def _repository(self) -> Path | None:
        ancestors = self.folder.parents[:_MAX_ANCESTORS]
        return next((path for path in ancestors if (path / "common/inc").is_dir()), None)

    @cached_property
    def include_folders(self) -> list[Path]:
        """The user's, the operator's own, and those that the vendor's repositories share."""
        folders = [folder.resolve() for folder in self.settings.include]
        for side in (self.folder / "op_host", self.folder / "op_kernel"):
            folders += [side, *(p for p in side.glob("arch??") if not self.is_for_another_chip(p))]
        folders.append(self.folder)
        if self._repository is None:
            return folders
        common = self._repository / "common/inc"
        parts = sorted(filter(Path.is_dir, common.iterdir()))
        return [*folders, common, self._repository, self.folder.parent, *parts]

    def neighbour_kernels(self, name: str) -> Path | None:
        """The vendor installs kernels side by side, so one may include "../other/file.h"."""
        for pattern in (f"../{name}/op_kernel", f"../../*/{name}/op_kernel"):
            if found := sorted(self.folder.glob(pattern)):
                return found[0].resolve()
        return None

    def compiler_flags(self) -> list[str]:
        defines = [f"-D{macro}" for macro in self.settings.define]
        return [*defines, *(f"-I{folder}" for folder in self.include_folders)]

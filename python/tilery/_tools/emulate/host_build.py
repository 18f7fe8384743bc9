"""Builds an operator's host sources into one module."""

import json
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilery._core import Error
from tilery._files.libraries import PACKAGE
from tilery._tools.emulate import toolchain
from tilery._tools.emulate.cache import cached, digest
from tilery._tools.emulate.errors import BuildError
from tilery._tools.emulate.project import Project
from tilery._tools.emulate.sources import Closure, closure_of, read_source
from tilery._tools.emulate.vendor_paths import write_vendor_headers

# Debug information gives the names of a plain tiling struct's fields.
_FLAGS = (*toolchain.FLAGS, "-g", f"-I{toolchain.HEADERS}")
_OURS = PACKAGE / "include"
_OUR_LIBRARY = (f"-L{PACKAGE}/lib", f"-Wl,-rpath,{PACKAGE}/lib", "-ltilery")


@dataclass(frozen=True)
class HostModule:
    path: Path
    left_out: list[str]  # Why each source that the operator can do without did not build.


def _closure(project: Project, sources: Sequence[Path]) -> Closure:
    return closure_of(sources, [*project.include_folders, _OURS])


def _uses_tilery(closure: Closure) -> bool:
    return any(path.is_relative_to(_OURS.resolve()) for path in closure.texts)


def _precompiled(standard: str, folder: Path) -> Path:
    def build(out: Path) -> None:
        header = toolchain.HEADERS / "tilery_cann/host.hpp"
        (out / "host.hpp").write_text('#include "tilery_cann/host.hpp"\n')
        toolchain.gxx(
            [standard, *_FLAGS, "-xc++-header", header, "-o", out / "host.hpp.gch"], folder
        )

    return cached(digest(toolchain.identity(), standard), build) / "host.hpp"


def _compile(project: Project, source: Path) -> Path:
    closure = _closure(project, [source])
    standard = "-std=gnu++20" if _uses_tilery(closure) else "-std=gnu++17"
    flags = [standard, *project.compiler_flags(), *_FLAGS, f"-I{_OURS}"]

    def build(out: Path) -> None:
        with tempfile.TemporaryDirectory(dir=out) as vendor:
            write_vendor_headers(Path(vendor), closure.unresolved)
            first = ["-include", _precompiled(standard, project.folder), f"-I{vendor}"]
            toolchain.gxx(
                [*flags, *first, "-c", "-xc++", source, "-o", out / "o.o"], project.folder
            )

    return cached(digest(toolchain.identity(), flags, closure.key), build) / "o.o"


def _lenders(project: Project, sources: list[Path]) -> list[Path]:
    """The sources beside each included header, since operators borrow from one another."""
    found = project.shared_sources()
    while True:
        folders = {header.parent for header in _closure(project, sources + found).texts}
        more = {
            path
            for folder in folders
            if not {"op_kernel", "op_api"}.intersection(folder.parts[-2:])
            and not project.is_for_another_chip(folder)
            for path in folder.glob("*.cpp")
        }.difference(sources, found)
        if not more:
            return found
        found += sorted(more)


def _defining(link_errors: str, sources: list[Path]) -> list[Path]:
    """Those that seem to define what the linker misses."""
    missing = re.findall(r"undefined reference to `(?:\w+ for )?(?:\w+::)*~?(\w+)", link_errors)
    definition = re.compile(
        rf"\b({'|'.join(set(missing))})(::\w+)?\s*\([^;{{}}]*\)[^;{{}}()]*[{{:]"
    )
    return [path for path in sources if missing and definition.search(read_source(path))]


def _build(project: Project, needed: list[Path], optional: list[Path]) -> HostModule:
    lenders = _lenders(project, needed + optional)
    closure = _closure(project, needed + optional + lenders)
    libraries = [*toolchain.LINK_FLAGS, *(_OUR_LIBRARY if _uses_tilery(closure) else ())]

    def build(out: Path) -> None:
        objects = [_compile(project, source) for source in needed]
        left_out, waiting, wanted = [], lenders, optional
        link = [*libraries, "-o", out / "host.so"]
        while True:
            for source in wanted:
                try:  # The operator's own come last, so that its registrations win.
                    objects.insert(0, _compile(project, source))
                except BuildError as error:
                    left_out.append(str(error).removeprefix("emulate: "))
            strict = toolchain.run_tool("g++", [*objects, *link, "-Wl,-z,defs"])
            if not (wanted := _defining(strict.stderr, waiting)):
                break
            waiting = [source for source in waiting if source not in wanted]
        if strict.returncode != 0:
            toolchain.gxx([*objects, *link], project.folder)
        (out / "left_out.json").write_text(json.dumps(left_out))

    key = digest(toolchain.identity(), project.compiler_flags(), needed, optional, closure.key)
    folder = cached(key, build)
    return HostModule(folder / "host.so", json.loads((folder / "left_out.json").read_text()))


def build_host(project: Project) -> HostModule:
    sources = [path.resolve() for path in project.host_sources()]
    if not sources:
        raise Error(f"{project.folder}: op_host/ has no C++ source for {project.chip.name}")
    # A file's name can tie it to the newest chips, as a folder's does.
    foreign = project.is_for_another_chip(project.folder / "op_host/arch35")
    optional = [path for path in sources if foreign and "arch35" in path.name]
    # Tiling comes first, since that is where an operator turns out to be out of scope.
    needed = sorted(set(sources) - set(optional), key=lambda p: ("tiling" not in p.name, p))
    return _build(project, needed, optional + project.graph_sources())


def build_header(project: Project, header: Path) -> HostModule:
    """A kernel's header as host code, to learn what it declares."""
    return _build(project, [header], [])

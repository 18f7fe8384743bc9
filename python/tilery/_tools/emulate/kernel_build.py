"""Builds an operator's kernel, for one case's dtypes and key."""

import re
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from tilery._tools.emulate import toolchain
from tilery._tools.emulate.cache import cached, digest
from tilery._tools.emulate.diagnostics import short_path
from tilery._tools.emulate.dtypes import BY_CODE, DType
from tilery._tools.emulate.errors import BuildError
from tilery._tools.emulate.fields import Layout
from tilery._tools.emulate.project import Project, plain_name
from tilery._tools.emulate.sources import closure_of
from tilery._tools.emulate.vendor_paths import write_vendor_headers

# The thread sanitizer's hooks are the runner's own, and show it every load and store.
_FLAGS = (
    *toolchain.FLAGS,
    *("-std=gnu++17", "-g1", "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"),
    *("-fno-threadsafe-statics", "-fno-exceptions", f"-I{toolchain.HEADERS}"),
)
_CORE_VERSIONS = {1001: 100, 2002: 200, 2201: 220, 3510: 310, 5102: 310}
_ENTRY = re.compile(
    r"(template\s*<[^;{}]*>[^;{}]*?)?\b__global__\b[^;{}]*?\bvoid\s+(?:__\w+\s+)*(\w+)\s*\("
)
_REGISTERED = re.compile(
    r"(?:REGISTER_TILING_DEFAULT|TILING_STRUCT_SEL)\s*\(\s*([\w:]+)\s*\)"
    r'|REGISTER_TILING_FOR_TILINGKEY\s*\(\s*"[^"]*"\s*,\s*([\w:]+)'
)
_NEEDS_CONSTANT_KEY = re.compile(r"TILING_KEY_VAR|(constexpr|#\s*(el)?if)[^;{\n]*TILING_KEY_IS")


def unpack_key(key: int, fields: list[dict[str, Any]]) -> list[str] | None:
    """The kernel's template arguments, or None if the key stands for none."""
    arguments = []
    for field in fields:
        key, stored = divmod(key, 1 << field["bits"])
        if stored >= len(field["values"]) > 0 or (field["is_type"] and stored not in BY_CODE):
            return None
        value = field["values"][stored] if field["values"] else stored
        number = f"tilery::cann::KeyArgument<{value}ULL>{{}}"
        arguments.append(BY_CODE[value].cpp if field["is_type"] else number)
    return arguments if key == 0 else None


def _nested_first(layout: Layout) -> Iterator[Layout]:
    for member in layout["members"]:
        if member["nested"]:
            yield from _nested_first(member["nested"])
    yield layout


def _plain_struct(layout: Layout) -> str:
    members = []
    for member in layout["members"]:
        kind, bits = member["kind"], 8 * member["size"]
        scalars = {"i": f"int{bits}_t", "u": f"uint{bits}_t", "b": "bool"}
        scalars["f"] = "float" if bits == 32 else "double"
        cpp = f"alignas(8) {member['nested']['name']}" if kind == "s" else scalars[kind]
        length = f"[{member['count']}]" if member["count"] else ""
        members.append(f"{cpp} {member['name']}{length};")
    return f"struct alignas(8) {layout['name']} {{ {' '.join(members)} }};"


class Kernel:
    def __init__(self, project: Project, source: Path, entry_names: list[str]) -> None:
        self._project = project
        self._source = source
        self._entry_names = entry_names
        self._built: dict[str, Path | BuildError] = {}
        self._folders = list(project.include_folders)
        self._closure = closure_of([source], self._folders)
        self._find_neighbours()

    def _find_neighbours(self) -> None:
        """Adds an include folder beside which other operators' kernels are linked."""
        links: dict[str, Path] = {}

        def link(out: Path) -> None:
            (out / "-/-").mkdir(parents=True)
            for name, folder in links.items():
                (out / "-" / name).symlink_to(folder)
                (out / name).symlink_to(folder)

        while True:
            paths = (re.match(r"(?:\.\./){1,2}(\w+)/", name) for name in self._closure.unresolved)
            names = sorted({path[1] for path in paths if path} - set(links))
            found = {name: f for name in names if (f := self._project.neighbour_kernels(name))}
            if not found:
                return
            links |= found
            self._folders = [*self._project.include_folders, cached(digest(links), link) / "-/-"]
            self._closure = closure_of([self._source], self._folders)

    @cached_property
    def _entry(self) -> tuple[str, bool]:
        found = _ENTRY.findall(self._closure.code)
        entries = {name: any(head for head, other in found if other == name) for _, name in found}
        wanted = [plain_name(name) for name in (*self._entry_names, self._source.stem)]
        named = [name for plain in wanted for name in entries if plain_name(name) == plain]
        if not named and len(entries) != 1:
            raise BuildError(f"{self._source}: has no __global__ function named after the operator")
        name = (named or list(entries))[0]
        return name, entries[name]

    @cached_property
    def entry_place(self) -> str:
        """Such as "op_kernel/add.cpp:12", for a finding about what no line does."""
        head = re.compile(rf"\bvoid\s+(?:__\w+\s+)*{self._entry[0]}\s*\(")
        for path, text in self._closure.texts.items():
            if found := head.search(text):
                line = text.count("\n", 0, found.end()) + 1
                return f"{short_path(path, self._project.folder)}:{line}"
        return short_path(self._source, self._project.folder)

    @property
    def is_template(self) -> bool:
        return self._entry[1]

    def key_header(self) -> Path | None:
        texts = self._closure.texts.items()
        return next((path for path, text in texts if "ASCENDC_TPL_ARGS_DECL" in text), None)

    def _tiling_struct(self, host_struct: str) -> str:
        """What GET_TILING_DATA declares: the kernel's registered struct, or else the host's."""
        registered: list[str] = [a or b for a, b in _REGISTERED.findall(self._closure.code)]
        bare = host_struct.rpartition("::")[2]
        same = [name for name in registered if name.rpartition("::")[2] == bare]
        return (same or registered or [host_struct])[0]

    def _preamble(
        self, dtypes: dict[str, DType], key: int, layouts: list[Layout], host_struct: str
    ) -> str:
        """What the vendor's build defines. Only what is used, so that cases can share a build."""
        code, arch = self._closure.code, self._project.chip.arch
        macros: dict[str, object] = {"__NPU_ARCH__": arch}
        macros["__CCE_AICORE__"] = _CORE_VERSIONS.get(arch, 300)
        if arch == 2201:
            macros["__DAV_C220_VEC__"] = 1
        if re.search(r"\b(ORIG_)?DTYPE_", code + " ".join(("", *self._project.settings.define))):
            for name, dtype in dtypes.items():
                macros[f"DTYPE_{name.upper()}"] = dtype.cpp
                macros[f"ORIG_DTYPE_{name.upper()}"] = dtype.code
        if "<<<" in code:  # The vendor's own CPU mode skips a launch from the host by these names.
            macros |= {"ASCENDC_CPU_DEBUG": 1, "__CCE_KT_TEST__": 1}
        if _NEEDS_CONSTANT_KEY.search(code):
            macros["TILING_KEY_VAR"] = f"{key}ULL"
        if re.search(r"\bGET_TILING_DATA\b", code):
            macros["TILERY_TILING_STRUCT"] = self._tiling_struct(host_struct)
        structs = {
            layout["name"]: _plain_struct(layout)
            for outer in layouts
            for layout in _nested_first(outer)
            if layout["name"] != "TCubeTiling"
            and not re.search(rf"\b(struct|class)\s+{layout['name']}\s*[{{:]", code)
        }
        defines = [
            f"#define {name} {value}" for name, value in macros.items() if name.isidentifier()
        ]
        return "\n".join([*defines, '#include "tilery_cann/device.hpp"', *structs.values(), ""])

    def _compile(self, preamble: str, launcher: str) -> Path:
        project = self._project
        flags = [*project.compiler_flags(), f"-I{self._folders[-1]}", *_FLAGS]

        def build(out: Path) -> None:
            with tempfile.TemporaryDirectory(dir=out) as name:
                scratch = Path(name)
                write_vendor_headers(scratch, self._closure.unresolved)
                (scratch / "tilery_first.h").write_text(preamble)
                (scratch / "tilery_launch.cpp").write_text(launcher)
                first = ["-include", scratch / "tilery_first.h", "-include", self._source]
                files = [scratch / "tilery_launch.cpp", "-o", scratch / "kernel.o"]
                toolchain.gxx([*flags, f"-I{scratch}", *first, "-c", *files], project.folder)
                link = [scratch / "kernel.o", *toolchain.LINK_FLAGS, "-o", out / "kernel.so"]
                toolchain.gxx(link, project.folder)

        key = digest(toolchain.identity(), flags, self._closure.key, preamble, launcher)
        return cached(key, build) / "kernel.so"

    def build(
        self,
        *,
        dtypes: dict[str, DType],
        key: int,
        template_arguments: list[str],
        layouts: list[Layout],
        host_struct: str,
    ) -> Path:
        preamble = self._preamble(dtypes, key, layouts, host_struct)
        entry = self._entry[0] + (f"<{', '.join(template_arguments)}>" if self.is_template else "")
        launcher = f"TILERY_CANN_LAUNCH({entry})\n"
        if (variant := preamble + launcher) not in self._built:
            try:
                self._built[variant] = self._compile(preamble, launcher)
            except BuildError as error:  # A sweep would meet it again and again.
                self._built[variant] = error
        if isinstance(built := self._built[variant], BuildError):
            raise built
        return built

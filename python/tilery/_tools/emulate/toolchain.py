"""g++ and its tools, and the stand-in that ships in the package."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tilery._core import Error
from tilery._files.libraries import PACKAGE
from tilery._tools.emulate.cache import digest
from tilery._tools.emulate.diagnostics import explain
from tilery._tools.emulate.errors import BuildError

HEADERS = (PACKAGE / "cann/include").resolve()
RUNNER = PACKAGE / "cann/lib/tilery_cann_runner"

# Without optimisation, builds are quick and every access has its own line. Operators are written
# for another compiler, so g++ forgives what it can.
FLAGS = (
    *("-O0", "-fPIC", "-fno-omit-frame-pointer", "-fwrapv", "-ffp-contract=off", "-fsigned-char"),
    *("-w", "-fpermissive", "-Wno-narrowing", "-fmax-errors=12", "-fdiagnostics-color=never"),
)

# A function that no source defines is a fault only once it is called.
LINK_FLAGS = ("-shared", "-Wl,-z,lazy", "-Wl,-Bsymbolic", f"-L{RUNNER.parent}", "-ltilery_cann")

_MAX_SECONDS = 900


def _find(tool: str) -> str:
    if (path := shutil.which(tool)) is None:
        raise Error(f"emulate: {tool} is not on the PATH; install g++, which brings it")
    return path


@cache
def identity() -> str:
    """Changes with the compiler, the stand-in, or the code that drives them."""
    if not RUNNER.is_file():
        raise Error(f"emulate: {RUNNER} is missing; install tilery with pip")
    compiler = Path(_find("g++")).resolve()
    ours = sorted([*HEADERS.rglob("*.hpp"), *Path(__file__).parent.glob("*.py")])
    return digest(compiler, compiler.stat().st_mtime_ns, HEADERS, *map(Path.read_bytes, ours))


def run_tool(
    tool: str, arguments: Sequence[object], feed: str = ""
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [_find(tool), *map(str, arguments)],
            input=feed,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            env=os.environ | {"LC_ALL": "C", "DEBUGINFOD_URLS": ""},
            timeout=_MAX_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BuildError(f"emulate: {tool} did not end in {_MAX_SECONDS} seconds") from None


def gxx(arguments: Sequence[object], folder: Path) -> None:
    """`folder` is the operator's, from which an error names its file."""
    if (result := run_tool("g++", arguments)).returncode != 0:
        raise explain(result.stderr, folder)

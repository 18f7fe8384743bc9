"""Starts a llama.cpp program with the plug-in."""

import os
import re
import shutil
import signal
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import tilery
from tilery._files.libraries import library_path
from tilery._tools.show.console import print_notice

_INTERPRETER = 3  # ELF's kind of segment that names the dynamic linker.


def _joined(*parts: str | None) -> str:
    return ":".join(filter(None, parts))


def without_plugin() -> dict[str, str]:
    """This process's environment, less a plug-in that the user has put there."""
    environment = dict(os.environ)
    for name in ("LD_PRELOAD", "GGML_BACKEND_PATH"):
        paths = re.split("[: ]" if name == "LD_PRELOAD" else ":", environment.pop(name, ""))
        if others := _joined(*(path for path in paths if "libtilery_ggml" not in path)):
            environment[name] = others
    return environment


def with_plugin() -> dict[str, str]:
    """This process's environment, and the plug-in."""
    preload = library_path("tilery_ggml_preload")
    if ":" in str(preload):
        raise tilery.Error(f"llama: {preload} has a colon in its path, so it cannot be preloaded")
    environment = without_plugin()
    name = str(preload)
    if " " in name:  # LD_PRELOAD is split at spaces too, and LD_LIBRARY_PATH is not.
        name, folder = preload.name, str(preload.parent)
        environment["LD_LIBRARY_PATH"] = _joined(environment.get("LD_LIBRARY_PATH"), folder)
    return environment | {"LD_PRELOAD": _joined(environment.get("LD_PRELOAD"), name)}


def _is_static(program: str) -> bool:
    """Nothing is preloaded into such a program, so the plug-in could not say that it is absent."""
    try:
        with Path(program).open("rb") as file:
            head = file.read(4096)
        first, size, count = struct.unpack_from("<Q14xHH", head, 32)
        kinds = [struct.unpack_from("<I", head, first + i * size)[0] for i in range(count)]
    except (OSError, struct.error, OverflowError):
        return False
    return head.startswith(b"\x7fELF\x02") and _INTERPRETER not in kinds


def become(command: Sequence[str]) -> NoReturn:
    """The program takes this process's place, so its signals and its exit code are its own."""
    if (program := shutil.which(command[0])) is None:
        raise tilery.Error(f"llama: {command[0]} is not a program, here or on the PATH")
    environment = with_plugin() | {"TILERY_LLAMA_PID": str(os.getpid())}
    if _is_static(program):
        print_notice(f"took no weights, since {command[0]} is linked statically")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execve(program, list(command), environment)
    except OSError as error:
        raise tilery.Error(f"llama: {command[0]}: {error.strerror}") from None

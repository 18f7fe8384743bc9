"""The shared libraries that are installed with the package."""

from pathlib import Path

from tilery import _core

PACKAGE = Path(_core.__file__).resolve().parent


def library_path(name: str) -> Path:
    return PACKAGE / "lib" / f"lib{name}.so"

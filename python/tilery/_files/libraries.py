"""The shared libraries that are installed with the package."""

from pathlib import Path

from tilery import _core


def library_path(name: str) -> Path:
    return Path(_core.__file__).parent / "lib" / f"lib{name}.so"

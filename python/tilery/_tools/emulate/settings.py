"""What stays the same through all the cases of one operator."""

from dataclasses import dataclass
from pathlib import Path

from tilery._core import Error

_MOST = 1 << 30


@dataclass(frozen=True)
class Settings:
    op: str | None = None
    include: tuple[Path, ...] = ()
    define: tuple[str, ...] = ()
    auto_sync: bool = True
    padding: int = 32  # Tensors are allocated in multiples of this many bytes.
    timeout: float = 20  # CPU seconds for each step.
    memory: int = 4096  # MiB for each step.

    def __post_init__(self) -> None:
        for name in ("padding", "timeout", "memory"):
            value, kinds = getattr(self, name), int | float if name == "timeout" else int
            if not isinstance(value, kinds) or not 0 < value <= _MOST:
                raise Error(
                    f"emulate: {name} is {value!r}, but must be above 0 and at most {_MOST}"
                )
        for folder in self.include:
            if not folder.is_dir():
                raise Error(f"{folder}: there is no such folder to include")
        if "" in self.define:
            raise Error("emulate: a macro to define is empty, but must be NAME or NAME=VALUE")

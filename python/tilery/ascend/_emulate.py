import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilery._core import Error
from tilery._ops._types import DType, Target

if TYPE_CHECKING:
    from tilery._tools.emulate.results import Emulation

_Path = str | os.PathLike[str]


def emulate(
    folder: _Path,
    inputs: Mapping[str, Any] | None = None,
    *,
    target: Target,
    attrs: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Any] | None = None,
    dtypes: Mapping[str, DType] | None = None,
    formats: Mapping[str, str] | None = None,
    seed: int = 0,
    reference: Callable[..., Any] | None = None,
    tolerance: float | None = None,
    op: str | None = None,
    include: Sequence[_Path] = (),
    define: Sequence[str] = (),
    auto_sync: bool = True,
    padding: int = 32,
    timeout: float = 20,
    memory: int = 4096,
) -> "Emulation":
    """Compiles the Ascend operator in `folder`, and runs its code on this CPU: see docs/emulate.md.

    `inputs` are NumPy arrays by name; an input in `shapes` gets seeded data instead. The result
    has `findings`, `advice` and `outputs`. A case that the operator refuses raises `Error`.
    """
    # These would add to the time of every `import tilery`.
    from tilery._tools.emulate.chips import find_chip
    from tilery._tools.emulate.emulator import Emulator
    from tilery._tools.emulate.settings import Settings
    from tilery._tools.emulate.tensors import Case

    for name, given in {
        "inputs": inputs,
        "attrs": attrs,
        "shapes": shapes,
        "dtypes": dtypes,
        "formats": formats,
    }.items():
        if not isinstance(given, Mapping | None):
            raise Error(f"emulate: {name} is a {type(given).__name__}, but must be a dict by name")
    if isinstance(include, str | os.PathLike) or isinstance(define, str):
        raise Error("emulate: include and define must be lists")
    limits = (padding, timeout, memory)
    settings = Settings(op, tuple(map(Path, include)), tuple(define), auto_sync, *limits)
    rest = (seed, reference, tolerance, formats or {})
    case = Case(inputs or {}, shapes or {}, dtypes or {}, attrs or {}, *rest)
    return Emulator(Path(folder), find_chip(target), settings).run(case)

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
    """Compiles an Ascend operator from its source, and runs it on this CPU.

    It needs g++. The operator's code runs with your rights, and is not in a sandbox.

    Args:
        folder: The operator's folder, which holds `op_host/` and `op_kernel/`.
        inputs: NumPy arrays, by name.
        target: An Ascend chip, as a name, an `.ini` or `.json` file, or a dict.
        attrs: The operator's attributes, by name.
        shapes: Shapes by name. An input that has only a shape gets seeded data.
        dtypes: Dtypes by name. The others come from the first declared combination that fits.
        formats: Formats by name, such as `"NCHW"`, if the host code is not to see the declared one.
        seed: For the seeded data.
        reference: A function that returns the right outputs, as an array, a tuple or a dict. Its
            parameters get the inputs and attributes with their names.
        tolerance: Relative, for floats. The default is 1e-4, or `2**-9` for float16 and `2**-6` for
            bfloat16.
        op: Which operator, if the folder defines several.
        include: More folders to search for headers.
        define: Macros, each as `NAME` or `NAME=VALUE`.
        auto_sync: Whether the vendor's compiler adds synchronisation in your build.
        padding: Tensors are taken to be allocated in multiples of this many bytes.
        timeout: CPU seconds for each step of the operator's code.
        memory: MiB for each step.

    Returns:
        The run. `findings` lists its faults, and `advice` its lesser remarks. `outputs` holds NumPy
            arrays by name. `block_dim`, `tiling_key`, `workspace_bytes` and `fields` are what the
            tiling function set.

    Raises:
        Error: If the operator cannot be built, or refuses the case.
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

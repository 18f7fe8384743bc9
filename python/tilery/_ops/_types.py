"""Names for the annotations of the public calls."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Protocol, TypeAlias, TypeVar


class Array(Protocol):
    """A NumPy array, or a PyTorch tensor on the CPU or a GPU."""

    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...


# Results are of the same kind as the first input.
ArrayT = TypeVar("ArrayT", bound=Array)

Integers: TypeAlias = Sequence[int] | Array
IntegerRows: TypeAlias = Sequence[Sequence[int]] | Array
Floats: TypeAlias = float | Sequence[float] | Array
Size3: TypeAlias = int | Sequence[int]

# A name such as "float32", or NumPy's or PyTorch's dtype.
DType: TypeAlias = object

# "host", "cuda", a name from the catalogue, an .ini or .json file, or a dict: see docs/plans.md.
Target: TypeAlias = str | PathLike[str] | dict[str, Any]

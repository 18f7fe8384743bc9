"""Named tensors in .npz and .safetensors files, and single arrays."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from tilery._arrays import is_bfloat16, numpy_dtype
from tilery._core import Error
from tilery._files.access import naming, replacing

Tensors = dict[str, NDArray[Any]]

# What NumPy and safetensors raise for a damaged file, or for a dtype that NumPy lacks.
_UNREADABLE = (
    AttributeError,
    EOFError,
    MemoryError,
    RuntimeError,
    TokenError,
    TypeError,
    ValueError,
    safetensors.SafetensorError,
    zipfile.BadZipFile,
    zlib.error,
)


def tensor_format(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix not in (".npz", ".safetensors"):
        raise Error(f"{path}: the name must end in .npz or .safetensors")
    return suffix


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    with naming(path):
        try:
            yield
        except _UNREADABLE as error:
            raise Error(f"{path}: cannot be read as {kind}: {error}") from None


def _as_saved(array: NDArray[Any]) -> NDArray[Any]:
    """Undoes the byte order and axis order that a file happens to have."""
    return np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")


def _load(file: Any, name: str) -> NDArray[Any]:
    if file.get_slice(name).get_dtype() == "BF16":
        numpy_dtype("bfloat16")  # Teaches NumPy the name.
    tensor: NDArray[Any] = file.get_tensor(name)
    return tensor


def read_array(path: Path) -> NDArray[Any]:
    with _reading(path, ".npy"), path.open("rb") as file:
        return _as_saved(np.lib.format.read_array(file))


def read_tensors(path: Path) -> Tensors:
    suffix = tensor_format(path)
    with _reading(path, suffix):
        if suffix == ".safetensors":
            with safetensors.safe_open(path, "numpy") as opened:
                return {name: _load(opened, name) for name in opened.keys()}  # noqa: SIM118
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: _as_saved(archive[name]) for name in archive.files}


def read_largest_matrices(path: Path, count: int) -> Tensors:
    """Float matrices from a checkpoint, one of each shape. The other tensors are not loaded."""
    with _reading(path, ".safetensors"), safetensors.safe_open(path, "numpy") as file:
        by_shape: dict[tuple[int, ...], str] = {}
        for name in sorted(file.keys()):
            tensor = file.get_slice(name)
            shape = tuple(tensor.get_shape())
            if len(shape) == 2 and min(shape) > 0 and tensor.get_dtype() in ("F32", "F16", "BF16"):
                by_shape.setdefault(shape, name)
        largest = sorted(by_shape, key=lambda shape: -shape[0] * shape[1])[:count]
        matrices = {by_shape[shape]: _load(file, by_shape[shape]) for shape in largest}
    if not matrices:
        raise Error(f"{path}: holds no float32, float16 or bfloat16 matrix")
    return matrices


def write_tensors(path: Path, tensors: Tensors) -> None:
    suffix = tensor_format(path)
    if suffix == ".npz" and any(map(is_bfloat16, tensors.values())):
        raise Error(f"{path}: .npz cannot hold bfloat16; write a .safetensors file")
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".npz":
            np.savez(file, **tensors)  # type: ignore[arg-type]
        else:
            file.write(safetensors.numpy.save(tensors))

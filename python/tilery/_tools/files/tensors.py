"""Named tensors in .npz and .safetensors files, and single arrays."""

import importlib
import json
import math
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

from tilery._core import Error
from tilery._files.access import reading, replacing

Tensors = dict[str, NDArray[Any]]

# By their names in a safetensors file. Those from bfloat16 on are ml_dtypes' additions to NumPy.
_DTYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}

# What NumPy and safetensors raise for a damaged file.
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
    with reading(path):
        try:
            yield
        except _UNREADABLE as error:
            raise Error(f"{path}: cannot be read as {kind}: {error}") from None


def _as_saved(array: NDArray[Any]) -> NDArray[Any]:
    """Undoes the byte order and axis order that a file happens to have."""
    return np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")


def _list_safetensors(path: Path) -> dict[str, dict[str, Any]]:
    """Each tensor's dtype, shape and offset in the file.

    safetensors checks the header, but cannot make NumPy arrays of 8-bit floats.
    """
    with path.open("rb") as file, safetensors.safe_open(path, "numpy") as checked:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        return {
            name: header[name] | {"offset": file.tell() + header[name]["data_offsets"][0]}
            for name in sorted(checked.keys())
        }


def _load(path: Path, name: str, entry: dict[str, Any]) -> NDArray[Any]:
    if (dtype := _DTYPES.get(entry["dtype"])) is None:
        raise Error(f"{name} is {entry['dtype']}, but must be one of {', '.join(_DTYPES)}")
    if dtype not in np.sctypeDict:
        importlib.import_module("ml_dtypes")  # Slow, so only those who need it wait.
    flat = np.fromfile(path, dtype, math.prod(entry["shape"]), offset=entry["offset"])
    return flat.reshape(entry["shape"])


def read_array(path: Path) -> NDArray[Any]:
    with _reading(path, ".npy"), path.open("rb") as file:
        return _as_saved(np.lib.format.read_array(file))


def read_tensors(path: Path) -> Tensors:
    suffix = tensor_format(path)
    with _reading(path, suffix):
        if suffix == ".safetensors":
            return {name: _load(path, name, e) for name, e in _list_safetensors(path).items()}
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: _as_saved(archive[name]) for name in archive.files}


def read_largest_matrices(path: Path, count: int) -> Tensors:
    """Float matrices from a checkpoint, one of each shape. The other tensors are not loaded."""
    with _reading(path, ".safetensors"):
        entries = _list_safetensors(path)
        by_shape: dict[tuple[int, ...], str] = {}
        for name, entry in entries.items():
            shape = tuple(entry["shape"])
            if len(shape) == 2 and min(shape) > 0 and entry["dtype"] in ("F32", "F16", "BF16"):
                by_shape.setdefault(shape, name)
        largest = sorted(by_shape, key=lambda shape: -shape[0] * shape[1])[:count]
        names = [by_shape[shape] for shape in largest]
        matrices = {name: _load(path, name, entries[name]) for name in names}
    if not matrices:
        raise Error(f"{path}: holds no float32, float16 or bfloat16 matrix")
    return matrices


def _can_hold(suffix: str, dtype: np.dtype[Any]) -> bool:
    if suffix == ".safetensors":
        return dtype.name in _DTYPES.values()
    return dtype.type.__module__ == "numpy"


def write_tensors(path: Path, tensors: Tensors) -> None:
    suffix = tensor_format(path)
    for tensor in tensors.values():
        if not _can_hold(suffix, tensor.dtype):
            other = ".safetensors" if suffix == ".npz" else ".npz"
            raise Error(f"{path}: {suffix} cannot hold {tensor.dtype}; end the name in {other}")
    with replacing(path) as draft:
        if suffix == ".npz":
            with draft.open("wb") as file:
                np.savez(file, **tensors)  # type: ignore[arg-type]
            return
        try:
            safetensors.numpy.save_file({k: _as_saved(t) for k, t in tensors.items()}, draft)
        except safetensors.SafetensorError as error:
            raise Error(f"{path}: {error}") from None

"""NumPy arrays and PyTorch tensors on their way into and out of the C++ module.

PyTorch is never imported here: a caller who has a tensor has imported it already.
"""

import functools
import math
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery._core import Error

_MAX_RANK = 8


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # Takes over a second, so only those who need it wait.

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(name)


def is_bfloat16(array: NDArray[Any]) -> bool:
    return bool(array.dtype.type.__name__ == "bfloat16")


def to_torch(torch: Any, array: NDArray[Any]) -> Any:
    if is_bfloat16(array):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_compiling() -> bool:
    """Whether torch.compile or torch.export is tracing this call, and so needs a registered op."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def from_numbers(op: str, name: str, values: Any) -> NDArray[np.float32]:
    try:
        return np.array(values).astype(np.float32, casting="same_kind")
    except (TypeError, ValueError):
        raise Error(f"{op}: {name} must be an array, a number or a list of numbers") from None


def from_list(op: str, name: str, values: Any, dtype: str) -> Any:
    try:
        array = np.array(values)
    except ValueError:
        raise Error(f"{op}: the rows of {name} must all have the same length") from None
    if array.size > 0 and (array.dtype.kind != "i" or (array.astype(dtype) != array).any()):
        raise Error(f"{op}: {name} must hold only integers that fit {dtype}")
    return array.astype(dtype)


def array_maker(tensor: bool, dtype: str, device: int) -> Callable[[list[int]], Any]:
    """What makes a new tensor, or else a NumPy array, of a given shape."""
    if not tensor:
        return functools.partial(np.empty, dtype=numpy_dtype(dtype))
    torch = sys.modules["torch"]
    place = torch.device("cpu") if device < 0 else torch.device("cuda", device)
    return functools.partial(torch.empty, dtype=getattr(torch, dtype), device=place)


def to_gpu(array: NDArray[Any], device: int) -> Any:
    return sys.modules["torch"].from_numpy(array).cuda(device, non_blocking=True)


def stream_finder() -> Any:
    """From a device's index to its current stream. The public way takes ten times as long."""
    return sys.modules["torch"]._C._cuda_getCurrentRawStream


def device_index(op: str, device: object) -> int:
    """-1 for the CPU."""
    if not (name := re.fullmatch(r"cpu(?::0)?|(cuda)(?::(\d{1,4}))?", str(device))):
        raise Error(f"{op}: device is {device!r}, but must be 'cpu', 'cuda' or 'cuda:N'")
    if not name[1]:
        return -1
    torch = sys.modules.get("torch")
    current = torch.cuda.current_device() if torch and torch.cuda.is_available() else 0
    return int(name[2] or current)


def without_depth(indices: Any) -> Any:
    return sys.modules["torch"].cat([indices[:, :1], indices[:, 2:]], 1)


@functools.cache
def _has_cpp_type(dtype: object) -> bool:
    name = str(getattr(dtype, "name", dtype)).removeprefix("torch.")
    return re.fullmatch(r"bool|u?int(8|16|32|64)|b?float(16|32|64)", name) is not None


def _rows_as_bytes(array: Any) -> Any:
    rows = array.reshape(len(array), math.prod(array.shape[1:]), 1)
    if isinstance(array, np.ndarray):
        return rows.view(np.uint8)
    return rows.detach().resolve_conj().resolve_neg().view(sys.modules["torch"].uint8)


def needs_bytes(rows: Any) -> bool:
    """Whether this is an array of a dtype or a rank that C++ does not take."""
    if not (isinstance(rows, np.ndarray) or _is_tensor(rows)) or rows.ndim == 0:
        return False
    return rows.ndim > _MAX_RANK or not _has_cpp_type(rows.dtype)


def move_as_bytes(op: str, run: Callable[..., Any], rows: Any, out: Any) -> Any:
    """run(rows, out=out), for a call that only copies rows."""
    if getattr(rows.dtype, "hasobject", False) or getattr(rows, "is_quantized", False):
        raise Error(f"{op}: rows of {rows.dtype} are more than their bytes, and cannot be copied")
    if out is None:
        moved = run(_rows_as_bytes(rows))
        return moved.view(rows.dtype).reshape(len(moved), *rows.shape[1:])
    alike = type(out) is type(rows) and (out.dtype, out.shape[1:]) == (rows.dtype, rows.shape[1:])
    if not (
        alike
        and out.ndim > 0
        and (out.is_contiguous() if _is_tensor(out) else out.flags.c_contiguous)
    ):
        raise Error(
            f"{op}: out must be contiguous, with rows of {rows.dtype} {list(rows.shape[1:])}"
        )
    run(_rows_as_bytes(rows), out=_rows_as_bytes(out))
    return out


def forward_only(op: str, results: Any, *inputs: object) -> Any:
    """Ties results to inputs that want gradients, so that a backward pass fails and says why."""
    for value in inputs:
        if getattr(value, "requires_grad", False):
            from tilery._autograd import refuse_backward

            return refuse_backward(op, results, inputs)
    return results

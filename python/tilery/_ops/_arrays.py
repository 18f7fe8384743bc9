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

from tilery import _core
from tilery._core import Error

_MAX_RANK = 8

# What gives the plain tensor in a DTensor, and in a functional collective's result.
_UNWRAPPERS = ("to_local", "wait")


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


def is_traced() -> bool:
    """Whether a tracer, a dispatch mode or a transform of torch.func expects to see every op."""
    torch = sys.modules["torch"]
    state = torch._C
    return bool(
        state._len_torch_dispatch_stack()
        or state._is_tracing()
        or state._are_functorch_transforms_active()
        or (
            state._is_torch_function_mode_enabled()
            and torch._ops._len_torch_dispatch_stack_pre_dispatch()
        )
    )


def is_autocast(array: Any) -> bool:
    """Whether PyTorch's autocast is on for this tensor's device."""
    if not (_is_tensor(array) and (array.is_cpu or array.is_cuda)):
        return False
    return bool(sys.modules["torch"].is_autocast_enabled(array.device.type))


def require_plain(op: str, name: str, array: Any) -> None:
    """Refuses an instance of a subclass whose values are not just what its memory holds."""
    kind = type(array).__name__
    if isinstance(array, np.ndarray):
        if np.ma.is_masked(array):
            raise Error(f"{op}: {name} is a {kind} with masked entries; call filled() on it first")
    elif type(array).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
        way = next((f"its {way}()" for way in _UNWRAPPERS if hasattr(array, way)), "a plain tensor")
        raise Error(f"{op}: {name} is a {kind}, whose values only PyTorch can reach; pass {way}")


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


def to_gpu(op: str, name: str, array: NDArray[Any], device: int) -> Any:
    torch = sys.modules["torch"]
    values = torch.from_numpy(array)
    if array.size == 1:  # A fill's value is an argument of its kernel, which a CUDA graph keeps.
        return torch.full_like(values, array.item(), device=torch.device("cuda", device))
    with torch.cuda.device(device):
        if torch.cuda.is_current_stream_capturing():
            raise Error(
                f"{op}: {name} is a list, which a CUDA graph would copy from freed memory at each "
                f"replay; pass a tensor on cuda:{device}"
            )
    return values.cuda(device, non_blocking=True)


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


def _rows_as_bytes(op: str, name: str, array: Any) -> Any:
    _core.require_readable(op, name, array)
    shape = (len(array), math.prod(array.shape[1:]), 1)
    if isinstance(array, np.ndarray):
        return np.asarray(array).reshape(shape).view(np.uint8)
    return (
        array.detach().reshape(shape).resolve_conj().resolve_neg().view(sys.modules["torch"].uint8)
    )


def needs_bytes(rows: Any) -> bool:
    """Whether this is an array of a dtype or a rank that C++ does not take."""
    if not (isinstance(rows, np.ndarray) or _is_tensor(rows)) or rows.ndim == 0:
        return False
    return rows.ndim > _MAX_RANK or not _has_cpp_type(rows.dtype)


def move_as_bytes(op: str, run: Callable[..., Any], arguments: dict[str, Any], name: str) -> Any:
    """run(op, arguments), for a call that only copies the rows of the argument `name`."""
    rows, out = arguments[name], arguments.get("out")
    if getattr(rows.dtype, "hasobject", False) or getattr(rows, "is_quantized", False):
        raise Error(f"{op}: rows of {rows.dtype} are more than their bytes, and cannot be copied")
    if out is None:
        moved = run(op, arguments | {name: _rows_as_bytes(op, name, rows)})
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
    run(
        op,
        arguments | {name: _rows_as_bytes(op, name, rows), "out": _rows_as_bytes(op, "out", out)},
    )
    return out


def forward_only(op: str, results: Any, *inputs: object) -> Any:
    """Ties results to inputs that want gradients, so that a backward pass fails and says why."""
    from tilery._torch.autograd import run_forward_only

    return run_forward_only(op, lambda: results, inputs)

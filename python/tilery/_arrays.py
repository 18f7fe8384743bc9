"""NumPy arrays and PyTorch tensors on their way into and out of the C++ module.

PyTorch is never imported here: a caller who has a tensor has imported it already.
"""

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery._core import Error


@functools.cache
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


def empty(op: str, like: object, shape: list[int], dtype: str) -> Any:
    """A new array of the same kind as `like`."""
    try:
        if _is_tensor(like):
            torch = sys.modules["torch"]
            return torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
        return np.empty(shape, numpy_dtype(dtype))
    except (MemoryError, RuntimeError, ValueError):
        raise Error(f"{op}: cannot allocate a {dtype} result of shape {shape}") from None


def forward_only(op: str, results: Any, *inputs: object) -> Any:
    """Ties results to inputs that want gradients, so that a backward pass fails and says why."""
    for value in inputs:
        if getattr(value, "requires_grad", False):
            from tilery._autograd import refuse_backward

            return refuse_backward(op, results, inputs)
    return results

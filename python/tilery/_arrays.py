"""NumPy arrays and PyTorch tensors on their way into and out of the C++ module.

PyTorch is never imported here: a caller who has a tensor has imported it already.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery._core import Error


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # Takes over a second, so only those who need it wait.

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(name)


def is_bfloat16(array: NDArray[Any]) -> bool:
    return bool(array.dtype.type.__name__ == "bfloat16")


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def prepare(op: str, name: str, value: Any, writable: bool) -> tuple[Any, bool]:
    """The same memory in a form that C++ can borrow, and whether that form disguises bfloat16."""
    if isinstance(value, np.ndarray):
        if writable and not value.flags.writeable:
            raise Error(f"{op}: {name} is read-only, but must be written to")
        if not value.dtype.isnative:
            raise Error(f"{op}: {name} is byte-swapped ({value.dtype.str}); convert it first")
        if not value.flags.aligned:
            raise Error(f"{op}: {name} is not aligned to its {value.dtype} elements; copy it first")
        return (value.view(np.uint16), True) if is_bfloat16(value) else (value, False)
    if not _is_tensor(value):
        kind = type(value).__name__
        raise Error(f"{op}: {name} is a {kind}, but must be a NumPy array or a PyTorch tensor")
    if not value.is_cpu:
        raise Error(f"{op}: {name} is on {value.device}, but must be on the CPU")
    if value.is_neg():
        raise Error(f"{op}: {name} is a lazily negated view; call resolve_neg() on it first")
    return (value.detach() if value.requires_grad else value), False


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

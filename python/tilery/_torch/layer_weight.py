"""What a quantised layer's `weight` gives."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from tilery import _core
from tilery._ops._arrays import is_traced
from tilery._torch.lut_matmul import dequantize_op, gpu_form, rows_op

_WRITING_OPERATORS = {f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "div", "pow")}
_WRITING_OPERATORS.add("__setitem__")


def _writes_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__") and name != "requires_grad_"


def _refuse_write(name: str) -> NoReturn:
    raise _core.Error(
        f"{name} would write to a quantised weight; assign to layer.weight instead, or leave the "
        "layer in float, as embedding_bits=None does for embeddings"
    )


def _check_no_write(kind: type, function: Any, args: Any, options: dict[str, Any]) -> None:
    name = getattr(function, "__name__", "")
    writes_first = _writes_in_place(name) or name in _WRITING_OPERATORS or options.get("inplace")
    if isinstance([*args, *options.values()][0] if writes_first else options.get("out"), kind):
        _refuse_write(name)


def _same_memory(a: Tensor, b: Tensor) -> bool:
    return a.layout == torch.strided and a.untyped_storage()._cdata == b.untyped_storage()._cdata


class _Dequantized(Tensor):
    """A passing copy of a layer's weights, or a view of one. A write to it would be lost."""

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        _check_no_write(cls, function, args, options)
        with torch._C.DisableTorchFunctionSubclass():
            copies = [x for x in tree_leaves((args, options)) if isinstance(x, cls)]

            def guarded(result: Tensor) -> Tensor:
                is_view = any(_same_memory(result, copy) for copy in copies)
                return result.as_subclass(cls) if is_view else result

            return tree_map_only(Tensor, guarded, function(*args, **options))


def _read_only(floats: Tensor) -> Tensor:
    is_recorded = torch.compiler.is_compiling() or type(floats) is not Tensor or is_traced()
    return floats if is_recorded else floats.as_subclass(_Dequantized)


def _on_floats(operator: str) -> Callable[..., Any]:
    return lambda weight, *others: getattr(weight.as_tensor(), operator)(*others)


class LayerWeight:
    """A view of a layer's packed tensor. It serves as `LutWeights` do, and as a read-only tensor.

    Many models ask a layer's weight for its dtype, and a few multiply by it themselves.
    `dtype` and `device` are the layer's: those that a float weight would have in its place.
    """

    requires_grad = False

    def __init__(
        self, packed: Tensor, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
    ) -> None:
        self.packed, self.shape, self.dtype, self.device = packed, shape, dtype, device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def gpu_packed(self) -> Tensor | None:
        return gpu_form(self.packed, self.device) if self.device.type == "cuda" else None

    @property
    def bits(self) -> int:
        return _core.describe_packed(self.packed)[2]

    @property
    def group(self) -> tuple[int, int]:
        return _core.describe_packed(self.packed)[3:5]

    @property
    def array_names(self) -> tuple[str, ...]:
        return _core.describe_packed(self.packed)[5]

    @property
    def nbytes(self) -> int:
        return self.packed.numel()

    @property
    def data(self) -> "LayerWeight":
        return self

    @data.setter
    def data(self, value: Any) -> None:
        _refuse_write("setting weight.data")

    def size(self, axis: int | None = None) -> Any:
        return torch.Size(self.shape) if axis is None else self.shape[axis]

    def dequantize(self) -> Tensor:
        """The weights as float32, on the CPU."""
        weight: Tensor = dequantize_op(self.packed, *self.shape[-2:], *self.shape[:-2])
        return weight

    def to_arrays(self) -> dict[str, Tensor]:
        """The stored form, by name, which `lut_from_arrays` takes."""
        return _core.lut_from_packed(self.packed).to_arrays()

    def as_tensor(self) -> Tensor:
        return _read_only(self.dequantize().to(self.device, self.dtype))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"a quantised weight has no attribute {name!r}")
        if _writes_in_place(name):
            return lambda *args, **options: _refuse_write(name)
        return getattr(self.as_tensor(), name)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        _check_no_write(cls, function, args, options)
        args, options = tree_map_only(cls, cls.as_tensor, (args, options))
        return function(*args, **options)

    def __getitem__(self, index: Any) -> Any:
        """Some models read one token's embedding so, in every call."""
        row, *rest = index if isinstance(index, tuple) and index else (index,)
        if type(row) is not int or self.ndim != 2 or not 0 <= row < self.shape[0]:
            return self.as_tensor()[index]
        rows = torch.tensor([row], device=self.device)
        return _read_only(rows_op(self.packed, rows, self.shape[1], self.dtype))[(0, *rest)]

    def __setitem__(self, index: Any, value: Any) -> None:
        _refuse_write("__setitem__")

    # Python looks operators up on the class. With a tensor on the left, PyTorch finds the above.
    __matmul__ = _on_floats("__matmul__")
    __add__ = __radd__ = _on_floats("__add__")
    __sub__ = _on_floats("__sub__")
    __mul__ = __rmul__ = _on_floats("__mul__")
    __truediv__ = _on_floats("__truediv__")
    __pow__ = _on_floats("__pow__")
    __neg__ = _on_floats("__neg__")

    def __repr__(self) -> str:
        return f"<quantised weight {list(self.shape)}, {self.dtype}>"

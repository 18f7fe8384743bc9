"""As much of `cumm.tensorview` as spconv's callers use: points in and out, and activations."""

import sys
from typing import Any, ClassVar

from numpy.typing import NDArray

# This module also stands for `cumm`, and for those within it that are named here.
tensorview = gemm = core_cc = tensorview_bind = sys.modules[__name__]


class Tensor:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.shape: list[int] = list(array.shape)
        self.ndim = array.ndim

    def dim(self, axis: int) -> int:
        return self.shape[axis]

    def cpu(self) -> "Tensor":
        return self

    def numpy(self) -> NDArray[Any]:
        return self._array.copy()

    def numpy_view(self) -> NDArray[Any]:
        return self._array


from_numpy = Tensor


class Activation:
    """No `enum`, because a model pickled with spconv makes one empty and then sets its number."""

    None_: ClassVar["Activation"]
    ReLU: ClassVar["Activation"]
    Sigmoid: ClassVar["Activation"]
    LeakyReLU: ClassVar["Activation"]
    _NAMES: ClassVar = {0: "None_", 1: "ReLU", 2: "Sigmoid", 3: "LeakyReLU"}

    def __init__(self, value: int) -> None:
        self.value = value

    def __setstate__(self, value: int) -> None:
        self.value = value

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Activation, (self.value,)

    @property
    def name(self) -> str:
        return self._NAMES.get(self.value, str(self.value))

    def __eq__(self, other: object) -> bool:
        return self.name == getattr(other, "name", None)

    def __hash__(self) -> int:
        return self.value

    def __repr__(self) -> str:
        return f"Activation.{self.name}"


for _value, _name in Activation._NAMES.items():
    setattr(Activation, _name, Activation(_value))

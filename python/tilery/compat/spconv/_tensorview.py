"""As much of `cumm.tensorview` as it takes to hand points to Point2VoxelCPU3d and back."""

import sys
from typing import Any

from numpy.typing import NDArray

tensorview = sys.modules[__name__]  # This module also stands for `cumm`.


class Tensor:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.shape = list(array.shape)

    def numpy(self) -> NDArray[Any]:
        return self._array.copy()

    def numpy_view(self) -> NDArray[Any]:
        return self._array


from_numpy = Tensor

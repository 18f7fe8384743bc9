import copy
import enum
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import tilery

__all__ = ["ConvAlgo", "SparseConvTensor"]


class ConvAlgo(enum.Enum):
    """Accepted wherever spconv takes it. There is one algorithm."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class SparseConvTensor:
    """features [N, C] at indices int32 [N, 4], rows of (batch, d, h, w); or [N, 3] in 2-D."""

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Any = None,
        voxel_num: Any = None,
        indice_dict: dict[str, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        self.spatial_shape = [int(size) for size in spatial_shape]
        wanted = (len(features), len(self.spatial_shape) + 1)
        if features.ndim != 2 or indices.shape != wanted or indices.dtype != torch.int32:
            raise tilery.Error(
                f"SparseConvTensor: features has shape {list(features.shape)} and indices is "
                f"{indices.dtype} {list(indices.shape)}, but they must be [N, C] and torch.int32 "
                f"[N, {wanted[1]}]"
            )
        self.features = features
        self.indices = indices
        self.batch_size = int(batch_size)
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid, self.voxel_num, self.benchmark = grid, voxel_num, benchmark

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"

    def __getstate__(self) -> dict[str, Any]:
        """A map has no stored form, so a pickled or deep-copied tensor is without them."""
        return vars(self) | {"indice_dict": {}}

    def __copy__(self) -> "SparseConvTensor":
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """From [batch, *grid, C], keeping the cells where some channel is not zero."""
        occupied = x.ne(0).any(-1)
        return cls(x[occupied], occupied.nonzero().int().contiguous(), x.shape[1:-1], len(x))

    @property
    def spatial_size(self) -> int:
        return torch.Size(self.spatial_shape).numel()

    def shadow_copy(self) -> "SparseConvTensor":
        return copy.copy(self)

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        other = self.shadow_copy()
        other.features = feature
        return other

    def find_indice_pair(self, key: str | None) -> Any:
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        self._map(1, submanifold=True)  # Or a bad row would silently wrap around, or be lost.
        grid = self.features.new_zeros(self.batch_size, *self.spatial_shape, self.features.shape[1])
        grid[self.indices.long().unbind(1)] = self.features
        return grid.movedim(-1, 1).contiguous() if channels_first else grid

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        if isinstance(other, SparseConvTensor):
            if other.indices is not self.indices and not torch.equal(other.indices, self.indices):
                raise tilery.Error(
                    "SparseConvTensor: only the same voxels in one order can be added"
                )
            other = other.features
        return self.replace_feature(self.features + other)

    __radd__ = __add__

    def _map(self, kernel_size: int | Sequence[int], **geometry: Any) -> tilery.SparseMap:
        neighbours = tilery.sparse_map(self.indices, self.spatial_shape, kernel_size, **geometry)
        if len(self.indices) > 0 and self.indices[:, 0].max() >= self.batch_size:
            row = int((self.indices[:, 0] >= self.batch_size).nonzero()[0])
            raise tilery.Error(
                f"sparse_map: indices[{row}] is {self.indices[row].tolist()}, but batch must be "
                f"0 to {self.batch_size - 1}"
            )
        return neighbours

"""Stands for both `spconv.core` and `spconv.pytorch.core`."""

import copy
import enum
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery._ops.sparse_conv3d import dense
from tilery.compat.spconv._neighbours import Neighbours, neighbours_of_pairs, pair_counts, per_axis
from tilery.compat.spconv.tools import CUDAKernelTimer

__all__ = ["ConvAlgo", "IndiceData", "SparseConvTensor", "expand_nd"]


class ConvAlgo(enum.Enum):
    """Accepted wherever spconv takes it. There is one algorithm."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


def expand_nd(ndim: int, val: Any) -> list[int]:
    """One integer, or one for each axis, as a list."""
    return per_axis("the size", val, ndim)


class IndiceData:
    """An entry of `indice_dict`. A layer's own has a map, and makes its table only when asked."""

    def __init__(
        self,
        out_indices: Tensor,
        indices: Tensor,
        indice_pairs: Tensor | None,
        indice_pair_num: Tensor | None,
        spatial_shape: Sequence[int],
        out_spatial_shape: Sequence[int],
        is_subm: bool,
        algo: ConvAlgo,
        ksize: list[int],
        stride: list[int],
        dilation: list[int],
        padding: list[int],
        voxel_num: Any = None,
    ) -> None:
        self.out_indices, self.out_spatial_shape = out_indices, out_spatial_shape
        self.indices, self.spatial_shape = indices, spatial_shape
        self.is_subm, self.algo, self.voxel_num = is_subm, algo, voxel_num
        self.ksize, self.stride, self.dilation, self.padding = ksize, stride, dilation, padding
        self._pairs, self._counts = indice_pairs, indice_pair_num
        self._map: Neighbours | None = None
        self._writes_seen = 0

    @property
    def indice_pairs(self) -> Tensor:
        """int32 [2, taps, N]: each tap's input rows and output rows, padded with -1."""
        if self._pairs is None:
            if self._map is None:
                raise tilery.Error("IndiceData: indice_pairs is None, but must be a tensor")
            self._pairs = self._map.table(self.indices.device)
        return self._pairs

    @indice_pairs.setter
    def indice_pairs(self, pairs: Tensor) -> None:
        self._pairs, self._map = pairs, None

    @property
    def indice_pair_num(self) -> Tensor:
        """int32 [taps]. In a submanifold entry, only the taps before the centre are counted."""
        if self._counts is None:
            self._counts = pair_counts(self.indice_pairs, self.is_subm)
        return self._counts

    @indice_pair_num.setter
    def indice_pair_num(self, counts: Tensor) -> None:
        self._pairs, self._counts, self._map = self.indice_pairs, counts, None

    def _neighbours(self) -> Neighbours:
        """The map, made anew if the caller has written to the table."""
        given = [x for x in (self._pairs, self._counts) if x is not None and not x.is_inference()]
        writes = sum(x._version for x in given)
        if self._map is None or writes != self._writes_seen:
            self._writes_seen = writes
            table = (self.indice_pairs, self.indice_pair_num)
            rows = (len(self.indices), len(self.out_indices))
            self._map = neighbours_of_pairs(*table, *rows, subm=self.is_subm, like=self.indices)
        return self._map


class SparseConvTensor:
    """Features at some cells of a batch of grids. The arguments that are not listed do nothing.

    Args:
        features: `[N, C]`.
        indices: int32 `[N, 1 + axes]`: the item of the batch, then one to four coordinates.
        spatial_shape: The size of each axis.
        batch_size: How many grids there are.
        indice_dict: The maps that earlier layers have left, by `indice_key`.

    Raises:
        Error: If the features or the indices have another form.
    """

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
        columns = len(self.spatial_shape) + 1
        if features.ndim != 2 or indices.shape[1:] != (columns,) or indices.dtype != torch.int32:
            raise tilery.Error(
                f"SparseConvTensor: features has shape {list(features.shape)} and indices is "
                f"{indices.dtype} {list(indices.shape)}, but they must be [N, C] and torch.int32 "
                f"[N, {columns}]"
            )
        self._features = features
        self.indices = indices
        self.batch_size = int(batch_size)
        self.indice_dict = {} if indice_dict is None else indice_dict
        # Models copy these from one tensor to the next. None has any effect.
        self.grid = torch.empty(0) if grid is None else grid
        self.voxel_num, self.benchmark, self.force_algo = voxel_num, benchmark, force_algo
        self.benchmark_record: dict[str, Any] = {}
        self.thrust_allocator = self.int8_scale = None
        self._timer = CUDAKernelTimer(enable_timer)

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles from release 0.1.0 hold "features"."""
        vars(self).update(
            {"_features" if name == "features" else name: state[name] for name in state}
        )

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """From [batch, *grid, C], keeping the cells where some channel is not zero."""
        occupied = x.ne(0).any(-1)
        return cls(x[occupied], occupied.nonzero().int().contiguous(), x.shape[1:-1], len(x))

    @property
    def features(self) -> Tensor:
        """`[N, C]`: a row for each row of `indices`."""
        return self._features

    @features.setter
    def features(self, features: Tensor) -> None:
        self._features = features

    @property
    def spatial_size(self) -> int:
        """The number of cells in one grid."""
        return torch.Size(self.spatial_shape).numel()

    @property
    def is_quantized(self) -> bool:
        """Whether the features are one of PyTorch's quantised tensors. No layer takes those."""
        return self.features.is_quantized

    def q_scale(self) -> float:
        """The scale of quantised features."""
        return self.features.q_scale()

    def dequantize(self) -> "SparseConvTensor":
        """The same tensor, with quantised features turned into floats."""
        return self.replace_feature(self.features.dequantize())

    def shadow_copy(self) -> "SparseConvTensor":
        """Another tensor that shares all of this one's parts."""
        return copy.copy(self)

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """The same voxels and maps, with other features `[N, C]`."""
        other = self.shadow_copy()
        other._features = feature
        return other

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """Some of the rows, with no maps."""
        other = self.replace_feature(self.features[valid_indices])
        other.indices, other.indice_dict = self.indices[valid_indices], {}
        return other

    def minus(self) -> "SparseConvTensor":
        """The same voxels, with the features negated."""
        return self.replace_feature(-self.features)

    def find_indice_pair(self, key: str | None) -> Any:
        """The entry of `indice_dict` with this key, or None."""
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """The features in a grid of zeros. Of the rows at one voxel, the last is kept.

        Returns:
            `[batch, C, *grid]` or, without `channels_first`, `[batch, *grid, C]`.

        Raises:
            Error: If a voxel is outside the grid or the batch.
        """
        indices = self.indices.to(self.features.device, torch.int32)
        extent = [self.batch_size, *self.spatial_shape]
        grid: Tensor = dense(self.features, indices, extent, bool(channels_first))
        return grid

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        if isinstance(other, SparseConvTensor):
            self._require_same_voxels(other, "added")
            other = other.features
        return self.replace_feature(self.features + other)

    __radd__ = __add__

    def _require_same_voxels(self, other: "SparseConvTensor", done: str) -> None:
        if other.indices is not self.indices and not torch.equal(other.indices, self.indices):
            raise tilery.Error(f"SparseConvTensor: only the same voxels in one order can be {done}")

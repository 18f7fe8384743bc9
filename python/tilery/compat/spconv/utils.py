"""Stands for both `spconv.utils` and `spconv.pytorch.utils`."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

import tilery
from tilery._ops.sparse_conv3d import voxels_of
from tilery.compat.spconv import _tensorview

__all__ = [
    "Point2VoxelCPU1d",
    "Point2VoxelCPU2d",
    "Point2VoxelCPU3d",
    "Point2VoxelCPU4d",
    "PointToVoxel",
    "gather_features_by_pc_voxel_id",
    "nullcontext",
]


class PointToVoxel:
    """Gives padded points [V, max_points, C], coordinates, and counts. It works on the CPU.

    The grid has as many axes as `vsize_xyz` has sizes. Coordinates list them last first: (z, y, x).
    """

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: Any = "cpu",
    ) -> None:
        self.ndim, self.device = len(vsize_xyz), torch.device(device)
        self.num_point_features, self.max_num_voxels = num_point_features, max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel
        self._size, self._bounds = ([float(x) for x in xs] for xs in (vsize_xyz, coors_range_xyz))
        shape = self._voxelize(torch.empty(0, num_point_features)).spatial_shape
        self.grid_size = list(shape)
        self.grid_stride = [math.prod(shape[axis + 1 :]) for axis in range(self.ndim)]
        self.vsize = self._size[::-1]
        self.coors_range = self._bounds[: self.ndim][::-1] + self._bounds[self.ndim :][::-1]

    def _voxelize(self, points: Tensor, reduce: str = "none") -> tilery.Voxels:
        if points.shape[1:] != (self.num_point_features,):
            raise tilery.Error(
                f"PointToVoxel: points has shape {list(points.shape)}, but must be "
                f"[N, {self.num_point_features}]"
            )
        grid = {"axes": self.ndim, "voxel_size": self._size, "bounds": self._bounds}
        limits = {"max_points": self.max_num_points_per_voxel, "max_voxels": self.max_num_voxels}
        return voxels_of(
            {"points": points.cpu(), "reduce": reduce, "any_features": True, **grid, **limits}
        )

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, ...]:
        """Also gives each point's voxel, or -1."""
        voxels = self._voxelize(pc)
        points = voxels.features
        if empty_mean:
            means = self._voxelize(pc, "mean").features
            filled = torch.arange(points.shape[1], device="cpu") < voxels.counts[:, None]
            points = points.where(filled[..., None], means[:, None])
        coordinates = voxels.indices[:, -self.ndim :].contiguous()
        parts = (points, coordinates, voxels.counts, voxels.point_voxels.long())
        return tuple(part.to(pc.device) for part in parts)

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, ...]:
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]


class Point2VoxelCPU3d:
    """The same, on NumPy arrays or `cumm.tensorview` tensors."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        self._generator = PointToVoxel(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )
        self.grid_size = self._generator.grid_size

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[Any, ...]:
        """From float `[N, C]` to padded points, int32 coordinates and int32 counts."""
        return self._voxelize(points, empty_mean=False)

    def point_to_voxel_empty_mean(self, points: Any, clear_voxels: bool = True) -> tuple[Any, ...]:
        """The same, padded with each voxel's mean and not with zeros."""
        return self._voxelize(points, empty_mean=True)

    def _voxelize(self, points: Any, *, empty_mean: bool) -> tuple[Any, ...]:
        array = points if isinstance(points, np.ndarray) else points.numpy_view()
        parts = self._generator(torch.tensor(array, device="cpu"), empty_mean=empty_mean)
        return tuple(_tensorview.Tensor(part.numpy()) for part in parts)


Point2VoxelCPU1d = Point2VoxelCPU2d = Point2VoxelCPU4d = Point2VoxelCPU3d


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Each point's voxel's row, or `invalid_value` for a dropped point."""
    spare = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, spare])[pc_voxel_id.to(spare.device)]

"""Stands for both `spconv.utils` and `spconv.pytorch.utils`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import tilery
from tilery._ops.sparse_conv3d import voxels_of
from tilery.compat.spconv import _tensorview

__all__ = ["Point2VoxelCPU3d", "PointToVoxel", "gather_features_by_pc_voxel_id"]


class PointToVoxel:
    """Gives padded points [V, max_points, C], (z, y, x) coordinates, and counts."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: Any = "cpu",
    ) -> None:
        if torch.device(device).type != "cpu":
            raise tilery.Error(f"PointToVoxel: device is {device}, but must be the CPU")
        self._columns = num_point_features
        self._options: dict[str, Any] = {
            "voxel_size": vsize_xyz,
            "bounds": coors_range_xyz,
            "max_points": max_num_points_per_voxel,
            "max_voxels": max_num_voxels,
        }
        self.grid_size = list(self._voxelize(torch.empty(0, self._columns)).spatial_shape)

    def _voxelize(self, points: Tensor, reduce: str = "none") -> tilery.Voxels:
        if points.shape[1:] != (self._columns,):
            raise tilery.Error(
                f"PointToVoxel: points has shape {list(points.shape)}, but must be "
                f"[N, {self._columns}]"
            )
        return voxels_of(self._options | {"points": points, "reduce": reduce, "any_features": True})

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        voxels = self._voxelize(pc)
        points = voxels.features
        if empty_mean:
            means = self._voxelize(pc, "mean").features
            filled = torch.arange(points.shape[1]) < voxels.counts[:, None]
            points = points.where(filled[..., None], means[:, None])
        return points, voxels.indices[:, 1:].contiguous(), voxels.counts, voxels.point_voxels.long()

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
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
        array = points if isinstance(points, np.ndarray) else points.numpy_view()
        return tuple(
            _tensorview.Tensor(part.numpy()) for part in self._generator(torch.tensor(array))
        )


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Each point's voxel's row, or `invalid_value` for a dropped point."""
    spare = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, spare])[pc_voxel_id]

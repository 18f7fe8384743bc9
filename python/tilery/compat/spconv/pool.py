from typing import Any, ClassVar

import torch

import tilery
from tilery.compat.spconv._maps import map_for, per_axis
from tilery.compat.spconv.core import ConvAlgo, SparseConvTensor
from tilery.compat.spconv.modules import SparseModule

__all__ = ["SparseMaxPool2d", "SparseMaxPool3d"]


class _MaxPool(SparseModule):
    ndim: ClassVar[int]
    subm = False

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.kernel_size = per_axis("kernel_size", kernel_size, self.ndim)
        self.stride = per_axis("stride", kernel_size if stride is None else stride, self.ndim)
        self.padding = per_axis("padding", padding, self.ndim)
        self.dilation = per_axis("dilation", dilation, self.ndim)
        self.indice_key = indice_key
        if record_voxel_count:  # Only so that checkpoints load.
            self.register_buffer(
                "max_num_voxels_during_training", torch.zeros(1, dtype=torch.int32)
            )

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        data = map_for(self, input)
        pooled = tilery.sparse_max_pool(input.features.contiguous(), data.neighbours)
        return data.result(input, pooled, self.indice_key)


class SparseMaxPool2d(_MaxPool):
    ndim = 2


class SparseMaxPool3d(_MaxPool):
    ndim = 3

"""Stands for `spconv.pytorch.pool`."""

from typing import Any

import torch
from torch import Tensor

import tilery
from tilery.compat.spconv._layer import MappedLayer
from tilery.compat.spconv._neighbours import per_axis, rows_by_item
from tilery.compat.spconv.core import ConvAlgo, SparseConvTensor
from tilery.compat.spconv.modules import SparseModule

__all__ = [
    "ALL_POOL_LAYERS",
    "SparseAvgPool",
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxOrAvgPool",
    "SparseGlobalMaxPool",
    "SparseMaxPool",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseMaxPool4d",
]


class _Pool(MappedLayer):
    def __init__(
        self,
        ndim: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: str | None = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name, record_voxel_count and not subm)
        self.ndim, self.indice_key, self.subm = ndim, indice_key, subm
        self.algo, self.record_voxel_count = algo or ConvAlgo.Native, record_voxel_count
        self.kernel_size = per_axis("kernel_size", kernel_size, ndim)
        self.stride = per_axis("stride", kernel_size if stride is None else stride, ndim)
        self.padding = per_axis("padding", padding, ndim)
        self.dilation = per_axis("dilation", dilation, ndim)

    def extra_repr(self) -> str:
        """The sizes."""
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"

    def _pooled(self, x: SparseConvTensor, pool: Any) -> SparseConvTensor:
        data = self._forward_map(x)
        return self._result(x, data, pool(x.features.contiguous(), data._neighbours().map))


class SparseMaxPool(_Pool):
    """Each output's largest input."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """From features `[N, C]` to `[outputs, C]`, in float32, float16 or bfloat16."""
        return self._pooled(input, tilery.sparse_max_pool)


class SparseAvgPool(_Pool):
    """The mean of the inputs that each output has. Empty cells do not count."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """From features `[N, C]` to `[outputs, C]`, in float32, float16 or bfloat16."""
        return self._pooled(input, tilery.sparse_avg_pool)


class _WithAxes(_Pool):
    """For the classes whose names say how many axes they have."""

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
        *,
        subm: bool = False,
    ) -> None:
        sizes = (kernel_size, stride, padding, dilation)
        super().__init__(self.ndim, *sizes, indice_key, subm, algo, record_voxel_count, name)


class SparseMaxPool1d(_WithAxes, SparseMaxPool):
    """A 1-D max pool. The stride is the kernel's size by default."""

    ndim = 1


class SparseMaxPool2d(_WithAxes, SparseMaxPool):
    """A 2-D max pool. The stride is the kernel's size by default."""

    ndim = 2


class SparseMaxPool3d(_WithAxes, SparseMaxPool):
    """A 3-D max pool. The stride is the kernel's size by default."""

    ndim = 3


class SparseMaxPool4d(_WithAxes, SparseMaxPool):
    """A 4-D max pool. The stride is the kernel's size by default."""

    ndim = 4


class SparseAvgPool1d(_WithAxes, SparseAvgPool):
    """A 1-D mean over occupied cells. The stride is the kernel's size by default."""

    ndim = 1


class SparseAvgPool2d(_WithAxes, SparseAvgPool):
    """A 2-D mean over occupied cells. The stride is the kernel's size by default."""

    ndim = 2


class SparseAvgPool3d(_WithAxes, SparseAvgPool):
    """A 3-D mean over occupied cells. The stride is the kernel's size by default."""

    ndim = 3


class SparseGlobalMaxOrAvgPool(SparseModule):
    """Gives [batch, C]. An item of the batch that has no voxels gives zeros."""

    def __init__(self, is_mean: bool, name: str | None = None) -> None:
        super().__init__(name)
        self.is_mean = is_mean

    def forward(self, input: SparseConvTensor) -> Tensor:
        """From features `[N, C]` to a plain `[batch, C]` of the same dtype."""
        order, counts = rows_by_item(input.indices, input.batch_size)
        rows = input.features[order]
        if self.is_mean:
            wide = rows.to(torch.promote_types(rows.dtype, torch.float32))
            sums = tilery.feeds_repeat_grad(wide, counts)  # Its order of adding is fixed.
            return (sums / counts.clamp(min=1)[:, None]).to(rows.dtype)
        parts = torch.split(rows, counts.tolist())
        return torch.stack([part.max(0).values if len(part) else part.sum(0) for part in parts])


class SparseGlobalAvgPool(SparseGlobalMaxOrAvgPool):
    """The mean of each item of the batch, or zeros if it has no voxels."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(True, name)


class SparseGlobalMaxPool(SparseGlobalMaxOrAvgPool):
    """The largest value in each item of the batch, or zeros if it has no voxels."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(False, name)


ALL_POOL_LAYERS = {SparseAvgPool, SparseMaxPool, *_WithAxes.__subclasses__()}

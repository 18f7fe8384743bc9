import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

import tilery
from tilery._torch.layers import aligned
from tilery.compat.spconv._maps import inverse_map_for, map_for, per_axis
from tilery.compat.spconv.core import ConvAlgo, SparseConvTensor
from tilery.compat.spconv.modules import SparseModule, _is_unwatched

__all__ = [
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvolution",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
]


def _can_fold(norm: Any, weight: Tensor) -> bool:
    if norm.training or norm.running_var is None or norm.running_var.shape != weight.shape[:1]:
        return False
    # Folded, its gradient would have to come through the convolution, which has none.
    learns = torch.is_grad_enabled() and any(
        term is not None and term.requires_grad for term in (norm.weight, norm.bias)
    )
    # In 16 bits, the folded weights would have to be rounded again.
    return not learns and weight.dtype == norm.running_var.dtype == torch.float32


def _folded(norm: Any, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """PyTorch's `fuse_conv_bn_weights` would cut the results off from `weight` and `bias`."""
    gain = torch.rsqrt(norm.running_var + norm.eps)
    if norm.weight is not None:
        gain = gain * norm.weight
    shift = (-norm.running_mean if bias is None else bias - norm.running_mean) * gain
    weight = weight * gain.view(-1, *[1] * (weight.ndim - 1))
    return weight, shift if norm.bias is None else shift + norm.bias


class SparseConvolution(SparseModule):
    """`weight` is [out_channels, *kernel_size, in_channels]."""

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Any = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        *,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: Any = None,
        **others: Any,
    ) -> None:
        super().__init__(name)
        unsupported = others | {
            "ndim": ndim not in (2, 3) and ndim,
            "groups": groups != 1 and groups,
        }
        for argument, value in unsupported.items():
            if value:
                raise tilery.Error(f"{type(self).__name__}: {argument}={value} is not supported")
        self.ndim, self.in_channels, self.out_channels = ndim, in_channels, out_channels
        self.kernel_size = per_axis("kernel_size", kernel_size, ndim)
        self.stride = per_axis("stride", stride, ndim)
        self.padding = per_axis("padding", padding, ndim)
        self.dilation = per_axis("dilation", dilation, ndim)
        self.output_padding = per_axis("output_padding", output_padding, ndim)
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.groups, self.indice_key, self.fp32_accum = groups, indice_key, fp32_accum
        self.algo = algo or ConvAlgo.Native
        self.conv1x1 = math.prod(self.kernel_size) == 1 and (subm or math.prod(self.stride) == 1)
        if self.conv1x1 and not subm and any(self.padding):
            raise tilery.Error(
                f"{type(self).__name__}: a kernel of 1 with stride 1 takes no padding"
            )

        shape = (out_channels, *self.kernel_size, in_channels)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias = nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        if record_voxel_count and not subm and not inverse:  # Only so that checkpoints load.
            self.register_buffer(
                "max_num_voxels_during_training", torch.zeros(1, dtype=torch.int32)
            )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = max(self.in_channels * math.prod(self.kernel_size), 1) ** -0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, indice_key={self.indice_key!r}"
        )

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._convolve(input, *self._parameters_for(input), relu=False)

    def _parameters_for(self, x: SparseConvTensor) -> tuple[Tensor, Tensor | None]:
        weight = aligned(self.weight).to(x.features.dtype)
        if self.conv1x1:
            # spconv reads this weight's memory as [in, out], and checkpoints were trained so.
            weight = weight.reshape(self.in_channels, self.out_channels).T.reshape(weight.shape)
        return weight.contiguous(), None if self.bias is None else aligned(self.bias).to(
            weight.dtype
        )

    def _forward_with(self, x: Any, later: list[nn.Module]) -> tuple[Any, int]:
        """Folds a frozen batch norm into the weights, and fuses a ReLU."""

        def is_next(index: int, kind: type) -> bool:
            return index < len(later) and type(later[index]) is kind and _is_unwatched(later[index])

        if type(self).forward is not SparseConvolution.forward or not _is_unwatched(self):
            return self(x), 0
        weight, bias = self._parameters_for(x)
        if folds := is_next(0, nn.BatchNorm1d) and _can_fold(later[0], weight):
            weight, bias = _folded(later[0], weight, bias)
        relu = is_next(int(folds), nn.ReLU)
        return self._convolve(x, weight, bias, relu=relu), folds + relu

    def _convolve(
        self, x: SparseConvTensor, weight: Tensor, bias: Tensor | None, *, relu: bool
    ) -> SparseConvTensor:
        features = x.features.contiguous()
        if self.conv1x1:
            neighbours = x._map(1, submanifold=True)
            return x.replace_feature(
                tilery.sparse_conv3d(features, weight, neighbours, bias, relu=relu)
            )
        if self.inverse:
            data = inverse_map_for(self, x)
        elif self.transposed:
            # spconv leaves dilation out of the output's shape.
            sizes = zip(self.output_padding, self.kernel_size, self.dilation, strict=True)
            extra = [padding - (size - 1) * (dilation - 1) for padding, size, dilation in sizes]
            data = map_for(self, x, transposed=True, output_padding=extra)
        else:
            data = map_for(self, x)
        out = tilery.sparse_conv3d(features, weight, data.neighbours, bias, relu=relu)
        return data.result(x, out, self.indice_key)


class _Convolution(SparseConvolution):
    _KIND: ClassVar[dict[str, Any]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        **others: Any,
    ) -> None:
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            groups=groups,
            bias=bias,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            **self._KIND,
            **others,
        )


class _InverseConvolution(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        indice_key: str,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        **others: Any,
    ) -> None:
        options: dict[str, Any] = {"bias": bias, "algo": algo, "fp32_accum": fp32_accum} | others
        super().__init__(in_channels, out_channels, kernel_size, indice_key=indice_key, **options)


class SparseConv2d(_Convolution):
    _KIND: ClassVar = {"ndim": 2}


class SparseConv3d(_Convolution):
    _KIND: ClassVar = {"ndim": 3}


class SubMConv2d(_Convolution):
    _KIND: ClassVar = {"ndim": 2, "subm": True}


class SubMConv3d(_Convolution):
    _KIND: ClassVar = {"ndim": 3, "subm": True}


class SparseConvTranspose2d(_Convolution):
    _KIND: ClassVar = {"ndim": 2, "transposed": True}


class SparseConvTranspose3d(_Convolution):
    _KIND: ClassVar = {"ndim": 3, "transposed": True}


class SparseInverseConv2d(_InverseConvolution):
    _KIND: ClassVar = {"ndim": 2, "inverse": True}


class SparseInverseConv3d(_InverseConvolution):
    _KIND: ClassVar = {"ndim": 3, "inverse": True}


class SparseConv4d(_Convolution):
    """Refused when it is built. mmdetection3d imports both 4-D names, and uses neither."""

    _KIND: ClassVar = {"ndim": 4}


class SubMConv4d(_Convolution):
    _KIND: ClassVar = {"ndim": 4, "subm": True}

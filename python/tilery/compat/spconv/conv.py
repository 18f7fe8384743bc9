"""Stands for `spconv.pytorch.conv`."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

import tilery
from tilery._torch.layers import aligned
from tilery.compat.spconv._layer import MappedLayer
from tilery.compat.spconv._neighbours import computing_dtype, per_axis
from tilery.compat.spconv._tensorview import Activation
from tilery.compat.spconv.core import ConvAlgo, SparseConvTensor
from tilery.compat.spconv.modules import _is_unwatched
from tilery.compat.spconv.ops import _activated

__all__ = [
    "DEFAULT_SPARSE_CONV_TYPES",
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseConvolution",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
]


def _can_fold(norm: Any, weight: Tensor) -> bool:
    if norm.training or norm.running_var is None or norm.running_var.shape != weight.shape[:1]:
        return False
    # A norm that learns keeps its own backward pass.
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


class SparseConvolution(MappedLayer):
    """The base of every convolution.

    It takes spconv's arguments. Each size is one integer, or one for each axis.
    `weight` is `[out_channels, *kernel_size, in_channels]`, and `bias` is `[out_channels]`.

    Raises:
        Error: If `groups` is not 1, or there are more than four axes.
    """

    act_type: Any = Activation.None_
    act_alpha: float = 0
    act_beta: float = 0
    scale, zero_point = 1.0, 0  # Those of a layer that is not quantised.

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
        act_type: Any = Activation.None_,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: Any = None,
        **others: Any,
    ) -> None:
        super().__init__(name, record_voxel_count and not subm and not inverse, device)
        unsupported = others | {
            "ndim": ndim not in (1, 2, 3, 4) and ndim,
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
        self.algo, self.record_voxel_count = algo or ConvAlgo.Native, record_voxel_count
        self.act_type, self.act_alpha, self.act_beta = act_type, act_alpha, act_beta
        self.conv1x1 = math.prod(self.kernel_size) == 1 and (subm or math.prod(self.stride) == 1)
        if self.conv1x1 and not subm and any(self.padding):
            raise tilery.Error(
                f"{type(self).__name__}: a kernel of 1 with stride 1 takes no padding"
            )

        self.weight_shape = [out_channels, *self.kernel_size, in_channels]
        self.weight = nn.Parameter(torch.empty(self.weight_shape, device=device, dtype=dtype))
        self.bias: nn.Parameter | None
        self.register_parameter(
            "bias", nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight and the bias as spconv does."""
        bound = max(self._calculate_fan_in_and_fan_out()[0], 1) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def _calculate_fan_in_and_fan_out(self) -> tuple[int, int]:
        taps = math.prod(self.kernel_size)
        return self.in_channels * taps, self.out_channels * taps

    def extra_repr(self) -> str:
        """The channels, the sizes and the key."""
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, indice_key={self.indice_key!r}"
        )

    def is_inverseable(self) -> bool:
        """Whether an inverse convolution can follow this layer."""
        return self.indice_key is not None and not self.subm

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        """Convolves the features.

        Args:
            input: Has float32, float16 or bfloat16 features, `[N, in_channels]`.
            add_input: Has the output's voxels. It is added before the activation.

        Returns:
            A tensor with features `[outputs, out_channels]`, in the input's dtype or autocast's.

        Raises:
            Error: If a voxel is outside the grid or the batch, or if `indice_key` was made for
                another kernel or other voxels.
        """
        activation = {"act_type": self.act_type, "act_alpha": self.act_alpha}
        return self._conv_forward(
            self.training, input, self.weight, self.bias, add_input, **activation
        )

    def _conv_forward(
        self,
        training: bool,
        input: SparseConvTensor,
        weight: Tensor,
        bias: Tensor | None,
        add_input: SparseConvTensor | None = None,
        *,
        name: str | None = None,
        sparse_unique_name: str = "",
        act_type: Any = Activation.None_,
        act_alpha: float = 0,
        act_beta: float = 0,
    ) -> SparseConvTensor:
        """What a subclass written for spconv calls, to convolve with another weight."""
        out = self._convolve(input, self._by_filter(weight), bias, relu=False)
        if add_input is not None:
            out = out + add_input
        return out.replace_feature(_activated(out.features, act_type, act_alpha))

    def _by_filter(self, weight: Tensor) -> Tensor:
        if not self.conv1x1:
            return weight
        # spconv reads this weight's memory as [in, out], and checkpoints were trained so.
        return weight.reshape(self.in_channels, self.out_channels).T.reshape(weight.shape)

    def _forward_with(self, x: Any, later: list[nn.Module]) -> tuple[Any, int]:
        """Folds a frozen batch norm into the weights, and fuses a ReLU."""

        def is_next(index: int, kind: type) -> bool:
            return index < len(later) and type(later[index]) is kind and _is_unwatched(later[index])

        is_plain = self.act_type == Activation.None_ and all(
            getattr(type(self), method) is getattr(SparseConvolution, method)
            for method in ("forward", "_conv_forward")
        )
        if not (is_plain and _is_unwatched(self)):
            return self(x), 0
        weight = self._by_filter(aligned(self.weight))
        bias: Tensor | None = self.bias
        in_full = computing_dtype(x.features) == torch.float32
        if folds := in_full and is_next(0, nn.BatchNorm1d) and _can_fold(later[0], weight):
            weight, bias = _folded(later[0], weight, bias)
        relu = is_next(int(folds), nn.ReLU)
        return self._convolve(x, weight, bias, relu=relu), folds + relu

    def _convolve(
        self, x: SparseConvTensor, weight: Tensor, bias: Tensor | None, *, relu: bool
    ) -> SparseConvTensor:
        if self.conv1x1:
            return x.replace_feature(
                self._row_by_row(x).convolve(x.features, weight, bias, relu=relu)
            )
        if self.inverse:
            data = self._inverse_map(x)
            features = data._neighbours().inverse().convolve(x.features, weight, bias, relu=relu)
            out = x.replace_feature(features)
            out.indices, out.spatial_shape = data.indices, list(data.spatial_shape)
            return out
        data = self._forward_map(x, transposed=self.transposed, output_padding=self.output_padding)
        features = data._neighbours().convolve(x.features, weight, bias, relu=relu)
        return self._result(x, data, features)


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
        *last: Any,
        **others: Any,
    ) -> None:
        names = ["record_voxel_count", "large_kernel_fast_algo", "name"]
        if self._KIND.keys() & {"subm", "inverse"}:
            del names[0]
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
            **dict(zip(names[: len(last)], last, strict=True)),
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
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        **others: Any,
    ) -> None:
        others |= {"bias": bias, "algo": algo, "fp32_accum": fp32_accum, "name": name}
        super().__init__(in_channels, out_channels, kernel_size, indice_key=indice_key, **others)


class SparseConv1d(_Convolution):
    """A 1-D convolution, with an output at each cell that some input reaches."""

    _KIND: ClassVar = {"ndim": 1}


class SparseConv2d(_Convolution):
    """A 2-D convolution, with an output at each cell that some input reaches."""

    _KIND: ClassVar = {"ndim": 2}


class SparseConv3d(_Convolution):
    """A 3-D convolution, with an output at each cell that some input reaches."""

    _KIND: ClassVar = {"ndim": 3}


class SparseConv4d(_Convolution):
    """A 4-D convolution, with an output at each cell that some input reaches."""

    _KIND: ClassVar = {"ndim": 4}


class SubMConv1d(_Convolution):
    """A 1-D convolution whose outputs are its input voxels."""

    _KIND: ClassVar = {"ndim": 1, "subm": True}


class SubMConv2d(_Convolution):
    """A 2-D convolution whose outputs are its input voxels."""

    _KIND: ClassVar = {"ndim": 2, "subm": True}


class SubMConv3d(_Convolution):
    """A 3-D convolution whose outputs are its input voxels."""

    _KIND: ClassVar = {"ndim": 3, "subm": True}


class SubMConv4d(_Convolution):
    """A 4-D convolution whose outputs are its input voxels."""

    _KIND: ClassVar = {"ndim": 4, "subm": True}


class SparseConvTranspose1d(_Convolution):
    """A 1-D transposed convolution, with an output at each cell that it reaches."""

    _KIND: ClassVar = {"ndim": 1, "transposed": True}


class SparseConvTranspose2d(_Convolution):
    """A 2-D transposed convolution, with an output at each cell that it reaches."""

    _KIND: ClassVar = {"ndim": 2, "transposed": True}


class SparseConvTranspose3d(_Convolution):
    """A 3-D transposed convolution, with an output at each cell that it reaches."""

    _KIND: ClassVar = {"ndim": 3, "transposed": True}


class SparseConvTranspose4d(_Convolution):
    """A 4-D transposed convolution, with an output at each cell that it reaches."""

    _KIND: ClassVar = {"ndim": 4, "transposed": True}


class SparseInverseConv1d(_InverseConvolution):
    """Goes back to the voxels that the 1-D layer with the same `indice_key` was given."""

    _KIND: ClassVar = {"ndim": 1, "inverse": True}


class SparseInverseConv2d(_InverseConvolution):
    """Goes back to the voxels that the 2-D layer with the same `indice_key` was given."""

    _KIND: ClassVar = {"ndim": 2, "inverse": True}


class SparseInverseConv3d(_InverseConvolution):
    """Goes back to the voxels that the 3-D layer with the same `indice_key` was given."""

    _KIND: ClassVar = {"ndim": 3, "inverse": True}


class SparseInverseConv4d(_InverseConvolution):
    """Goes back to the voxels that the 4-D layer with the same `indice_key` was given."""

    _KIND: ClassVar = {"ndim": 4, "inverse": True}


DEFAULT_SPARSE_CONV_TYPES = {
    kind for base in (_Convolution, _InverseConvolution) for kind in base.__subclasses__()
} - {_InverseConvolution}

"""Stands for `spconv.pytorch.ops`: the calls on tables of pairs.

A table is int32 [2, taps, N], each tap's input rows and then its output rows. It is turned into a
map at every call, so the layers are faster.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery._ops.sparse_conv3d import pool_grad
from tilery.compat.spconv._neighbours import (
    Neighbours,
    find_neighbours,
    neighbours_of_pairs,
    pair_counts,
    rows_by_item,
)
from tilery.compat.spconv._tensorview import Activation
from tilery.compat.spconv.core import ConvAlgo

__all__ = [
    "ConvAlgo",
    "get_conv_output_size",
    "get_deconv_output_size",
    "get_indice_pairs",
    "global_pool_rearrange",
    "indice_conv",
    "indice_conv_backward",
    "indice_maxpool",
    "indice_maxpool_backward",
    "maximum_value_int_",
]

Sizes = Sequence[int]


def get_conv_output_size(
    input_size: Sizes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> list[int]:
    """A kernel size of -1 stands for the whole axis."""
    axes = zip(input_size, kernel_size, stride, padding, dilation, strict=True)
    return [
        1 if taps == -1 else (size + 2 * pad - apart * (taps - 1) - 1) // step + 1
        for size, taps, step, pad, apart in axes
    ]


def get_deconv_output_size(
    input_size: Sizes,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    output_padding: Sizes,
) -> list[int]:
    """As in spconv, the dilation does not count."""
    axes = zip(input_size, kernel_size, stride, padding, output_padding, strict=True)
    return [(size - 1) * step - 2 * pad + taps + extra for size, taps, step, pad, extra in axes]


def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sizes,
    algo: ConvAlgo,
    ksize: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    out_padding: Sizes,
    subm: bool = False,
    transpose: bool = False,
    num_out_act_bound: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the outputs' indices, the table, and the number of pairs of each tap."""
    sizes = (ksize, stride, padding, dilation, out_padding)
    neighbours, out_indices, _ = find_neighbours(
        indices, batch_size, spatial_shape, *sizes, subm=subm, transposed=transpose
    )
    table = neighbours.table(indices.device)
    return out_indices, table, pair_counts(table, subm)


def _activated(features: Tensor, act_type: Any, alpha: float) -> Tensor:
    match getattr(act_type, "name", act_type):
        case "None_":
            return features
        case "ReLU":
            return features.relu()
        case "Sigmoid":
            return features.sigmoid()
        case "LeakyReLU":
            return torch.nn.functional.leaky_relu(features, alpha)
    raise tilery.Error(f"spconv: act_type={act_type} is not supported")


def _neighbours(
    features: Tensor,
    table: Tensor,
    counts: Tensor,
    outputs: int,
    inverse: bool = False,
    subm: bool = False,
) -> Neighbours:
    table = table.flip(0) if inverse else table
    return neighbours_of_pairs(table, counts, len(features), outputs, subm=subm, like=features)


def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool = False,
    subm: bool = False,
    algo: ConvAlgo = ConvAlgo.Native,
    timer: Any = None,
    bias: Tensor | None = None,
    act_alpha: float = 0.0,
    act_beta: float = 0.0,
    act_type: Any = Activation.None_,
) -> Tensor:
    """Convolves [N, Cin] with [Cout, *kernel, Cin]. Returns [num_activate_out, Cout]."""
    pairs = _neighbours(features, indice_pairs, indice_pair_num, num_activate_out, inverse, subm)
    return _activated(pairs.convolve(features, filters, bias), act_type, act_alpha)


def indice_conv_backward(
    features: Tensor,
    filters: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    inverse: bool = False,
    subm: bool = False,
    algo: ConvAlgo = ConvAlgo.Native,
    timer: Any = None,
) -> tuple[Tensor, Tensor]:
    """From the gradient of `indice_conv`'s result, those of its features and its filters."""
    pairs = _neighbours(features, indice_pairs, indice_pair_num, len(out_bp), inverse, subm)
    grad = tilery.sparse_conv3d_weight_grad(features.contiguous(), out_bp.contiguous(), pairs.map)
    grad_features = pairs.inverse().convolve(out_bp, filters.transpose(0, -1), None)
    return grad_features, grad.view(filters.shape)


def indice_maxpool(
    features: Tensor, indice_pairs: Tensor, indice_pair_num: Tensor, num_activate_out: int
) -> Tensor:
    """Each output's largest input: [N, C] to [num_activate_out, C]."""
    pairs = _neighbours(features, indice_pairs, indice_pair_num, num_activate_out)
    return tilery.sparse_max_pool(features.contiguous(), pairs.map)


def indice_maxpool_backward(
    features: Tensor,
    out_features: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
) -> Tensor:
    """From the gradient of `indice_maxpool`'s result, that of its features."""
    pairs = _neighbours(features, indice_pairs, indice_pair_num, len(out_bp))
    grad: Tensor = pool_grad(out_bp.contiguous(), pairs.map, features.contiguous())
    return grad


def maximum_value_int_(ten: Tensor, value: int) -> None:
    """Raises the tensor's elements to at least `value`, in place."""
    ten.clamp_(min=value)


def global_pool_rearrange(coords: Tensor, batch_size: int) -> tuple[Tensor, Tensor]:
    """int32 [batch, N], each item's rows followed by -1; and int32 [batch], how many it has."""
    order, counts = rows_by_item(coords, batch_size)
    rows = coords.new_full((batch_size, len(coords)), -1)
    filled = torch.arange(len(coords), device=coords.device) < counts[:, None]
    return rows.masked_scatter(filled, order.int()), counts.int()

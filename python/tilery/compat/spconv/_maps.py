"""The maps that layers share through `indice_key`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery.compat.spconv.core import SparseConvTensor


def per_axis(name: str, value: Any, ndim: int) -> list[int]:
    sizes = [int(size) for size in value] if hasattr(value, "__len__") else [int(value)] * ndim
    if len(sizes) != ndim:
        raise tilery.Error(f"spconv: {name} is {value}, but must be one integer or {ndim}")
    return sizes


@dataclass(frozen=True)
class IndiceData:
    """Its fields have spconv's names, which some models read."""

    neighbours: tilery.SparseMap
    is_subm: bool
    ksize: list[int]
    dilation: list[int]
    indices: Tensor
    spatial_shape: Sequence[int]
    out_indices: Tensor
    out_spatial_shape: Sequence[int]

    @cached_property
    def inverse(self) -> "IndiceData":
        ends = (self.out_indices, self.out_spatial_shape, self.indices, self.spatial_shape)
        return IndiceData(self.neighbours.inverse(), self.is_subm, self.ksize, self.dilation, *ends)

    def result(self, x: SparseConvTensor, features: Tensor, key: str | None) -> SparseConvTensor:
        """The layer's output, which remembers this map if `key` is new."""
        out = x.replace_feature(features)
        out.indices, out.spatial_shape = self.out_indices, list(self.out_spatial_shape)
        if key is not None:
            out.indice_dict = {key: self} | x.indice_dict
        return out


def _require_fit(data: IndiceData, layer: Any, x: SparseConvTensor) -> None:
    def require(what: str, made_for: object, found: object) -> None:
        if made_for != found:
            raise tilery.Error(
                f"spconv: indice_key {layer.indice_key!r} was made for {what} {made_for}, "
                f"but this layer has {found}"
            )

    require("kernel_size", data.ksize, layer.kernel_size)
    if data.is_subm:
        require("dilation", data.dilation, layer.dilation)
    require("spatial_shape", list(data.spatial_shape), list(x.spatial_shape))
    if data.indices is not x.indices and not torch.equal(data.indices, x.indices):
        require("voxels", f"of shape {list(data.indices.shape)}", "others")


def inverse_map_for(layer: Any, x: SparseConvTensor) -> IndiceData:
    data: IndiceData | None = x.find_indice_pair(layer.indice_key)
    if data is None or data.is_subm:
        raise tilery.Error(
            f"spconv: an inverse convolution needs the indice_key of an earlier strided layer, "
            f"but has {layer.indice_key!r}"
        )
    _require_fit(data.inverse, layer, x)
    return data.inverse


def map_for(layer: Any, x: SparseConvTensor, **transposition: Any) -> IndiceData:
    if len(x.spatial_shape) != layer.ndim:
        raise tilery.Error(
            f"spconv: the layer is {layer.ndim}-D, but the grid is {x.spatial_shape}"
        )
    data: IndiceData | None = x.find_indice_pair(layer.indice_key)
    if data is not None:
        if not (layer.subm and data.is_subm):
            raise tilery.Error(
                f"spconv: indice_key {layer.indice_key!r} is taken; only SubM layers share one"
            )
        _require_fit(data, layer, x)
        return data
    neighbours = x._map(
        layer.kernel_size,
        stride=1 if layer.subm else layer.stride,  # spconv ignores it there.
        padding=layer.padding,
        dilation=layer.dilation,
        submanifold=layer.subm,
        **transposition,
    )
    outputs = x.indices if layer.subm else neighbours.out_indices
    ends = (x.indices, x.spatial_shape, outputs, neighbours.out_shape)
    return IndiceData(neighbours, layer.subm, layer.kernel_size, layer.dilation, *ends)

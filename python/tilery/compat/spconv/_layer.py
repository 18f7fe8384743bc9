"""What convolutions and pools share: the maps behind `indice_key`, and the count of voxels."""

from typing import Any

import torch
from torch import Tensor

import tilery
from tilery.compat.spconv._neighbours import Neighbours, find_neighbours
from tilery.compat.spconv.core import ConvAlgo, IndiceData, SparseConvTensor
from tilery.compat.spconv.modules import SparseModule

_MOST_VOXELS = "max_num_voxels_during_training"


class MappedLayer(SparseModule):
    ndim: int
    kernel_size: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    subm: bool = False
    indice_key: str | None
    algo: ConvAlgo = ConvAlgo.Native

    def __init__(self, name: str | None, counts_voxels: bool, device: Any = None) -> None:
        super().__init__(name)
        if counts_voxels:
            self.register_buffer(_MOST_VOXELS, torch.zeros(1, dtype=torch.int32, device=device))
        self._register_load_state_dict_pre_hook(self._load_weight_different_layout)  # type: ignore[no-untyped-call]

    def get_max_num_voxels(self) -> Tensor | None:
        """With `record_voxel_count`, the most outputs that this layer has had."""
        return self._buffers.get(_MOST_VOXELS)

    def _load_weight_different_layout(
        self, state_dict: dict[str, Any], prefix: str, *others: Any
    ) -> None:
        """A checkpoint loads with that count or without. spconv's pickles name this hook."""
        if (most := self.get_max_num_voxels()) is None:
            state_dict.pop(prefix + _MOST_VOXELS, None)
        else:
            state_dict.setdefault(prefix + _MOST_VOXELS, most)

    def _forward_map(self, x: SparseConvTensor, **transposition: Any) -> IndiceData:
        self._require_axes(x)
        data: IndiceData | None = x.find_indice_pair(self.indice_key)
        if data is not None:
            if not (self.subm and data.is_subm):
                raise tilery.Error(
                    f"spconv: indice_key {self.indice_key!r} is taken; only SubM layers share one"
                )
            self._require_fit(data, x, data.indices, data.spatial_shape)
            return data
        sizes = (self.kernel_size, self.stride, self.padding, self.dilation)
        neighbours, out_indices, out_shape = find_neighbours(
            x.indices, x.batch_size, x.spatial_shape, *sizes, subm=self.subm, **transposition
        )
        data = IndiceData(
            out_indices=out_indices,
            indices=x.indices,
            indice_pairs=None,
            indice_pair_num=None,
            spatial_shape=x.spatial_shape,
            out_spatial_shape=out_shape,
            is_subm=self.subm,
            algo=self.algo,
            ksize=self.kernel_size,
            stride=self.stride,
            dilation=self.dilation,
            padding=self.padding,
        )
        data._map = neighbours
        return data

    def _inverse_map(self, x: SparseConvTensor) -> IndiceData:
        data: IndiceData | None = x.find_indice_pair(self.indice_key)
        if data is None or data.is_subm:
            raise tilery.Error(
                f"spconv: an inverse convolution needs the indice_key of an earlier strided layer, "
                f"but has {self.indice_key!r}"
            )
        self._require_fit(data, x, data.out_indices, data.out_spatial_shape)
        return data

    def _row_by_row(self, x: SparseConvTensor) -> Neighbours:
        """The voxels do not matter to a kernel of 1, so the rows are put on a line."""
        self._require_axes(x)
        rows = len(x.features)
        line = x.indices.new_zeros(rows, 3)
        line[:, 2] = torch.arange(rows, device=line.device)
        return Neighbours(
            find_neighbours(line, 1, [1, max(rows, 1)], 1, subm=True)[0].map, taps_in_a_row=True
        )

    def _result(self, x: SparseConvTensor, data: IndiceData, features: Tensor) -> SparseConvTensor:
        """The layer's output, which remembers the map if the layer has a key."""
        out = x.replace_feature(features)
        out.indices, out.spatial_shape = data.out_indices, list(data.out_spatial_shape)
        out.indice_dict = x.indice_dict.copy()
        if self.indice_key is not None:
            out.indice_dict[self.indice_key] = data
        if (most := self.get_max_num_voxels()) is not None:
            most.clamp_(min=len(features))
        return out

    def _require_axes(self, x: SparseConvTensor) -> None:
        if len(x.spatial_shape) != self.ndim:
            raise tilery.Error(
                f"spconv: the layer is {self.ndim}-D, but the grid is {x.spatial_shape}"
            )

    def _require_fit(
        self, data: IndiceData, x: SparseConvTensor, indices: Tensor, shape: Any
    ) -> None:
        def require(what: str, made_for: object, found: object) -> None:
            if made_for != found:
                raise tilery.Error(
                    f"spconv: indice_key {self.indice_key!r} was made for {what} {made_for}, "
                    f"but this layer has {found}"
                )

        require("kernel_size", list(data.ksize), list(self.kernel_size))
        if data.is_subm:
            require("dilation", list(data.dilation), list(self.dilation))
        require("spatial_shape", list(shape), list(x.spatial_shape))
        if indices is not x.indices and not torch.equal(indices, x.indices):
            require("voxels", f"of shape {list(indices.shape)}", "others")

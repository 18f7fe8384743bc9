"""Maps for grids of one to four axes, and to and from spconv's tables of pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery import _core
from tilery._ops._arrays import is_autocast
from tilery._ops._calls import call, run_unplanned
from tilery._torch.layers import aligned
from tilery._torch.outside import outside_graphs


def per_axis(name: str, value: Any, ndim: int) -> list[int]:
    is_list = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    sizes = [int(size) for size in value] if is_list else [int(value)] * ndim
    if len(sizes) != ndim:
        raise tilery.Error(f"spconv: {name} is {value}, but must be one integer or {ndim}")
    return sizes


def computing_dtype(features: Tensor) -> torch.dtype:
    """Autocast narrows a sparse convolution as it does a dense one."""
    narrows = is_autocast(features) and features.dtype != torch.float64
    return torch.get_autocast_dtype(features.device.type) if narrows else features.dtype


@dataclass(frozen=True)
class Neighbours:
    map: tilery.SparseMap
    taps_in_a_row: bool  # Its kernel is (1, 1, taps), whatever that of the weight is.

    def inverse(self) -> "Neighbours":
        return Neighbours(self.map.inverse(), self.taps_in_a_row)

    def convolve(
        self, features: Tensor, weight: Tensor, bias: Tensor | None, *, relu: bool = False
    ) -> Tensor:
        if features.shape[1:] != weight.shape[-1:]:
            raise tilery.Error(
                f"spconv: the features have shape {list(features.shape)}, but the layer takes "
                f"[N, {weight.shape[-1]}]"
            )
        dtype = computing_dtype(features)
        weight = aligned(weight).to(dtype)
        if self.taps_in_a_row:
            weight = weight.flatten(1, -2)[:, None, None]
        if weight.stride(0) != 1:
            weight = weight.contiguous()
        bias = None if bias is None else aligned(bias).to(dtype).contiguous()
        features = features.to(dtype).contiguous()
        return tilery.sparse_conv3d(features, weight, self.map, bias, relu=relu)

    @outside_graphs
    def table(self, device: torch.device) -> Tensor:
        """int32 [2, taps, inputs]: input rows and output rows, padded with -1."""
        return _core.table_of_map(self.map).to(device)


def pair_counts(table: Tensor, subm: bool) -> Tensor:
    """spconv counts only the taps before a submanifold kernel's centre. The others mirror those."""
    counts = (table[0] >= 0).sum(1, dtype=torch.int32)
    taps = torch.arange(len(counts), device=counts.device)
    return counts.where(taps < len(counts) // 2, 0) if subm else counts


def _of_table(table: Tensor, inputs: int, outputs: int, like: Tensor) -> Neighbours:
    arguments = {"indice_pairs": table, "num_inputs": inputs, "num_outputs": outputs, "like": like}
    return Neighbours(call("map_of_table", run_unplanned, arguments), taps_in_a_row=True)


def neighbours_of_pairs(
    table: Tensor, counts: Tensor, inputs: int, outputs: int, *, subm: bool, like: Tensor
) -> Neighbours:
    """For the device of `like`. Whatever lies past a tap's count is ignored."""
    if table.ndim != 3 or counts.shape != table.shape[1:2]:
        raise tilery.Error(
            f"spconv: indice_pairs has shape {list(table.shape)} and indice_pair_num "
            f"{list(counts.shape)}, but they must be [2, taps, N] and [taps]"
        )
    table, counts = table.cpu(), counts.cpu()
    if subm:
        half = counts[: len(counts) // 2]
        counts = torch.cat([half, half.new_tensor([inputs]), half.flip(0)])
    live = torch.arange(table.shape[2], device="cpu") < counts[:, None]
    return _of_table(table.where(live, -1), inputs, int(outputs), like.detach())


@outside_graphs
def find_neighbours(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sequence[int],
    kernel_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    output_padding: Any = 0,
    subm: bool = False,
    transposed: bool = False,
) -> tuple[Neighbours, Tensor, list[int]]:
    """Also returns the outputs' indices and shape."""
    ndim = len(spatial_shape)
    sizes = {
        "kernel_size": kernel_size,
        "stride": 1 if subm else stride,  # spconv ignores it there.
        "padding": padding,
        "dilation": dilation,
        "output_padding": output_padding if transposed else 0,
    }
    geometry: dict[str, Any] = {name: per_axis(name, size, ndim) for name, size in sizes.items()}
    if transposed:  # spconv leaves dilation out of the output's shape.
        for axis, taps in enumerate(geometry["kernel_size"]):
            geometry["output_padding"][axis] -= (taps - 1) * (geometry["dilation"][axis] - 1)
    geometry |= {"spatial_shape": spatial_shape, "submanifold": subm, "transposed": transposed}
    if ndim in (2, 3):
        found = tilery.sparse_map(indices, **geometry, allow_duplicates=True)
        _require_in_batch(indices, batch_size)
        out_indices = indices if subm else found.out_indices
        return Neighbours(found, taps_in_a_row=False), out_indices, list(found.out_shape)
    geometry |= {"indices": indices.cpu(), "batch_size": batch_size}
    (out_indices, table), out_shape = call("grid_pairs", run_unplanned, geometry)
    out_indices = indices if subm else out_indices.to(indices.device)
    return _of_table(table, len(indices), len(out_indices), indices), out_indices, out_shape


def rows_by_item(indices: Tensor, batch_size: int) -> tuple[Tensor, Tensor]:
    """The rows in the order of their items of the batch, and how many each item has."""
    _require_in_batch(indices, batch_size)
    items = indices[:, 0]
    return items.argsort(stable=True), items.bincount(minlength=batch_size)


def _require_in_batch(indices: Tensor, batch_size: int) -> None:
    outside = (indices[:, 0] < 0) | (indices[:, 0] >= batch_size)
    if outside.any():
        row = int(outside.nonzero()[0])
        raise tilery.Error(
            f"spconv: indices[{row}] is {indices[row].tolist()}, but batch must be "
            f"0 to {batch_size - 1}"
        )

"""Stands for `spconv.pytorch.functional`."""

from typing import Any

import torch
from torch import Tensor

import tilery
from tilery.compat.spconv import ops
from tilery.compat.spconv._neighbours import find_neighbours
from tilery.compat.spconv.core import SparseConvTensor
from tilery.compat.spconv.ops import indice_maxpool

__all__ = [
    "indice_conv",
    "indice_inverse_conv",
    "indice_maxpool",
    "indice_subm_conv",
    "sparse_add",
    "sparse_add_hash_based",
]


def indice_conv(*arguments: Any) -> Tensor:
    """Takes those of `ops.indice_conv`, less `inverse` and `subm`."""
    return _convolve(arguments, inverse=False, subm=False)


def indice_inverse_conv(*arguments: Any) -> Tensor:
    """The same, from the table's outputs to its inputs."""
    return _convolve(arguments, inverse=True, subm=False)


def indice_subm_conv(*arguments: Any) -> Tensor:
    """The same, for a submanifold table."""
    return _convolve(arguments, inverse=False, subm=True)


def _convolve(arguments: tuple[Any, ...], *, inverse: bool, subm: bool) -> Tensor:
    whole: list[Any] = [*arguments[:5], inverse, subm, *arguments[5:]]
    return ops.indice_conv(*whole)


def _by_voxel(x: SparseConvTensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct voxels in ascending order, the rows in that order, and how many each has."""
    neighbours, voxels, _ = find_neighbours(x.indices, x.batch_size, x.spatial_shape, 1)
    rows, voxel_of_row = neighbours.table(x.indices.device)[:, 0]
    return voxels, rows, voxel_of_row.bincount(minlength=len(voxels))


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """Adds tensors whose voxels may differ. The sum has them all, in ascending order.

    It keeps the maps of an operand that has just those voxels, in that order.
    """
    forms = {(x.batch_size, *x.spatial_shape, x.features.shape[1]) for x in tens}
    if len(forms) != 1:
        raise tilery.Error(
            f"sparse_add: the tensors must have one batch size, grid and number of channels, but "
            f"have {sorted(forms)}"
        )
    total = tens[0].replace_feature(torch.cat([x.features for x in tens]))
    total.indices = torch.cat([x.indices for x in tens])
    total.indices, rows, counts = _by_voxel(total)
    total.indice_dict = next(
        (x.indice_dict for x in tens if torch.equal(x.indices, total.indices)), {}
    )
    # This call adds runs of rows, in a fixed order.
    return total.replace_feature(tilery.feeds_repeat_grad(total.features[rows], counts))


sparse_add_hash_based = sparse_add

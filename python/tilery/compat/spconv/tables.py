"""Stands for `spconv.pytorch.tables` and `spconv.pytorch.spatial`."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from tilery.compat.spconv.core import SparseConvTensor
from tilery.compat.spconv.functional import _by_voxel, sparse_add
from tilery.compat.spconv.modules import SparseModule

__all__ = ["AddTable", "AddTableMisaligned", "ConcatTable", "JoinTable", "RemoveDuplicate"]


class _Merge(SparseModule):
    def input_spatial_size(self, out_size: Any) -> Any:
        """Returns the size that it is given."""
        return out_size


class AddTable(_Merge):
    """Adds a list of tensors that have the same voxels."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """All have features `[N, C]`. Raises `Error` if their voxels differ."""
        return functools.reduce(operator.add, input)


class AddTableMisaligned(_Merge):
    """Adds a list of tensors whose voxels may differ."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """Calls `functional.sparse_add`."""
        return sparse_add(*input)


class JoinTable(_Merge):
    """Puts side by side the channels of a list of tensors that have the same voxels."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """Gives features `[N, the sum of the Cs]`. Raises `Error` if the voxels differ."""
        for other in input[1:]:
            input[0]._require_same_voxels(other, "joined")
        return input[0].replace_feature(torch.cat([x.features for x in input], 1))


class ConcatTable(SparseModule):
    """Gives one input to each of its modules, and returns a list of their results."""

    def add(self, module: nn.Module) -> "ConcatTable":
        """Appends a module, and returns the table."""
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        """The modules' results, in their order."""
        return [module(input) for module in self._modules.values() if module is not None]

    def input_spatial_size(self, out_size: Any) -> Any:
        """Asks the first module."""
        first: Any = next(self.children())
        return first.input_spatial_size(out_size)


class RemoveDuplicate(SparseModule):
    """Keeps the first row of each voxel. The voxels come out in ascending order."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        """Gives features `[distinct voxels, C]`, with no maps."""
        _, rows, counts = _by_voxel(x)
        return x.select_by_index(rows[counts.cumsum(0) - counts])

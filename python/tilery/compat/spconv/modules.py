"""Stands for `spconv.pytorch.modules` and `spconv.pytorch.identity`."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from tilery.compat.spconv.core import SparseConvTensor

__all__ = [
    "Identity",
    "RemoveGrid",
    "SparseBatchNorm",
    "SparseIdentity",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "SparseSyncBatchNorm",
    "ToDense",
    "assign_name_for_sparse_modules",
    "is_sparse_conv",
    "is_spconv_module",
]


class Identity(nn.Identity):
    """Returns its input."""

    def input_spatial_size(self, out_size: Any) -> Any:
        """Returns the size that it is given."""
        return out_size


class SparseModule(nn.Module):
    """SparseSequential gives these the whole tensor, and any other module its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""

    def _forward_with(self, x: Any, later: list[nn.Module]) -> tuple[Any, int]:
        """Runs this module, and perhaps some that follow it. Also returns how many of those."""
        return self(x), 0


class ToDense(SparseModule):
    """Turns a sparse tensor into `[batch, C, *grid]`."""

    def forward(self, x: SparseConvTensor) -> Tensor:
        """Calls `x.dense()`."""
        return x.dense()


class RemoveGrid(SparseModule):
    """Clears a tensor's `grid`, which tilery never uses."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        """Returns the same tensor."""
        x.grid = None
        return x


class _OnFeatures(nn.Module):
    """Goes before a plain module, to let it take a sparse tensor too."""

    def forward(self, input: Any) -> Any:
        """Returns the kind of tensor that it is given."""
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    """`BatchNorm1d`, on a sparse tensor's features or on a plain tensor."""


class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    """`SyncBatchNorm`, on a sparse tensor's features or on a plain tensor."""


class SparseReLU(_OnFeatures, nn.ReLU):
    """`ReLU`, on a sparse tensor's features or on a plain tensor."""


class SparseIdentity(_OnFeatures, nn.Identity):
    """Returns its input's features unchanged."""


def is_spconv_module(module: nn.Module) -> bool:
    """Whether the module takes a whole sparse tensor."""
    return isinstance(module, SparseModule | _OnFeatures)


def is_sparse_conv(module: nn.Module) -> bool:
    """Whether the module is a sparse convolution."""
    from tilery.compat.spconv.conv import SparseConvolution  # Which imports this module.

    return isinstance(module, SparseConvolution)


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    """Tells each sparse module its name within `module`."""
    for name, part in module.named_modules():
        if isinstance(part, SparseModule):
            part._sparse_unique_name = name


class SparseSequential(SparseModule):
    """Runs modules in turn. They are given by position, by keyword, or as one `OrderedDict`."""

    def __init__(self, *args: Any, **named: nn.Module) -> None:
        super().__init__()
        is_dict = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in [*(args[0].items() if is_dict else enumerate(args)), *named.items()]:
            SparseSequential.add(self, module, str(name))

    def add(self, module: nn.Module, name: str | None = None) -> None:
        """Appends a module. Raises `KeyError` if the name is taken."""
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise KeyError(f"SparseSequential already has a module {name!r}")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __getitem__(self, index: int) -> Any:
        return list(self._modules.values())[index]

    def forward(self, input: Any) -> Any:
        """A sparse module gets the whole tensor, and any other gets its features `[N, C]`."""
        x = input
        left: list[Any] = list(self._modules.values())
        while left:
            module = left.pop(0)
            if isinstance(module, SparseModule):
                x, taken = module._forward_with(x, left)
                del left[:taken]
            elif is_spconv_module(module) or not isinstance(x, SparseConvTensor):
                x = module(x)
            else:
                # With no rows too, so that the channels come out right for the next layer.
                x = x.replace_feature(module(x.features))
        return x


def _is_unwatched(module: nn.Module) -> bool:
    """Whether calling it would run its class's `forward` and nothing else."""
    hooks = torch.nn.modules.module
    watchers = (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
        hooks._global_forward_hooks,
        hooks._global_forward_pre_hooks,
        hooks._global_backward_hooks,
        hooks._global_backward_pre_hooks,
    )
    overridden = (
        name in vars(module) or getattr(type(module), name) is not getattr(nn.Module, name)
        for name in ("__call__", "_call_impl")
    )
    replaced = "forward" in vars(module) or module._compiled_call_impl is not None
    return not (any(watchers) or any(overridden) or replaced)

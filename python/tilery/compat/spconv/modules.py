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
    def input_spatial_size(self, out_size: Any) -> Any:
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
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x


class _OnFeatures(nn.Module):
    """Goes before a plain module, to let it take a sparse tensor too."""

    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    pass


class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    pass


class SparseReLU(_OnFeatures, nn.ReLU):
    pass


class SparseIdentity(_OnFeatures, nn.Identity):
    pass


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, SparseModule | _OnFeatures)


def is_sparse_conv(module: nn.Module) -> bool:
    from tilery.compat.spconv.conv import SparseConvolution  # Which imports this module.

    return isinstance(module, SparseConvolution)


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    for name, part in module.named_modules():
        if isinstance(part, SparseModule):
            part._sparse_unique_name = name


class SparseSequential(SparseModule):
    def __init__(self, *args: Any, **named: nn.Module) -> None:
        super().__init__()
        is_dict = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in [*(args[0].items() if is_dict else enumerate(args)), *named.items()]:
            SparseSequential.add(self, module, str(name))

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise KeyError(f"SparseSequential already has a module {name!r}")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __getitem__(self, index: int) -> Any:
        return list(self._modules.values())[index]

    def forward(self, input: Any) -> Any:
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

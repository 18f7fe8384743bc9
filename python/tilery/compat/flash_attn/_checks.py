"""What the padding and rotary calls ask of a tensor."""

from typing import Any

import torch
from torch import Tensor

import tilery


def require_tensor(call: str, name: str, value: Any, *axes: str) -> None:
    """`axes` names each axis. A last one of "..." stands for any number more."""
    if not isinstance(value, Tensor):
        raise tilery.Error(f"{call}: {name} is a {type(value).__name__}, but must be a tensor")
    if not (value.ndim >= len(axes) - 1 if axes[-1] == "..." else value.ndim == len(axes)):
        raise tilery.Error(
            f"{call}: {name} has shape {list(value.shape)}, but must be [{', '.join(axes)}]"
        )


def require_integers(call: str, name: str, value: Any, axis: str) -> None:
    require_tensor(call, name, value, axis)
    if value.dtype not in (torch.int32, torch.int64):
        raise tilery.Error(f"{call}: {name} is {value.dtype}, but must be int32 or int64")

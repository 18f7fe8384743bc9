"""Checks for use in `Exchange.agree`, which adds the call's name and tells every rank."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

import tilery

FLOATS = (torch.float32, torch.float16, torch.bfloat16)  # What `combine` can add up.


def check_rows(name: str, tensor: Any, rows: int | None, *dtypes: torch.dtype) -> str:
    """Returns what all ranks must have alike."""
    require_shape(name, tensor, ("tokens" if rows is None else rows, "size"), *dtypes)
    return f"{name} {tensor.dtype} [*, {tensor.shape[1]}] on {tensor.device.type}"


def require_shape(
    name: str, tensor: Any, shape: tuple[int | str, ...], *dtypes: torch.dtype
) -> None:
    """A word in `shape` stands for any size."""
    if not isinstance(tensor, Tensor):
        raise tilery.Error(f"{name} is a {type(tensor).__name__}, but must be a tensor")
    if tensor.ndim != len(shape) or any(
        not isinstance(wanted, str) and size != wanted
        for size, wanted in zip(tensor.shape, shape, strict=True)
    ):
        wanted = ", ".join(map(str, shape))
        raise tilery.Error(f"{name} has shape {list(tensor.shape)}, but must be [{wanted}]")
    if dtypes and tensor.dtype not in dtypes:
        raise tilery.Error(f"{name} is {tensor.dtype}, but must be one of {dtypes}")


def require_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise tilery.Error(f"{name} is {value!r}, but must be an integer, {least} or more")


def require_equal(name: str, given: Any, wanted: Tensor, source: str) -> None:
    if not isinstance(given, Tensor) or given.shape != wanted.shape or (given != wanted).any():
        raise tilery.Error(f"{name} does not agree with {source}; take it from get_dispatch_layout")


def refuse_options(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise tilery.Error(f"{name} is not supported")

"""The one sparse call that needs no `SparseMap`, which an op could not take."""

import math
from typing import Any, Sequence  # noqa: UP035 (see register_op)

import torch
from torch import Tensor

from tilery import _core
from tilery._torch.library import deliver, register_op


def _pairs(
    indices: Tensor,
    kernel_size: Sequence[int],
    out_spatial_shape: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
) -> tuple[Tensor, Tensor]:
    flat, coordinates = _core.run("sparse_conv3d_pairs", locals())
    return flat, coordinates


def _fake_pairs(indices: Tensor, kernel_size: Sequence[int], *others: Any) -> tuple[Tensor, Tensor]:
    slots = indices.shape[0] * math.prod(kernel_size)
    flat, coordinates = (indices.new_empty(s, dtype=torch.int32) for s in ((slots,), (slots, 4)))
    return flat, coordinates


_pairs_op = register_op("sparse_conv3d_pairs", _pairs, _fake_pairs)


def record_pairs(*, out: Any, **arguments: Any) -> Any:
    for name in ("kernel_size", "stride", "padding"):
        if not isinstance(arguments[name], (tuple, list)):
            arguments[name] = [arguments[name]] * 3
    return deliver("sparse_conv3d_pairs", _pairs_op(**arguments), out)

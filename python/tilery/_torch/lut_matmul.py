"""An op takes only tensors and numbers, so weights travel as their packed bytes and their N."""

from typing import Any

import torch
from torch import Tensor

from tilery import _core
from tilery._torch.library import inference_op


def weights_tensor(weights: _core.LutWeights) -> Tensor:
    """The weights' own memory, for the ops. It is not for storing, or for writing to."""
    return torch.from_numpy(_core.packed_bytes(weights))


def gpu_weights_tensor(weights: _core.LutWeights) -> Tensor | None:
    """The same for their form on a GPU, which the ops need too for a CUDA x. None on the CPU."""
    return None if weights.device == "cpu" else _core.gpu_packed_bytes(weights)


def _linear(
    x: Tensor, packed: Tensor, n: int, bias: Tensor | None = None, gpu_packed: Tensor | None = None
) -> Tensor:
    result: Tensor = _core.run("lut_linear", locals())
    return result


def _fake_linear(x: Tensor, packed: Tensor, n: int, *args: Any, **more: Any) -> Tensor:
    return x.new_empty(*x.shape[:-1], n)


def _matmul(
    x: Tensor,
    packed: Tensor,
    n: int,
    out_dtype: torch.dtype | None = None,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    gpu_packed: Tensor | None = None,
) -> Tensor:
    result: Tensor = _core.run("lut_matmul", locals() | {"out_dtype": out_dtype or torch.int32})
    return result


def _fake_matmul(
    x: Tensor, packed: Tensor, n: int, out_dtype: torch.dtype | None = None, *args: Any, **more: Any
) -> Tensor:
    return x.new_empty(x.shape[0], n, dtype=out_dtype or torch.int32)


lut_linear_op = inference_op("lut_linear", _linear, _fake_linear)
inference_op("lut_matmul", _matmul, _fake_matmul)

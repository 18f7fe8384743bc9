"""When a front may look at a tensor's values."""

import torch

from tilery._ops._arrays import is_traced


def can_read(values: torch.Tensor) -> bool:
    """Reading would wait for a GPU, break a graph, or fix the values in a trace."""
    return values.is_cpu and not torch.compiler.is_compiling() and not is_traced()

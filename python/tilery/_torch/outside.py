"""For the calls that have no op, and so must run where PyTorch does not record."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from torch._compile import _disable_dynamo
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack

P = ParamSpec("P")
T = TypeVar("T")

# Selective checkpointing and the count of FLOPs. They look at ops, but make no graph of them.
_ONLOOKERS = ("torch.utils.checkpoint", "torch.utils.flop_counter")


def outside_graphs(function: Callable[P, T]) -> Callable[P, T]:
    """torch.compile ends its graph before the call. Under any other tracer, C++ refuses it."""

    @functools.wraps(function)
    def unseen(*arguments: P.args, **options: P.kwargs) -> T:
        modes = _get_current_dispatch_mode_stack()
        if not modes or any(type(mode).__module__ not in _ONLOOKERS for mode in modes):
            return function(*arguments, **options)
        with _disable_current_modes():
            return function(*arguments, **options)

    disabled: Callable[P, T] = _disable_dynamo(unseen)
    return disabled

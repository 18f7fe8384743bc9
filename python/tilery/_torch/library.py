"""What all the ops share: how one is registered, and how a call's arguments reach it."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch._library.infer_schema import infer_schema

from tilery._core import Error
from tilery._torch.gradients import run_with_autograd

# Not `custom_op`: it drops forward-mode derivatives, and those of an op that writes to an argument.
_LIBRARY: Any = torch.library.Library("tilery", "FRAGMENT")  # type: ignore[no-untyped-call]

# The kernels need a dense last axis, so a compiler must not choose other strides.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order)


def transform_error(op: str) -> Error:
    return Error(
        f"{op}: tilery is for inference only here, and does not run under torch.func's transforms, "
        "such as vmap, grad and jvp; call it outside them"
    )


def register_op(
    name: str, run: Callable[..., Any], fake: Callable[..., Any], writes: Sequence[str] = ()
) -> Any:
    """Registers `run`, whose annotations give the schema. `fake` gives empty results.

    PyTorch 2.4 reads `typing.Sequence` but not that of `collections.abc`, and no default dtype.
    """
    _LIBRARY.define(name + infer_schema(run, mutates_args=writes), tags=_TAGS)
    op = getattr(torch.ops.tilery, name).default
    parameters = list(inspect.signature(run).parameters)

    def with_autograd(*arguments: Any) -> Any:
        def without() -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return op(*arguments)

        named = dict(zip(parameters, arguments, strict=False))  # Defaults at the end are left out.
        inputs = [value for key, value in named.items() if key not in writes]
        written = [value for key, value in named.items() if key in writes]
        return run_with_autograd(name, without, named, inputs, written)

    def transformed(*arguments: Any) -> None:
        raise transform_error(name)

    for key, kernel in [
        ("CompositeExplicitAutograd", run),
        ("Autograd", with_autograd),
        ("FuncTorchDynamicLayerFrontMode", transformed),
    ]:
        _LIBRARY.impl(name, _disable_dynamo(kernel), key)
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    return op


def as_floats(values: Any, device: torch.device) -> Any:
    """For the arguments that tilery's calls also take as numbers, or as lists of them."""
    if values is None or isinstance(values, Tensor):
        return values
    if isinstance(values, (int, float)):  # Which needs no copy from the host.
        return torch.full((), values, dtype=torch.float32, device=device)
    return torch.as_tensor(values, dtype=torch.float32, device=device)


def as_integers(values: Any, device: torch.device | str) -> Any:
    """The same for lengths and ids. Fractions are not rounded, so that the op refuses them."""
    if values is None or isinstance(values, Tensor):
        return values
    tensor = torch.as_tensor(values, device=device)
    return tensor.long() if tensor.numel() == 0 else tensor


def as_dtype(op: str, name: str, dtype: Any) -> Any:
    """PyTorch's dtype, for whatever tilery's calls take as one."""
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype
    found = getattr(torch, dtype.__name__ if isinstance(dtype, type) else str(dtype), None)
    if not isinstance(found, torch.dtype):
        raise Error(f"{op}: {name} is {dtype!r}, but must be a dtype, such as 'float32'")
    return found


def deliver(op: str, results: tuple[Tensor, ...], out: Any) -> Any:
    """Results as tilery's calls return them: alone or as a tuple, and in `out` if given."""
    several = isinstance(out, (tuple, list))
    given = tuple(out) if several else (out,) + (None,) * (len(results) - 1)
    if several and (len(given) != len(results) or len(results) == 1):
        raise Error(f"{op}: out is a sequence of {len(given)}, but the call has {len(results)}")
    for index, to in enumerate(given):
        result = results[index]
        # copy_ would broadcast and convert.
        if to is not None and (to.shape != result.shape or to.dtype != result.dtype):
            raise Error(
                f"{op}: out is {to.dtype} {list(to.shape)}, "
                f"but must be {result.dtype} {list(result.shape)}"
            )
    delivered = [results[i] if to is None else to.copy_(results[i]) for i, to in enumerate(given)]
    return delivered[0] if len(delivered) == 1 else tuple(delivered)

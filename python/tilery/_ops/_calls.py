"""The way from a public call to C++, past PyTorch's autograd and its tracers.

PyTorch sees nothing of what C++ does to a tensor's memory, so it has to be told here.
"""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, TypeAlias

from tilery import _core
from tilery._ops._arrays import is_traced

# Takes a call's name and its arguments, as `_core.run` does.
Run: TypeAlias = Callable[[str, dict[str, Any]], Any]


def run_unplanned(op: str, arguments: dict[str, Any]) -> Any:
    """`_core.run`, for the calls that take no plan."""
    return getattr(_core, op)(arguments)


def call(
    op: str,
    run: Run,
    arguments: dict[str, Any],
    inputs: Sequence[object] = (),
    written: Sequence[object] = (),
) -> Any:
    """Runs the call or, while PyTorch traces, records it as one of `torch.ops.tilery`.

    Args:
        inputs: the arguments that the results have a derivative for.
        written: those that it writes to, if it has no `out`.
    """
    if (torch := sys.modules.get("torch")) is None:
        return run(op, arguments)
    if (out := arguments.get("out")) is not None:
        written = out if isinstance(out, (tuple, list)) else (out,)
    try:
        compiling = torch.compiler.is_dynamo_compiling()
    except AttributeError:
        import_module("tilery._torch")  # Which names the release that is needed.
        raise
    if not compiling:
        try:
            return run_now(op, run, arguments, inputs, written)
        except _core.Error:
            if not is_traced():  # C++ refuses any tensor while there is a tracer.
                raise
    from tilery._torch.calls import record

    return record(op, run, arguments, inputs, written)


def run_now(
    op: str,
    run: Run,
    arguments: dict[str, Any],
    inputs: Sequence[object],
    written: Sequence[object],
) -> Any:
    for value in (*inputs, *written) if written else inputs:
        if value is not None and getattr(value, "requires_grad", False) is True:
            break
    else:
        if sys.modules["torch.autograd.forward_ad"]._current_level < 0:
            return run(op, arguments)
    if is_traced():
        return run(op, arguments)  # Which C++ refuses, in its own words.
    from tilery._torch.gradients import run_with_autograd

    return run_with_autograd(op, lambda: run(op, arguments), arguments, inputs, written)

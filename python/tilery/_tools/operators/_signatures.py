"""A command takes what the library's call takes, so a new option there needs no edit here."""

import inspect
from collections.abc import Callable, Collection, Sequence
from inspect import Parameter
from typing import Any, TypeVar, get_args

from tilery._ops._types import Array, ArrayT

F = TypeVar("F", bound=Callable[..., Any])

_NEVER_PASSED = ("plan", "out")
_NOT_FOR_FLAGS = (Array, ArrayT, Sequence[Sequence[int]], type(None))


def _as_tensor_or_flag(parameter: Parameter) -> Parameter:
    kinds = get_args(parameter.annotation) or (parameter.annotation,)
    is_tensor = all(kind in _NOT_FOR_FLAGS for kind in kinds)
    return parameter.replace(
        kind=Parameter.POSITIONAL_OR_KEYWORD if is_tensor else Parameter.KEYWORD_ONLY
    )


def passing_on(*calls: Callable[..., Any], but: Collection[str] = ()) -> Callable[[F], F]:
    """Spells a function's `**arguments` out as the parameters of `calls`.

    Those that can only be arrays become tensors of the file, and the others flags too.
    """

    def decorate(function: F) -> F:
        parameters = {
            name: _as_tensor_or_flag(parameter)
            for call in calls
            for name, parameter in inspect.signature(call).parameters.items()
            if name not in (*but, *_NEVER_PASSED)
        }
        own = inspect.signature(function).parameters
        parameters |= {name: p for name, p in own.items() if p.kind is not p.VAR_KEYWORD}
        in_order = sorted(parameters.values(), key=lambda p: (p.kind, p.default is not p.empty))
        function.__signature__ = inspect.Signature(in_order)  # type: ignore[attr-defined]
        return function

    return decorate


def those_for(call: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(call).parameters
    return {name: value for name, value in arguments.items() if name in parameters}

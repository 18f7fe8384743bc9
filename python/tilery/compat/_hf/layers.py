"""What a layer will ask of its attention function, read from the layer's code.

transformers has no flag for this. Bytecode is read, because a notebook's classes have no source.
"""

import dis
import inspect
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from transformers import AttentionInterface, PreTrainedModel


def _names(code: CodeType) -> set[str]:
    """The globals, attributes, keywords and strings that the code mentions."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names(constant)
        parts = constant if isinstance(constant, tuple) else (constant,)
        names.update(part for part in parts if isinstance(part, str))
    return names


def _used_by(function: FunctionType) -> list[Any]:
    """The globals that it mentions, and what it closes over."""
    used = [function.__globals__.get(name) for name in _names(function.__code__)]
    return used + [cell.cell_contents for cell in function.__closure__ or ()]


def _functions(values: Any) -> Iterator[FunctionType]:
    for value in values:
        if isinstance(value, FunctionType) and isinstance(inspect.unwrap(value), FunctionType):
            yield inspect.unwrap(value)


@cache
def _dispatchers(layer: type) -> list[FunctionType]:
    """Its methods, and their helpers, that look up an attention function by name."""
    bases = [base for base in layer.__mro__ if not base.__module__.startswith("torch.")]
    bases = [base for base in bases if base.__module__ != "transformers.modeling_utils"]
    methods = [method for base in bases for method in _functions(vars(base).values())]
    helpers = [helper for method in methods for helper in _functions(_used_by(method))]
    return [
        function
        for function in methods + helpers
        if "ALL_ATTENTION_FUNCTIONS" in function.__code__.co_names
        or any(isinstance(value, AttentionInterface) for value in _used_by(function))
    ]


def calls_tilery(layer: type) -> bool:
    return bool(_dispatchers(layer))


@cache
def drops_keywords(layer: type) -> bool:
    """Whether its `forward` takes any keyword, and passes none of those on."""
    for forward in _functions([getattr(layer, "forward", None)]):
        if name := inspect.getfullargspec(forward).varkw:
            uses = (step.argval for step in dis.get_instructions(forward))
            return not any(name in (use if isinstance(use, tuple) else (use,)) for use in uses)
    return False


def eager_functions(layer: type) -> list[FunctionType]:
    """Those that the layer calls in tilery's place when its attention is eager."""
    used = [helper for method in _dispatchers(layer) for helper in _functions(_used_by(method))]
    return [function for function in used if "eager" in function.__name__]


def _options(function: FunctionType) -> set[str]:
    """Its parameters after the module, query, key, value and mask."""
    parameters = list(inspect.signature(function).parameters.values())[5:]
    return {parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD}


def options_passed(layer: type) -> set[str]:
    """The keywords that the layer passes, and that its eager attention takes by name."""
    passed = {name for method in _dispatchers(layer) for name in _names(method.__code__)}
    return {name for function in eager_functions(layer) for name in _options(function) & passed}


@cache
def ignores(layer: type, keyword: str) -> bool:
    """Whether the layer's eager attention is known to make nothing of this keyword."""
    functions = eager_functions(layer)
    return bool(functions) and not any(
        keyword in _options(function) or keyword in _names(function.__code__)
        for function in functions
    )


@cache
def means_is_causal(layer: type) -> bool:
    """Whether anything reads the layer's `is_causal`. Where nothing does, it is often wrong."""
    files = [method.__globals__ for method in _dispatchers(layer)]
    classes = [x for file in files for x in file.values() if isinstance(x, type)]
    models = [x for x in classes if issubclass(x, PreTrainedModel) and x is not PreTrainedModel]
    has_sdpa = not models or any(model._supports_sdpa for model in models)
    return has_sdpa or not ignores(layer, "is_causal")

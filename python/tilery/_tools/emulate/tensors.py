"""A case's tensors: given as arrays, or as shapes to fill with seeded data."""

import operator
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery._core import Error
from tilery._tools.emulate.definition import Combination, Definition, Parameter
from tilery._tools.emulate.dtypes import DType, find_dtype

Shape = tuple[int, ...]

_MAX_RANK = 25

# Those that only name a tensor's axes. The others would also have a storage shape of their own.
_FORMATS = {"ND": 2, "NCHW": 0, "NHWC": 1, "HWCN": 16, "NDHWC": 27, "NCDHW": 30, "NCL": 47}


@dataclass(frozen=True)
class Case:
    """By tensor's name. A list of tensors has a list of arrays, or of shapes."""

    inputs: Mapping[str, Any] = field(default_factory=dict)
    shapes: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    reference: Callable[..., Any] | None = None
    tolerance: float | None = None
    formats: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Tensor:
    name: str  # The members of a list x are x.0, x.1 and so on.
    dtype: DType
    format: int
    shape: Shape
    given: NDArray[Any] | None = None

    @property
    def bytes(self) -> int:
        return self.dtype.bytes_of(self.shape)

    def values(self, seed: int) -> NDArray[Any]:
        """Unless they were given: floats from -2 to 2, and integers from 0 to 7."""
        if self.given is None:
            rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
            drawn: Any
            if not self.dtype.in_numpy:
                drawn = rng.integers(0, 256, self.bytes, np.uint8)
            elif self.dtype.is_float:
                drawn = 4 * rng.random(self.shape, np.float32) - 2
                if "complex" in self.dtype.name:
                    drawn = drawn + 1j * (4 * rng.random(self.shape, np.float32) - 2)
            else:
                drawn = rng.integers(0, 2 if self.dtype.name == "bool" else 8, self.shape, np.uint8)
            self.given = np.asarray(drawn, self.dtype.numpy)
        return self.given


# The members of each declared tensor: none if it is absent, and several for a list.
Arguments = dict[str, list[Tensor]]


def _members(parameter: Parameter, given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if parameter.is_list and isinstance(given, list | tuple) else [given]


def stated_shapes(parameter: Parameter, case: Case) -> list[Shape]:
    given = case.shapes.get(parameter.name)
    if given is None:
        return []
    try:
        is_nested = parameter.is_list and len(given) > 0 and hasattr(given[0], "__len__")
        shapes = [tuple(map(operator.index, shape)) for shape in (given if is_nested else [given])]
        if all(len(s) <= _MAX_RANK and all(0 <= n < 1 << 63 for n in s) for s in shapes):
            return shapes
    except TypeError:
        pass
    raise Error(
        f"emulate: the shape of {parameter.name} is {given!r}, but must be at most {_MAX_RANK} "
        "whole numbers, none negative"
    )


def stated_dtypes(definition: Definition, case: Case) -> dict[str, DType]:
    """An array states its dtype, unless the case names another to convert it to."""
    names = [parameter.name for parameter in definition.tensors]
    for given, legal in (
        (case.inputs, names[: len(definition.inputs)]),
        (case.shapes, names),
        (case.dtypes, names),
        (case.formats, names),
    ):
        if unknown := [name for name in given if name not in legal]:
            what = "input" if given is case.inputs else "tensor"
            listed = ", ".join(legal)
            raise Error(f"emulate: {definition.name} has no {what} {unknown[0]!r}; it has {listed}")
    dtypes = dict(case.dtypes)
    try:
        for parameter in definition.inputs:
            for member in _members(parameter, case.inputs.get(parameter.name)):
                if hasattr(member, "dtype"):
                    dtypes.setdefault(parameter.name, np.asarray(member).dtype)
        return {name: find_dtype(dtype) for name, dtype in dtypes.items()}
    except (TypeError, RuntimeError) as error:
        raise Error(f"emulate: arrays and dtypes must be NumPy's: {error}") from None


def stated_formats(case: Case) -> dict[str, int]:
    for name, given in case.formats.items():
        if str(given).upper() not in _FORMATS:
            raise Error(
                f"emulate: the format of {name} is {given!r}, but must be one of "
                + ", ".join(_FORMATS)
            )
    return {name: _FORMATS[given.upper()] for name, given in case.formats.items()}


def _take_values(tensor: Tensor, given: Any, shape: Shape | None) -> None:
    try:
        array = np.asarray(given)
        with np.errstate(all="ignore"):
            converted = array.astype(tensor.dtype.numpy, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"emulate: {tensor.name} is not an array of numbers: {error}") from None
    if not tensor.dtype.is_float and not np.array_equal(converted, array):
        raise Error(f"emulate: {tensor.name} has values that {converted.dtype} cannot hold")
    tensor.shape = array.shape if shape is None else shape
    if converted.nbytes != tensor.bytes:
        raise Error(
            f"emulate: {tensor.name} has {converted.nbytes} bytes, but {tensor.dtype.name} "
            f"of shape {list(tensor.shape)} takes {tensor.bytes}"
        )
    tensor.given = converted.reshape(tensor.shape if tensor.dtype.in_numpy else -1)


def make_members(
    parameter: Parameter, combination: Combination, shapes: list[Shape]
) -> list[Tensor]:
    name = parameter.name
    dtype, layout = combination.dtypes[name], combination.formats[name]
    return [
        Tensor(f"{name}.{i}" if parameter.is_list else name, dtype, layout, shape)
        for i, shape in enumerate(shapes)
    ]


def make_inputs(definition: Definition, case: Case, combination: Combination) -> Arguments:
    inputs = {}
    for parameter in definition.inputs:
        arrays = _members(parameter, case.inputs.get(parameter.name))
        shapes = stated_shapes(parameter, case)
        members = make_members(parameter, combination, [()] * len(arrays) or shapes)
        for i, array in enumerate(arrays):
            _take_values(members[i], array, shapes[i] if i < len(shapes) else None)
        inputs[parameter.name] = members
    if missing := [p.name for p in definition.inputs if not (inputs[p.name] or p.is_optional)]:
        raise Error(
            f"emulate: {definition.name} needs {', '.join(missing)}; give each a shape, as in "
            f"--shape {missing[0]}=8,100, or its values"
        )
    return inputs

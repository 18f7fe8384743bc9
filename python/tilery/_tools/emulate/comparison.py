"""Holds a kernel's outputs against the user's reference."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery._core import Error
from tilery._tools.emulate.lines import Lines
from tilery._tools.emulate.results import Finding
from tilery._tools.emulate.tensors import Arguments, Tensor

# Two units in the last place for the narrow floats, whose rounding is most of their error.
_TOLERANCES = {"float16": 2**-9, "bfloat16": 2**-6, "float8_e4m3fn": 2**-2, "float8_e5m2": 2**-1}
_WIDE_TOLERANCE = 1e-4


def call_reference(
    function: Callable[..., Any], inputs: dict[str, Any], attrs: dict[str, Any]
) -> Any:
    """Arguments go by name. Parameters with other names take the remaining inputs, in order."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Such as one of NumPy's own functions.
        parameters = inspect.signature(lambda *arrays: None).parameters.values()
    known = attrs | inputs
    named = {p.name for p in parameters}
    rest = [value for name, value in inputs.items() if name not in named and value is not None]
    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    for p in parameters:
        if p.kind is p.VAR_POSITIONAL:
            positional += rest
        elif p.kind is p.VAR_KEYWORD:
            unused = attrs | {n: v for n, v in inputs.items() if any(v is each for each in rest)}
            keywords |= {name: value for name, value in unused.items() if name not in named}
        elif p.kind is p.KEYWORD_ONLY:
            keywords |= {p.name: known[p.name]} if p.name in known else {}
        elif p.name in known or p.default is not p.empty:
            positional.append(known.get(p.name, p.default))
        elif rest:
            positional.append(rest.pop(0))
    try:
        with np.errstate(all="ignore"):
            return function(*positional, **keywords)
    except Exception as error:  # The user's function may raise anything.
        raise Error(f"emulate: the reference raised {type(error).__name__}: {error}") from error


def expected_by_name(returned: Any, outputs: Arguments) -> dict[str, NDArray[Any]]:
    """From one array, a sequence in the order of the outputs, or a dict of some of them."""
    if not isinstance(returned, Mapping):
        several = isinstance(returned, list | tuple) and (len(outputs) > 1 or len(returned) == 1)
        values = list(returned) if several else [returned]
        if len(values) != len(outputs):
            raise Error(
                f"emulate: the reference returned {len(values)} values for {', '.join(outputs)}"
            )
        returned = dict(zip(outputs, values, strict=True))
    expected: dict[str, NDArray[Any]] = {}
    for name, value in returned.items():
        if name not in outputs:
            raise Error(
                f"emulate: the reference returned {name!r}, not one of {', '.join(outputs)}"
            )
        if value is not None:
            members = outputs[name]
            arrays = value if len(members) != 1 else [value]
            if len(arrays) != len(members):
                raise Error(f"emulate: the reference's {name} must be a list of {len(members)}")
            expected |= {m.name: np.asarray(a) for m, a in zip(members, arrays, strict=True)}
    if not expected or any(array.dtype.kind in "OSU" for array in expected.values()):
        raise Error("emulate: the reference must return arrays of numbers")
    return expected


def _differs(
    tensor: Tensor, got: NDArray[Any], wanted: NDArray[Any], tolerance: float | None
) -> Any:
    if not tensor.dtype.is_float:
        return got != wanted
    if tolerance is None:
        tolerance = _TOLERANCES.get(tensor.dtype.name, _WIDE_TOLERANCE)
    wide = np.complex128 if "complex" in tensor.dtype.name else np.float64
    with np.errstate(all="ignore"):
        got, wanted = got.astype(wide), wanted.astype(got.dtype).astype(wide)
    # A result that cancels to nearly nothing keeps the error of a typical one.
    sizes = np.abs(wanted[np.isfinite(wanted)])
    typical = float(np.median(sizes)) if sizes.size else 0
    return ~np.isclose(got, wanted, tolerance, tolerance * typical, equal_nan=True)


def compare(
    tensor: Tensor,
    wanted: NDArray[Any],
    written: list[dict[str, Any]],
    tolerance: float | None,
    lines: Lines,
) -> Finding | None:
    got = tensor.values(0)
    if wanted.shape != got.shape and not wanted.size == got.size == 1:
        shapes = f"{list(got.shape)}, but the reference's has {list(wanted.shape)}"
        return Finding("mismatch", f"{lines.entry_place}: {tensor.name} has the shape {shapes}")
    got, wanted = got.ravel(), wanted.ravel()
    wrong = np.flatnonzero(_differs(tensor, got, wanted, tolerance))
    if not wrong.size:
        return None
    first = int(wrong[0])
    message = (
        f"{tensor.name}[{first}] is {got[first]}, but the reference gives {wanted[first]}; "
        f"{wrong.size} of {got.size} elements differ, the last at {wrong[-1]}"
    )
    for span in reversed(written):
        if span["begin"] <= first < span["end"]:
            (place,) = lines.fill([span["line"]])
            return Finding("mismatch", f"{place}: {message} (block {span['block']})")
    return Finding("mismatch", f"{lines.entry_place}: {message}")

"""The vendor's dtypes: their numbers, their C++ types in a kernel, and NumPy's for them."""

import importlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilery._core import Error


@dataclass(frozen=True)
class DType:
    name: str
    code: int
    bits: int
    cpp: str
    in_numpy: bool = True  # If not, its tensors travel as their packed bytes.

    @property
    def numpy(self) -> np.dtype[Any]:
        if self.in_numpy and self.name not in np.sctypeDict:
            importlib.import_module("ml_dtypes")  # Slow, so only those who need it wait.
        return np.dtype(self.name if self.in_numpy else "uint8")

    @property
    def is_float(self) -> bool:
        return self.in_numpy and ("float" in self.name or "complex" in self.name)

    def bytes_of(self, shape: tuple[int, ...]) -> int:
        return (math.prod(shape) * self.bits + 7) // 8


_ALL = (
    DType("float32", 0, 32, "float"),
    DType("float16", 1, 16, "half"),
    DType("int8", 2, 8, "int8_t"),
    DType("int32", 3, 32, "int32_t"),
    DType("uint8", 4, 8, "uint8_t"),
    DType("int16", 6, 16, "int16_t"),
    DType("uint16", 7, 16, "uint16_t"),
    DType("uint32", 8, 32, "uint32_t"),
    DType("int64", 9, 64, "int64_t"),
    DType("uint64", 10, 64, "uint64_t"),
    DType("float64", 11, 64, "double"),
    DType("bool", 12, 8, "bool"),
    DType("complex64", 16, 64, "complex64"),
    DType("complex128", 17, 128, "complex128"),
    DType("qint8", 18, 8, "int8_t", False),
    DType("qint16", 19, 16, "int16_t", False),
    DType("qint32", 20, 32, "int32_t", False),
    DType("quint8", 21, 8, "uint8_t", False),
    DType("quint16", 22, 16, "uint16_t", False),
    DType("bfloat16", 27, 16, "bfloat16_t"),
    DType("int4", 29, 4, "int4b_t", False),
    DType("uint1", 30, 1, "uint8_t", False),
    DType("int2", 31, 2, "uint8_t", False),
    DType("uint2", 32, 2, "uint8_t", False),
    DType("complex32", 33, 32, "complex32", False),
    DType("hifloat8", 34, 8, "hifloat8_t", False),
    DType("float8_e5m2", 35, 8, "fp8_e5m2_t"),
    DType("float8_e4m3fn", 36, 8, "fp8_e4m3fn_t"),
    DType("float8_e8m0", 37, 8, "fp8_e8m0_t", False),
    DType("float4_e2m1", 40, 4, "fp4x2_e2m1_t", False),
    DType("float4_e1m2", 41, 4, "fp4x2_e1m2_t", False),
)

BY_CODE = {dtype.code: dtype for dtype in _ALL}
UNDEFINED = 28

_BY_NAME = {dtype.name: dtype for dtype in _ALL}
_VENDOR_NAMES = {"float": "float32", "half": "float16", "bf16": "bfloat16", "double": "float64"}


def find_dtype(given: Any) -> DType:
    """From our name, the vendor's (DT_BF16), or a NumPy dtype."""
    name = given.lower().removeprefix("dt_") if isinstance(given, str) else np.dtype(given).name
    if (dtype := _BY_NAME.get(_VENDOR_NAMES.get(name, name))) is None:
        raise Error(f"emulate: the dtype is {name!r}, but must be one of {', '.join(_BY_NAME)}")
    return dtype

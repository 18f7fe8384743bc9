"""The tilings of Huawei's CANN operators: make one, read one, prove one. See docs/ascend.md.

Nothing here needs an NPU, and nothing here has run on one.
"""

from tilery.ascend._emulate import emulate
from tilery.ascend._operands import (
    lut_matmul,
    pack_codes,
    pack_scales,
    pack_tables,
    unpack_codes,
    unpack_scales,
    unpack_tables,
)
from tilery.ascend._records import Record, advice, check, decode, expand, outputs, tiling

__all__ = [
    "Record",
    "advice",
    "check",
    "decode",
    "emulate",
    "expand",
    "lut_matmul",
    "outputs",
    "pack_codes",
    "pack_scales",
    "pack_tables",
    "tiling",
    "unpack_codes",
    "unpack_scales",
    "unpack_tables",
]

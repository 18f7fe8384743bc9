"""The matmul's operands as Ascend's kernel takes them, and converters to and from ours."""

from collections.abc import Sequence
from typing import Any

from tilery import _core
from tilery._ops._types import Array, ArrayT, DType
from tilery._ops.lut_matmul import lut_matmul as _multiply
from tilery._ops.lut_matmul import lut_pack


def pack_codes(codes: Array, *, bits: int) -> Any:
    """From uint8 [N, K] to the bytes of x2, in the NZ layout."""
    return _core.pack_codes(locals())


def unpack_codes(x2: Array, *, bits: int, n: int, k: int) -> Any:
    """From the bytes of x2, of any shape, to uint8 [N, K]. Signed codes are read as unsigned."""
    return _core.unpack_codes(locals())


def pack_tables(tables: Array, *, bits: int) -> Any:
    """From int8 [Gn, Gk, 2**bits] to the bytes of x2_table, with 16 slots to a table."""
    return _core.pack_tables(locals())


def unpack_tables(x2_table: Array, *, bits: int) -> Any:
    """From the bytes of x2_table, [Gn, bytes], to int8 [Gn, Gk, 2**bits]."""
    return _core.unpack_tables(locals())


def pack_scales(scale: Array, offset: Array | None = None) -> Any:
    """From float32 [N], which loses its low 13 bits, and offsets, to uint64 scale words."""
    return _core.pack_scales(locals())


def unpack_scales(x2_scale: Array, *, out_dtype: DType = "int8") -> tuple[Any, Any]:
    """From scale words to float32 scales and int32 offsets. Only int8 has offsets; else None."""
    found = _core.unpack_scales(locals())
    return (found[0], found[1]) if isinstance(found, tuple) else (found, None)


def lut_matmul(
    x1: ArrayT,
    x2: Array,
    x2_table: Array,
    x2_scale: Array,
    *,
    bits: int,
    group: Sequence[int],
    bias: Array | None = None,
    out_dtype: DType = "int8",
) -> ArrayT:
    """`tilery.lut_matmul` on the vendor's operands. `group` is (gN, gK).

    It unpacks the weights on every call; to multiply often, convert them once.
    """
    scale, offset = unpack_scales(x2_scale, out_dtype=out_dtype)
    shape: Sequence[int] = getattr(x1, "shape", ())
    if len(shape) != 2:
        raise _core.Error("ascend.lut_matmul: x1 must be an int8 array of shape [M, K]")
    codes = unpack_codes(x2, bits=bits, n=len(scale), k=shape[1])
    weights = lut_pack(codes, unpack_tables(x2_table, bits=bits), bits=bits, group=group)
    return _multiply(x1, weights, bias=bias, scale=scale, offset=offset, out_dtype=out_dtype)

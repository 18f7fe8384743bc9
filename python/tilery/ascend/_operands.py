"""The matmul's operands as Ascend's kernel takes them, and converters to and from ours."""

from collections.abc import Sequence
from typing import Any

from tilery import _core
from tilery._ops._types import Array, ArrayT, DType
from tilery._ops.lut_matmul import lut_matmul as _multiply
from tilery._ops.lut_matmul import lut_pack


def pack_codes(codes: Array, *, bits: int) -> Any:
    """Lays codes out as the vendor's `x2`, in strips of columns (its NZ layout).

    Args:
        codes: uint8 `[N, K]`, each below `2**bits`.
        bits: 1, 2 or 4.

    Returns:
        The bytes of `x2`, as uint8, with K padded to 16.

    Raises:
        Error: If a code is too large, or the shape, the dtype or `bits` is another.
    """
    return _core.pack_codes(locals())


def unpack_codes(x2: Array, *, bits: int, n: int, k: int) -> Any:
    """Reverses `pack_codes`. Signed codes are read as unsigned.

    Args:
        x2: Dense uint8 or int8, of any shape.
        bits: 1, 2 or 4.
        n: N, the rows of the result.
        k: K, its columns.

    Returns:
        uint8 `[N, K]`.

    Raises:
        Error: If `x2` does not have the bytes of such a matrix.
    """
    return _core.unpack_codes(locals())


def pack_tables(tables: Array, *, bits: int) -> Any:
    """Lays tables out as the vendor's `x2_table`, which has 16 slots to a table.

    Args:
        tables: int8 `[Gn, Gk, 2**bits]`, for Gn groups along N and Gk along K.
        bits: 1, 2 or 4. A slot has 8 bits for 4-bit codes, and 4 bits for the others.

    Returns:
        int8 `[Gn, 16 * Gk]` for 4-bit codes, and `[Gn, 8 * Gk]` for the others.

    Raises:
        Error: If the shape or dtype is wrong, or an entry for a 4-bit slot is not -8 to 7.
    """
    return _core.pack_tables(locals())


def unpack_tables(x2_table: Array, *, bits: int) -> Any:
    """Reverses `pack_tables`.

    Args:
        x2_table: `[Gn, bytes]`, as `pack_tables` returns it.
        bits: 1, 2 or 4.

    Returns:
        int8 `[Gn, Gk, 2**bits]`.

    Raises:
        Error: If a row is not whole tables.
    """
    return _core.unpack_tables(locals())


def pack_scales(scale: Array, offset: Array | None = None) -> Any:
    """Packs scales and offsets into the vendor's scale words.

    Args:
        scale: float32 `[N]`. Each loses its low 13 bits.
        offset: `[N]`, for an int8 result.

    Returns:
        uint64 `[N]`, the vendor's `x2_scale`.

    Raises:
        Error: If a shape or dtype is wrong.
    """
    return _core.pack_scales(locals())


def unpack_scales(x2_scale: Array, *, out_dtype: DType = "int8") -> tuple[Any, Any]:
    """Reverses `pack_scales`.

    Args:
        x2_scale: uint64 or int64 `[N]`.
        out_dtype: That of the matmul's result. Only int8 has offsets.

    Returns:
        scale: float32 `[N]`.
        offset: int32 `[N]`, or `None` if the result is not int8.

    Raises:
        Error: If a scale is not finite, or a reserved bit is set. Also if the result is int8, and a
            word lacks the bit that says so.
    """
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
    """Runs `tilery.lut_matmul` on the vendor's operands, on the CPU.

    It unpacks the weights on every call. To multiply often, convert them once.

    Args:
        x1: int8 `[M, K]`.
        x2: The codes, as `pack_codes` returns them.
        x2_table: The tables, as `pack_tables` returns them.
        x2_scale: `[N]` scale words, as `pack_scales` returns them.
        bits: 1, 2 or 4.
        group: `(gN, gK)`, the rows and the columns that share one table.
        bias: int32 `[N]`, added to the sums.
        out_dtype: int8, float16, bfloat16 or float32.

    Returns:
        `[M, N]`, of `out_dtype`.

    Raises:
        Error: If the operands do not fit each other, or a sum could wrap.
    """
    scale, offset = unpack_scales(x2_scale, out_dtype=out_dtype)
    shape: Sequence[int] = getattr(x1, "shape", ())
    if len(shape) != 2:
        raise _core.Error("ascend.lut_matmul: x1 must be an int8 array of shape [M, K]")
    codes = unpack_codes(x2, bits=bits, n=len(scale), k=shape[1])
    weights = lut_pack(codes, unpack_tables(x2_table, bits=bits), bits=bits, group=group)
    return _multiply(x1, weights, bias=bias, scale=scale, offset=offset, out_dtype=out_dtype)

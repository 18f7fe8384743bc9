from collections.abc import Sequence
from typing import cast

from tilery import _core
from tilery._arrays import forward_only
from tilery._plans import make_plan
from tilery._types import Array, ArrayT, DType, Target


def lut_pack(codes: Array, tables: Array, *, bits: int, group: Sequence[int]) -> _core.LutWeights:
    """Packs weight[n, k] = tables[n // gN, k // gK, codes[n, k]] for `lut_matmul`.

    Args:
        codes: uint8 [N, K], each below 2**bits.
        tables: int8 [ceil(N / gN), ceil(K / gK), 2**bits].
        bits: 1, 2 or 4.
        group: (gN, gK), of any size.
    """
    return _core.lut_pack(locals())


def lut_matmul(
    x: ArrayT,
    weights: _core.LutWeights,
    *,
    bias: Array | None = None,
    scale: Array | float | None = None,
    offset: Array | float | None = None,
    out_dtype: DType = "int32",
    plan: _core.Plan | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """int8 [M, K] times the transposed weights, summed exactly. Returns [M, N].

    Args:
        bias: int32 [N], added to the sums.
        scale: float32 [N] or one number, by which the sums are then multiplied. Not for int32.
        offset: [N] or one number, added after rounding. Only for int8.
        out_dtype: int32, int8, float16, bfloat16 or float32. int8 and float16 saturate.

    Refused if 128 * K * max|table| + max|bias| reaches 2**31.
    """
    return cast("ArrayT", forward_only("lut_matmul", _core.run("lut_matmul", locals()), scale))


def plan_lut_matmul(
    *, m: int, n: int, k: int, bits: int, group: Sequence[int], target: Target = "host"
) -> _core.Plan:
    """A plan for [m, k] activations and [n, k] weights, whatever the output's dtype."""
    return make_plan("lut_matmul", locals())
